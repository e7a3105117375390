"""Follows jobs to their end: through their progress files often, and by asking the scheduler seldom.

The tracker is a state machine. It has one entry for each job, and all of its work is done in `step(now)`.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from enum import Enum, auto
from typing import Callable

from psij_ext.clock import Clock
from psij_ext.errors import Error
from psij_ext.log import warn
from psij_ext.model import Origin, Record, State
from psij_ext.operations.find import with_notes
from psij_ext.operations.progress_files import ProgressFiles
from psij_ext.operations.query_pace import QueryPace
from psij_ext.schedulers.base import Hint, Scheduler

Listener = Callable[[Record], None]

#: Not at once, so that a run of attach calls shares a query.
_ATTACH_DELAY = 0.02
#: How long after a wrapper's last word the scheduler is asked without a pause. OAR usually takes under a second.
_ENDING_SECONDS = 3
#: So long, at most, may a job that was seen be missing before it counts as lost.
_LONGEST_GRACE = 60
_GRACE_IF_UNSEEN = 1


class Phase(Enum):
    #: Only its id is known.
    UNSEEN = auto()
    #: Only a query tells how it stands.
    QUERIED = auto()
    #: Its progress file tells how it stands, and queries are a safety net.
    TAILED = auto()


class _Entry:
    __slots__ = ("record", "phase", "listeners", "owner", "origin", "missing_since")

    def __init__(self, native_id: str, owner: Scheduler) -> None:
        self.record = Record(native_id, State.UNKNOWN)
        self.phase = Phase.UNSEEN
        self.listeners: tuple[Listener, ...] = ()
        #: Of the first listener, whose work directory may know a job that the scheduler has forgotten.
        self.owner = owner
        #: Set once its progress file is being read.
        self.origin: Origin | None = None
        #: The time of the first of the answers, unbroken up to now, that left it out.
        self.missing_since: float | None = None


class Tracker:
    """`add` and `nudge` may be called from any thread, and `step` from one at a time."""

    def __init__(self, scheduler: Scheduler, clock: Clock, poll_interval: float) -> None:
        self._scheduler = scheduler
        self._clock = clock
        self._grace = min(_LONGEST_GRACE, 10 * poll_interval)
        self._pace = QueryPace(poll_interval)
        self._files = ProgressFiles(scheduler.workdir.host, clock, scheduler.progress_reader)
        self._arrivals: deque[tuple[Record | str, Listener, Scheduler]] = deque()
        self._entries: dict[str, _Entry] = {}
        #: Jobs whose program is over, each with the time up to which it is asked about at every step.
        self._ending: dict[str, float] = {}
        self._needs_query = False

    @property
    def is_idle(self) -> bool:
        return not self._entries and not self._arrivals

    def add(self, owner: Scheduler, jobs: Iterable[tuple[Record | str, Listener]]) -> None:
        """Each job is given by a record that was just made, or by a bare id."""
        self._arrivals.extend([(job, listener, owner) for job, listener in jobs])

    def nudge(self) -> None:
        """Something was just done to a job, so it is worth asking soon."""
        self._needs_query = True

    def step(self, now: float) -> float:
        """Does what is due, and returns the time at which there is more to do."""
        try:
            while self._arrivals:
                self._admit(*self._arrivals.popleft(), now)
            self._poll_files(now)
            self._ask_about_ending_jobs(now)
            self._hurry_if_needed(now)
            if self._entries and now >= self._pace.next_query:
                self._ask_about_all(now)
        except Exception as error:
            return self._back_off(error)
        if not self._entries:
            self._pace.reset()
            return math.inf
        return now if self._ending else min(self._pace.next_query, self._files.next_poll(now))

    def _back_off(self, error: Exception) -> float:
        if not self._pace.is_failing:
            cause = error if isinstance(error, Error) else repr(error)
            warn(f"cannot ask the scheduler; jobs keep their state until it answers: {cause}")
        now = self._clock.monotonic()
        self._pace.note_failure(now)
        self._ending.clear()
        for entry in self._entries.values():
            entry.missing_since = None
        # Local files can still be followed meanwhile; those behind a broken link cannot.
        return self._pace.next_query if self._scheduler.workdir.host.remote else now + 0.1

    def _admit(self, job: Record | str, listener: Listener, owner: Scheduler, now: float) -> None:
        native_id = job if isinstance(job, str) else job.native_id
        self._pace.start(now)
        if entry := self._entries.get(native_id):
            entry.listeners += (listener,)
            if entry.phase is not Phase.UNSEEN:
                _tell(listener, entry.record)
            return
        entry = self._entries[native_id] = _Entry(native_id, owner)
        entry.listeners = (listener,)
        if isinstance(job, str):
            self._pace.hurry(now + _ATTACH_DELAY)
        else:
            self._needs_query = True
            self._update(entry, job, now)

    def _poll_files(self, now: float) -> None:
        self._files.poll(now)
        records = []
        for native_id in self._files.mentioned:
            entry = self._entries[native_id]
            report = self._files.report(entry.origin, entry.record) if entry.origin else None
            if isinstance(report, Record):
                entry.phase = Phase.TAILED
                records.append(report)
            elif report:
                entry.phase = Phase.QUERIED
                self._needs_query = True
                if report == Hint.ENDING:
                    self._ending[native_id] = now + _ENDING_SECONDS
        self._files.mentioned.clear()
        self._publish(records, now)

    def _ask_about_ending_jobs(self, now: float) -> None:
        ids = [native_id for native_id, until in self._ending.items() if until > now]
        found = self._scheduler.jobs.lookup_each(ids) if ids else {}
        self._ending = {native_id: self._ending[native_id] for native_id in found}
        self._publish(found.values(), now)

    def _hurry_if_needed(self, now: float) -> None:
        if self._needs_query:
            self._needs_query = False
            if self._has_untailed_jobs():
                self._pace.hurry(now + QueryPace.FIRST_PAUSE)

    def _has_untailed_jobs(self) -> bool:
        # From the newest, which is the likeliest to settle it.
        return any(entry.phase is not Phase.TAILED for entry in reversed(self._entries.values()))

    def _ask_about_all(self, now: float) -> None:
        started = self._clock.monotonic()
        answers = self._answers()
        lost = []
        for native_id, entry in self._entries.items():
            if native_id in answers:
                entry.missing_since = None
            elif entry.missing_since is None:
                entry.missing_since = now
            elif now - entry.missing_since >= (_GRACE_IF_UNSEEN if entry.phase is Phase.UNSEEN else self._grace):
                lost.append(self._end_of_missing(entry))
        cost = self._clock.monotonic() - started
        changed = self._publish([*answers.values(), *lost], now)
        eager = self._has_untailed_jobs() or any(entry.missing_since is not None for entry in self._entries.values())
        self._pace.note_answer(self._clock.monotonic(), cost, changed=changed, eager=eager)

    def _answers(self) -> dict[str, Record]:
        """The scheduler's word on every job. One that it does not know is left out."""
        unseen = [native_id for native_id, entry in self._entries.items() if entry.phase is Phase.UNSEEN]
        known = [entry.record for entry in self._entries.values() if entry.phase is not Phase.UNSEEN]
        found = self._scheduler.jobs.lookup_each(unseen)
        # An id that was unknown when it was attached may have come to stand for other jobs, as a cluster's does.
        answers = {native_id: record for native_id, record in found.items() if record.native_id == native_id}
        for native_id, brief in self._scheduler.jobs.refresh(known).items():
            answers[native_id] = _merged(self._entries[native_id].record, brief)
        return answers

    def _end_of_missing(self, entry: _Entry) -> Record:
        native_id = entry.record.native_id
        has_other_workdir = entry.owner.workdir.site_folder != self._scheduler.workdir.site_folder
        if has_other_workdir and (found := entry.owner.jobs.lookup_each([native_id])):
            return found[native_id]
        knows = "does not know" if entry.phase is Phase.UNSEEN else "no longer knows"
        return entry.record._replace(current_state=State.FAILED, reason=f"The scheduler {knows} job {native_id}.")

    def _publish(self, records: Iterable[Record], now: float) -> bool:
        """Tells the listeners of those records that are new, and says whether there were any."""
        changes = [record for record in records if _differs(record, self._entries[record.native_id].record)]
        for record in with_notes(self._scheduler.workdir, changes):
            entry = self._entries[record.native_id]
            if record.ended:
                self._remove(entry)
            else:
                self._update(entry, record, now)
            for listener in entry.listeners:
                _tell(listener, record)
        return bool(changes)

    def _update(self, entry: _Entry, record: Record, now: float) -> None:
        entry.record = record
        if entry.phase is Phase.UNSEEN:
            entry.phase = Phase.QUERIED
        if entry.origin is None and (origin := self._scheduler.workdir.own_origin(record)):
            entry.origin = origin
            self._files.add(origin, record.native_id, now)
        if entry.origin:
            self._files.set_running(entry.origin, record.native_id, record.current_state in State.STARTED)

    def _remove(self, entry: _Entry) -> None:
        native_id = entry.record.native_id
        del self._entries[native_id]
        self._ending.pop(native_id, None)
        if entry.origin:
            self._files.remove(entry.origin, native_id)


def _differs(record: Record, known: Record) -> bool:
    return record is not known and record != known


def _merged(known: Record, brief: Record) -> Record:
    """A brief record of a job that has not ended has little more than its state."""
    if brief.ended:
        return brief
    if (brief.current_state, brief.native_state) == (known.current_state, known.native_state):
        return known
    return known._replace(
        current_state=brief.current_state,
        native_state=brief.native_state,
        reason=brief.reason,
        start_count=brief.start_count or known.start_count,
    )


def _tell(listener: Listener, record: Record) -> None:
    try:
        listener(record)
    except BaseException as error:  # even sys.exit in one callback must not stop the other jobs
        warn(f"a callback for job {record.native_id} raised {error!r}")
