"""Fetches output that waits on the scheduler's side. A job is not over until its output is back."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence

from psij_ext.core.clock import Clock, ThreadStarter
from psij_ext.core.errors import Error
from psij_ext.core.log import warn
from psij_ext.core.model import OUTPUT_WAITS, Record
from psij_ext.core.text import chunks
from psij_ext.jobs.query.answers import ask
from psij_ext.schedulers.base.jobs import Jobs

_JOBS_PER_CALL = 200
#: In one call, a job whose output is slow or cannot be written holds back the others. So that call is kept short.
_SECONDS_FOR_A_GROUP = 10
_SECONDS_IN_BACKGROUND = 86400
_MAX_THREADS = 4


def output_waits(record: Record) -> bool:
    return OUTPUT_WAITS in record.native


def _with_complaint(record: Record, complaint: str | None) -> Record:
    if not (complaint and output_waits(record)):
        return record
    return record._replace(reason=f"It has ended, but its output could not be fetched: {complaint}")


def with_output_fetched(jobs: Jobs, records: Sequence[Record], timeout: float) -> list[Record]:
    """For a caller that cannot wait for longer than `timeout` for any one job."""
    waiting = [record for record in records if output_waits(record)]
    complaints: dict[str, str | None] = {}
    for group in chunks(waiting, _JOBS_PER_CALL):
        if len(group) == 1 or jobs.fetch_output(group, min(timeout, _SECONDS_FOR_A_GROUP)):
            complaints.update((record.native_id, jobs.fetch_output([record], timeout)) for record in group)
    fresh = {}
    for before, (_, after) in zip(waiting, ask(jobs, waiting)):
        record = after if after and not after.is_unanswered else before
        fresh[record.native_id] = record = _with_complaint(record, complaints.get(record.native_id))
        if output_waits(record):
            warn(f"job {record.native_id}: {record.reason}")
    return [fresh.get(record.native_id, record) if output_waits(record) else record for record in records]


class BackgroundFetcher:
    """Takes as long as a transfer needs, on threads of its own, so that the tracker goes on meanwhile."""

    def __init__(self, jobs: Jobs, clock: Clock, start_thread: ThreadStarter, retry_pause: float) -> None:
        self._jobs = jobs
        self._clock = clock
        self._start_thread = start_thread
        self._retry_pause = retry_pause
        self._lock = threading.Lock()
        self._groups: deque[Sequence[Record]] = deque()
        self._threads = 0
        self._under_way: set[str] = set()
        #: By id: the last complaint, and the time from which to try again.
        self._failures: dict[str, tuple[str, float]] = {}
        #: Set when a fetch has ended. The tracker clears it.
        self.has_news = False

    @property
    def is_busy(self) -> bool:
        return bool(self._under_way)

    def explained(self, record: Record) -> Record:
        failure = self._failures.get(record.native_id)
        return _with_complaint(record, failure[0] if failure else None)

    def fetch(self, records: Sequence[Record]) -> None:
        now = self._clock.monotonic()
        due = {
            record.native_id: record
            for record in records
            if record.native_id not in self._under_way and self._failures.get(record.native_id, ("", now))[1] <= now
        }
        self._under_way.update(due)
        self._queue(list(chunks(list(due.values()), _JOBS_PER_CALL)))

    def _queue(self, groups: Sequence[Sequence[Record]]) -> None:
        with self._lock:
            self._groups.extend(groups)
            for _ in range(min(len(groups), _MAX_THREADS - self._threads)):
                self._start_thread(self._work)
                self._threads += 1

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._groups:
                    self._threads -= 1
                    return
                group = self._groups.popleft()
            self._fetch_group(group)

    def _fetch_group(self, group: Sequence[Record]) -> None:
        try:
            seconds = _SECONDS_IN_BACKGROUND if len(group) == 1 else _SECONDS_FOR_A_GROUP
            complaint = self._jobs.fetch_output(group, seconds)
        except Error as error:
            complaint = str(error)
        if complaint and len(group) > 1:
            self._queue([[record] for record in group])
            return
        for record in group:
            if complaint:
                self._failures[record.native_id] = (complaint, self._clock.monotonic() + self._retry_pause)
            else:
                self._failures.pop(record.native_id, None)
        self.has_news = True
        self._under_way.difference_update(record.native_id for record in group)
