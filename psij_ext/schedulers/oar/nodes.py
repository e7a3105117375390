"""Makes nodes out of OAR's resources, of which there is one for each core."""

from __future__ import annotations

from psij_ext.model import Node
from psij_ext.schedulers.oar.parse import Resource

#: A node whose cores are in several states takes the first of these that it has.
_NODE_STATES = ("Suspected", "Alive", "Absent", "Dead")


def _gpus(resources: list[Resource], gpu_property: str) -> dict[str, Resource]:
    found = {str(r[gpu_property]): r for r in resources if r.get(gpu_property) not in (None, "", "NO")}
    return dict(sorted(found.items(), key=lambda item: (len(item[0]), item[0])))


def node(name: str, resources: list[Resource], gpu_property: str) -> Node:
    words = {str(resource.get("state")) for resource in resources}
    word = next((word for word in _NODE_STATES if word in words), min(words))
    draining = word == "Alive" and all(resource.get("drain") == "YES" for resource in resources)
    busy = [resource for resource in resources if resource.get("jobs")]
    gpus = [len(_gpus(some, gpu_property)) for some in (resources, busy)]
    return Node(name, "draining" if draining else word.lower(), word, len(resources), len(busy), *gpus)


def gpu_devices(hosts: dict[str, list[Resource]], gpu_property: str) -> dict[str, dict[str, str]]:
    """By host, each GPU's number on its node. OAR's own numbers run through the whole cluster."""
    devices: dict[str, dict[str, str]] = {}
    for host, resources in hosts.items():
        devices[host] = {}
        for position, (gpu, resource) in enumerate(_gpus(resources, gpu_property).items()):
            device = resource.get("gpudevice")
            devices[host][gpu] = str(position if device is None else device)
    return devices
