"""Adds what a full job record leaves out: in OAR 2 the loss of a node, and in OAR 3 events and nodes."""

from __future__ import annotations

from contextlib import suppress

from psij_ext.errors import Unreachable
from psij_ext.schedulers.oar import parse
from psij_ext.schedulers.oar.parse import Job
from psij_ext.schedulers.oar.tools import OarTools


def with_missing_fields(tools: OarTools, jobs: dict[str, Job]) -> dict[str, Job]:
    _add_lost_nodes(tools, jobs)
    from_oar_3 = {job_id: job for job_id, job in jobs.items() if "events" not in job}
    _add_events(tools, from_oar_3)
    with suppress(Unreachable):  # the state does not depend on it
        _add_nodes(tools, from_oar_3)
    return jobs


def _add_lost_nodes(tools: OarTools, jobs: dict[str, Job]) -> None:
    outages_by_minute = {}
    for job in jobs.values():
        if killed_at := parse.killed_by_oar_at(job):
            minute = killed_at - killed_at % 60
            if minute not in outages_by_minute:
                outages_by_minute[minute] = tools.outages(minute - 15, minute + 65)
            job["lost_node"] = parse.lost_node_state(job, killed_at, outages_by_minute[minute])


def _add_events(tools: OarTools, jobs: dict[str, Job]) -> None:
    ended = [job_id for job_id, job in jobs.items() if parse.is_over(job)]
    for job_id, events in tools.events(ended).items():
        if job_id in jobs:
            jobs[job_id]["events"] = events


def _add_nodes(tools: OarTools, jobs: dict[str, Job]) -> None:
    started = [job_id for job_id, job in jobs.items() if job.get("start_time")]
    for job_id, resources in tools.resources(started).items():
        if job_id in jobs:
            hosts = dict.fromkeys(resource.get("network_address") for resource in resources)
            jobs[job_id]["assigned_network_address"] = [host for host in hosts if host]
            jobs[job_id]["assigned_resources"] = [resource.get("id") for resource in resources]
