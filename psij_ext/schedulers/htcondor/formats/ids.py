"""Job ids, `CLUSTER[.PROC][@SCHEDD]`, and the ways to name many of them to a tool."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Callable

from psij_ext.core.text import chunks
from psij_ext.inputs import values
from psij_ext.schedulers.htcondor.settings import DAEMON_NAME

_RUNS_PER_CONSTRAINT = 300
_ID = re.compile(rf"0*([1-9][0-9]{{0,9}})(?:\.0*([0-9]{{1,9}}))?(?:@({DAEMON_NAME}))?").fullmatch


def check(text: str, schedd_of_cluster: Callable[[str], str | None]) -> str:
    """Strict, because condor_rm takes any other word for a user, and removes all of that user's jobs."""
    found = _ID(text)
    if not found or int(found[1]) > values.MAX_INTEGER:
        raise values.wrong("a job id", "like 12.0, 12 or 12.0@schedd", text)
    return join(f"{found[1]}.{found[2]}" if found[2] else found[1], found[3] or schedd_of_cluster(found[1]))


def join(job: str, schedd: str | None) -> str:
    return f"{job}@{schedd}" if schedd else job


def without_schedd(native_id: str) -> str:
    return native_id.partition("@")[0]


def by_schedd(ids: Iterable[str]) -> dict[str | None, list[str]]:
    groups: dict[str | None, list[str]] = {}
    for native_id in ids:
        job, _, schedd = native_id.partition("@")
        groups.setdefault(schedd or None, []).append(job)
    return groups


def schedd_of(native_id: str) -> str | None:
    return native_id.partition("@")[2] or None


def cluster_of(job: str) -> str:
    return job.partition(".")[0]


def proc_of(job: str) -> int:
    return int(job.partition(".")[2])


def numbers(job: str) -> tuple[int, int]:
    cluster, _, proc = job.partition(".")
    return int(cluster), int(proc)


def by_cluster(jobs: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for job in sorted(jobs, key=proc_of):
        groups.setdefault(cluster_of(job), []).append(job)
    return groups


def queue_selection(jobs: Sequence[str]) -> list[str]:
    """Arguments of condor_q that select these jobs and maybe more: it is slow with a long list."""
    if len(jobs) <= 20:
        return list(jobs)
    clusters = {cluster_of(job) for job in jobs}
    if len(clusters) <= 20:
        return sorted(clusters)
    return _range_of(clusters)


def _range_of(clusters: Iterable[str]) -> list[str]:
    numbers = [int(cluster) for cluster in clusters]
    return ["-constraint", f"ClusterId >= {min(numbers)} && ClusterId <= {max(numbers)}"]


def history_selection(jobs: Sequence[str]) -> list[str]:
    """Ids, not a constraint: condor_history then skips other records unparsed, ten times as fast."""
    if all("." in job for job in jobs):
        return [*jobs, "-match", str(len(jobs))]
    return sorted({cluster_of(job) for job in jobs})


def wide_history_selection(jobs: Sequence[str]) -> list[str]:
    """For more than a few hundred ids, each of which condor_history would compare with every record."""
    clusters = {cluster_of(job) for job in jobs}
    return sorted(clusters) if len(clusters) <= 100 else _range_of(clusters)


def runs(jobs: Iterable[str]) -> list[list[int]]:
    """The cluster, the first ProcId and the last of each unbroken run."""
    found: list[list[int]] = []
    for cluster, proc in sorted(map(numbers, jobs)):
        if found and found[-1][0] == cluster and found[-1][2] == proc - 1:
            found[-1][2] = proc
        else:
            found.append([cluster, proc, proc])
    return found


def constraint_of(some_runs: Sequence[list[int]]) -> str:
    terms = [f"(ClusterId == {cluster} && ProcId >= {first} && ProcId <= {last})" for cluster, first, last in some_runs]
    return f"({' || '.join(terms)})"


def exact_constraints(jobs: Iterable[str]) -> list[str]:
    """Together they select these jobs and no others. Each is short enough for one command."""
    return [constraint_of(some) for some in chunks(runs(jobs), _RUNS_PER_CONSTRAINT)]
