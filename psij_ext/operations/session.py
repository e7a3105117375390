"""The one object through which both the executors and the commands work.

Each method imports what it needs, since a script runs one verb and should load no other's code.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from psij_ext.clock import SYSTEM_CLOCK, Clock, ThreadStarter, start_daemon_thread
from psij_ext.host import Host, OwnHost, connect
from psij_ext.host.local import LocalHost
from psij_ext.inputs import values
from psij_ext.inputs.settings import Settings
from psij_ext.lazy import cached_property
from psij_ext.model import NODE_STATES, HistoryEntry, Outcome, Record, Request
from psij_ext.operations.find import Found, Selection, find_jobs, single_id
from psij_ext.schedulers import scheduler_class
from psij_ext.text import unknown

if TYPE_CHECKING:
    from psij_ext.operations.background import BackgroundTracker
    from psij_ext.operations.cleanup import Cleaner
    from psij_ext.operations.control import Progress, Target
    from psij_ext.operations.submit import OnAccepted
    from psij_ext.operations.track import Listener


class Session:
    """`host` has the scheduler's commands and the work directory. `own_host` is where this process runs."""

    def __init__(
        self, settings: Settings, host: Host, own_host: OwnHost, clock: Clock, start_thread: ThreadStarter
    ) -> None:
        self.settings = settings
        self.host = host
        self._own_host = own_host
        self._clock = clock
        self._start_thread = start_thread
        self._scheduler = scheduler_class(settings.scheduler)(settings, host, clock)

    @classmethod
    def open(cls, settings: Settings) -> Session:
        """With the real machines, clock and threads."""
        return cls(settings, connect(settings), LocalHost(), SYSTEM_CLOCK, start_daemon_thread)

    @classmethod
    def load(cls, scheduler: str, overrides: Mapping[str, object], config_file: str | None = None) -> Session:
        """With the settings of the INI files."""
        return cls.open(scheduler_class(scheduler).settings_class.load(overrides, config_file))

    @property
    def user(self) -> str:
        return self.host.identity.user

    # Submitting

    def submit(
        self, requests: Sequence[Request], token: str | None = None, on_accepted: OnAccepted | None = None
    ) -> list[Record]:
        from psij_ext.operations.submit import Submission, token_lock

        submission = Submission(self._scheduler, self.settings, self._clock, requests, token, on_accepted)
        with token_lock(self._own_host, self.settings, token):
            return submission.send()

    def render(self, requests: Sequence[Request]) -> str:
        from psij_ext.operations.plan import Planner

        return Planner(self._scheduler, self._clock, requests).preview()

    def clear_old_files(self) -> None:
        """For after a submit, once its caller has the ids."""
        self._cleaner.run_if_due()

    @cached_property
    def _cleaner(self) -> Cleaner:
        from psij_ext.operations.cleanup import Cleaner

        return Cleaner(self._scheduler, self.settings, self._own_host, self._clock)

    # Reading

    def check_id(self, text: str) -> str:
        return self._scheduler.jobs.check_id(text)

    def single_id(self, text: str) -> str:
        return single_id(self._scheduler.jobs, text)

    def find(self, selection: Selection) -> Found:
        return find_jobs(self._scheduler, selection)

    def logs(self, record: Record, lines: int) -> dict[str, str | None]:
        from psij_ext.operations.logs import tail

        return {
            "stdout": tail(self.host, record.stdout_path, lines),
            "stderr": tail(self.host, record.stderr_path, lines),
            "stdout_path": record.stdout_path,
            "stderr_path": record.stderr_path,
        }

    def history(self, files: Sequence[str], owner: str | None, since: int | None) -> Iterator[HistoryEntry]:
        return self._scheduler.history(files, owner, since)

    # Following

    def follow(self, jobs: Iterable[tuple[Record | str, Listener]]) -> None:
        """Tells each listener of every change of its job, up to the end, from another thread."""
        self._tracker().add(self._scheduler, jobs)

    def _tracker(self) -> BackgroundTracker:
        """Not kept, as a forked child must get one of its own."""
        from psij_ext.operations.background import shared_tracker

        return shared_tracker(self._scheduler, self.settings, self._clock, self._start_thread)

    # Holding, releasing and deleting

    def targets(self, selection: Selection) -> list[Target]:
        from psij_ext.operations.control import find_targets

        return find_targets(self._scheduler.jobs, selection)

    def act(
        self, verb: str, targets: Sequence[Target], *, force: bool = False, progress: Progress | None = None
    ) -> list[Outcome]:
        from psij_ext.operations.control import BulkAction

        tracker = self._tracker()  # first, as it may need the host, and no error may hide the outcomes
        outcomes = BulkAction(self._scheduler, self._clock, verb, force, progress).apply(targets)
        tracker.nudge()
        return outcomes

    def save_survivors(self, outcomes: Sequence[Outcome]) -> str | None:
        from psij_ext.operations.control import save_survivors

        return save_survivors(self._own_host, self.settings, self._clock, outcomes)

    # The site

    def cluster_info(self) -> dict[str, int]:
        """Active means in use."""
        nodes = self._scheduler.site().nodes()
        return {
            "active_nodes": sum(node.active_processors > 0 for node in nodes),
            "total_nodes": len(nodes),
            "active_processors": sum(node.active_processors for node in nodes),
            "total_processors": sum(node.processors for node in nodes),
            "active_gpus": sum(node.active_gpus for node in nodes),
            "total_gpus": sum(node.gpus for node in nodes),
        }

    def nodes(self, states: str | None) -> list[dict[str, Any]]:
        wanted = values.words((states or "").lower(), "state")
        for word in wanted:
            if word not in NODE_STATES:
                raise unknown("node state", word, NODE_STATES)
        return [node._asdict() for node in self._scheduler.site().nodes() if not wanted or node.state in wanted]

    def accounts(self) -> list[dict[str, Any]]:
        return [{**row, "cluster": self.settings.cluster} for row in self._scheduler.site().accounts()]

    def queues(self) -> list[dict[str, Any]]:
        return [{**row, "cluster": self.settings.cluster} for row in self._scheduler.site().queues()]

    def check_setup(self) -> list[dict[str, Any]]:
        from psij_ext.operations.checks import run_checks

        return run_checks(self._scheduler, self.settings.submit_host)
