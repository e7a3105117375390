"""Notices the jobs that are submitted from now on, at a cost that does not grow with those that are there."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from psij_ext.core.model import Record
from psij_ext.jobs.query.answers import Found
from psij_ext.jobs.query.find import Purpose, find
from psij_ext.jobs.query.selection import Selection
from psij_ext.session import Session
from psij_ext.store.batch import read_batches
from psij_ext.store.layout import RECEIPT

#: A job bears the time at which its submit began, and shows only when that has ended.
_LONGEST_SUBMIT = 300
#: Seconds between queries, unless a submit through this work directory brings one forward.
_SHORTEST_INTERVAL = 15
_SHORTEST_PAUSE = 3


class Arrivals:
    """Make it before the present jobs are listed, so that none slips between."""

    def __init__(self, session: Session, selection: Selection) -> None:
        self._jobs, self._workdir, self._clock = session.scheduler.jobs, session.workdir, session.clock
        self._selection, self._find = selection, partial(find, session, purpose=Purpose.FOLLOW)
        self._interval = max(session.settings.poll_interval, _SHORTEST_INTERVAL)
        self._asked_at = self._clock.epoch()
        self._next_query, self._next_look = self._clock.monotonic() + self._interval, 0.0
        self._batches = set(self._workdir.host.names(self._workdir.batches))
        #: The ids that need no more notice, each with the time of the last look that had it.
        self._known: dict[str, float] = {}

    def note_known(self, ids: Iterable[str]) -> None:
        self._known.update(dict.fromkeys(ids, self._asked_at))

    def is_due(self) -> bool:
        return self._clock.monotonic() >= self._next_look

    def new_jobs(self) -> list[Record]:
        """After an error, the next call goes back as far."""
        now, cpu_before = self._clock.monotonic(), self._clock.cpu_seconds()
        self._next_look = now + self._interval  # which stands if the host cannot be reached
        marks = set(self._workdir.host.names(self._workdir.batches))
        fresh = list(marks - self._batches)
        batches = read_batches(self._workdir, (f"{self._workdir.batches}/{mark}" for mark in fresh), RECEIPT)
        receipts = [batch.ids for batch in batches.values()]
        pause, records = max(1, 500 * (self._clock.cpu_seconds() - cpu_before)), []
        if any(receipts) or now >= self._next_query:
            records = self._ask([native_id for ids in receipts for native_id in ids or ()])
            # One that has no receipt after a whole interval is left to the queries.
            self._batches = marks - {mark for mark, ids in zip(fresh, receipts) if not ids and now < self._next_query}
            self._next_query = now + self._interval
            pause = max(pause, _SHORTEST_PAUSE, 10 * (self._clock.monotonic() - now))
        self._next_look = self._clock.monotonic() + min(pause, self._interval)
        return records

    def _ask(self, own_ids: list[str]) -> list[Record]:
        """OAR 3 lists no job that was deleted while it waited, so the receipts' ids count too."""
        started, since = self._clock.epoch(), int(self._asked_at) - _LONGEST_SUBMIT
        ids = dict.fromkeys([*self._jobs.ids_submitted_since(self._selection.owner, since), *own_ids])
        new = self._jobs.given_ids([native_id for native_id in ids if native_id not in self._known])
        found = self._find(self._selection._replace(ids=new, with_ended=False)) if new else Found()
        unanswered = {record.native_id for record in found.records if record.is_unanswered}
        self._asked_at = self._asked_at if unanswered else started
        self._known = {native_id: seen for native_id, seen in self._known.items() if seen >= since}
        self.note_known(ids.keys() - unanswered - set(found.unknown_ids))
        return [record for record in found.records if not record.is_unanswered]
