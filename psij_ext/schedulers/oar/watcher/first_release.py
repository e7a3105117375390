"""Children that the first release left waiting. Each of their batches has a watcher job, which reads these files."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from psij_ext.core.errors import StorageError
from psij_ext.core.model import Request
from psij_ext.core.reasons import why_gated
from psij_ext.schedulers.oar.watcher import waits
from psij_ext.store.layout import MET, Workdir

SCRIPT = "watch.sh"
#: Lists the children for as long as their dependencies are not met.
WAITING = "waiting"
#: Written when they are met. The children's wrappers wait for it.
GO = "go"
#: Has the id of the newest watcher job.
_WATCHER = "watcher"
#: Tells the watcher job to leave.
_DISMISSED = "dismissed"
#: The watcher job has left, as its node lacks OAR's commands.
_STUCK = "stuck"
#: A folder with a file for each child that the user holds, by id.
_HELD = "held"


def children(workdir: Workdir, folder: str) -> list[str]:
    return (workdir.read(f"{folder}/{WAITING}") or "").split()


def dismiss(workdir: Workdir, folder: str) -> list[str]:
    """Gives the newest watcher's id. Both sides write and then read, so one of them sees the other."""
    workdir.write(folder, {_DISMISSED: ""})
    return [job_id for job_id in (workdir.read(f"{folder}/{_WATCHER}") or "").split() if job_id.isdecimal()]


def reasons(workdir: Workdir, folder: str, ids: Collection[str]) -> dict[str, str | None]:
    """For the children that wait: why, or None if the user holds it as well."""
    if workdir.read(f"{folder}/{WAITING}") is None:
        return {}
    reason = (workdir.read(f"{folder}/{_STUCK}") or why_gated(True, None)).strip()
    held = set(workdir.host.names(f"{folder}/{_HELD}"))
    return {native_id: None if native_id in held else reason for native_id in ids}


def set_hold(workdir: Workdir, folder: str, ids: Sequence[str], *, held: bool) -> Sequence[str]:
    """Gives the ids if the watcher is sure to see it."""
    if held:
        workdir.write(f"{folder}/{_HELD}", dict.fromkeys(ids, ""))
    else:
        workdir.host.remove([f"{folder}/{_HELD}/{native_id}" for native_id in ids])
    return ids if workdir.read(f"{folder}/{GO}") is None else ()


def adopt_if_stuck(workdir: Workdir, folder: str) -> bool:
    if os.path.dirname(folder) != workdir.batches or workdir.read(f"{folder}/{_STUCK}") is None:
        return False
    ids, listed = (
        children(workdir, folder),
        re.search(r"conditions=\((.*?)\)", workdir.read(f"{folder}/{SCRIPT}") or ""),
    )
    if ids and listed:
        child = Request(dependencies=tuple(re.findall(r"(\w+):([0-9]+)", listed[1])))
        with suppress(StorageError):
            adopt(workdir, folder, dict.fromkeys(ids, child))
            return True
    return False


def adopt(workdir: Workdir, folder: str, requests: Mapping[str, Request], throttle: str | None = None) -> None:
    """Hands a batch, given by id, to today's watcher, unless the old one has let it run."""
    if workdir.read(f"{folder}/{GO}") is not None:
        return
    was_marked, held = bool(children(workdir, folder)), set(workdir.host.names(f"{folder}/{_HELD}"))
    members = [n for n, (key, request) in enumerate(requests.items()) if (key in held if was_marked else request.hold)]
    dismiss(workdir, folder)
    waits.set_holds(workdir, folder, members, held=True)
    workdir.write_receipt(folder, list(requests))
    listed = list(requests.values())
    waits.announce(workdir, folder, throttle, listed[0].max_running)
    met = workdir.read(f"{folder}/{MET}") or ""
    workdir.write(folder, {MET: met, **waits.files(listed, throttle)}, atomic=True)
