"""Chooses, cleans and anonymises the rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from psij_ext.errors import BadInput
from psij_ext.inputs import values
from psij_ext.model import HistoryEntry, UsageRow
from psij_ext.operations.session import Session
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


def _entries(session: Session, scope: Scope) -> Iterator[HistoryEntry]:
    since, until, owner, files = scope
    for entry in session.history(files, owner, since):
        ended = entry.ended_at or 0
        if owner in (None, entry.row.Owner) and (since is None or ended >= since) and (until is None or ended < until):
            yield entry


def rows(session: Session, scope: Scope, pseudonyms: Pseudonyms) -> Iterator[UsageRow]:
    for row, _, time_limit, removed in _entries(session, scope):
        # Most rows need no correction, and copying one is a good part of its cost.
        if removed:
            row = row._replace(ExitCode=None, ExitBySignal=None, ExitSignal=None)
        elif row.ExitCode is not None and row.ExitSignal is not None:
            row = row._replace(ExitCode=None) if row.ExitBySignal else row._replace(ExitSignal=None)
        if 0 in (row.JobStartDate, row.CompletionDate):
            row = row._replace(JobStartDate=row.JobStartDate or None, CompletionDate=row.CompletionDate or None)
        if time_limit and not row.RequestWalltime:
            row = row._replace(RequestWalltime=time_limit)
        yield pseudonyms.apply(row)


def legacy_rows(session: Session, scope: Scope, pseudonyms: Pseudonyms) -> Iterator[UsageRow]:
    for entry in _entries(session, scope):
        if entry.row.ExitCode is not None or entry.row.ExitSignal is not None:
            yield pseudonyms.apply(entry.row)
