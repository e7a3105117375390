"""Reads job ClassAds, as `condor_q -json` and `condor_history -json` print them."""

from __future__ import annotations

import json
import os
import re
from functools import lru_cache
from typing import Any

from psij_ext.core.errors import Unreachable
from psij_ext.core.model import Origin, Record, State, Status, iso_time, present_memory
from psij_ext.core.reasons import Awaited, exited, waits_for, why_gated, with_trouble
from psij_ext.core.text import excerpt
from psij_ext.schedulers.htcondor.formats import ids, states
from psij_ext.store import label

Ad = dict[str, Any]

BRIEF = (
    *("ClusterId", "ProcId", "JobStatus", "HoldReason", "HoldReasonCode", "NumJobStarts"),
    *("PsijReady", "PsijWhyGated", "PsijTrouble", "PsijWatchedBy", "Owner"),
)
#: What tells how a job that has not ended stands, besides.
_STANDING = (
    *("LastRejMatchReason", "PsijNotBefore", "VacateReason", "VacateReasonCode", "RemoteHost", states.STAYS_HELD),
    *("ExitCode", "ExitBySignal", "ExitSignal", "LastVacateTime"),
)
#: Also what tells the job from another with its id, and the requests, which can be edited.
FOLLOWED = (
    *BRIEF,
    *("PsijBatch", "QDate", "JobCurrentStartDate", "RequestCpus", "RequestMemory", "MaxHosts"),
    *("AllowedJobDuration", "AllowedExecuteDuration", *_STANDING),
)
TRANSFER = ("ShouldTransferFiles", "StreamOut", "StreamErr", "TransferInStarted", "JobCurrentStartDate")
#: Written to the event log, as an event's own time is local, with no zone.
LOGGED = (
    *("QDate", "JobCurrentStartDate", "EnteredCurrentStatus", "PsijNow", "RemoteWallClockTime"),
    *("ExitCode", "ExitBySignal", "ExitSignal", "LastVacateTime", states.STAYS_HELD),
)
_NATIVE = ("JobUniverse", "JobPrio", "GlobalJobId", "HoldReasonCode", "HoldReasonSubCode", "UserLog")
#: For the whole record of a job that is not over.
UNFINISHED = (
    *{*BRIEF, *_NATIVE, *_STANDING},
    *("AcctGroup", "AcctGroupUser", "AccountingGroup"),
    *("JobBatchName", "Cmd", "Args", "Arguments", "Iwd", "Out", "Err", "QDate", "JobCurrentStartDate"),
    *("RemoteWallClockTime", "RemoteUserCpu", "RemoteSysCpu", "AllowedJobDuration", "AllowedExecuteDuration"),
    *("CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu"),
    *("RequestCpus", "RequestGPUs", "RequestMemory", "CpusProvisioned", "MaxHosts"),
    *("AllRemoteHosts", "LastRemoteHost"),
    *("LastJobStatus", "LastHoldReason", "LastHoldReasonCode", "JobFinishedHookDone"),
    *("ResidentSetSize", "ResidentSetSize_RAW", "PsijLabel", "PsijBatch"),
)
FULL = (
    *UNFINISHED,
    *("CompletionDate", "EnteredCurrentStatus", "RemoveReason"),
    *("TerminationPending", "StageInFinish", "StageOutFinish"),
    *("JobMaterializeNextProcId", "TotalSubmitProcs", "PsijSpooled", "PsijWatcher"),
)
#: Added to the ad of a removed job that is still in the queue, and has yet to stop.
_STOPPING = "psij:stopping"
_unescape_batch = lru_cache(64)(label.unescape)  # so that a batch's jobs share one copy
_PLAIN = {
    **dict.fromkeys(states.WAITING, State.QUEUED),
    states.RUNNING: State.ACTIVE,
    states.TRANSFERRING: State.ACTIVE,
    states.SUSPENDED: State.SUSPENDED,
}


def has_no_data(text: str) -> bool:
    """No match prints nothing at all."""
    return not text.startswith("[\n") and "\n[\n" not in text and "{" not in text and not text.rstrip().endswith("[")


def parse(text: str) -> list[Ad]:
    """What a site's wrapper prints first is passed over."""
    if not text.strip():
        return []
    start = 0 if text.startswith("[\n") else text.find("\n[\n")
    try:
        found = json.JSONDecoder(strict=False).raw_decode(text[max(start, 0) :].lstrip())[0]
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, list) or not all(isinstance(ad, dict) for ad in found):
        raise Unreachable(f"HTCondor's answer is cut short or garbled: {excerpt(text)}")
    return found


def parse_beginning(output: bytes) -> tuple[list[Ad], bytes]:
    """Of a list that is still being printed: its whole ads, and the rest as the start of another list."""
    whole, comma, rest = output.rpartition(b"\n,\n")
    try:
        found = parse(f"{whole.decode(errors='replace')}\n]") if comma else []
    except Unreachable:  # the comma is in a job's text or in a banner; or else the end will tell
        found = []
    return found, b"[\n" + rest if found else output


def parse_line(line: bytes) -> Ad:
    """Of `-jsonl`."""
    (ad,) = parse(f"[\n{line.decode(errors='replace')}]")
    return ad


def job_of(ad: Ad) -> str | None:
    """`CLUSTER.PROC`, or None if the ad is not a whole job's."""
    if type(ad.get("ClusterId")) is type(ad.get("ProcId")) is type(ad.get("JobStatus")) is int:
        return f"{ad['ClusterId']}.{ad['ProcId']}"
    return None


def from_history(listed: list[Ad]) -> dict[str, Ad]:
    """By job. The history lists the newest first, and it wins if an id was used twice."""
    return {job: ad for ad in reversed(listed) if (job := job_of(ad))}


def from_queue(listed: list[Ad]) -> dict[str, Ad]:
    found = {}
    for ad in listed:
        if not (job := job_of(ad)):
            raise Unreachable(f"HTCondor's answer is cut short or garbled: {excerpt(ad)}")
        if ad["JobStatus"] == states.REMOVED and "JobFinishedHookDone" not in ad:
            was_running = ad.get("LastJobStatus") in (states.RUNNING, states.TRANSFERRING, states.SUSPENDED)
            ad[_STOPPING] = was_running or "RemoteHost" in ad
        found[job] = ad
    return found


def integer(ad: Ad, name: str) -> int | None:
    """JSON leaves an expression unevaluated, as text, and then its value is not known."""
    if (value := ad.get(name)) is None:  # as most are, and this runs 17 times for a job
        return None
    return int(value) if type(value) in (int, float) and abs(value) < 2**63 else None


def _text(ad: Ad, name: str) -> str | None:
    value = ad.get(name)
    return value if value and isinstance(value, str) else None


def _time_limit(ad: Ad) -> int | None:
    return integer(ad, "AllowedJobDuration") or integer(ad, "AllowedExecuteDuration")


def accounting_group(charged: str, user: str | None, owner: str | None) -> str | None:
    """From AccountingGroup, which is `GROUP`, `GROUP.USER`, or only `USER`. Either name may have dots of its own."""
    charged = charged.partition("@")[0]
    for name in filter(None, (user, owner)):
        login = name.partition("@")[0]
        if charged == login or charged.endswith(f".{login}"):
            return charged[: -len(login) - 1] or None
    return charged.partition(".")[0] or charged  # all the rest may be the name of another user


def _account(ad: Ad) -> str | None:
    charged = _text(ad, "AccountingGroup")
    if "AcctGroup" in ad or not charged or charged.startswith("/Expr("):
        return _text(ad, "AcctGroup")
    return accounting_group(charged, _text(ad, "AcctGroupUser"), _text(ad, "Owner"))


def _cpu_time(ad: Ad, *, of_all_runs: bool) -> int | None:
    if (user := integer(ad, "RemoteUserCpu")) is None:
        return None
    last_run = user + (integer(ad, "RemoteSysCpu") or 0)
    all_runs = (integer(ad, "CumulativeRemoteUserCpu") or 0) + (integer(ad, "CumulativeRemoteSysCpu") or 0)
    return max(last_run, all_runs) if of_all_runs else last_run


def _failed_start(ad: Ad) -> str | None:
    cause = _text(ad, "VacateReason")
    return states.after_failed_start(cause) if cause and ad.get("VacateReasonCode") in states.FAILED_STARTS else None


def _why_waiting(ad: Ad, now: float) -> str | None:
    if ad["JobStatus"] != states.IDLE:
        return f"HTCondor says that it is {_word(ad).lower()}."
    if ad.get("PsijReady") is False:
        return waits_for(Awaited.GATE, _text(ad, "PsijWhyGated") or why_gated(True, None), _text(ad, "PsijTrouble"))
    if (start := integer(ad, "PsijNotBefore")) and start > now:
        return waits_for(Awaited.START_TIME, f"It waits for its start time, {iso_time(start)}.")
    refusal = _text(ad, "LastRejMatchReason")
    return _failed_start(ad) or (refusal and f"It was not matched to a slot: {refusal.strip()}.")


def _own_end(ad: Ad) -> Status:
    if ad.get("ExitBySignal") is True:
        return exited(None, integer(ad, "ExitSignal"))
    return exited(integer(ad, "ExitCode"))


def _last_hold(ad: Ad) -> states.Hold | None:
    """The one that a removed job was in."""
    if ad["JobStatus"] != states.REMOVED or ad.get("LastJobStatus") != states.HELD:
        return None
    last = "" if "HoldReasonCode" in ad else "Last"
    return integer(ad, f"{last}HoldReasonCode"), _text(ad, f"{last}HoldReason")


def _exit_before_hold(ad: Ad, code: int | None) -> Status | None:
    if "RemoteHost" in ad and code in states.HARMLESS_HOLDS:
        return None  # it has yet to stop, so an exit code is that of an earlier run
    times = integer(ad, "LastVacateTime"), integer(ad, "JobCurrentStartDate")
    return states.exit_before_hold(code, _own_end(ad), *times)


def _status_for_user(native_id: str, ad: Ad, now: float) -> Status:
    found = status(ad, now)
    if ad["JobStatus"] != states.HELD or not ad.get(states.STAYS_HELD):
        return found
    return states.with_way_out((integer(ad, "HoldReasonCode"), _text(ad, "HoldReason")), found, native_id)


def status(ad: Ad, now: float) -> Status:
    """JobStatus decides first: removed and held jobs can carry an exit code."""
    code = ad["JobStatus"]
    if code in _PLAIN:
        return Status(_PLAIN[code], _why_waiting(ad, now) if code in states.WAITING else _failed_start(ad))
    if code == states.HELD:
        why = integer(ad, "HoldReasonCode")
        held = states.held(why, _text(ad, "HoldReason"))
        if is_gated(ad) and (trouble := _text(ad, "PsijTrouble")):
            held = held._replace(reason=with_trouble(f"{(held.reason or '').rstrip('.')}.", trouble))
        return states.with_exit(held, _exit_before_hold(ad, why)) if "JobCurrentStartDate" in ad else held
    if code == states.COMPLETED:
        return _own_end(ad)
    if ad.get(_STOPPING):
        return Status(State.ACTIVE, "It has been removed, but has not stopped yet.")
    if code == states.REMOVED:
        hold = _last_hold(ad)
        own_end = _exit_before_hold(ad, hold[0]) if hold else None
        return states.removed(_text(ad, "RemoveReason"), hold, _time_limit(ad), own_end)
    return Status(State.UNKNOWN, f"HTCondor reports a JobStatus of {code}.")


def is_gated(ad: Ad) -> bool:
    return ad.get("PsijReady") is False and "PsijWatchedBy" in ad and ad["JobStatus"] in (states.IDLE, states.HELD)


def is_over(ad: Ad) -> bool:
    return ad["JobStatus"] in (states.REMOVED, states.COMPLETED) and not ad.get(_STOPPING)


def output_is_spooled(ad: Ad) -> bool:
    return ad["JobStatus"] == states.COMPLETED and ad.get("PsijSpooled") is True and not ad.get("StageOutFinish")


def keeps_on_node(ad: Ad, stream: str) -> bool:
    """Whether the job runs, and its stdout or stderr comes back only at its end."""
    if _PLAIN.get(ad["JobStatus"]) not in State.STARTED or ad.get("StreamErr" if stream == "stderr" else "StreamOut"):
        return False
    if ad.get("ShouldTransferFiles") == "IF_NEEDED":
        return (integer(ad, "TransferInStarted") or 0) >= (integer(ad, "JobCurrentStartDate") or 1)
    return ad.get("ShouldTransferFiles") == "YES"


def _word(ad: Ad) -> str:
    return states.WORDS.get(ad["JobStatus"]) or str(ad["JobStatus"])


def _total_memory(ad: Ad, nodes: int) -> int | None:
    mebibytes = integer(ad, "RequestMemory")
    return None if mebibytes is None else mebibytes * nodes * 2**20


def brief_record(native_id: str, ad: Ad, now: float) -> Record:
    """From the attributes of BRIEF or of FOLLOWED."""
    state, reason, exit_code, signal, _ = _status_for_user(native_id, ad, now)
    if "QDate" not in ad:
        return Record(native_id, state, _word(ad), reason, start_count=integer(ad, "NumJobStarts"))
    nodes, cores, batch = integer(ad, "MaxHosts") or 1, integer(ad, "RequestCpus"), _text(ad, "PsijBatch")
    return Record(
        native_id,
        state,
        _word(ad),
        reason,
        exit_code,
        signal,
        start_count=integer(ad, "NumJobStarts"),
        cpu_cores=cores and cores * nodes,
        memory=_total_memory(ad, nodes),
        duration=_time_limit(ad),
        submission_time=iso_time(integer(ad, "QDate")),
        dispatch_time=iso_time(integer(ad, "JobCurrentStartDate")),
        native=Origin(_unescape_batch(batch), ad["ProcId"]).native_fields() if batch else {},
    )


def _arguments(ad: Ad) -> list[str]:
    """The newer syntax groups words in single quotes, and doubles a quote inside them."""
    if (text := _text(ad, "Arguments")) is None or "'" not in text:
        return (text or _text(ad, "Args") or "").split()
    return [
        re.sub(r"'((?:[^']|'')*)'", lambda quoted: quoted[1].replace("''", "'"), word)
        for word in re.findall(r"(?:'(?:[^']|'')*'|[^\s'])+", text)
    ]


def _stream(path: str | None, directory: str | None) -> str | None:
    return path if not path or path[0] == "/" else os.path.join(directory or "", path)


def _program(ad: Ad) -> dict[str, Any]:
    """Of a job that psij-ext did not submit."""
    directory, command = _text(ad, "Iwd"), _text(ad, "Cmd")
    return {
        "name": _text(ad, "JobBatchName") or (command and command.rpartition("/")[2]),
        "executable": command,
        "arguments": _arguments(ad),
        "directory": directory,
        "stdout_path": _stream(_text(ad, "Out"), directory),
        "stderr_path": _stream(_text(ad, "Err"), directory),
    }


def _hosts(ad: Ad, cores: int | None) -> list[dict[str, Any]]:
    slots = _text(ad, "AllRemoteHosts") or _text(ad, "RemoteHost") or _text(ad, "LastRemoteHost") or ""
    hosts = [slot.rpartition("@")[2] for slot in slots.split(",") if slot]
    return [{"name": host, "procs": cores and cores * hosts.count(host)} for host in dict.fromkeys(hosts)]


def _submitted_fields(ad: Ad, cores: int | None, nodes: int) -> dict[str, Any]:
    """What the job was submitted as: from its label if it has one, since its ad describes only the wrapper."""
    memory = _total_memory(ad, nodes)
    total_cores = None if cores is None else cores * nodes
    native = {name: ad[name] for name in _NATIVE if name in ad}
    described, batch = label.decode(ad.get("PsijLabel")), _text(ad, "PsijBatch")
    if described and batch:
        native.update(Origin(_unescape_batch(batch), ad["ProcId"]).native_fields(), comment=described.comment)
        fields = described.record_fields()
        fields["memory"] = present_memory(described.memory, memory, nodes)
    else:
        fields = {**_program(ad), "process_count": total_cores, "memory": memory}
    fields.update(native=native, cpu_cores=total_cores, gpus=(integer(ad, "RequestGPUs") or 0) * nodes)
    return fields


def record(job: str, schedd: str | None, ad: Ad, now: float) -> Record:
    state, reason, exit_code, signal, cause = _status_for_user(ids.join(job, schedd), ad, now)
    running, over = state in State.STARTED, is_over(ad)
    nodes = integer(ad, "MaxHosts") or 1
    cores = integer(ad, "RequestCpus") or integer(ad, "CpusProvisioned")
    started = integer(ad, "JobCurrentStartDate")
    wall_time = max(0, int(now) - started) if running and started else integer(ad, "RemoteWallClockTime")
    hold = _last_hold(ad)
    kibibytes = integer(ad, "ResidentSetSize_RAW") or integer(ad, "ResidentSetSize")
    schedd_name = (_text(ad, "GlobalJobId") or "").partition("#")[0]
    return Record(
        ids.join(job, schedd),
        state,
        _word(ad),
        reason,
        exit_code,
        signal,
        owner=_text(ad, "Owner"),
        account=_account(ad),
        queue_name=schedd or schedd_name or None,
        submit_host=schedd_name.rpartition("@")[2] or None,
        node_count=nodes,
        start_count=max(integer(ad, "NumJobStarts") or 0, int(running)),
        resourcelist=_hosts(ad, cores) if running or over else [],
        wall_time=wall_time,
        duration=(hold and states.enforced_limit(hold)) or _time_limit(ad),
        cpu_time=_cpu_time(ad, of_all_runs=not running),  # as wall_time
        submission_time=iso_time(integer(ad, "QDate")),
        dispatch_time=iso_time(started),
        end_time=iso_time(integer(ad, "CompletionDate") or integer(ad, "EnteredCurrentStatus")) if over else None,
        cause=cause,
        max_memory=kibibytes * 1024 if kibibytes else None,
        **_submitted_fields(ad, cores, nodes),
    )
