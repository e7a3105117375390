"""What holds and removals mean. The queue, the history and the event log all come through here."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Optional

from psij_ext.core.model import Cause, State, Status
from psij_ext.core.reasons import Awaited, failed, is_from_watcher, out_of_time, waits_for
from psij_ext.store import upgrade

IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING, SUSPENDED = range(1, 8)
#: Newer schedds keep a job in one of these until it is ready to be matched.
BLOCKED, PREPARING = 9, 10
WAITING = (IDLE, BLOCKED, PREPARING)
WORDS = dict(enumerate(("Idle", "Running", "Removed", "Completed", "Held", "TransferringOutput", "Suspended"), 1))
WORDS.update({BLOCKED: "Blocked", PREPARING: "Preparing"})

HELD_BY_USER, SUBMITTED_ON_HOLD, SPOOLING = 1, 15, 16
HARMLESS_HOLDS = (HELD_BY_USER, SUBMITTED_ON_HOLD, SPOOLING)
TIME_LIMIT_HOLDS = (46, 47)
OUTPUT_NOT_SENT = 12
#: The program, a stream, the input files, the directory or the image could not be had.
_HOLDS_BEFORE_THE_START = (6, 7, 8, 9, 10, 13, 14, 35, 45)
#: By the job's, the node's or the pool's policy, or for using more than was asked for.
_POLICY_HOLDS = (3, 21, 26, 34)
#: Of the policy hold that ends a job which may not run again.
NO_RERUN_SUBCODE = 7401
NO_RERUN_REASON = "It was stopped before its end, and it is not rerunnable."
#: How the reason begins when a job is removed from a loop of failed starts.
NEVER_STARTED = "It could not be started"
#: An attribute of a job that keeps checkpoints, and so is not removed when the pool holds it.
STAYS_HELD = "PsijStaysHeld"
#: Values of VacateReasonCode: the image or the node failed before the program ran.
FAILED_STARTS = (45, 1003, 1007, 1021)

#: The code and reason of a hold.
Hold = tuple[Optional[int], Optional[str]]


@lru_cache(64)  # thousands of jobs share a reason
def held(code: int | None, reason: str | None) -> Status:
    if code == SPOOLING:
        return Status(State.QUEUED, "Its input files are being sent to the schedd.")
    if upgrade.is_wake_up(reason):
        return Status(State.QUEUED)
    if code in HARMLESS_HOLDS:
        return Status(State.HELD, f"Held: {reason}")
    return Status(State.HELD, f"Held by the pool (code {code}): {reason}")


def with_way_out(hold: Hold, status: Status, native_id: str) -> Status:
    """For a held job that STAYS_HELD."""
    if hold[0] in HARMLESS_HOLDS or hold[1] == NO_RERUN_REASON or status.current_state != State.HELD:
        return status
    words = (
        f"{(status.reason or '').rstrip('.')}. It stays held, so that no checkpoint is lost: "
        f"`psij-ext release {native_id}` lets it go on, and `psij-ext delete {native_id}` gives it up."
    )
    return status._replace(reason=waits_for(Awaited.OWNER, words))


def exit_before_hold(
    code: int | None, last_end: Status | None, vacated: int | None, started: int | None
) -> Status | None:
    """The program's own bad end, if the hold came after it. One that the hold stopped has an exit code too."""
    was_stopped = code != OUTPUT_NOT_SENT and (code in TIME_LIMIT_HOLDS or (vacated or 0) >= (started or 0))
    return last_end if last_end and last_end.exit_code and not was_stopped else None


def with_exit(status: Status, own_end: Status | None) -> Status:
    return status._replace(exit_code=own_end.exit_code, signal=own_end.signal) if own_end else status


def after_failed_start(cause: str) -> str:
    return f"An earlier start failed: {cause}"


def by_a_person(removal: str | None) -> bool:
    return "(by user " in (removal or "")


def removed(reason: str | None, hold: Hold | None, time_limit: int | None, own_end: Status | None) -> Status:
    """`hold` is the one that the job was in when it was removed, and `own_end` its exit before that hold."""
    if not hold or hold[0] in HARMLESS_HOLDS or by_a_person(reason):
        cause = _cause_of_removal(reason)
        state = State.CANCELED if cause in (Cause.REMOVED, Cause.DEPENDENCY) else State.FAILED
        if "<OtherJobRemoveRequirements" in (reason or "") and cause == Cause.DEPENDENCY:
            reason = f"Its watcher has left the queue, so nothing would let it run: {reason}"
        return Status(state, f"Removed: {reason}" if reason else "Removed.", cause=cause)
    if hold[0] in TIME_LIMIT_HOLDS:
        return out_of_time(enforced_limit(hold) or time_limit)
    if own_end:
        # A program that fails early leaves its output files unwritten, and that hold is only the result.
        status = own_end if hold[0] == OUTPUT_NOT_SENT else own_end._replace(cause=_cause_of_hold(*hold))
        return status._replace(reason=f"{own_end.reason} {held(*hold).reason}")
    return failed(_cause_of_hold(*hold), held(*hold).reason)


def enforced_limit(hold: Hold) -> int | None:
    """A running job keeps the time limit that it started with, whatever its ad has been changed to since."""
    found = re.search(r"duration of +(?:([0-9]+)\+)?(?:([0-9]+):)?([0-9]+):([0-9]+)", hold[1] or "")
    if hold[0] not in TIME_LIMIT_HOLDS or not found:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _cause_of_hold(code: int | None, reason: str | None) -> Cause:
    if reason == NO_RERUN_REASON:
        return Cause.PREEMPTED
    if code in _POLICY_HOLDS:
        return Cause.MEMORY if _speaks_of_memory(reason) else Cause.POLICY
    return Cause.START if code in _HOLDS_BEFORE_THE_START else Cause.HOLD


def _cause_of_removal(reason: str | None) -> Cause:
    if reason and (is_from_watcher(reason) or "PsijReady =?= false" in reason):
        return Cause.DEPENDENCY
    if not reason or by_a_person(reason):
        return Cause.REMOVED
    if reason.startswith((NEVER_STARTED, "Staging of job files failed")):
        return Cause.START
    return Cause.MEMORY if _speaks_of_memory(reason) else Cause.POLICY


def _speaks_of_memory(reason: str | None) -> bool:
    """HTCondor has no code for it. A quoted expression with alternatives does not say which of them was true."""
    return "||" not in (reason or "") and bool(re.search("(?i)memory|ResidentSetSize", reason or ""))
