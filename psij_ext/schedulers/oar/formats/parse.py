"""Reads what the OAR tools print, in any of their versions."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from psij_ext.core.errors import Unreachable
from psij_ext.core.model import Cause, Origin, State, Status, iso_time
from psij_ext.core.reasons import exited, failed, out_of_time
from psij_ext.core.text import excerpt
from psij_ext.inputs.headers.oarsub import walltime_seconds
from psij_ext.store import label, upgrade

Job = dict[str, Any]
#: One core, usually.
Resource = dict[str, Any]

WATCHER_NAME = "psij-ext-watcher"
FINAL_WORDS = ("Terminated", "Error")

_KEYS = {
    "submissionTime": "submission_time",
    "startTime": "start_time",
    "stopTime": "stop_time",
    "launchingDirectory": "launching_directory",
    "scheduledStart": "scheduled_start",
    "jobType": "type",
    "queue_name": "queue",
    "user": "owner",
    "job_user": "owner",
    "Job_Id": "id",
}
_STATES: dict[str, State] = {
    **dict.fromkeys(("Waiting", "toLaunch", "toAckReservation"), State.QUEUED),
    **dict.fromkeys(("Launching", "Running", "Finishing"), State.ACTIVE),
    **dict.fromkeys(("Suspended", "Resuming"), State.SUSPENDED),
    "toError": State.QUEUED,  # only a job that never started goes that way
    "Hold": State.HELD,
}
LIVE_WORDS = tuple(_STATES)
_NODE_FAILURE = re.compile(
    r"EXIT_VALUE_OAREXEC|PING_CHECKER_NODE_SUSPECTED.*|(SERVER_)?PROLOGUE_.*|CPUSET_ERROR|CANNOT_(WRITE|CREATE)_.*"
    r"|USER_SHELL|LAUNCHING_OAREXEC_TIMEOUT|SSH_TRANSFER_TIMEOUT|BAD_HASHTABLE_DUMP|RESERVATION_NO_NODE"
).fullmatch
#: Events of the same type also tell of changes to the limit.
_TIME_IS_UP = re.compile("Elapsed|reached its walltime").search
_WRAPPER_COMMAND = re.compile(r"exec /bin/bash '(.*)/job-0\.sh' ([0-9]{1,9}) (\S+)\s*", re.S).fullmatch
_QUOTE = re.compile(upgrade.QUOTE_IN_COMMAND)
_DATA_START = re.compile(r"(?m)^(\{|\[\s*[{\]])").search


def has_no_data(text: str) -> bool:
    """Nothing found is no output at all."""
    return not _DATA_START(text) and not re.search(r'[{}"]', text)


def document(text: str) -> Any:
    """What a site's wrapper prints first is passed over."""
    if not text.strip():
        return {}
    start = _DATA_START(text)
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, start.start() if start else 0)[0]
    except (ValueError, RecursionError):
        raise _garbled(text) from None


def _garbled(text: str) -> Unreachable:
    return Unreachable(f"OAR's answer is cut short or garbled: {excerpt(text)}")


def by_id(text: str, kind: type) -> dict[str, Any]:
    """An answer that maps job ids to values of one kind."""
    found = document(text)
    if not isinstance(found, dict) or not all(key.isdecimal() and isinstance(v, kind) for key, v in found.items()):
        raise _garbled(text)
    return found


def jobs(text: str) -> dict[str, Job]:
    """With the same keys whatever the version."""
    found = by_id(text, dict)
    if not all(isinstance(job.get("state"), str) for job in found.values()):
        raise _garbled(text)
    return {job_id: uniform(job) for job_id, job in found.items()}


def uniform(printed: Job) -> Job:
    job = {_KEYS.get(key, key): value for key, value in printed.items()}
    if job.get("assigned_moldable_job") == 0:
        # Until OAR 3 gives a job its nodes, these times are a prediction, or those of the job that it replaces.
        start, stop = integer(job.get("start_time")) or 0, integer(job.get("stop_time")) or 0
        job.update(start_time=0, stop_time=0, scheduled_start=start if start > stop else None)
    return job


def by_host(text: str) -> dict[str, list[Resource]]:
    """oarnodes lists each core apart: in a map, or in OAR 3 in a list."""
    listed = document(text)
    resources = list(listed.values()) if isinstance(listed, dict) else listed
    if not isinstance(resources, list) or not all(isinstance(resource, dict) for resource in resources):
        raise Unreachable("oarnodes gave an answer that cannot be read")
    hosts: dict[str, list[Resource]] = {}
    for resource in resources:
        if resource.get("type") == "default" and resource.get("network_address"):
            hosts.setdefault(str(resource["network_address"]), []).append(resource)
    return hosts


def integer(value: object) -> int | None:
    """Some database drivers give numbers as text."""
    text = str(value)
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= 18 else None


def text_of(job: Job, key: str) -> str | None:
    return None if job.get(key) in (None, "") else str(job[key])


def items_of(job: Job, key: str) -> list[Any]:
    return job[key] if isinstance(job.get(key), list) else []


def _events(job: Job) -> list[tuple[str, str]]:
    events = [event for event in items_of(job, "events") if isinstance(event, dict)]
    return [(str(event.get("type")), " ".join(str(event.get("description")).split())) for event in events]


def event_order(event: object) -> tuple[str, int]:
    """OAR lists them in no fixed order."""
    return (str(event.get("date")), integer(event.get("event_id")) or 0) if isinstance(event, dict) else ("", 0)


def is_over(job: Job) -> bool:
    return job["state"] in FINAL_WORDS


def is_to_be_deleted(job: Job) -> bool:
    return is_over(job) or "FRAG_JOB_REQUEST" in dict(_events(job))


def was_put_on_hold(job: Job) -> bool:
    """By a request. The hold in which oarsub makes a job leaves no event."""
    return any(kind.startswith("HOLD_") for kind, _ in _events(job))


def is_killed_by_oar(job: Job) -> bool:
    """Whether OAR's own account killed a running job, giving no cause. An administrator and a lost node look alike."""
    if job["state"] != "Error" or not integer(job.get("stop_time")) or _error(job).current_state != State.CANCELED:
        return False
    requests = [e for e in items_of(job, "events") if isinstance(e, dict) and e.get("type") == "FRAG_JOB_REQUEST"]
    return bool(re.match("User (root|oar)? ", str(min(requests, key=event_order).get("description"))))


def walltime(job: Job) -> int | None:
    """OAR 2's `walltime` is null until the job is scheduled. OAR 3 has none, and pads the one in `message`."""
    if seconds := integer(job.get("walltime")):
        return seconds
    if found := re.search(r" with ([0-9]+);", dict(_events(job)).get("WALLTIME", "")):
        return int(found[1])
    if found := re.search(
        r"(?:walltime|\bW)=([0-9]+:[0-9]+:[0-9]+)", f"{job.get('wanted_resources')} {job.get('message')}"
    ):
        return walltime_seconds(found[1])
    asked = set(re.findall(r"walltime=([0-9]+(?::[0-9]+){0,2})", _options(job)))
    return walltime_seconds(asked.pop()) if len(asked) == 1 else None


def _options(job: Job) -> str:
    """What oarsub was given, without the command."""
    return str(job.get("initial_request")).removesuffix(str(job.get("command")))


def walltimes(listing: str) -> dict[str, int]:
    """From the text of OAR 3's `oarstat -f`, which has those of the jobs that were given nodes."""
    found = {}
    for block in re.split(r"(?m)^id: ", listing)[1:]:
        # The last, as a command with several lines comes before it.
        if seconds := re.findall(r"(?m)^ +walltime = ([0-9]+) *$", block):
            found[block.partition("\n")[0].strip()] = int(seconds[-1])
    return found


def successor(job: Job) -> str | None:
    """The id under which OAR submitted the job again."""
    for kind, description in _events(job):
        # OAR 3 prints an error code of nothing before the id: "new id = ((0, ''), 12)".
        found = re.search(r"(?:new id =|=>) (?:\(\(0, ''\), )?([1-9][0-9]*)", description)
        if kind == "RESUBMIT_JOB_AUTOMATICALLY" and found:
            return found[1]
    return text_of(job, "successor")


def asked_to_run_again(job: Job) -> bool:
    """OAR grants that to an idempotent job which ran for over a minute."""
    ran = (integer(job.get("stop_time")) or 0) - (integer(job.get("start_time")) or 0)
    return integer(job.get("exit_code")) == 99 << 8 and ran > 60


def may_get_successor(job: Job, now: float) -> bool:
    """OAR marks a job as ended a moment before it notes the resubmission."""
    if not is_over(job) or successor(job) or now - (integer(job.get("stop_time")) or 0) > 60:
        return False
    kinds = [kind for kind, _ in _events(job)]
    again = integer(job.get("exit_code")) == 99 << 8 or "BESTEFFORT_KILL" in kinds
    is_idempotent = "idempotent" in f"{job.get('types')} {job.get('message')} {_options(job)}"
    return (again and is_idempotent) or any(map(_NODE_FAILURE, kinds))


def _error(job: Job) -> Status:
    """Each of these causes also files a request to kill the job, so that one is looked at last."""
    events = _events(job)
    said = dict(events)
    if any(kind == "WALLTIME" and _TIME_IS_UP(description) for kind, description in events):
        return out_of_time(walltime(job))
    if "BESTEFFORT_KILL" in said:
        return failed(Cause.PREEMPTED, "The besteffort job was pre-empted to make room for another.")
    for kind, what in (("WORKING_DIRECTORY", "enter the job's directory"), ("OUTPUT_FILES", "write its output files")):
        if kind in said:
            return failed(Cause.START, f"OAR could not {what}: {said[kind]}")
    if failure := next(filter(_NODE_FAILURE, said), None):
        return failed(Cause.NODE, f"A node failure ended the job ({failure}): {said[failure]}")
    if job.get("lost_node"):
        return failed(Cause.NODE, f"A node failure ended the job: one of its nodes was set {job['lost_node']}.")
    if "FRAG_JOB_REQUEST" in said:
        return Status(State.CANCELED, f"Removed: {said['FRAG_JOB_REQUEST']}", cause=Cause.REMOVED)
    cause = None if integer(job.get("stop_time")) else Cause.START
    return failed(cause, f"OAR ended the job with an error: {job.get('message') or 'it gives no reason'}")


def live_status(word: str) -> Status:
    if word not in _STATES:
        return Status(State.UNKNOWN, f"OAR reports the state {word}.")
    return Status(_STATES[word], "Held until it is released." if word == "Hold" else None)


def _why_waiting(job: Job) -> str | None:
    if start := iso_time(integer(job.get("scheduled_start"))):
        return f"OAR expects to start it at {start}."
    if parents := items_of(job, "dependencies"):
        return f"It waits for job {', '.join(map(str, parents))}."
    message = text_of(job, "message")
    return f"OAR says: {message}" if message and not message.startswith("R=") else None


def status(job: Job) -> Status:
    if job["state"] == "Terminated":
        wait_status = integer(job.get("exit_code"))
        return exited(None) if wait_status is None else exited(wait_status >> 8, wait_status & 0x7F)
    if job["state"] == "Error":
        return _error(job)
    return Status(State.QUEUED, _why_waiting(job)) if job["state"] == "Waiting" else live_status(job["state"])


def origin_and_label(job: Job) -> tuple[Origin, label.Label] | None:
    """From the command of a job that psij-ext submitted."""
    found = _WRAPPER_COMMAND(str(job.get("command")))
    described = label.decode(found[3]) if found else None
    if not (found and described):
        return None
    return Origin(_QUOTE.sub("'", found[1]), int(found[2])), described


def is_of_batch(job: Mapping[str, Any], folder: str) -> bool:
    """By the mark alone: a site's rules may rewrite the command, and a path's bytes may not survive in JSON."""
    return f"/{folder.rpartition('/')[2]}/" in str(job.get("command"))


def is_watcher(job: Job) -> bool:
    return job.get("name") == WATCHER_NAME and bool(re.search(r"/watch(er)?\.sh", str(job.get("command"))))


def version(text: str) -> str | None:
    found = re.search(r"OAR version ?: (\d+\.\d+\S*)", text)
    return found[1] if found else None
