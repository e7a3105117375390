"""The pool as a portal shows it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from psij_ext.core.errors import Misconfigured
from psij_ext.host import Host
from psij_ext.schedulers.base.site import Check, Node, Site
from psij_ext.schedulers.htcondor.formats import native
from psij_ext.schedulers.htcondor.formats.ads import Ad, integer
from psij_ext.schedulers.htcondor.settings import HTCondorSettings
from psij_ext.schedulers.htcondor.submit import placement
from psij_ext.schedulers.htcondor.submit.surroundings import Surroundings
from psij_ext.schedulers.htcondor.tools import CondorTools

_SLOT = ("Machine", "SlotType", "State", "Cpus", "GPUs", "TotalSlotCpus", "TotalSlotGPUs", "BackfillSlot")
#: What `doctor` says of the slots, and of what `file_transfer = auto` then does.
_DISKS = {
    placement.ALL: ("every slot can use your files", "jobs run among them"),
    placement.SOME: (
        "only some slots can use your files",
        "a job runs there if it fits, or else has its files sent",
    ),
    placement.NONE: ("no slot can use your files", "each job has its files sent"),
    placement.UNKNOWN: ("the pool has no slots just now, or does not tell", "HTCondor decides at each start"),
}
#: What a slot must offer for each universe that needs anything.
_UNIVERSE_NEEDS = {
    "docker": "HasDocker",
    "container": "HasContainer || HasSingularity || HasDocker",
    "parallel": "isString(DedicatedScheduler)",
}


def _used(slot: Ad, resource: str) -> tuple[int, int]:
    """Total and in use. A busy partitionable slot still says Unclaimed, but has less left."""
    left = integer(slot, resource) or 0
    total = integer(slot, f"TotalSlot{resource}") or left
    if slot.get("SlotType") == "Partitionable":
        return total, total - left
    return total, total if slot.get("State") in ("Claimed", "Preempting") else 0


def nodes_from(slots: Iterable[Ad]) -> list[Node]:
    machines: dict[str, list[Ad]] = {}
    for slot in slots:
        # These two kinds are carved out of, or laid over, the other slots.
        if slot.get("SlotType") != "Dynamic" and not slot.get("BackfillSlot"):
            machines.setdefault(str(slot.get("Machine")), []).append(slot)
    nodes = []
    for name, own in sorted(machines.items()):
        words = sorted({str(slot.get("State")) for slot in own})
        by_slot = [(*_used(slot, "Cpus"), *_used(slot, "GPUs")) for slot in own]
        counts = [sum(column) for column in zip(*by_slot)]
        nodes.append(Node(name, "draining" if "Drained" in words else "alive", ",".join(words), *counts))
    return nodes


def groups_of(user: str, map_file: str) -> list[str]:
    """The first line that matches decides, and its first group is the default."""
    lines = re.findall(r'(?m)^\s*\*\s+(?:/(.*?)/(i?)|"([^"]*)"|(\S+))\s+(.*)$', map_file)
    for pattern, ignore_case, quoted, plain, groups in lines:
        try:
            if re.search(pattern, user, re.I if ignore_case else 0) if pattern else user == (quoted or plain):
                return [group.strip() for group in groups.strip().strip('"').split(",") if group.strip()]
        except re.error:
            continue  # a PCRE form that Python lacks
    return []


class Pool(Site):
    oldest_version = "23.0"

    def __init__(self, tools: CondorTools, settings: HTCondorSettings, host: Host, pool: Surroundings) -> None:
        self._pool = pool
        self._tools = tools
        self._settings = settings
        self._host = host

    def locate_tools(self) -> str:
        return self._tools.locate()

    def version(self) -> str:
        return self._tools.version()

    def nodes(self) -> list[Node]:
        return nodes_from(self._tools.slots(_SLOT))

    def accounts(self) -> list[dict[str, Any]]:
        path = self._settings.user_group_map or self._tools.group_map_path()
        if path is None:
            return []
        content = self._host.read(self._host.resolve(path))
        if content is None:
            raise Misconfigured(f"cannot read the accounting-group map {path} (user_group_map)")
        groups = groups_of(self._pool.owner(self._pool.default_schedd), content.decode("utf-8-sig", "replace"))
        return [{"name": group, "default": position == 0} for position, group in enumerate(groups)]

    def queues(self) -> list[dict[str, Any]]:
        schedds = self._tools.schedds(("Name", "TotalIdleJobs", "TotalRunningJobs"))
        return [
            {"name": ad.get("Name"), "queued": integer(ad, "TotalIdleJobs"), "active": integer(ad, "TotalRunningJobs")}
            for ad in schedds
        ]

    def own_checks(self) -> list[Check]:
        return [
            Check("shared disk", self._check_disk, "Set file_transfer to auto, or see docs/sites.md."),
            Check("universe", self._check_universe, "Set default_universe to one that the pool offers."),
            Check("accounting groups", self._check_groups, "Set user_group_map to a file that you can read."),
        ]

    def _check_disk(self) -> str:
        self._pool.forget()
        own = native.site_defaults(self._settings)
        disk = self._pool.disk(self._pool.default_schedd, own.get("+FileSystemDomain", "").strip('"'))
        self._pool.save()
        found, automatic = _DISKS[disk.slots]
        if disk.uid_domain:
            found += f" (FILESYSTEM_DOMAIN {disk.file_system_domain}, UID_DOMAIN {disk.uid_domain})"
        mode = placement.asked_mode(own, self._settings.file_transfer, has_image=False)
        if mode in ("auto", "no") and placement.vouches_for_disk(own):
            return f"{found}; your requirements say that the disk is shared all the same"
        if mode == "no" and disk.slots == placement.NONE:
            raise Misconfigured(f"{found}, so with file_transfer = no a job would wait for ever or fail")
        return f"{found}; {automatic if mode == 'auto' else f'file_transfer is {mode}'}"

    def _check_universe(self) -> str:
        universe = self._settings.default_universe
        need = _UNIVERSE_NEEDS.get(universe)
        if need and not self._tools.has_slot(need) and self._tools.has_slot("true"):
            raise Misconfigured(f"no slot offers the {universe} universe")
        return universe

    def _check_groups(self) -> str:
        try:
            names = [account["name"] for account in self.accounts()]
        except Misconfigured as error:
            if self._settings.user_group_map:
                raise
            return f"not known: {error}"  # the schedd's own file, which a login host need not have
        return ", ".join(names) or "none is mapped to you"
