"""Notices the jobs that are submitted from now on, at a cost that does not grow with those that are there."""

from __future__ import annotations

from typing import Callable

from psij_ext.clock import Clock
from psij_ext.model import Record
from psij_ext.operations.find import Found, Selection
from psij_ext.schedulers.base import Scheduler

#: A job bears the time at which its submit began, and shows only when that has ended.
_LONGEST_SUBMIT = 300
#: Seconds between queries, unless a submit through this work directory brings one forward.
_SHORTEST_INTERVAL = 15


class Arrivals:
    """Make it before the present jobs are listed, so that none slips between."""

    def __init__(
        self,
        scheduler: Scheduler,
        clock: Clock,
        selection: Selection,
        find: Callable[[Selection], Found],
        poll_interval: float,
    ) -> None:
        self._jobs, self._workdir, self._clock = scheduler.jobs, scheduler.workdir, clock
        self._selection, self._find = selection, find
        self._interval = max(poll_interval, _SHORTEST_INTERVAL)
        self._asked_at = clock.epoch()
        self._next_query, self._next_look = clock.monotonic() + self._interval, 0.0
        self._batches = set(self._workdir.host.names(self._workdir.batches))
        #: The ids that need no more notice: those of the last answer, and at first all that were listed.
        self.known: set[str] = set()

    def is_due(self) -> bool:
        return self._clock.monotonic() >= self._next_look

    def new_jobs(self) -> list[Record]:
        """After an error, the next call goes back as far."""
        now = self._clock.monotonic()
        self._next_look = now + self._interval  # which stands if the host cannot be reached
        cpu_before = self._clock.cpu_seconds()
        fresh = list(set(self._workdir.host.names(self._workdir.batches)) - self._batches)
        receipts = self._workdir.receipts([f"{self._workdir.batches}/{mark}" for mark in fresh])
        pause = max(1, 500 * (self._clock.cpu_seconds() - cpu_before))
        records = []
        if any(receipts) or now >= self._next_query:
            records = self._ask()
            # One that has no receipt after a whole interval is left to the queries.
            self._batches.update(mark for mark, ids in zip(fresh, receipts) if ids or now >= self._next_query)
            self._next_query = now + self._interval
        self._next_look = self._clock.monotonic() + min(pause, self._interval)
        return records

    def _ask(self) -> list[Record]:
        started = self._clock.epoch()
        ids = self._jobs.ids_submitted_since(self._selection.owner, int(self._asked_at) - _LONGEST_SUBMIT)
        new = self._jobs.given_ids([native_id for native_id in ids if native_id not in self.known])
        found = self._find(self._selection._replace(ids=new, with_ended=False)) if new else Found([], [])
        if not any(record.is_unanswered for record in found.records):
            self._asked_at = started
        records = [record for record in found.records if not record.is_unanswered]
        unanswered = {record.native_id for record in found.records if record.is_unanswered}
        self.known = set(ids) - unanswered - set(found.unknown_ids)
        return records
