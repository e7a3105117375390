"""Totals for each owner and each group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from psij_ext.model import State, UsageRow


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


def comparisons(row: UsageRow) -> dict[str, tuple[float, float]]:
    """Used and requested, by resource, of a job that ran."""
    if not row.JobStartDate or row.RemoteWallClockTime is None:
        return {}
    hours, pairs = row.RemoteWallClockTime / 3600, {}
    if row.MemoryUsage is not None and row.RequestMemory:
        pairs["memory"] = (float(row.MemoryUsage), float(row.RequestMemory))
    if row.RemoteUserCpu is not None and row.RequestCpus:
        pairs["cpu"] = ((row.RemoteUserCpu + (row.RemoteSysCpu or 0)) / 3600, hours * row.RequestCpus)
    if row.RequestWalltime:
        pairs["time"] = (hours, row.RequestWalltime / 3600)
    return pairs


class _Totals:
    def __init__(self) -> None:
        self.jobs, self.failures, self.core_hours = 0, 0, 0.0
        self.pairs: dict[str, tuple[float, float]] = {}

    def add(self, row: UsageRow, pairs: dict[str, tuple[float, float]]) -> None:
        self.jobs += 1
        self.failures += row.State == State.FAILED
        self.core_hours += (row.RemoteWallClockTime or 0) * (row.RequestCpus or 0) / 3600
        for resource, (used, requested) in pairs.items():
            so_far = self.pairs.get(resource, (0, 0))
            self.pairs[resource] = (so_far[0] + used, so_far[1] + requested)

    def summary(self, by: str, name: str | None) -> Summary:
        sums = [value for resource in ("memory", "cpu", "time") for value in self.pairs.get(resource, (None, None))]
        rounded = [value and round(value, 4) for value in (self.core_hours, *sums)]
        return Summary._make((by, name, self.jobs, self.failures, *rounded))


def summarise(rows: Iterable[UsageRow]) -> list[Summary]:
    """Owners, then groups, each with the heaviest user first."""
    totals: dict[tuple[str, str | None], _Totals] = defaultdict(_Totals)
    for row in rows:
        pairs = comparisons(row)
        totals["owner", row.Owner].add(row, pairs)
        totals["group", row.AcctGroup].add(row, pairs)
    summaries = [total.summary(*key) for key, total in totals.items()]
    return sorted(summaries, key=lambda summary: (summary.by != "owner", -summary.core_hours, summary.name or ""))
