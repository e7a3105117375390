"""Runs a tracker on a thread, which lives only while there are jobs to follow."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from psij_ext.core import forks
from psij_ext.core.clock import Clock, ThreadStarter
from psij_ext.core.model import Record, id_of
from psij_ext.jobs.follow.track import Listener, Tracker
from psij_ext.schedulers.base.scheduler import Scheduler
from psij_ext.session import Session

if TYPE_CHECKING:
    from psij_ext.jobs.follow.rows import FollowedRows

_SHARED_SETTINGS = ("scheduler", "bin", "bin_overrides", "environment", "command_timeout", "poll_interval")


class BackgroundTracker:
    def __init__(self, tracker: Tracker, clock: Clock, start_thread: ThreadStarter) -> None:
        self._tracker = tracker
        self._clock = clock
        self._start_thread = start_thread
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._running = False

    def add(self, owner: Scheduler, jobs: Iterable[tuple[Record | str, Listener]]) -> None:
        self._tracker.add(owner, jobs)
        with self._lock:
            if not self._running and not self._tracker.is_idle:
                self._start_thread(self._run)
                self._running = True
        self._wake.set()

    def prompt(self, ids: Collection[str]) -> None:
        self._tracker.prompt(ids)
        self._wake.set()

    def _run(self) -> None:
        while True:
            self._wake.clear()
            due = self._tracker.step(self._clock.monotonic())
            with self._lock:
                if self._tracker.is_idle:
                    self._running = False
                    return
            self._clock.wait(self._wake, min(due - self._clock.monotonic(), threading.TIMEOUT_MAX))


_trackers: dict[Hashable, BackgroundTracker] = {}
# A child process has none of the threads. It follows the jobs that it submits or attaches to itself.
forks.in_each_child(_trackers.clear)


def _shared_tracker(session: Session, server: Hashable, *, for_bare_ids: bool) -> BackgroundTracker:
    """Sessions that reach the same server in the same way share one. Do not keep it: a forked child needs its own.

    Bare ids are looked up on a thread of their own, as the search for an unknown one reads the whole history.
    """
    clock, start_thread = session.own_clock, session.start_thread
    way = repr([getattr(session.settings, name) for name in _SHARED_SETTINGS])
    key = (session.host.key, session.workdir.site_key(), server, way, clock, start_thread, for_bare_ids)
    if key not in _trackers:
        hand_on = _shared_tracker(session, server, for_bare_ids=False).add if for_bare_ids else None
        tracker = Tracker(session.scheduler, clock, start_thread, session.settings.poll_interval, hand_on=hand_on)
        _trackers.setdefault(key, BackgroundTracker(tracker, clock, start_thread))  # another thread may be first
    return _trackers[key]


def follow(session: Session, jobs: Iterable[tuple[Record | str, Listener]]) -> None:
    """Tells each listener of every change of its job, up to the end, from another thread."""
    by_tracker: dict[tuple[Hashable, bool], list[tuple[Record | str, Listener]]] = {}
    for job, listener in jobs:
        server = session.scheduler.jobs.server_of(id_of(job))
        by_tracker.setdefault((server, isinstance(job, str)), []).append((job, listener))
    for (server, are_bare), own in by_tracker.items():
        _shared_tracker(session, server, for_bare_ids=are_bare).add(session.scheduler, own)


def prompt(ids: Collection[str]) -> None:
    """Tells this process's followers of these jobs that something was just done to them."""
    for tracker in list(_trackers.values()):
        tracker.prompt(ids)


class Updates:
    """The changes of some jobs, or rows of packs, for a caller that waits for them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._queue: SimpleQueue[Record] = SimpleQueue()
        self._rows: FollowedRows | None = None

    def follow(self, records: Iterable[Record]) -> None:
        live = [record for record in records if not record.ended]
        if rows := [record for record in live if record.is_row_of_pack]:
            from psij_ext.jobs.follow.rows import FollowedRows

            self._rows = self._rows or FollowedRows(self._session)
            live = [*(record for record in live if not record.is_row_of_pack), *self._rows.add(rows)]
        # Of a job that could not be asked about, only the id is known.
        jobs = (record.native_id if record.is_unanswered else record for record in live)
        follow(self._session, ((job, self._queue.put) for job in jobs))

    def take(self, seconds: float) -> list[Record]:
        """All that have come, once one has; none if the time passes first."""
        deadline = time.monotonic() + seconds
        while True:
            jobs: list[Record] = []
            with suppress(Empty):
                jobs.append(self._queue.get(timeout=max(0, deadline - time.monotonic())))
                jobs += [self._queue.get() for _ in range(self._queue.qsize())]
            changes = self._rows.changes(jobs) if self._rows else jobs
            if changes or not jobs:
                return changes
