"""The one object through which both the executors and the commands work.

Each method imports what it needs, since a script runs one verb and should load no other's code.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from psij_ext.core.clock import SYSTEM_CLOCK, Clock, HostClock, ThreadStarter, start_daemon_thread
from psij_ext.core.lazy import cached_property
from psij_ext.core.model import NODE_STATES, OUTPUT_WAITS, HistoryEntry, Outcome, Record, Request
from psij_ext.core.text import unknown
from psij_ext.host import Host, connect
from psij_ext.host.local import LocalHost
from psij_ext.inputs import values
from psij_ext.inputs.settings import Settings
from psij_ext.jobs.query import find
from psij_ext.jobs.query.find import Found, Selection
from psij_ext.schedulers import scheduler_class

if TYPE_CHECKING:
    from psij_ext.jobs.cleanup.cleaner import Cleaner
    from psij_ext.jobs.control import BulkAction, Target
    from psij_ext.jobs.files.fetch import JobFiles
    from psij_ext.jobs.follow.arrivals import Arrivals
    from psij_ext.jobs.follow.background import BackgroundTracker
    from psij_ext.jobs.follow.track import Listener
    from psij_ext.jobs.output.live import OutputReader
    from psij_ext.jobs.submit.resubmit import Resubmitter
    from psij_ext.jobs.submit.submission import Submission


class Session:
    """`host` has the scheduler's commands and the work directory. `own_host` is where this process runs."""

    def __init__(
        self, settings: Settings, host: Host, own_host: Host, clock: Clock, start_thread: ThreadStarter
    ) -> None:
        self.settings = settings
        self.host = host
        self._own_host = own_host
        self._own_clock = clock
        self._clock = HostClock(clock, lambda: host.identity.clock_offset)
        self._start_thread = start_thread
        self._scheduler = scheduler_class(settings.scheduler)(settings, host, self._clock)

    @classmethod
    def open(cls, settings: Settings, *, may_submit: bool = True, config_file: str | None = None) -> Session:
        """With the real machines, clock and threads."""
        host = connect(settings, may_submit=may_submit, config_file=config_file)
        return cls(settings, host, LocalHost(), SYSTEM_CLOCK, start_daemon_thread)

    @classmethod
    def load(cls, scheduler: str) -> Session:
        """With the settings of the INI files."""
        return cls.open(scheduler_class(scheduler).settings_class.load({}))

    @property
    def user(self) -> str:
        """As the scheduler knows them."""
        return self._scheduler.workdir.owner

    def owns(self, record: Record) -> bool:
        return self._scheduler.workdir.owns(record)

    # Submitting

    def reads_scripts_as_oar_3(self) -> bool:
        return self._scheduler.reads_scripts_as_oar_3()

    def submission(self, requests: Sequence[Request], token: str | None = None) -> Submission:
        """Checks the requests, and sends nothing yet."""
        from psij_ext.jobs.submit.submission import Submission

        return Submission(self._scheduler, self.settings, self._own_host, self._clock, requests, token)

    def release_of(self, token: str | None) -> int | None:
        """The earlier release that stored this token. Its submit is taken up as that release read it."""
        from psij_ext.store.ledger import release_of, spare_place

        workdir = self._scheduler.workdir
        return release_of(workdir, token, spare_place(workdir, self._own_host, self.settings)) if token else None

    def submit(self, requests: Sequence[Request], token: str | None = None) -> list[Record]:
        return self.submission(requests, token).send()

    def resubmitter(self) -> Resubmitter:
        from psij_ext.jobs.submit.resubmit import Resubmitter

        return Resubmitter(self._scheduler, self.settings, self._own_host, self._clock)

    def render(self, requests: Sequence[Request]) -> str:
        from psij_ext.jobs.submit.plan import Planner
        from psij_ext.jobs.submit.submission import delivery_for

        delivery = delivery_for(self._scheduler, self._own_host, requests, "NAME")
        planner = Planner(self._scheduler, self._clock, delivery.requests if delivery else requests)
        return (delivery.preview() if delivery else "") + planner.preview()

    def clear_old_files(self) -> None:
        """For after a submit, once its caller has the ids."""
        self.cleaner.run_if_due()

    @cached_property
    def cleaner(self) -> Cleaner:
        from psij_ext.jobs.cleanup.cleaner import Cleaner

        return Cleaner(self._scheduler, self.settings, self._own_host, self._clock)

    # Reading

    def check_id(self, text: str) -> str:
        return self._scheduler.jobs.check_id(text)

    def single_id(self, text: str) -> str:
        return find.single_id(self._scheduler.jobs, text)

    def find(self, selection: Selection, *, to_follow: bool = False, from_logs: bool = False) -> Found:
        """Whoever will follow the jobs also gets those yet to be made, and leaves their output to the tracker.

        With `from_logs`, an ended job's record may lack figures that only the scheduler's history has.
        """
        if selection.is_page:
            from psij_ext.jobs.query.pages import page

            return page(self._scheduler, selection, lambda records: self._selected(records, selection, fetch=True))
        if selection.ids is None and selection.with_ended:
            from psij_ext.jobs.query.listing import Listing

            records, unknown_ids = Listing(self._scheduler, selection, from_logs=from_logs).found()
        else:
            records, unknown_ids = find.select(self._scheduler.jobs, selection, with_unmade=to_follow)
        return Found(self._selected(records, selection, fetch=not to_follow), unknown_ids)

    def latest_submits(self, selection: Selection) -> Found:
        from psij_ext.jobs.follow.latest import latest_submits

        return latest_submits(self._scheduler, selection, partial(self.find, to_follow=True), self._clock.epoch())

    def _selected(self, records: list[Record], selection: Selection, *, fetch: bool) -> list[Record]:
        if selection.ids is not None or selection.with_ended:
            records = self._in_detail(records, fetch=fetch)
        if selection.with_ended:
            records = find.with_successors(self._scheduler.workdir, records)
        return [record for record in records if selection.admits(record)]

    def find_again(self, known: Sequence[Record]) -> list[Record | None]:
        """These very jobs, in order, and never others that have their ids now. None for one that is not known."""
        records = find.present_records(self._scheduler.jobs, known)
        detailed = iter(self._in_detail([record for record in records if record], fetch=True))
        return [record and next(detailed) for record in records]

    def _in_detail(self, records: list[Record], *, fetch: bool) -> list[Record]:
        if fetch and any(OUTPUT_WAITS in record.native for record in records):
            from psij_ext.jobs.query.spooled import with_output_fetched

            records = with_output_fetched(self._scheduler.jobs, records, self.settings.command_timeout)
        return find.with_manifests(self._scheduler.workdir, find.with_notes(self._scheduler.workdir, records))

    def logs(self, record: Record, lines: int, offsets: Mapping[str, int]) -> dict[str, Any]:
        from psij_ext.jobs.output.logs import logs

        return logs(self._scheduler.jobs, self._scheduler.workdir, record, lines, offsets)

    def require_output(self, record: Record) -> None:
        """For an ended job of which nothing could be read."""
        from psij_ext.jobs.output.logs import require_not_cleared

        require_not_cleared(self._scheduler.workdir, record)

    def files(self, record: Record, paths: Sequence[object], *, only_to_list: bool = False) -> JobFiles:
        from psij_ext.jobs.files.fetch import JobFiles

        return JobFiles(self._scheduler.workdir, record, paths, only_to_list=only_to_list)

    def with_paths(self, record: Record, earlier: Record) -> Record:
        """A follower's record lacks the output paths, which change only if they hold an id that has changed."""
        record = record._replace(stdout_path=earlier.stdout_path, stderr_path=earlier.stderr_path)
        return find.with_manifests(self._scheduler.workdir, [record])[0] if record.ended else record

    def output_reader(self, last_lines: int | None, offsets: Mapping[str, int]) -> OutputReader:
        from psij_ext.jobs.output.live import OutputReader

        return OutputReader(self._scheduler.jobs, self._scheduler.workdir, self._clock, last_lines, offsets)

    def explained(self, records: Sequence[Record]) -> list[Record]:
        """With all that can be found out of why each waits, which takes queries."""
        from psij_ext.jobs.query.explain import explained

        return explained(self._scheduler, records)

    def history(self, files: Sequence[str], owner: str | None, since: int | None) -> Iterator[HistoryEntry]:
        return self._scheduler.history(files, owner, since)

    # Following

    def follow(self, jobs: Iterable[tuple[Record | str, Listener]]) -> None:
        """Tells each listener of every change of its job, up to the end, from another thread."""
        by_server: dict[Hashable, list[tuple[Record | str, Listener]]] = {}
        for job, listener in jobs:
            server = self._scheduler.jobs.server_of(job if isinstance(job, str) else job.native_id)
            by_server.setdefault(server, []).append((job, listener))
        for server, own in by_server.items():
            self._tracker(server).add(self._scheduler, own)

    def arrivals(self, selection: Selection) -> Arrivals:
        from psij_ext.jobs.follow.arrivals import Arrivals

        find_new = partial(self.find, to_follow=True)
        return Arrivals(self._scheduler, self._clock, selection, find_new, self.settings.poll_interval)

    def _tracker(self, server: Hashable) -> BackgroundTracker:
        """Not kept, as a forked child must get one of its own."""
        from psij_ext.jobs.follow.background import shared_tracker

        return shared_tracker(self._scheduler, self.settings, server, self._own_clock, self._start_thread)

    # Holding, releasing and deleting

    def targets(self, selection: Selection) -> list[Target]:
        from psij_ext.jobs.control import Target, find_targets

        if not selection.needs_full_records:
            return find_targets(self._scheduler.jobs, selection)
        records, unknown_ids = self.find(selection, to_follow=True, from_logs=True)
        return [*(Target(record.native_id, record) for record in records), *(Target(key, None) for key in unknown_ids)]

    def known_targets(self, known: Sequence[Record]) -> list[Target]:
        from psij_ext.jobs.control import known_targets

        return known_targets(self._scheduler.jobs, known)

    def bulk_action(self, verb: str, *, force: bool = False) -> BulkAction:
        from psij_ext.jobs.control import BulkAction

        return BulkAction(self._scheduler, self.settings, self._clock, verb, force)

    def act(self, verb: str, targets: Sequence[Target], *, force: bool = False) -> list[Outcome]:
        """A bulk action, of which this process's followers of the jobs hear at once."""
        # Before any change, as the first call may need the host, and no error may hide the outcomes.
        servers = {self._scheduler.jobs.server_of(target.native_id) for target in targets}
        trackers = [self._tracker(server) for server in servers]
        outcomes = self.bulk_action(verb, force=force).apply(targets)
        for tracker in trackers:
            tracker.nudge()
        return outcomes

    def save_survivors(self, outcomes: Sequence[Outcome]) -> str | None:
        from psij_ext.jobs.control import save_survivors

        return save_survivors(self._own_host, self.settings, self._own_clock, outcomes)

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

    def why_waiting(self, record: Record) -> list[str]:
        return self._scheduler.jobs.why_waiting(record)

    def check_setup(self) -> list[dict[str, Any]]:
        from psij_ext.jobs.checks import run_checks

        return run_checks(self._scheduler, self.settings, self._clock)
