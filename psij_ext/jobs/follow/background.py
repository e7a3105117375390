"""Runs a tracker on a thread, which lives only while there are jobs to follow."""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Iterable

from psij_ext.core.clock import Clock, ThreadStarter
from psij_ext.core.model import Record
from psij_ext.inputs.settings import Settings
from psij_ext.jobs.follow.track import Listener, Tracker
from psij_ext.schedulers.base import Scheduler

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

    def nudge(self) -> None:
        self._tracker.nudge()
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
os.register_at_fork(after_in_child=_trackers.clear)


def shared_tracker(
    scheduler: Scheduler, settings: Settings, server: Hashable, clock: Clock, start_thread: ThreadStarter
) -> BackgroundTracker:
    """Sessions that reach the same server in the same way share one."""
    way = repr([getattr(settings, name) for name in _SHARED_SETTINGS])
    key = (scheduler.workdir.host.key, scheduler.site_key(), server, way, clock, start_thread)
    if key not in _trackers:
        tracker = Tracker(scheduler, clock, start_thread, settings.poll_interval)
        _trackers.setdefault(key, BackgroundTracker(tracker, clock, start_thread))  # another thread may be first
    return _trackers[key]
