"""The words for why a job waits or how it ended, which are the same on every scheduler."""

from __future__ import annotations

from enum import Enum, auto

from psij_ext.core.model import Cause, Record, State, Status

_SHELL_CODES = {
    126: " (the shell's code for a program that cannot be run)",
    127: " (the shell's code for a program or file that was not found)",
}


def _signal_name(number: int) -> str:
    from signal import Signals

    try:
        return f"signal {number} ({Signals(number).name})"
    except ValueError:
        return f"signal {number}"


def exited(code: int | None, signal: int | None = None) -> Status:
    """The status of a job whose program came to an end."""
    if signal:
        reason = f"The job was killed by {_signal_name(signal)}."
        return Status(State.FAILED, reason, 128 + signal, signal, Cause.SIGNAL)
    if code is None:
        return Status(State.UNKNOWN, "The job ended, but the scheduler has no exit code for it.", cause=Cause.LOST)
    if code == 0:
        return Status(State.COMPLETED, None, 0)
    hint = _SHELL_CODES.get(code, "")
    if 128 < code < 160:
        hint = f" (the shell's code for a program killed by {_signal_name(code - 128)})"
    return Status(State.FAILED, f"The job exited with code {code}{hint}.", code, cause=Cause.EXIT)


def out_of_time(limit: int | None) -> Status:
    length = f" of {limit} s" if limit else ""
    return failed(Cause.TIME, f"The job ran past its time limit{length}: raise --time, or attributes.duration.")


class Awaited(Enum):
    GATE = auto()
    START_TIME = auto()
    #: A release or a delete.
    OWNER = auto()
    #: The rows before it in its pack.
    TURN = auto()


class WaitReason(str):
    """The reason of a job that waits for something known. Code goes by `awaited`, and never by the words."""

    awaited: Awaited
    #: Of its watcher.
    trouble: str | None


def waits_for(awaited: Awaited, words: str, trouble: str | None = None) -> WaitReason:
    reason = WaitReason(with_trouble(words, trouble))
    reason.awaited, reason.trouble = awaited, trouble
    return reason


def awaited_by(record: Record) -> Awaited | None:
    return record.reason.awaited if isinstance(record.reason, WaitReason) else None


# A scheduler keeps only the words of a removal, so these two are part of the stored format.
WORK_DIRECTORY_DELETED = "Its work directory was deleted while it waited."
_UNMET = "Its dependency "


def never_met(kind: str, why: str) -> str:
    return f"{_UNMET}{kind} can never be met: {why}."


def is_from_watcher(removal: str) -> bool:
    return removal.startswith((_UNMET, WORK_DIRECTORY_DELETED))


def why_gated(has_parents: bool, max_running: int | None) -> str:
    if not max_running:
        return "It waits for its dependencies."
    return f"It waits for {'its dependencies and ' if has_parents else ''}its turn: at most {max_running} run at once."


def with_trouble(reason: str, trouble: str | None) -> str:
    return f"{reason} Its watcher is in trouble: {trouble}" if trouble else reason


def passing_trouble(error: object) -> str:
    return f"{str(error).rstrip('.')}. The job goes on once that is mended, and `psij-ext doctor` may tell how."


def folder_is_missing(batch: str) -> str:
    return (
        f"the job's folder in {batch.rpartition('/')[0]} is missing. The job waits a day for it to come back, "
        "and `psij-ext delete` gives it up now."
    )


def failed(cause: Cause | None, reason: str | None) -> Status:
    return Status(State.FAILED, reason, cause=cause)
