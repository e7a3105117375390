"""The cluster as a portal shows it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Misconfigured
from psij_ext.core.lazy import cached_property
from psij_ext.core.log import warn
from psij_ext.host import Host
from psij_ext.schedulers.base.site import Check, Node, Site
from psij_ext.schedulers.oar.formats import nodes
from psij_ext.schedulers.oar.formats.nodes import node
from psij_ext.schedulers.oar.formats.parse import Resource
from psij_ext.schedulers.oar.settings import NO_PROPERTY, OARSettings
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


_LOGOUTS_KILL = (
    "a logout ends your processes here (KillUserProcesses), so jobs with dependencies or a throttle then wait until "
    "psij-ext next reads one. Run `loginctl enable-linger`, and submit them under `systemd-run --user --scope`"
)


class SettingChecks:
    def __init__(self, tools: OarTools, settings: OARSettings, host: Host) -> None:
        self._tools = tools
        self._settings = settings
        self._host = host

    def all(self) -> list[Check]:
        remedy = "Set {} to the property that `oarnodes` shows for {}, or leave it out."
        return [
            Check("core_property", self._cores, remedy.format("core_property", "a core")),
            Check("gpu_property", self._gpus, remedy.format("gpu_property", "a GPU")),
            Check("memory_property", self._memory, remedy.format("memory_property", "a node's memory")),
            Check("remote_shell", self._remote_shell, "Set remote_shell to a program that exists, or leave it out."),
            Check("logouts", self._logouts, ""),
        ]

    @cached_property
    def _hosts(self) -> dict[str, list[Resource]]:
        return self._tools.resources_by_host()

    def _has_property_of(self, setting: str) -> bool:
        """A default may be missing, as jobs can do without it. What the user chose must be there."""
        name = getattr(self._settings, setting)
        is_there = nodes.has_property(self._hosts, name)
        if not is_there and self._settings.is_given(setting):
            known = {key for resources in self._hosts.values() for key in resources[0]}
            listed = ", ".join(sorted(key for key in known if nodes.has_property(self._hosts, key)))
            raise Misconfigured(f"no node has the property {name}; they have: {listed or 'none'}")
        return is_there

    def _cores(self) -> str:
        if self._has_property_of("core_property"):
            return f"cores are asked for as {self._settings.core_property}"
        return "the nodes have no property core, so cores are asked for as resource_id"

    def _gpus(self) -> str:
        name = self._settings.gpu_property
        if not self._has_property_of("gpu_property"):
            return f"no GPUs: no node has the property {name}"
        return f"{sum(map(len, nodes.gpu_devices(self._hosts, name).values()))} GPUs, asked for as {name}"

    def _memory(self) -> str:
        if (given := self._settings.memory_property) == NO_PROPERTY:
            return "turned off, so OAR is not asked for memory"
        if found := nodes.memory_property(self._hosts, given):
            return f"memory is asked for as {found[0]}, in {'MiB' if found[1] == 1 else 'GiB'}"
        if not given:
            return "the nodes have no property memnode or mem, so OAR is not asked for memory"
        self._has_property_of("memory_property")
        raise Misconfigured(f"{given} is not an amount of memory on any node")

    def _remote_shell(self) -> str:
        """It runs on the nodes, which are out of reach here. A front end may well lack their oarsh."""
        program = self._settings.remote_shell[0]
        if self._settings.is_given("remote_shell") and program != "oarsh" and not self._host.which(program):
            raise Misconfigured(f"{program} was not found")
        return f"a job reaches its other nodes with {program}"

    def _logouts(self) -> str:
        ask = "busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager"
        answer = self._host.shell(f"{ask} KillUserProcesses KillOnlyUsers KillExcludeUsers").stdout.splitlines()
        if len(answer) != 3:
            return "systemd-logind does not answer here, so a logout most likely leaves the watcher running"
        (kills_all, only, excluded), user = answer, f'"{self._host.identity.user}"'
        if user in excluded or not (user in only if '"' in only else kills_all == "b true"):
            return "a logout leaves the watcher of dependencies and throttles running"
        warn(_LOGOUTS_KILL)
        return _LOGOUTS_KILL
