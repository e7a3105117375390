"""The cluster as a portal shows it."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from psij_ext.errors import Unreachable
from psij_ext.model import Node
from psij_ext.schedulers.base import Site
from psij_ext.schedulers.oar import parse

if TYPE_CHECKING:
    from psij_ext.schedulers.oar.client import Client

Resource = dict[str, Any]

_RECENT = 30 * 86400
#: A node whose cores are in several states takes the first of these that it has.
_NODE_STATES = ("Suspected", "Alive", "Absent", "Dead")


def by_host(text: str) -> dict[str, list[Resource]]:
    """oarnodes lists each core apart: in a map, or in OAR 3 in a list."""
    listed = parse.document(text)
    resources = list(listed.values()) if isinstance(listed, dict) else listed
    if not isinstance(resources, list) or not all(isinstance(resource, dict) for resource in resources):
        raise Unreachable("oarnodes gave an answer that cannot be read")
    hosts: dict[str, list[Resource]] = {}
    for resource in resources:
        if resource.get("type") == "default" and resource.get("network_address"):
            hosts.setdefault(str(resource["network_address"]), []).append(resource)
    return hosts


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


class Cluster(Site):
    def __init__(self, client: Client) -> None:
        self._client = client

    def version(self) -> str:
        return self._client.version

    def _hosts(self) -> dict[str, list[Resource]]:
        return by_host(self._client.run("oarnodes", "-J").checked().stdout)

    def nodes(self) -> list[Node]:
        client, hosts = self._client, self._hosts()
        if unmarked := {r["id"]: r for own in hosts.values() for r in own if "resource_id" not in r and "id" in r}:
            # OAR 3 does not say which cores are in use.
            running = [job_id for job_id, job in client.select().items() if job["state"] == "Running"]
            for job_id, given in client.resources(running).items():
                for resource in given:
                    unmarked.get(resource.get("id"), {})["jobs"] = job_id
        return [node(name, own, client.settings.gpu_property) for name, own in sorted(hosts.items())]

    def gpu_devices(self) -> dict[str, dict[str, str]]:
        """By host, each GPU's number on its node. OAR's own numbers run through the whole cluster."""
        return {
            host: {
                gpu: str(position if resource.get("gpudevice") is None else resource["gpudevice"])
                for position, (gpu, resource) in enumerate(_gpus(own, self._client.settings.gpu_property).items())
            }
            for host, own in self._hosts().items()
        }

    def _named(self, configured: tuple[str, ...], column: str, usual: tuple[str, ...]) -> list[dict[str, Any]]:
        """OAR lets no user list queues or projects: unless the settings do, take those of the user's recent jobs."""
        names, user = configured, self._client.host.identity.user
        if not names:
            one_of_each = f"job_id IN (SELECT MAX(job_id) FROM jobs WHERE job_user = '{user}' GROUP BY {column})"
            jobs = self._client.jobs_since(int(time.time()) - _RECENT, user, one_of_each).values()
            key = column.removesuffix("_name")
            names = (*usual, *sorted({str(job[key]) for job in jobs if job.get(key)}))
        return [{"name": name} for name in dict.fromkeys(names)]

    def accounts(self) -> list[dict[str, Any]]:
        return self._named(self._client.settings.accounts, "project", ())

    def queues(self) -> list[dict[str, Any]]:
        return self._named(self._client.settings.queues, "queue_name", ("default", "besteffort"))
