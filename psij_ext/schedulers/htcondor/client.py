"""Puts HTCondor's parts together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from psij_ext.core.clock import Clock
from psij_ext.host import Host
from psij_ext.schedulers.base.jobs import Actions, ProgressReader
from psij_ext.schedulers.base.scheduler import Scheduler
from psij_ext.schedulers.htcondor.formats import ids
from psij_ext.schedulers.htcondor.query import archive
from psij_ext.schedulers.htcondor.query.jobs import CondorJobs
from psij_ext.schedulers.htcondor.query.schedds import Schedds
from psij_ext.schedulers.htcondor.settings import HTCondorSettings
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.store.layout import Workdir

if TYPE_CHECKING:
    from psij_ext.core.history import HistoryEntry
    from psij_ext.schedulers.base.gates import Gates
    from psij_ext.schedulers.base.site import Site
    from psij_ext.schedulers.base.submitter import Submitter
    from psij_ext.schedulers.htcondor.submit.surroundings import Surroundings


class Client(Scheduler):
    settings_class = HTCondorSettings
    progress_file = archive.LOG

    def __init__(self, settings: HTCondorSettings, host: Host, clock: Clock) -> None:
        self._settings = settings
        self._host = host
        self._clock = clock
        self._tools = CondorTools(host, settings)
        self.workdir = Workdir(host, settings, self._tools.site_key)
        self._schedds = Schedds(self._tools, settings, self.workdir)
        self.jobs = self._jobs = CondorJobs(self._tools, self._schedds, self.workdir, clock)
        #: By schedd: the user's name there, and until when that serves.
        self._owners: dict[str | None, tuple[str, float]] = {}
        self.workdir.owner_at = self._owner_at

    def _owner_at(self, native_id: str | None) -> str:
        schedd = self._schedds.default if native_id is None else ids.schedd_of(native_id)
        if schedd not in self._owners or self._owners[schedd][1] < self._clock.monotonic():
            self._owners[schedd] = (self._surroundings().owner(schedd), self._clock.monotonic() + 60)
        return self._owners[schedd][0]

    def actions(self) -> Actions:
        from psij_ext.schedulers.htcondor.actions import CondorActions

        return CondorActions(self._tools, self._jobs.watchers)

    def submitter(self) -> Submitter[Any]:
        from psij_ext.schedulers.htcondor.submit.submitter import CondorSubmitter

        return CondorSubmitter(self._tools, self._settings, self.workdir, self._surroundings(), self._clock)

    def _surroundings(self) -> Surroundings:
        from psij_ext.schedulers.htcondor.submit.surroundings import Surroundings

        return Surroundings(self._tools, self._settings, self._schedds, self.workdir, self._clock)

    def gates(self, post: Mapping[str, Any]) -> Gates:
        from psij_ext.schedulers.htcondor.watcher.gates import CondorGates

        self._jobs.watchers = None
        self.workdir.owner_at = lambda _: post["owner"]
        self._tools.ignore_schedd_host()  # it runs beside the schedd that needs no name
        return CondorGates(self._tools, self.workdir, self._clock, post)

    def progress_reader(self) -> ProgressReader:
        from psij_ext.schedulers.htcondor.query.eventlog import EventLogReader

        return EventLogReader()

    def site(self) -> Site:
        from psij_ext.schedulers.htcondor.site import Pool

        return Pool(self._tools, self._settings, self._host, self._surroundings())

    def history(self, files: Sequence[str], owner: str | None, since: int | None) -> Iterator[HistoryEntry]:
        from psij_ext.schedulers.htcondor.usage.history import entries

        return entries(self._tools, self._host, None if files else self._schedds.default, files, since)
