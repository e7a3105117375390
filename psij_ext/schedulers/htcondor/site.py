"""The pool as a portal shows it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from psij_ext.errors import Misconfigured, Unreachable
from psij_ext.model import Node
from psij_ext.schedulers.base import Site
from psij_ext.schedulers.htcondor import ads
from psij_ext.schedulers.htcondor.ads import Ad, integer

if TYPE_CHECKING:
    from psij_ext.schedulers.htcondor.client import Client

_SLOT = "Machine,SlotType,State,Cpus,GPUs,TotalSlotCpus,TotalSlotGPUs,BackfillSlot"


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
        counts = [sum(column) for column in zip(*((*_used(slot, "Cpus"), *_used(slot, "GPUs")) for slot in own))]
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
    def __init__(self, client: Client) -> None:
        self._client = client

    def version(self) -> str:
        answer = self._client.run("condor_q", "-version").checked()
        if found := re.search(r"CondorVersion: ([0-9.]+)", answer.stdout):
            return found[1]
        raise Unreachable(answer.complaint)

    def _status(self, *arguments: str) -> list[Ad]:
        client = self._client
        return ads.parse(client.run("condor_status", *client.pool_options(), "-json", *arguments).checked().stdout)

    def nodes(self) -> list[Node]:
        return nodes_from(self._status("-attributes", _SLOT))

    def accounts(self) -> list[dict[str, Any]]:
        client = self._client
        path = client.settings.user_group_map
        if not path:
            answer = client.run("condor_config_val", "CLASSAD_USER_MAPFILE_AssignAccountingGroup")
            if "Not defined" in answer.stderr + answer.stdout:
                return []
            path = answer.checked().stdout.strip().rpartition("\n")[2]
        if (content := client.host.read(client.host.absolute(path, client.host.current_directory()))) is None:
            raise Misconfigured(f"cannot read the accounting-group map {path} (user_group_map)")
        groups = groups_of(client.host.identity.user, content.decode("utf-8-sig", "replace"))
        return [{"name": group, "default": not position} for position, group in enumerate(groups)]

    def queues(self) -> list[dict[str, Any]]:
        schedds = self._status("-schedd", "-attributes", "Name,TotalIdleJobs,TotalRunningJobs")
        return [
            {"name": ad.get("Name"), "queued": integer(ad, "TotalIdleJobs"), "active": integer(ad, "TotalRunningJobs")}
            for ad in schedds
        ]
