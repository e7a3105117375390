"""One thread for each scheduler in a process, which tells listeners how their jobs stand."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable
from typing import Callable, NamedTuple

from psij_ext.errors import Error
from psij_ext.log import warn
from psij_ext.model import Record, State
from psij_ext.schedulers.base import Scheduler

Listener = Callable[[Record], None]

_FIRST_PAUSE = 0.5
_SLOWDOWN = 1.5
_LONGEST_RETRY_PAUSE = 20
#: So long, at most, may a job that we have seen be missing before it counts as lost.
_LONGEST_GRACE = 60


class _Watch(NamedTuple):
    listener: Listener
    #: The watcher's own, whose work directory may know a job that the scheduler has forgotten.
    scheduler: Scheduler


class Tracker:
    def __init__(self, scheduler: Scheduler) -> None:
        self._follower = scheduler.follower()
        self._slowest = scheduler.settings.poll_interval
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._arrivals: list[tuple[Record | str, _Watch]] = []
        self._running = False
        self._nudged = False
        # The rest belongs to the thread.
        self._watches: dict[str, list[_Watch]] = {}
        self._missing_since: dict[str, float] = {}
        self._pause = self._slowest
        self._next_ask = 0.0
        self._retry_pause = 0.0

    def watch(self, scheduler: Scheduler, jobs: Iterable[tuple[Record | str, Listener]]) -> None:
        """Follows jobs to their end: each from a record that was just made, or from a bare id."""
        arrivals = [(job, _Watch(listener, scheduler)) for job, listener in jobs]
        with self._lock:
            self._arrivals += arrivals
            if not self._running and arrivals:
                threading.Thread(target=self._run, name="psij-ext-tracker", daemon=True).start()
                self._running = True
        self._wake.set()

    def nudge(self) -> None:
        """Something was just done to a job, so it is worth asking soon."""
        self._nudged = True
        self._wake.set()

    def _run(self) -> None:
        self._next_ask, self._retry_pause = time.monotonic() + self._slowest, 0
        while True:
            self._wake.clear()
            with self._lock:
                arrivals, self._arrivals = self._arrivals, []
                if not arrivals and not self._watches:
                    self._running = False
                    return
            for job, watch in arrivals:
                self._admit(job, watch)
            try:
                self._step()
            except Exception as error:
                self._back_off(error)
            else:
                if self._watches:
                    files_due = self._follower.tails.due if self._follower.members else self._next_ask
                    self._wake.wait(min(self._next_ask, files_due) - time.monotonic())

    def _back_off(self, error: Exception) -> None:
        if not self._retry_pause:
            cause = error if isinstance(error, Error) else repr(error)
            warn(f"cannot ask the scheduler; jobs keep their state until it answers: {cause}")
        self._retry_pause = min(max(self._retry_pause * 2, min(1, self._slowest)), _LONGEST_RETRY_PAUSE)
        self._next_ask = time.monotonic() + self._retry_pause
        self._missing_since.clear()
        # Local files can still be followed meanwhile; those behind a broken link cannot.
        time.sleep(self._retry_pause if self._follower.scheduler.host.remote else 0.1)

    def _admit(self, job: Record | str, watch: _Watch) -> None:
        native_id = job if isinstance(job, str) else job.native_id
        followed = native_id in self._watches
        self._watches.setdefault(native_id, []).append(watch)
        if followed:
            if self._follower.has_seen(native_id):
                _tell(watch, self._follower.records[native_id])
        elif isinstance(job, str):
            self._follower.add_unseen(native_id)
            self._hurry(0.02)  # not at once, so that a run of attach calls shares a query
        else:
            self._follower.update(job)
            self._nudged = True

    def _hurry(self, delay: float) -> None:
        self._pause = min(_FIRST_PAUSE, self._slowest)
        if not self._retry_pause:
            self._next_ask = min(self._next_ask, time.monotonic() + delay)

    def _step(self) -> None:
        follower = self._follower
        self._publish(follower.glance())
        if self._nudged or follower.curious:
            self._nudged = follower.curious = False
            if follower.blind:
                self._hurry(_FIRST_PAUSE)
        if self._watches and time.monotonic() >= self._next_ask:
            self._ask()

    def _ask(self) -> None:
        started = time.monotonic()
        answers = self._follower.ask()
        self._retry_pause = 0
        cost = time.monotonic() - started
        missing = [native_id for native_id in self._watches if native_id not in answers]
        self._missing_since = {native_id: self._missing_since.get(native_id, started) for native_id in missing}
        changed = self._publish([*answers.values(), *self._given_up()])
        self._pause = min(_FIRST_PAUSE if changed else self._pause * _SLOWDOWN, self._slowest)
        eager = self._follower.blind or self._missing_since
        self._next_ask = time.monotonic() + max(self._pause if eager else self._slowest, min(2 * cost, self._slowest))

    def _given_up(self) -> list[Record]:
        """The ends of jobs that have been missing from several answers in a row."""
        ends, now = [], time.monotonic()
        for native_id, since in self._missing_since.items():
            seen = self._follower.has_seen(native_id)
            first_miss = since >= self._next_ask
            if first_miss or now - since < (min(_LONGEST_GRACE, 10 * self._slowest) if seen else 1):
                continue
            own = self._watches[native_id][0].scheduler
            elsewhere = own.store.site != self._follower.scheduler.store.site
            cause = f"The scheduler {'no longer knows' if seen else 'does not know'} job {native_id}."
            lost = self._follower.records[native_id]._replace(current_state=State.FAILED, reason=cause)
            ends.append((own.lookup_each([native_id]) if elsewhere else {}).get(native_id, lost))
        return ends

    def _publish(self, records: list[Record]) -> bool:
        follower = self._follower
        changes = [r for r in records if r is not (known := follower.records.get(r.native_id, r)) and r != known]
        for record in follower.scheduler.with_causes(changes) if changes else ():
            if record.native_id not in self._watches:
                continue
            watches = self._watches[record.native_id]
            if record.ended:
                follower.drop(record.native_id)
                del self._watches[record.native_id]
                self._missing_since.pop(record.native_id, None)
            else:
                follower.update(record)
            for watch in watches:
                _tell(watch, record)
        return bool(changes)


def _tell(watch: _Watch, record: Record) -> None:
    try:
        watch.listener(record)
    except BaseException as error:  # even sys.exit in one callback must not stop the other jobs
        warn(f"a callback for job {record.native_id} raised {error!r}")


_trackers: dict[str, Tracker] = {}
# A child process has none of our threads. It follows the jobs that it submits or attaches to itself.
os.register_at_fork(after_in_child=_trackers.clear)

_SHARED_BY = (
    *("scheduler", "submit_host", "ssh_command", "strict_host_checking"),
    *("bin", "bin_overrides", "environment", "command_timeout", "poll_interval"),
)


def tracker_for(scheduler: Scheduler) -> Tracker:
    """Executors that reach the same scheduler in the same way share a tracker."""
    key = repr([scheduler.site_key(), *(getattr(scheduler.settings, name) for name in _SHARED_BY)])
    return _trackers.get(key) or _trackers.setdefault(key, Tracker(scheduler))
