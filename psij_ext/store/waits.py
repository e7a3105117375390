"""The files in a batch's folder that say what its children wait for, where the scheduler cannot keep that.

A child's gate is a hold. OAR has only one kind of hold, so these files also tell that one from the user's.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from psij_ext.core.model import Gate
from psij_ext.store.layout import Workdir
from psij_ext.store.watcher_folder import WatcherFolder

if TYPE_CHECKING:
    from psij_ext.core.request import Request

PLAN = "waits.json"
#: Only the watcher writes it: a line `MEMBER GATE` at each change. The wrapper reads it too.
GATES = "gates"
#: A folder with a file for each member that the user holds.
HOLDS = "holds"

# In a watcher's folder.
#: A folder with a file for each batch that it must look at, made before the batch is sent. It has `LIMIT NAME` of
#: the batch's throttle, or 0, as the jobs take up its places even while their own folder is missing.
ANNOUNCED = "batches"
#: While it is at work: `PID@HOST@JOB`, and on a second line any trouble. It is written anew at each heartbeat.
#: JOB is the one that it runs in, if any.
AT_WORK = "at-work"


class Plan(TypedDict):
    #: Each different list of conditions once, and for each member the number of its own.
    conditions: list[Sequence[Sequence[str]]]
    members: list[int]
    throttle: str | None
    max_running: int | None


def files(requests: Sequence[Request], throttle: str | None) -> dict[str, str]:
    numbers: dict[Sequence[Sequence[str]], int] = {}
    members = [numbers.setdefault(request.dependencies, len(numbers)) for request in requests]
    plan = Plan(conditions=list(numbers), members=members, throttle=throttle, max_running=requests[0].max_running)
    return {GATES: "", PLAN: json.dumps(plan)}


_GATES = {str(gate): gate for gate in Gate}


def gates_in(content: bytes) -> dict[int, Gate]:
    """By member. Those that are left out are closed. A line that was cut short is written again."""
    lines = (line.partition(" ") for line in os.fsdecode(content).split("\n")[:-1])
    latest = {int(member): _GATES[word] for member, _, word in lines if member.isdecimal() and word in _GATES}
    return {member: gate for member, gate in latest.items() if gate != Gate.CLOSED}


def read_plan(workdir: Workdir, folder: str) -> Plan | None:
    plan: Plan | None = workdir.read_json(f"{folder}/{PLAN}")
    return plan


def read_gates(workdir: Workdir, folder: str) -> dict[int, Gate]:
    return gates_in(workdir.host.read(f"{folder}/{GATES}") or b"")


def write_gates(workdir: Workdir, folder: str, gates: Mapping[int, Gate]) -> None:
    if gates:  # the first line break ends any line that a full disk cut short
        workdir.host.append({f"{folder}/{GATES}": "".join(["\n", *(f"{m} {gate}\n" for m, gate in gates.items())])})


def held_members(workdir: Workdir, folder: str) -> set[int]:
    return {int(name) for name in workdir.host.names(f"{folder}/{HOLDS}") if name.isdecimal()}


def set_holds(workdir: Workdir, folder: str, members: Iterable[int], *, held: bool) -> None:
    if held:
        workdir.write(f"{folder}/{HOLDS}", dict.fromkeys(map(str, members), ""))
    else:
        workdir.host.remove([f"{folder}/{HOLDS}/{member}" for member in members])


def watcher_folder(workdir: Workdir, batch: str) -> WatcherFolder:
    """It is on the front end that the batch was sent from."""
    return WatcherFolder(workdir.host, os.path.dirname(os.path.dirname(batch)))


def announcement(workdir: Workdir, batch: str) -> str:
    return f"{watcher_folder(workdir, batch).path}/{ANNOUNCED}/{os.path.basename(batch)}"


def announce(workdir: Workdir, batch: str, throttle: str | None, limit: int | None) -> None:
    folder, name = os.path.split(announcement(workdir, batch))
    workdir.write(folder, {name: f"{limit} {throttle}" if throttle else "0"})


def announced_throttle(workdir: Workdir, batch: str) -> tuple[str | None, int] | None:
    """Its name, if it has one, and its limit. None if the file does not say."""
    limit, _, name = (workdir.read(announcement(workdir, batch)) or "").partition(" ")
    return (name or None, int(limit)) if limit.isdecimal() else None
