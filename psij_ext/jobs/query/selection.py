"""Which jobs a call is about."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from psij_ext.core.model import Cause, Record, State, iso_time


class Selection(NamedTuple):
    """Which jobs a call is about. Its parts intersect."""

    #: Checked ids, or earlier records of the very jobs. None selects among unfinished jobs, or with `with_ended` all.
    ids: Sequence[str | Record] | None = None
    owner: str | None = None
    states: Collection[State] = ()
    group: str | None = None
    #: A pattern, as for file names.
    name: str | None = None
    causes: Collection[Cause] = ()
    #: Jobs that ended before this time are left out.
    since: int | None = None
    with_ended: bool = False
    #: Only jobs that ended before this time are taken.
    until: int | None = None
    #: For a page, which has the newest first: how many it has at most, and the last id of the page before.
    limit: int | None = None
    before: str | None = None
    #: An id of another user's job than the owner's counts as unknown.
    hides_others: bool = False
    #: Of a table, or the indices of an array.
    rows: Collection[range] = ()
    #: A job that has been sent again is left out, unless its successor has left the group or the name.
    only_latest: bool = False
    #: A pack gives way to its rows, and the other parts choose among those.
    by_rows: bool = False

    @property
    def is_page(self) -> bool:
        return bool(self.limit or self.before)

    @property
    def is_by_id_alone(self) -> bool:
        return not any(self._replace(ids=None))

    def hides(self, record: Record) -> bool:
        return self.hides_others and not record.is_unanswered and record.owner != self.owner

    @property
    def needs_full_records(self) -> bool:
        return bool(self.group or self.name or self.causes or self.rows or self.with_ended)

    def admits(self, record: Record) -> bool:
        if record.is_unanswered:
            return True  # left out, it would read as a job that does not match
        return (
            self.owner in (None, record.owner)
            and (not self.states or record.current_state in self.states)
            and self.group in (None, record.group)
            and (not self.causes or record.cause in self.causes)
            and not (self.since and record.end_time and record.end_time < (iso_time(self.since) or ""))
            and (self.until is None or bool(record.end_time and record.end_time < (iso_time(self.until) or "")))
            and (self.name is None or _has_name(record, self.name))
            and (not self.rows or _is_in_rows(record, self.rows))
        )


def _is_in_rows(record: Record, rows: Collection[range]) -> bool:
    return record.array_index is not None and any(record.array_index in span for span in rows)


def _has_name(record: Record, pattern: str) -> bool:
    from fnmatch import fnmatchcase

    return record.name == pattern or fnmatchcase(record.name or "", pattern)
