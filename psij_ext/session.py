"""All that a call works with: its settings, its machines, its clock and its scheduler."""

from __future__ import annotations

from psij_ext.core.clock import SYSTEM_CLOCK, Clock, HostClock, ThreadStarter, start_daemon_thread
from psij_ext.host import Host, connect
from psij_ext.host.local import LocalHost
from psij_ext.inputs.settings import Settings
from psij_ext.schedulers import scheduler_class


class Session:
    def __init__(
        self, settings: Settings, host: Host, own_host: Host, clock: Clock, start_thread: ThreadStarter
    ) -> None:
        self.settings = settings
        #: Has the scheduler's commands and the work directory.
        self.host = host
        self.clock = HostClock(clock, lambda: host.identity.clock_offset)
        #: Where this process runs.
        self.own_host = own_host
        self.own_clock = clock
        self.start_thread = start_thread
        self.scheduler = scheduler_class(settings.scheduler)(settings, host, self.clock)
        self.workdir = self.scheduler.workdir

    @classmethod
    def open(cls, settings: Settings, *, reads_login_afresh: bool = True, config_file: str | None = None) -> Session:
        """With the real machines, clock and threads."""
        host = connect(settings, reads_login_afresh=reads_login_afresh, config_file=config_file)
        return cls(settings, host, LocalHost(), SYSTEM_CLOCK, start_daemon_thread)

    @classmethod
    def load(cls, scheduler: str) -> Session:
        """With the settings of the INI files."""
        return cls.open(scheduler_class(scheduler).settings_class.load({}))
