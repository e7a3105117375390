"""What `doctor` checks of OAR's own settings, and of the front end."""

from __future__ import annotations

from psij_ext.errors import Misconfigured
from psij_ext.host import Host
from psij_ext.lazy import cached_property
from psij_ext.log import warn
from psij_ext.schedulers.base import Check
from psij_ext.schedulers.oar import nodes
from psij_ext.schedulers.oar.parse import Resource
from psij_ext.schedulers.oar.settings import NO_PROPERTY, OARSettings
from psij_ext.schedulers.oar.tools import OarTools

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
