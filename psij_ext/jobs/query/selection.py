"""Which jobs a call is about, and the scheduler's own records of them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from psij_ext.core.log import warn
from psij_ext.core.model import Record, iso_time
from psij_ext.jobs.query.identity import require_answers
from psij_ext.schedulers.base import Jobs


class Selection(NamedTuple):
    """Which jobs a call is about. Its parts intersect."""

    #: Checked ids. None selects among the unfinished jobs, and with `with_ended` among all.
    ids: Sequence[str] | None = None
    owner: str | None = None
    states: Collection[str] = ()
    group: str | None = None
    #: A pattern, as for file names.
    name: str | None = None
    causes: Collection[str] = ()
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
        return bool(self.group or self.name or self.causes or self.with_ended)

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
        )


def _has_name(record: Record, pattern: str) -> bool:
    from fnmatch import fnmatchcase

    return record.name == pattern or fnmatchcase(record.name or "", pattern)


class Found(NamedTuple):
    #: In the order of the ids, if there were any.
    records: list[Record]
    unknown_ids: list[str]


def select(jobs: Jobs, selection: Selection, *, with_unmade: bool = False) -> Found:
    """The scheduler's own records, not yet narrowed by the other parts of the selection."""
    if selection.ids is None:
        return Found((jobs.unfinished_or_unmade if with_unmade else jobs.unfinished)(selection.owner), [])
    ids = list(dict.fromkeys(selection.ids))
    answers = visible(jobs.lookup(ids), selection)
    records = [record for native_id in ids for record in answers.get(native_id, ())]
    unknown_ids = [native_id for native_id in ids if native_id not in answers]
    if not unknown_ids:
        require_some_answer(records)
    return Found(records, unknown_ids)


def visible(answers: dict[str, list[Record]], selection: Selection) -> dict[str, list[Record]]:
    if not selection.hides_others:
        return answers
    return {native_id: records for native_id, records in answers.items() if not any(map(selection.hides, records))}


def require_some_answer(records: Sequence[Record]) -> None:
    if all(record.is_unanswered for record in records):
        require_answers(records)
    for reason in dict.fromkeys(record.reason for record in records if record.is_unanswered):
        warn(f"some jobs are UNKNOWN, as the scheduler could not be asked about them: {reason}")
