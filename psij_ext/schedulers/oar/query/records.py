"""Makes a record out of what OAR says of a job."""

from __future__ import annotations

import re
from typing import Any

from psij_ext.core.model import Record, State, iso_time
from psij_ext.schedulers.oar.formats import parse
from psij_ext.schedulers.oar.formats.parse import Job, integer, items_of, text_of

_PORTABLE = {"state", "owner", "queue", "launching_directory", "submission_time", "start_time", "stop_time"}


def _wanted(job: Job, level: str) -> int | None:
    found = re.search(rf"/(?:{level})=([0-9]+)", str(job.get("wanted_resources")))
    return int(found[1]) if found else None


def _program(job: Job, job_id: str) -> dict[str, Any]:
    """Of a job that psij-ext did not submit. Its command is shell text, so it is not split into arguments."""
    directory = text_of(job, "launching_directory")

    def stream(key: str) -> str | None:
        path = (text_of(job, key) or "").replace("%jobid%", job_id).replace("%jobname%", text_of(job, "name") or "")
        if not path:
            return None
        return path if path.startswith("/") else f"{directory}/{path}"

    return {
        "name": text_of(job, "name"),
        "executable": text_of(job, "command"),
        "directory": directory,
        "stdout_path": stream("stdout_file"),
        "stderr_path": stream("stderr_file"),
    }


def _event_time(event: dict[str, Any]) -> int | None:
    """OAR 3 prints text, and is asked for it in UTC."""
    found = re.fullmatch(r"(2\d{3})-(0[1-9]|1[0-2])-(\d\d) (\d\d):(\d\d):(\d\d)", str(event.get("date")))
    if not found:
        return integer(event.get("date"))
    from calendar import timegm

    return timegm(tuple(map(int, found.groups())))


def ended_at(job: Job) -> int | None:
    """A job that never started has no stop time, only events."""
    dates = [_event_time(event) or 0 for event in items_of(job, "events") if isinstance(event, dict)]
    return integer(job.get("stop_time")) or max(dates, default=0) or integer(job.get("submission_time"))


def _requested_cores(job: Job) -> int | None:
    found = re.match(r"R=([0-9]+)", str(job.get("message")))
    return integer(found[1]) if found else None


def _resource_list(hosts: list[Any], cores: int) -> list[dict[str, Any]]:
    """OAR does not say how the cores are spread, so an uneven share is left open."""
    share = cores // len(hosts) if hosts and cores and cores % len(hosts) == 0 else None
    return [{"name": str(host), "procs": share} for host in hosts]


def _started_at(job: Job) -> int | None:
    """A reservation has its start time long before it starts."""
    never_ran = parse.is_over(job) and not integer(job.get("stop_time"))
    return (
        None
        if never_ran or parse.live_status(job["state"]).current_state in State.WAITING
        else integer(job.get("start_time"))
    )


def dispatch_time(job: Job) -> str | None:
    return iso_time(_started_at(job))


def record_of(native_id: str, job: Job, now: float) -> Record:
    state, reason, exit_code, signal, cause = parse.status(job)
    over = parse.is_over(job)
    submitted, started, stopped = (
        integer(job.get("submission_time")),
        _started_at(job),
        integer(job.get("stop_time")),
    )
    hosts, cores = items_of(job, "assigned_network_address"), len(items_of(job, "assigned_resources"))
    native = {key: value for key, value in job.items() if key not in _PORTABLE}
    if "events" in native:
        native["events"] = sorted(items_of(job, "events"), key=parse.event_order)
    if labelled := parse.origin_and_label(job):
        origin, described = labelled
        fields = described.record_fields()
        native.update(origin.native_fields(), comment=described.comment)
    else:
        fields = _program(job, str(job.get("id", native_id)))
        fields.update(process_count=cores or None, cpu_cores=_requested_cores(job))
    if cores:
        fields["cpu_cores"] = cores
    until = stopped if over and stopped else int(now)
    return Record(
        native_id,
        state,
        job["state"],
        reason,
        exit_code,
        signal,
        owner=text_of(job, "owner"),
        account=text_of(job, "project"),
        queue_name=text_of(job, "queue"),
        submit_host=(text_of(job, "info_type") or "").partition(":")[0] or None,
        node_count=len(hosts) or _wanted(job, "network_address|nodes|host"),
        start_count=1 if started else 0,
        resourcelist=_resource_list(hosts, cores),
        wall_time=max(0, until - started) if started else None,
        duration=parse.walltime(job),
        submission_time=iso_time(submitted),
        dispatch_time=iso_time(started),
        end_time=iso_time(ended_at(job)) if over else None,
        native=native,
        cause=cause,
        **fields,
    )
