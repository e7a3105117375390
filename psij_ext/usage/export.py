"""Chooses, cleans and anonymises the rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from psij_ext import values
from psij_ext.errors import BadInput
from psij_ext.model import HistoryEntry, UsageRow
from psij_ext.scheduler import Scheduler
from psij_ext.usage.pseudonyms import Pseudonyms


class Selection(NamedTuple):
    """Jobs that ended from `since` up to but not at `until`."""

    since: int | None
    until: int | None
    owner: str | None
    files: Sequence[str]

    @classmethod
    def of(cls, since: object, until: object, owner: object, files: Sequence[object]) -> Selection:
        selection = cls(
            None if since is None else values.instant(since, "since"),
            None if until is None else values.instant(until, "until"),
            None if owner is None else values.user_name(owner, "owner"),
            [values.short(file, "file") for file in files],
        )
        if selection.since and selection.until and selection.since >= selection.until:
            raise BadInput("since must be before until")
        return selection


def _entries(scheduler: Scheduler, selection: Selection) -> Iterator[HistoryEntry]:
    since, until, owner, files = selection
    for entry in scheduler.history(files, owner, since):
        ended = entry.ended_at or 0
        if owner in (None, entry.row.Owner) and (since is None or ended >= since) and (until is None or ended < until):
            yield entry


def rows(scheduler: Scheduler, selection: Selection, pseudonyms: Pseudonyms) -> Iterator[UsageRow]:
    for row, _, time_limit, removed in _entries(scheduler, selection):
        yield pseudonyms.apply(
            row._replace(
                JobStartDate=row.JobStartDate or None,
                CompletionDate=row.CompletionDate or None,
                RequestWalltime=row.RequestWalltime or time_limit,
                ExitCode=None if removed or row.ExitBySignal else row.ExitCode,
                ExitBySignal=None if removed else row.ExitBySignal,
                ExitSignal=None if removed or not row.ExitBySignal else row.ExitSignal,
            )
        )


def legacy_rows(scheduler: Scheduler, selection: Selection, pseudonyms: Pseudonyms) -> Iterator[UsageRow]:
    for entry in _entries(scheduler, selection):
        if entry.row.ExitCode is not None or entry.row.ExitSignal is not None:
            yield pseudonyms.apply(entry.row)
