"""Turns the changes of packs into those of their rows, and reads the tallies of the packs that run."""

from __future__ import annotations

from collections.abc import Sequence

from psij_ext.core.errors import Unreachable
from psij_ext.core.model import Record
from psij_ext.jobs.follow.query_pace import Outage
from psij_ext.jobs.query.answers import require_answers
from psij_ext.jobs.query.details import with_notes
from psij_ext.jobs.query.rows import Packs, pack_of
from psij_ext.session import Session

#: The pause between two looks at the tallies is at least so many seconds, and so many times the last look.
_SHORTEST_PAUSE, _PAUSE_PER_SECOND_SPENT = 1, 20


class FollowedRows:
    def __init__(self, session: Session) -> None:
        self._workdir, self._clock = session.workdir, session.clock
        self._reader = Packs(session.workdir)
        #: By the pack's id: its last record, and those of its rows that have not ended, by their keys.
        self._packs: dict[str, Record] = {}
        self._rows: dict[str, dict[str, Record]] = {}
        #: The packs whose latest change has yet to reach their rows.
        self._changed: set[str] = set()
        self._next_look = 0.0
        self._outage = Outage()

    def add(self, rows: Sequence[Record]) -> list[Record]:
        """Gives the packs to follow."""
        new: dict[str, Record] = {}
        for row in rows:
            self._rows.setdefault(row.native_id, {})[row.key] = row
            if row.native_id not in self._packs and (row.is_started or row.native_id not in new):
                new[row.native_id] = pack_of(row)
        self._packs.update(new)
        return list(new.values())

    def changes(self, jobs: Sequence[Record]) -> list[Record]:
        """Takes the news of jobs. Those that are no packs pass through."""
        others = [job for job in jobs if job.native_id not in self._packs]
        for job in jobs:
            if known := self._packs.get(job.native_id):  # the record of a job that was lost may lack its label
                native = {**job.native, **(known.origin.native_fields() if known.origin else {})}
                self._packs[job.native_id] = job._replace(owner=known.owner, pack_size=known.pack_size, native=native)
                self._changed.add(job.native_id)
        begun = self._clock.monotonic()
        is_due = begun >= self._next_look
        packs = [
            one
            for key, one in self._packs.items()
            if self._rows[key] and (key in self._changed or (is_due and one.is_started))
        ]
        try:
            read = self._reader.rows_of_each(with_notes(self._workdir, packs))
            require_answers(rows[0] for rows in read)
        except Unreachable as error:
            self._outage.tell(error)
            return others
        self._changed, self._outage = set(), Outage()
        if is_due:
            now = self._clock.monotonic()
            self._next_look = now + max(_SHORTEST_PAUSE, _PAUSE_PER_SECOND_SPENT * (now - begun))
        return [*others, *(row for pack, rows in zip(packs, read) for row in self._news(pack, rows))]

    def _news(self, pack: Record, rows: list[Record]) -> list[Record]:
        before = self._rows[pack.native_id]
        if rows[0].is_pack:  # its folder is gone, so the job's word is all there is
            status = {name: getattr(pack, name) for name in ("current_state", "reason", "cause", "end_time")}
            rows = [row._replace(**status) for row in before.values()]
        news = [row for row in rows if (old := before.get(row.key)) and _standing(old) != _standing(row)]
        for row in news:
            before[row.key] = row
            if row.ended:
                del before[row.key]
        return news


def _standing(row: Record) -> tuple[object, ...]:
    return row.current_state, row.reason, row.start_count, row.ended
