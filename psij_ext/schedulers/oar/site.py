"""The cluster as a portal shows it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from psij_ext.clock import Clock
from psij_ext.host import Host
from psij_ext.model import Node
from psij_ext.schedulers.base import Check, Site
from psij_ext.schedulers.oar.checks import SettingChecks
from psij_ext.schedulers.oar.nodes import node
from psij_ext.schedulers.oar.parse import Resource
from psij_ext.schedulers.oar.settings import OARSettings
from psij_ext.schedulers.oar.tools import OarTools

_RECENT = 30 * 86400
_USUAL_QUEUES = ("default", "besteffort")


class Cluster(Site):
    oldest_version = "2.5"

    def __init__(self, tools: OarTools, settings: OARSettings, host: Host, clock: Clock) -> None:
        self._tools = tools
        self._settings = settings
        self._host = host
        self._clock = clock

    def locate_tools(self) -> str:
        return self._tools.locate()

    def version(self) -> str:
        return self._tools.version

    def nodes(self) -> list[Node]:
        hosts = self._tools.resources_by_host()
        self._mark_busy([resource for resources in hosts.values() for resource in resources])
        now = self._clock.epoch()
        return [node(name, resources, self._settings.gpu_property, now) for name, resources in sorted(hosts.items())]

    def own_checks(self) -> list[Check]:
        return SettingChecks(self._tools, self._settings, self._host).all()

    def _mark_busy(self, resources: list[Resource]) -> None:
        """OAR 3, whose resources have an `id` and no `resource_id`, does not say which are in use."""
        unmarked = {resource.get("id"): resource for resource in resources if "resource_id" not in resource}
        if not unmarked:
            return
        running = [job_id for job_id, job in self._tools.unfinished(full=False).items() if job["state"] == "Running"]
        for job_id, assigned in self._tools.resources(running).items():
            for resource in assigned:
                if resource.get("id") in unmarked:
                    unmarked[resource["id"]]["jobs"] = job_id

    def accounts(self) -> list[dict[str, Any]]:
        return _rows(self._settings.accounts or self._recently_used("project", "project"))

    def queues(self) -> list[dict[str, Any]]:
        return _rows(self._settings.queues or (*_USUAL_QUEUES, *self._recently_used("queue_name", "queue")))

    def _recently_used(self, column: str, key: str) -> list[str]:
        """OAR lets no user list queues or projects, so take those of the user's recent jobs."""
        jobs = self._tools.one_job_of_each(column, self._host.identity.user, int(self._clock.epoch()) - _RECENT)
        return sorted({str(job[key]) for job in jobs.values() if job.get(key)})


def _rows(names: Iterable[str]) -> list[dict[str, Any]]:
    return [{"name": name} for name in dict.fromkeys(names)]
