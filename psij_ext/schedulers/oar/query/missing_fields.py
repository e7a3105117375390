"""Adds what a full job record leaves out: the loss of a node, and in OAR 3 much more."""

from __future__ import annotations

from contextlib import suppress

from psij_ext.core.errors import Unreachable
from psij_ext.schedulers.oar.formats import parse
from psij_ext.schedulers.oar.formats.parse import Job
from psij_ext.schedulers.oar.tools import OarTools


def with_missing_fields(tools: OarTools, jobs: dict[str, Job]) -> dict[str, Job]:
    from_oar_3 = {job_id: job for job_id, job in jobs.items() if "events" not in job}
    _add_events(tools, from_oar_3)
    _add_lost_nodes(tools, jobs)
    _add_successors(tools, from_oar_3)
    with suppress(Unreachable):  # the state does not depend on them
        _add_nodes(tools, from_oar_3)
        _add_walltimes(tools, from_oar_3)
    return jobs


def _add_lost_nodes(tools: OarTools, jobs: dict[str, Job]) -> None:
    killed = [job_id for job_id, job in jobs.items() if parse.is_killed_by_oar(job)]
    for state in ("Dead", "Absent", "Suspected"):
        for job_id in tools.killed_as_a_node_became(state, killed):
            jobs[job_id]["lost_node"] = state
        killed = [job_id for job_id in killed if "lost_node" not in jobs[job_id]]


def _add_events(tools: OarTools, jobs: dict[str, Job]) -> None:
    ended = [job_id for job_id, job in jobs.items() if parse.is_over(job)]
    for job_id, events in tools.events(ended).items():
        if job_id in jobs:
            jobs[job_id]["events"] = events


def _add_successors(tools: OarTools, jobs: dict[str, Job]) -> None:
    """After exit 99, no event names the successor. It is in the same array, and exists before the old job ends."""
    by_array: dict[int, list[str]] = {}
    for job_id, job in jobs.items():
        if parse.is_over(job) and parse.asked_to_run_again(job) and not parse.successor(job):
            by_array.setdefault(parse.integer(job.get("array_id")) or int(job_id), []).append(job_id)
    for array, ids in by_array.items():
        for job_id, successor in _successors(tools, array, ids).items():
            jobs[job_id]["successor"] = successor


def _successors(tools: OarTools, array: int, ids: list[str]) -> dict[str, str]:
    listed = tools.copies_of(array, ids)
    found = {str(listed[new].get("resubmit_job_id")): new for new in sorted(listed, key=int, reverse=True)}
    if rest := [job_id for job_id in ids if job_id not in found]:
        oldest = min(map(int, rest))
        later = [job_id for job_id in tools.ids_in_array(array) if int(job_id) > oldest]
        found.update(_hidden_successors(tools, rest, sorted(later, key=int)))
    return {job_id: found[job_id] for job_id in ids if job_id in found}


def _hidden_successors(tools: OarTools, ids: list[str], candidates: list[str]) -> dict[str, str]:
    """OAR 3 prints no record of one that has no place in its plan, so the candidates are halved until one is left."""
    if not ids or not candidates or not (ids := tools.copied_to(ids, candidates[0], candidates[-1])):
        return {}
    if len(candidates) == 1:
        return dict.fromkeys(ids, candidates[0])
    middle = len(candidates) // 2
    found = _hidden_successors(tools, ids, candidates[:middle])
    return {
        **found,
        **_hidden_successors(tools, [job_id for job_id in ids if job_id not in found], candidates[middle:]),
    }


def _add_walltimes(tools: OarTools, jobs: dict[str, Job]) -> None:
    unknown = [job_id for job_id, job in jobs.items() if job.get("start_time") and not parse.walltime(job)]
    for job_id, seconds in tools.walltimes(unknown).items():
        if job_id in jobs:
            jobs[job_id]["walltime"] = seconds


def _add_nodes(tools: OarTools, jobs: dict[str, Job]) -> None:
    started = [job_id for job_id, job in jobs.items() if job.get("start_time")]
    for job_id, resources in tools.resources(started).items():
        if job_id in jobs:
            hosts = dict.fromkeys(resource.get("network_address") for resource in resources)
            jobs[job_id]["assigned_network_address"] = [host for host in hosts if host]
            jobs[job_id]["assigned_resources"] = [resource.get("id") for resource in resources]
