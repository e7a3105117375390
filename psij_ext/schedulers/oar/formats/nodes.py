"""Makes nodes out of OAR's resources, of which there is one for each core."""

from __future__ import annotations

import re

from psij_ext.schedulers.base.site import Node
from psij_ext.schedulers.oar.formats.parse import Resource, integer

_MEMORY_PROPERTIES = ("memnode", "mem")
_STANDBY = "Absent (standby)"
#: A node whose cores are in several states takes the first of these that it has.
_NODE_STATES = ("Suspected", "Alive", _STANDBY, "Absent", "Dead")


def _gpus(resources: list[Resource], gpu_property: str) -> dict[str, Resource]:
    found = {str(r[gpu_property]): r for r in resources if r.get(gpu_property) not in (None, "", "NO")}
    return dict(sorted(found.items(), key=lambda item: (len(item[0]), item[0])))


def _word(resource: Resource, now: float) -> str:
    """OAR wakes a sleeping node for a job. Its JSON calls that node absent too, and only the date tells."""
    word = str(resource.get("state"))
    return _STANDBY if word == "Absent" and (integer(resource.get("available_upto")) or 0) >= now else word


def node(name: str, resources: list[Resource], gpu_property: str, now: float) -> Node:
    words = {_word(resource, now) for resource in resources}
    word = next((word for word in _NODE_STATES if word in words), min(words))
    draining = word == "Alive" and all(resource.get("drain") == "YES" for resource in resources)
    busy = [resource for resource in resources if resource.get("jobs")]
    gpus = [len(_gpus(some, gpu_property)) for some in (resources, busy)]
    state = "draining" if draining else "standby" if word == _STANDBY else word.lower()
    return Node(name, state, word, len(resources), len(busy), *gpus)


def has_property(hosts: dict[str, list[Resource]], name: str) -> bool:
    """OAR 3 prints resource_id under another name."""
    return name == "resource_id" or any(values_of(hosts, name))


def values_of(hosts: dict[str, list[Resource]], name: str) -> list[str]:
    """Of the resources that have this property set."""
    found = (resource.get(name) for resources in hosts.values() for resource in resources)
    return [str(value) for value in found if value not in (None, "")]


def memory_property(hosts: dict[str, list[Resource]], given: str | None) -> tuple[str, int] | None:
    """Its name, and its unit in MiB. Most sites count in MiB, but `mem` as OAR's own set-up fills it is in GiB."""
    for name in [given] if given else _MEMORY_PROPERTIES:
        # It only goes into SQL, which ignores case.
        found = values_of(hosts, name.lower()) or values_of(hosts, name)
        if sizes := [int(value) for value in found if value.isdecimal() and int(value)]:
            return name, 1024 if name != "memnode" and sorted(sizes)[len(sizes) // 2] < 1024 else 1
    return None


def _device_number(gpudevice: object) -> str | None:
    """A number up to OAR 2.5, and since 2.6 one or more paths."""
    found = re.search(r"^([0-9]+)$|/dev/nvidia([0-9]+)\b", str(gpudevice))
    return found[1] or found[2] if found else None


def gpu_devices(hosts: dict[str, list[Resource]], gpu_property: str) -> dict[str, dict[str, str]]:
    """By host, each GPU's number on its node. OAR's own numbers run through the whole cluster."""
    devices: dict[str, dict[str, str]] = {}
    for host, resources in hosts.items():
        devices[host] = {}
        for position, (gpu, resource) in enumerate(_gpus(resources, gpu_property).items()):
            devices[host][gpu] = _device_number(resource.get("gpudevice")) or str(position)
    return devices
