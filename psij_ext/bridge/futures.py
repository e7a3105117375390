"""Futures for jobs. They have no thread of their own, as whatever tells a job of its end also settles them."""

from __future__ import annotations

from concurrent.futures import Future
from functools import partial
from typing import Callable

from psij import Job, JobState, JobStatus, SubmitException

from psij_ext.bridge.callbacks import callbacks_of
from psij_ext.core import forks
from psij_ext.core.log import warn


class JobFuture(Future[JobStatus]):
    """It stays pending while its job runs, since a running future could not be cancelled."""

    def __init__(self, job: Job, delete: Callable[[Job], bool]) -> None:
        """`delete` says whether the job had yet to end."""
        super().__init__()
        self._job = job
        self._delete = delete
        self._is_cancel_requested = False

    def cancel(self) -> bool:
        """False if the job has ended by itself, or if the scheduler did not take the request."""
        if self.done():
            return self.cancelled()
        self._is_cancel_requested = True
        try:
            is_deleted = self._delete(self._job)
        except SubmitException as error:
            warn(f"job {self._job.native_id} was not cancelled, so its future stays pending: {error}")
            is_deleted = False
        self._is_cancel_requested = is_deleted
        return super().cancel() if is_deleted else self.cancelled()

    def add_done_callback(self, fn: Callable[[Future[JobStatus]], object]) -> None:
        if self.done():
            super().add_done_callback(fn)
        else:
            # Not on the tracker's thread, where a slow one would keep every job's state from advancing.
            super().add_done_callback(lambda _: callbacks_of(self._job).run_later(self._job, partial(fn, self)))

    def settle(self) -> None:
        """Once the job has ended. Only now does `wait` count a cancelled future as done."""
        if self._is_cancel_requested and self._job.status.state == JobState.CANCELED:
            super().cancel()  # the end may be heard of before the request returns
        if self.set_running_or_notify_cancel():
            self.set_result(self._job.status)


_unsettled: dict[Job, list[JobFuture]] = {}


def future_of(job: Job, delete: Callable[[Job], bool]) -> JobFuture:
    """The same one until it is cancelled, so that asking in a loop costs no memory."""
    with forks.held_off:
        futures = _unsettled.setdefault(job, [])
        if not futures or futures[-1].cancelled():
            futures.append(JobFuture(job, delete))
        future = futures[-1]
    if job.status.final:
        settle(job)
    return future


def settle(job: Job) -> None:
    with forks.held_off:
        futures = _unsettled.pop(job, [])
    for future in futures:
        future.settle()
