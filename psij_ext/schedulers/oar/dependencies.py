"""Dependencies on OAR: a child is submitted on hold, and a watcher job releases or deletes it.

OAR has one kind of hold, so files in the batch's folder tell that hold from the user's.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from psij_ext.model import Outcome, Record, State
from psij_ext.workdir.layout import Store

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


def close(store: Store, folder: str, ids: Sequence[str], *, held: bool) -> None:
    if held:
        store.write(f"{folder}/{HELD}", dict.fromkeys(ids, ""))
    store.write(folder, {WAITING: " ".join(ids)}, atomic=True)


def dismiss(store: Store, folder: str) -> list[str]:
    """Gives the newest watcher's id. We write and then read, and so does the watcher, so one of us sees the other."""
    store.write(folder, {DISMISSED: ""})
    return [job_id for job_id in (store.read(f"{folder}/{WATCHER}") or "").split() if job_id.isdecimal()]


def closed(store: Store, folders: Iterable[str]) -> list[str]:
    folders = list(set(folders))
    sizes = store.host.sizes([f"{folder}/{WAITING}" for folder in folders])
    return [folder for folder, size in zip(folders, sizes) if size >= 0]


def as_users_see(store: Store, records: Mapping[str, Record], folders: Mapping[str, str]) -> dict[str, Record]:
    """Corrected records of those jobs on hold, given with their folders, that wait for their dependencies."""
    held = {folder: set(store.host.names(f"{folder}/{HELD}")) for folder in closed(store, folders.values())}
    reasons = {folder: (store.read(f"{folder}/{STUCK}") or "It waits for its dependencies.").strip() for folder in held}
    corrected = {}
    for native_id, folder in folders.items():
        if folder in held:
            record = records[native_id]._replace(native={**records[native_id].native, "psij_gate": folder})
            if native_id not in held[folder]:
                record = record._replace(current_state=State.QUEUED, reason=reasons[folder])
            corrected[native_id] = record
    return corrected


def by_gate(records: Iterable[Record]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for record in records:
        if folder := record.native.get("psij_gate"):
            groups.setdefault(folder, []).append(record.native_id)
    return groups


def set_hold(store: Store, folder: str, ids: Sequence[str], *, held: bool) -> dict[str, Outcome]:
    if held:
        store.write(f"{folder}/{HELD}", dict.fromkeys(ids, ""))
    else:
        store.host.remove([f"{folder}/{HELD}/{native_id}" for native_id in ids])
    if store.read(f"{folder}/{GO}") is not None:
        return {}  # the watcher may have looked already; the retry asks OAR itself
    message = "Held." if held else "Released; it still waits for its dependencies."
    return {native_id: Outcome(native_id, "done", message) for native_id in ids}
