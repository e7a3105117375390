"""Dependencies on OAR: a child is submitted on hold, and a watcher job releases or deletes it.

OAR has one kind of hold, so files in the batch's folder tell that hold from the user's.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from psij_ext.errors import Unreadable
from psij_ext.model import Outcome, Record, State, unanswered
from psij_ext.workdir.layout import Workdir

#: Lists the children for as long as their dependencies are not met.
WAITING = "waiting"
#: Written when they are met, before the children are released.
GO = "go"
#: Has the id of the newest watcher job.
WATCHER = "watcher"
#: Tells the watcher that all the children were deleted.
DISMISSED = "dismissed"
#: Says why the watcher cannot do its work.
STUCK = "stuck"
#: A folder with a file for each child that the user holds.
HELD = "held"

#: The key under `native` that has a waiting child's folder. Released records print it under this name.
_FOLDER_KEY = "psij_gate"


def mark_as_waiting(workdir: Workdir, folder: str, ids: Sequence[str], *, held: bool) -> None:
    if held:
        workdir.write(f"{folder}/{HELD}", dict.fromkeys(ids, ""))
    workdir.write(folder, {WAITING: " ".join(ids)}, atomic=True)


def children(workdir: Workdir, folder: str) -> list[str]:
    return (workdir.read(f"{folder}/{WAITING}") or "").split()


def dismiss(workdir: Workdir, folder: str) -> list[str]:
    """Gives the newest watcher's id. Both sides write and then read, so one of them sees the other."""
    workdir.write(folder, {DISMISSED: ""})
    return [job_id for job_id in (workdir.read(f"{folder}/{WATCHER}") or "").split() if job_id.isdecimal()]


def waiting_children(workdir: Workdir, records: Mapping[str, Record], folders: Mapping[str, str]) -> dict[str, Record]:
    """Corrected records of those jobs on hold, given with their folders, that wait for their dependencies."""
    distinct = list(set(folders.values()))
    try:
        sizes = workdir.host.sizes([f"{folder}/{WAITING}" for folder in distinct])
        candidates = [folder for folder, size in zip(distinct, sizes) if size >= 0]
    except Unreadable:
        candidates = distinct  # to find out whose trouble it is
    held, reasons, failures = {}, {}, {}
    for folder in candidates:
        try:
            if candidates is not distinct or workdir.read(f"{folder}/{WAITING}") is not None:
                reasons[folder] = (workdir.read(f"{folder}/{STUCK}") or "It waits for its dependencies.").strip()
                held[folder] = set(workdir.host.names(f"{folder}/{HELD}"))
        except Unreadable as error:
            failures[folder] = error
    corrected = {}
    for native_id, folder in folders.items():
        if folder in failures:
            corrected[native_id] = unanswered(native_id, failures[folder])
        elif folder in held:
            record = records[native_id]._replace(native={**records[native_id].native, _FOLDER_KEY: folder})
            if native_id not in held[folder]:
                record = record._replace(current_state=State.QUEUED, reason=reasons[folder])
            corrected[native_id] = record
    return corrected


def waits_in(record: Record) -> str | None:
    """The batch's folder, if this is a child that waits for its parents."""
    return record.native.get(_FOLDER_KEY)


def children_by_folder(records: Iterable[Record]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for record in records:
        if folder := waits_in(record):
            groups.setdefault(folder, []).append(record.native_id)
    return groups


def set_hold(workdir: Workdir, folder: str, ids: Sequence[str], *, held: bool) -> dict[str, Outcome]:
    if held:
        workdir.write(f"{folder}/{HELD}", dict.fromkeys(ids, ""))
    else:
        workdir.host.remove([f"{folder}/{HELD}/{native_id}" for native_id in ids])
    if workdir.read(f"{folder}/{GO}") is not None:
        return {}  # the watcher may have looked already; the retry asks OAR itself
    message = "Held." if held else "Released; it still waits for its dependencies."
    return {native_id: Outcome(native_id, "done", message) for native_id in ids}
