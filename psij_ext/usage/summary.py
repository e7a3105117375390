"""Totals by owner, group and month."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Callable, NamedTuple

from psij_ext.core.errors import BadInput
from psij_ext.core.model import State, iso_time
from psij_ext.core.text import unknown
from psij_ext.inputs import values
from psij_ext.usage.export import Usage
from psij_ext.usage.formats import Row


def _month(usage: Usage) -> str | None:
    """In the local zone, as --since and --until are."""
    return iso_time(usage.ended_at) and time.strftime("%Y-%m", time.localtime(usage.ended_at))


_KEYS: dict[str, Callable[[Usage], str | None]] = {
    "owner": lambda usage: usage.row.Owner,
    "group": lambda usage: usage.row.AcctGroup,
    "month": _month,
}


class Summary(NamedTuple):
    """A pair of used and requested covers the jobs for which both are known."""

    by: str
    name: str | None
    jobs: int
    failures: int
    core_hours: float
    memory_used_mib: float | None
    memory_requested_mib: float | None
    cpu_used_hours: float | None
    cpu_requested_hours: float | None
    time_used_hours: float | None
    time_requested_hours: float | None


def keys_of(text: str) -> tuple[str, ...]:
    words = values.words(text.lower(), "--by")
    for word in words:
        if word not in _KEYS:
            raise unknown("key for --by", word, _KEYS)
    if not words:
        raise BadInput("--by needs owner, group or month, or several of them parted by commas")
    return tuple(key for key in _KEYS if key in words)


def _core_hours(usage: Usage) -> float:
    return (usage.row.RemoteWallClockTime or 0) * (usage.row.RequestCpus or 0) * usage.nodes / 3600


def comparisons(usage: Usage) -> dict[str, tuple[float, float]]:
    """Used and requested, by resource, of a job that ran."""
    row = usage.row
    if not row.JobStartDate or row.RemoteWallClockTime is None:
        return {}
    hours, pairs = row.RemoteWallClockTime / 3600, {}
    if row.MemoryUsage is not None and row.RequestMemory:
        pairs["memory"] = (float(row.MemoryUsage), float(row.RequestMemory))
    if row.RemoteUserCpu is not None and row.RequestCpus:
        pairs["cpu"] = ((row.RemoteUserCpu + (row.RemoteSysCpu or 0)) / 3600, _core_hours(usage))
    if row.RequestWalltime:
        pairs["time"] = (hours, row.RequestWalltime / 3600)
    return pairs


class _Totals:
    def __init__(self) -> None:
        self.jobs, self.failures, self.core_hours = 0, 0, 0.0
        self.pairs: dict[str, tuple[float, float]] = {}

    def add(self, usage: Usage, pairs: dict[str, tuple[float, float]]) -> None:
        self.jobs += 1
        self.failures += usage.row.State == State.FAILED
        self.core_hours += _core_hours(usage)
        for resource, (used, requested) in pairs.items():
            so_far = self.pairs.get(resource, (0, 0))
            self.pairs[resource] = (so_far[0] + used, so_far[1] + requested)

    def summary(self, by: str, name: str | None) -> Summary:
        sums = [value for resource in ("memory", "cpu", "time") for value in self.pairs.get(resource, (None, None))]
        rounded = [value and round(value, 4) for value in (self.core_hours, *sums)]
        return Summary._make((by, name, self.jobs, self.failures, *rounded))


def summarise(usages: Iterable[Usage], keys: Sequence[str] | None) -> tuple[Sequence[str], list[Row]]:
    """The columns, and a row for each combination of the keys' values. With no keys: owners, and then groups."""
    groupings = [keys] if keys else [["owner"], ["group"]]
    tables: list[dict[tuple[str | None, ...], _Totals]] = [defaultdict(_Totals) for _ in groupings]
    for usage in usages:
        pairs = comparisons(usage)
        for grouping, table in zip(groupings, tables):
            table[tuple([_KEYS[key](usage) for key in grouping])].add(usage, pairs)
    rows: list[Row] = []
    for grouping, table in zip(groupings, tables):
        for summary, names in _in_order(grouping, table):
            rows.append((*summary, *names) if keys else summary)
    return (*Summary._fields, *(keys or ())), rows


def _in_order(
    keys: Sequence[str], table: dict[tuple[str | None, ...], _Totals]
) -> list[tuple[Summary, tuple[str | None, ...]]]:
    """By month, and then the heaviest user first."""
    rows = []
    for names, totals in table.items():
        name = names[0] if len(names) == 1 else ",".join(part or "" for part in names)
        rows.append((totals.summary(",".join(keys), name), names))
    rows.sort(key=lambda row: (-row[0].core_hours, row[0].name or ""))
    if "month" in keys:
        rows.sort(key=lambda row: row[1][keys.index("month")] or "")
    return rows
