"""Chooses, corrects and anonymises the rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from psij_ext.core.errors import BadInput
from psij_ext.core.history import HistoryEntry, UsageRow
from psij_ext.core.scratch import without_repeats
from psij_ext.inputs import values
from psij_ext.session import Session
from psij_ext.usage.pseudonyms import Pseudonyms


class Scope(NamedTuple):
    """Jobs that ended from `since` up to but not at `until`."""

    since: int | None
    until: int | None
    owner: str | None
    files: Sequence[str]

    @classmethod
    def of(cls, since: object, until: object, owner: object, files: Sequence[object]) -> Scope:
        scope = cls(
            None if since is None else values.past_time(since, "since"),
            None if until is None else values.past_time(until, "until"),
            None if owner is None else values.user_name(owner, "owner"),
            [values.short(file, "file") for file in files],
        )
        if scope.since and scope.until and scope.since >= scope.until:
            raise BadInput("since must be before until")
        return scope

    def admits(self, entry: HistoryEntry) -> bool:
        ended = entry.ended_at or 0
        is_in_span = (self.since is None or ended >= self.since) and (self.until is None or ended < self.until)
        return is_in_span and self.owner in (None, entry.row.Owner)


class Usage(NamedTuple):
    """A row, and what the totals need besides."""

    row: UsageRow
    ended_at: int | None
    #: How many times over the job got its RequestCpus and RequestGpus.
    nodes: int


def history(session: Session, scope: Scope) -> Iterator[HistoryEntry]:
    """With some that are outside the scope."""
    return session.scheduler.history(scope.files, scope.owner, scope.since)


def chosen(entries: Iterable[HistoryEntry], scope: Scope) -> Iterator[HistoryEntry]:
    return without_repeats(filter(scope.admits, entries), attrgetter("identity"))


def _corrected_row(entry: HistoryEntry) -> UsageRow:
    # Most rows need no correction, and copying one is a good part of its cost.
    row = entry.row._replace(**entry.corrections) if entry.corrections else entry.row
    if entry.removed:
        row = row._replace(ExitCode=None, ExitBySignal=None, ExitSignal=None)
    elif row.ExitCode is not None and row.ExitSignal is not None:
        row = row._replace(ExitCode=None) if row.ExitBySignal else row._replace(ExitSignal=None)
    if 0 in (row.JobStartDate, row.CompletionDate):
        row = row._replace(JobStartDate=row.JobStartDate or None, CompletionDate=row.CompletionDate or None)
    if entry.time_limit and not row.RequestWalltime:
        row = row._replace(RequestWalltime=entry.time_limit)
    return row


def corrected(entry: HistoryEntry) -> Usage:
    return Usage(_corrected_row(entry), entry.ended_at, entry.nodes)


def anonymised(entries: Iterable[HistoryEntry], pseudonyms: Pseudonyms) -> Iterator[Usage]:
    for entry in entries:
        yield Usage(pseudonyms.apply(_corrected_row(entry)), entry.ended_at, entry.nodes)


def rows(session: Session, scope: Scope, pseudonyms: Pseudonyms) -> Iterator[UsageRow]:
    return (usage.row for usage in anonymised(chosen(history(session, scope), scope), pseudonyms))


def legacy(entries: Iterable[HistoryEntry], pseudonyms: Pseudonyms) -> Iterator[Usage]:
    for entry in entries:
        if entry.row.ExitCode is not None or entry.row.ExitSignal is not None:
            yield Usage(pseudonyms.apply(entry.row), entry.ended_at, entry.nodes)
