"""How readers and actions see the jobs that are on hold for a watcher."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Callable

from psij_ext.core.errors import Error, Unreadable
from psij_ext.core.model import HOLD_IS_UNKNOWN, Effect, Gate, Origin, Outcome, Record, State, unanswered
from psij_ext.core.reasons import Awaited, folder_is_missing, waits_for, why_gated
from psij_ext.schedulers.oar.watcher.process import WatcherProcess
from psij_ext.store import upgrade, waits
from psij_ext.store.batch import StoredBatch, existing, read_batches
from psij_ext.store.layout import MANIFEST, Workdir
from psij_ext.store.watcher_folder import WatcherFolder

#: The key under `native` that has a waiting child's folder.
_FOLDER_KEY = "psij_gate"


def corrected(
    workdir: Workdir,
    watcher: WatcherProcess | None,
    records: Mapping[str, Record],
    origins: Mapping[str, Origin],
    gated_among: Callable[[list[str]], list[str]],
) -> tuple[dict[str, Record], list[str]]:
    """The true records of those among these held jobs that wait for a watcher, and the ids of those that it let run.

    `watcher` is None in a watcher. `gated_among` asks OAR of jobs whose folders are missing.
    """
    batches: dict[str, dict[str, int]] = {}
    for native_id, (folder, member) in origins.items():
        batches.setdefault(folder, {})[native_id] = member
    result: dict[str, Record] = {}
    with_children, missing = _sort_out(workdir, list(batches))
    for folder in (origins[first].batch for first in gated_among([next(iter(batches[one])) for one in missing])):
        words = "It waits for its dependencies or its turn, unless you hold it."
        why = waits_for(Awaited.GATE, words, folder_is_missing(folder))
        for key in batches[folder]:
            native = {**records[key].native, HOLD_IS_UNKNOWN: True}
            result[key] = records[key]._replace(current_state=State.QUEUED, reason=why, native=native)
    opened: list[str] = []
    reader = _Reader(workdir, watcher, {folder: batches[folder] for folder in with_children})
    for folder in with_children:
        members = batches[folder]
        try:
            reasons = reader.reasons(folder)
        except Unreadable as error:
            result.update((native_id, unanswered(native_id, error)) for native_id in members)
            continue
        opened += [native_id for native_id in members if native_id not in reasons]
        for native_id, reason in reasons.items():
            record = records[native_id]
            record = record._replace(native={**record.native, _FOLDER_KEY: folder})
            result[native_id] = record._replace(current_state=State.QUEUED, reason=reason) if reason else record
    return result, opened


def _sort_out(workdir: Workdir, folders: list[str]) -> tuple[list[str], list[str]]:
    """In one call: those that may have children, and those that are missing."""
    names = (waits.PLAN, upgrade.OwnWatcher.WAITING, MANIFEST)
    try:
        sizes = workdir.host.sizes([f"{folder}/{name}" for folder in folders for name in names])
    except Unreadable:
        return folders, []  # to find out whose trouble it is
    with_children = [folder for folder, new, old in zip(folders, sizes[::3], sizes[1::3]) if max(new, old) >= 0]
    return with_children, [folder for folder, size in zip(folders, sizes[2::3]) if size < 0]


class _Reader:
    def __init__(
        self, workdir: Workdir, watcher: WatcherProcess | None, members: Mapping[str, Mapping[str, int]]
    ) -> None:
        """`members` are by folder, and then by id. All their files come in a few calls."""
        self._workdir = workdir
        self._watcher = watcher
        self._members = members
        self._troubles: dict[str, str | None] = {}
        self._batches = read_batches(workdir, members, waits.PLAN, waits.GATES)
        self._present: set[str] | None = None
        with suppress(Unreadable):  # each batch is then asked about alone
            self._present = self._present_for(members)

    def _present_for(self, folders: Collection[str]) -> set[str]:
        """The paths of their announcements, and of the holds of their members."""
        workdir, holds = self._workdir, {f"{folder}/{waits.HOLDS}": folder for folder in folders}
        found = existing(workdir, [*holds, *(waits.announcement(workdir, folder) for folder in folders)])
        paths = (f"{home}/{member}" for home in found & holds.keys() for member in self._members[holds[home]].values())
        return found | existing(workdir, paths)

    def reasons(self, folder: str) -> dict[str, str | None]:
        """By id, for the children that wait: why, or None if the user holds it as well."""
        batch, members, present = self._batches[folder], self._members[folder], self._present
        if not batch.json(waits.PLAN):
            own = upgrade.OwnWatcher(self._workdir, folder)
            if self._watcher and own.replace_if_stuck():
                batch, present = StoredBatch(self._workdir, folder), None
            if not batch.json(waits.PLAN):
                return own.reasons(members)
        plan: waits.Plan = batch.json(waits.PLAN)
        gates = waits.gates_in(batch.content(waits.GATES))
        present = self._present_for([folder]) if present is None else present
        held = {member for member in members.values() if f"{folder}/{waits.HOLDS}/{member}" in present}
        waiting = {native_id: member for native_id, member in members.items() if gates.get(member) != Gate.OPEN}
        trouble = self._trouble(folder, plan, present) if waiting else None
        texts = [
            waits_for(Awaited.GATE, why_gated(bool(own), plan["max_running"]), trouble) for own in plan["conditions"]
        ]
        return {key: None if member in held else texts[plan["members"][member]] for key, member in waiting.items()}

    def _trouble(self, folder: str, plan: waits.Plan, present: set[str]) -> str | None:
        site = folder.rpartition("/")[0]
        if self._watcher and waits.announcement(self._workdir, folder) not in present:
            with suppress(Error):  # then no watcher can be started either, and that is told
                waits.announce(self._workdir, folder, plan["throttle"], plan["max_running"])
        if self._watcher and site not in self._troubles:
            self._troubles[site] = self._watcher.trouble(folder)
        return self._troubles.get(site)


def by_folder(records: Iterable[Record]) -> dict[str, list[str]]:
    """The ids of those that wait for a watcher."""
    groups: dict[str, list[str]] = {}
    for record in records:
        if folder := record.native.get(_FOLDER_KEY):
            groups.setdefault(folder, []).append(record.native_id)
    return groups


def set_hold(workdir: Workdir, folder: str, members: Mapping[str, int], *, held: bool) -> dict[str, Outcome]:
    """Leaves out those that the watcher has begun to let run. Both sides write and then read, so one sees the other."""
    if waits.read_plan(workdir, folder):
        waits.set_holds(workdir, folder, members.values(), held=held)
        gates = waits.read_gates(workdir, folder)
        waiting: Sequence[str] = [native_id for native_id, member in members.items() if member not in gates]
    else:
        waiting = upgrade.OwnWatcher(workdir, folder).set_hold(list(members), held=held)
    message = "Held." if held else "Released; it still waits for its dependencies or its turn."
    return {native_id: Outcome(native_id, Effect.DONE, message) for native_id in waiting}


def note_holds(workdir: Workdir, origins: Iterable[Origin]) -> None:
    """For jobs that OAR is about to hold. A watcher that has just resumed one would take the hold for its own."""
    batches: dict[str, list[int]] = {}
    for folder, member in origins:
        batches.setdefault(folder, []).append(member)
    for folder in _sort_out(workdir, list(batches))[0]:
        with suppress(Error):  # the hold itself matters more
            gates = waits.read_gates(workdir, folder)
            waits.set_holds(workdir, folder, [m for m in batches[folder] if gates.get(m) != Gate.OPEN], held=True)


def tell_watcher(workdir: Workdir, ids: Sequence[str]) -> None:
    """OAR writes no file when a waiting job is held, released or deleted."""
    with suppress(Error):  # it would see the change a little later
        folder = WatcherFolder(workdir.host, workdir.site_folder)
        if ids and workdir.host.sizes([f"{folder.path}/{waits.AT_WORK}"])[0] >= 0:
            folder.tell(ids)
