"""Puts OAR's parts together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from psij_ext.core.clock import Clock
from psij_ext.host import Host
from psij_ext.schedulers.base.jobs import Actions, ProgressReader
from psij_ext.schedulers.base.scheduler import Scheduler
from psij_ext.schedulers.oar.query.follow import PROGRESS_FILE, WrapperReports
from psij_ext.schedulers.oar.query.jobs import OarJobs
from psij_ext.schedulers.oar.query.resubmissions import Resubmissions
from psij_ext.schedulers.oar.settings import OARSettings
from psij_ext.schedulers.oar.tools import OarTools
from psij_ext.schedulers.oar.watcher.process import WatcherProcess
from psij_ext.store.layout import Workdir

if TYPE_CHECKING:
    from psij_ext.core.history import HistoryEntry
    from psij_ext.schedulers.base.gates import Gates
    from psij_ext.schedulers.base.site import Site
    from psij_ext.schedulers.base.submitter import Submitter


class Client(Scheduler):
    settings_class = OARSettings
    progress_file = PROGRESS_FILE

    def __init__(self, settings: OARSettings, host: Host, clock: Clock) -> None:
        self._settings = settings
        self._host = host
        self._clock = clock
        self._tools = OarTools(host, settings)
        self._resubmissions = Resubmissions(self._tools, clock)
        self.workdir = Workdir(host, settings, self._tools.site_key)
        self._watcher = WatcherProcess(self._tools, settings, self.workdir, clock)
        self.jobs = self._jobs = OarJobs(self._tools, self._resubmissions, self._watcher, self.workdir, clock)

    def reads_scripts_as_oar_3(self) -> bool:
        return not self._tools.is_version_2

    def actions(self) -> Actions:
        from psij_ext.schedulers.oar.actions import OarActions

        return OarActions(self._tools, self._jobs, self._resubmissions, self._settings, self.workdir, self._clock)

    def submitter(self) -> Submitter[Any]:
        from psij_ext.schedulers.oar.submit.submitter import OarSubmitter

        return OarSubmitter(self._tools, self._settings, self._watcher, self.workdir, self._clock)

    def gates(self, post: Mapping[str, Any]) -> Gates:
        from psij_ext.schedulers.oar.watcher.gates import OarGates

        self._jobs.watcher = None
        return OarGates(
            self._tools, self._resubmissions, self.submitter(), self.workdir, self._clock, post["arguments"]
        )

    def progress_reader(self) -> ProgressReader:
        return WrapperReports()

    def site(self) -> Site:
        from psij_ext.schedulers.oar.site import Cluster

        return Cluster(self._tools, self._settings, self._host, self._clock)

    def history(self, files: Sequence[str], owner: str | None, since: int | None) -> Iterator[HistoryEntry]:
        from psij_ext.schedulers.oar.usage import entries

        return entries(self._tools, self._host, files, owner, since)
