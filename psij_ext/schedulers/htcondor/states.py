"""What holds and removals mean. The queue, the history and the event log all come through here."""

from __future__ import annotations

from functools import lru_cache

from psij_ext.model import State, Status, out_of_time

IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING, SUSPENDED = range(1, 8)
WORDS = dict(enumerate(("Idle", "Running", "Removed", "Completed", "Held", "TransferringOutput", "Suspended"), 1))

HELD_BY_USER, SUBMITTED_ON_HOLD, SPOOLING = 1, 15, 16
HARMLESS_HOLDS = (HELD_BY_USER, SUBMITTED_ON_HOLD, SPOOLING)
TIME_LIMIT_HOLDS = (46, 47)
#: Of the policy hold that ends a job which may not run again.
NO_RERUN_SUBCODE = 7401


@lru_cache(64)  # thousands of jobs share a reason
def held(code: int | None, reason: str | None) -> Status:
    if code == SPOOLING:
        return Status(State.QUEUED, "Its input files are being sent to the schedd.")
    if code in HARMLESS_HOLDS:
        return Status(State.HELD, f"Held: {reason}")
    return Status(State.HELD, f"Held by the pool (code {code}): {reason}")


def by_a_person(removal: str | None) -> bool:
    return "(by user " in (removal or "")


def removed(reason: str | None, hold: tuple[int | None, str | None] | None, time_limit: int | None) -> Status:
    """`hold` is the code and reason of the hold that the job was in when it was removed."""
    if hold and hold[0] not in HARMLESS_HOLDS and not by_a_person(reason):
        if hold[0] in TIME_LIMIT_HOLDS:
            return out_of_time(time_limit)
        return Status(State.FAILED, held(*hold).reason)
    return Status(State.CANCELED, f"Removed: {reason}" if reason else "Removed.")
