"""Runs users' callbacks one at a time and in order, without letting any of them keep a state from advancing."""

from __future__ import annotations

import atexit
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Callable, NamedTuple

from psij import Job, JobStatus

from psij_ext.bridge import private
from psij_ext.core import forks
from psij_ext.core.log import call_back

#: A state waits for earlier callbacks, so that `wait` usually returns after them, as it does in PSI/J. But all the
#: jobs wait with it, so callbacks get only this many seconds, and earn them back at this share of the time that passes.
_PATIENCE, _SHARE = 0.2, 0.1
#: At the program's end, the callbacks that are left may each take this long.
_PATIENCE_AT_EXIT = 10


class _Call(NamedTuple):
    job: Job
    status: JobStatus
    #: What runs in place of the job's status callbacks.
    function: Callable[[], object] | None
    queued_at: float

    def functions(self) -> list[Callable[[], object]]:
        if self.function:
            return [self.function]
        return [partial(callback, self.job, self.status) for callback in private.callbacks(self.job)]


class Callbacks:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        #: The first one is running.
        self._calls: deque[_Call] = deque()
        #: The thread stays for as long as one of these has not ended, as callbacks may keep things that are tied to it.
        self._unfinished: set[Job] = set()
        self._has_thread = False
        #: When the callbacks will have earned back all the time that they took.
        self._in_debt_until = 0.0
        self._deferred: dict[Job, list[JobStatus]] = {}

    def advance(self, job: Job, status: JobStatus) -> None:
        """The job has this status, or a later one, by the time that this returns."""
        if not status.state.is_greater_than(job.status.state):
            return
        if not private.has_callbacks(job):
            job.status = status
            return
        with self._changed:
            if job in self._deferred:
                self._deferred[job].append(status)
            else:
                self._queue(job, status)
                now = time.monotonic()
                patience = _PATIENCE - _SHARE * max(0, self._in_debt_until - now)
                self._changed.wait_for(lambda: not self._calls, self._calls[0].queued_at + patience - now)
        private.set_status(job, status)

    @contextmanager
    def deferred(self, jobs: Iterable[Job]) -> Iterator[dict[Job, list[JobStatus]]]:
        """Inside, these jobs' states advance while their callbacks gather. Those that are left then run as usual."""
        gathered: dict[Job, list[JobStatus]] = {job: [] for job in jobs if private.has_callbacks(job)}
        with self._changed:
            self._deferred.update(gathered)
        try:
            yield gathered
        finally:
            with self._changed:
                self._unfinished.update(job for job in gathered if not job.status.final)
                for job in gathered:
                    for status in self._deferred.pop(job):
                        self._queue(job, status)

    def run_later(self, job: Job, function: Callable[[], object]) -> None:
        """After the callbacks that are due already."""
        with self._changed:
            self._append(_Call(job, job.status, function, time.monotonic()))

    def finish(self) -> None:
        with self._changed:
            for call in list(self._calls):
                if not self._changed.wait_for(partial(self._has_run, call), _PATIENCE_AT_EXIT):
                    return

    def _has_run(self, call: _Call) -> bool:
        """For a call whose predecessors have."""
        return not self._calls or self._calls[0].queued_at > call.queued_at

    def _queue(self, job: Job, status: JobStatus) -> None:
        if status.final:
            self._unfinished.discard(job)
        else:
            self._unfinished.add(job)
        self._append(_Call(job, status, None, time.monotonic()))

    def _append(self, call: _Call) -> None:
        self._calls.append(call)
        if not self._has_thread:
            threading.Thread(target=self._run, name="psij-ext-callbacks", daemon=True).start()
            self._has_thread = True
        self._changed.notify_all()

    def _run(self) -> None:
        while call := self._next_call():
            private.set_status(call.job, call.status)
            functions, began = call.functions(), time.monotonic()
            for function in functions:
                call_back(call.job.native_id, function)
            now = time.monotonic()
            with self._changed:
                debt = max(0, self._in_debt_until - now) + (now - began) / _SHARE
                self._in_debt_until = now + min(debt, _PATIENCE / _SHARE)
                self._calls.popleft()
                self._changed.notify_all()

    def _next_call(self) -> _Call | None:
        with self._changed:
            self._changed.wait_for(lambda: self._calls or not self._unfinished)
            self._has_thread = bool(self._calls)
            return self._calls[0] if self._calls else None


_shared: dict[str, Callbacks] = {}
forks.in_each_child(_shared.clear)


def callbacks_of(job: Job) -> Callbacks:
    """Executors of one scheduler on one host share theirs."""
    key = repr(job.executor and (type(job.executor.config), job.executor.url))
    return _shared.get(key) or _shared.setdefault(key, Callbacks())


@atexit.register
def _finish_all() -> None:
    for callbacks in list(_shared.values()):
        callbacks.finish()
