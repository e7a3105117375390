"""Follows jobs to their end: through their progress files often, and by asking the scheduler seldom.

The tracker is a state machine. It has one entry for each job that somebody follows, and all of its work is done in
`step(now)`.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from enum import Enum, auto
from typing import Callable

from psij_ext.core.clock import Clock, ThreadStarter
from psij_ext.core.errors import Error
from psij_ext.core.log import call_back, report_own_fault
from psij_ext.core.model import Origin, Record, State, id_of, ids_of, lost, present_memory
from psij_ext.jobs.follow.progress_files import ProgressFiles
from psij_ext.jobs.follow.query_pace import Outage, QueryPace
from psij_ext.jobs.query.answers import ask, meaning_for
from psij_ext.jobs.query.details import with_notes
from psij_ext.jobs.query.spooled import BackgroundFetcher, output_waits
from psij_ext.schedulers.base.jobs import Hint
from psij_ext.schedulers.base.scheduler import Scheduler

Listener = Callable[[Record], None]
Adder = Callable[[Scheduler, Iterable[tuple[Record, Listener]]], None]

#: Not at once, so that a run of attach calls shares a query.
_ATTACH_DELAY = 0.02
#: How long after a wrapper's last word the scheduler is asked often. OAR usually takes under a second.
_ENDING_SECONDS = 3
_SHORTEST_PAUSE = 0.05
#: So long, at most, may a job that was seen be missing before it counts as lost.
_LONGEST_GRACE = 60
#: A caller who waits is told sooner of an id that was never known.
_GRACE_IF_UNSEEN = 1
#: For so long, a job that is about to end is asked about apart from the rest, less and less often.
_PROMPT_SECONDS = 60
#: Where it costs a query to tell which job has an id, that is done at each change of state, and otherwise so often.
_IDENTITY_INTERVAL = 1800
#: Where it costs a query to tell why a job waits, that is asked so often, and about so many jobs in turn.
_REASON_INTERVAL, _REASONS_PER_QUERY = 20, 100
#: Most jobs have started by then.
_FIRST_REASON_DELAY = 5
_FETCH_POLL = 0.05


class Phase(Enum):
    #: Only its id is known.
    UNSEEN = auto()
    #: Only a query tells how it stands.
    QUERIED = auto()
    #: Its progress file tells how it stands, and queries are a safety net.
    TAILED = auto()


class _Entry:
    __slots__ = ("record", "phase", "listener", "owner", "origin", "missing_since", "reason_asked_at")

    def __init__(self, native_id: str, listener: Listener, owner: Scheduler) -> None:
        self.record = Record(native_id, State.UNKNOWN)
        self.phase = Phase.UNSEEN
        self.listener = listener
        #: The listener's own, whose work directory may know a job that the scheduler has forgotten.
        self.owner = owner
        #: Set once its progress file is being read.
        self.origin: Origin | None = None
        #: The time of the first of the answers, unbroken up to now, that left it out.
        self.missing_since: float | None = None
        self.reason_asked_at = -math.inf


class Tracker:
    """For the jobs of one server. `add` and `prompt` may be called from any thread, and the rest from one at a time."""

    def __init__(
        self,
        scheduler: Scheduler,
        clock: Clock,
        start_thread: ThreadStarter,
        poll_interval: float,
        *,
        is_unattended: bool = False,
        hand_on: Adder | None = None,
    ) -> None:
        """A watcher's is unattended. It asks seldom about all jobs, and at once about those that it has a cause to.

        With `hand_on`, it keeps a job only until the scheduler has answered for it.
        """
        self._hand_on = hand_on
        self._scheduler = scheduler
        self._jobs = scheduler.jobs
        self._clock = clock
        self._grace = min(_LONGEST_GRACE, 10 * poll_interval)
        self._grace_if_unseen = self._grace if is_unattended else _GRACE_IF_UNSEEN
        self._is_unattended = is_unattended
        self._pace = QueryPace(poll_interval, is_unattended=is_unattended)
        self._files: ProgressFiles[_Entry] = ProgressFiles(scheduler, clock)
        self._fetcher = BackgroundFetcher(scheduler.jobs, clock, start_thread, poll_interval)
        self._arrivals: deque[tuple[Record | str, Listener, Scheduler]] = deque()
        self._acted_on: deque[set[str]] = deque()
        #: Not by id, as an id can pass to another job while the first is still followed.
        self._entries: dict[_Entry, None] = {}
        #: Jobs whose program is over, each with the time at which that was heard.
        self._ending: dict[_Entry, float] = {}
        self._next_look_at_ending = 0.0
        #: Jobs that do not wait for the next query about all, each with the time up to which that is repeated.
        self._prompted: dict[_Entry, float] = {}
        self._prompt_pace = QueryPace(poll_interval)
        self._needs_query = False
        self._outage = Outage()
        self._next_identity_check = clock.monotonic() + _IDENTITY_INTERVAL
        self._next_reason_check = 0.0
        #: Why the last step could not ask about some job. The caller empties it.
        self.failure: str | None = None

    @property
    def is_idle(self) -> bool:
        return not self._entries and not self._arrivals

    def add(self, owner: Scheduler, jobs: Iterable[tuple[Record | str, Listener]]) -> None:
        """Each job is given by a record of it that has not ended, or by a bare id."""
        self._arrivals.extend([(job, listener, owner) for job, listener in jobs])

    def prompt(self, ids: Collection[str]) -> None:
        """Something was just done to these jobs, so it is worth asking soon."""
        if ids and not self.is_idle:
            self._acted_on.append(set(ids))

    def _take_prompts(self, now: float) -> None:
        ids: set[str] = set()
        while self._acted_on:
            ids |= self._acted_on.popleft()
        for entry in self._entries if ids else ():
            if entry.record.native_id in ids:
                self._needs_query |= not self._is_unattended
                self._prompt(entry, now, _PROMPT_SECONDS)  # the scheduler may take a while to show it

    def _prompt(self, entry: _Entry, now: float, seconds: float = 0) -> None:
        if self._is_unattended:
            self._prompted[entry] = max(now + seconds, self._prompted.get(entry, 0))
            self._prompt_pace.hurry(now)

    def drop(self, ids: Collection[str]) -> None:
        for entry in [entry for entry in self._entries if entry.record.native_id in ids] if ids else ():
            self._remove(entry)

    def step(self, now: float) -> float:
        """Does what is due, and returns the time at which there is more to do."""
        try:
            while self._arrivals:
                self._admit(*self._arrivals.popleft(), now)
            self._take_prompts(now)
            self._poll_files(now)
            self._ask_about_ending_jobs(now)
            self._hurry_if_needed(now)
            if self._entries and now >= self._pace.next_query:
                self._ask_about_all(now)
            elif self._prompted and now >= self._prompt_pace.next_query and not self._pace.is_failing:
                self._ask_about_prompted(now)
        except Exception as error:
            return self._back_off(error)
        if not self._entries:
            self._pace.reset()
            return math.inf
        next_look = self._next_look_at_ending if self._ending else math.inf
        next_fetch_poll = now + _FETCH_POLL if self._fetcher.is_busy or self._fetcher.has_news else math.inf
        return min(self._pace.next_query, self._files.next_poll(now), next_fetch_poll, next_look)

    def _back_off(self, error: Exception) -> float:
        self.failure = str(error)
        if not self._pace.is_failing:
            self._outage = Outage()
        if isinstance(error, Error):
            self._outage.tell(error)
        elif not self._pace.is_failing:
            report_own_fault(f"jobs are not being followed: {error!r}")
        now = self._clock.monotonic()
        self._pace.note_failure(now)
        self._ending.clear()
        self._next_identity_check = now  # the scheduler may come back with its records gone
        for entry in self._entries:
            entry.missing_since = None
        # Local files can still be followed meanwhile; those behind a broken link cannot.
        return self._pace.next_query if self._scheduler.workdir.host.remote else now + 0.1

    def _admit(self, job: Record | str, listener: Listener, owner: Scheduler, now: float) -> None:
        entry = _Entry(id_of(job), listener, owner)
        self._entries[entry] = None
        self._pace.start(now)
        self._prompt(entry, now)
        if isinstance(job, str):
            self._pace.hurry(now + _ATTACH_DELAY)
        else:
            self._needs_query = True
            self._update(entry, job, now)

    def _poll_files(self, now: float) -> None:
        for entry in self._files.poll(now):
            self._turn_to_queries(entry, now, _PROMPT_SECONDS)
        records = {}
        for entry in self._files.mentioned:
            report = self._files.report(entry.origin, entry.record) if entry.origin else None
            if isinstance(report, Record):
                entry.phase = Phase.TAILED
                records[entry] = report
            elif report:
                self._turn_to_queries(entry, now, _PROMPT_SECONDS if report == Hint.ENDING else 0)
                if report == Hint.ENDING:
                    self._ending[entry] = now
        self._files.mentioned.clear()
        self._publish(records, now)

    def _turn_to_queries(self, entry: _Entry, now: float, seconds: float) -> None:
        """Its file no longer tells how it stands."""
        entry.phase = Phase.QUERIED
        self._needs_query = True
        self._prompt(entry, now, seconds)

    def _ask_about_ending_jobs(self, now: float) -> None:
        self._ending = {entry: since for entry, since in self._ending.items() if now - since < _ENDING_SECONDS}
        if not self._ending or now < self._next_look_at_ending:
            return
        started = self._clock.monotonic()
        answers = self._in_full(self._ending)
        ended, waited = self._clock.monotonic(), now - max(self._ending.values())
        # The front end is shared, so each query has a pause after it, which grows as the wait goes on.
        self._next_look_at_ending = ended + max(_SHORTEST_PAUSE, (ended - started) / 2, waited / 4)
        records = {}
        for entry in list(self._ending):
            record = meaning_for(self._jobs, entry.record, answers.get(entry.record.native_id))
            if record and not record.is_unanswered:
                records[entry] = record
            else:
                del self._ending[entry]
        self._publish(records, now)

    def _hurry_if_needed(self, now: float) -> None:
        if self._fetcher.has_news:
            self._fetcher.has_news = False
            self._pace.hurry(now)
        if self._needs_query:
            self._needs_query = False
            if self._has_untailed_jobs():
                self._pace.hurry(now + QueryPace.FIRST_PAUSE)

    def _has_untailed_jobs(self) -> bool:
        # From the newest, which is the likeliest to settle it.
        return any(entry.phase is not Phase.TAILED for entry in reversed(self._entries))

    def _ask_about_all(self, now: float) -> None:
        changed, cost = self._ask(self._entries, now)
        eager = self._has_untailed_jobs() or any(entry.missing_since is not None for entry in self._entries)
        now = self._clock.monotonic()
        self._pace.note_answer(now, cost, changed=changed, eager=eager)
        is_blind = self._files.lacks_any or not all(entry.origin for entry in self._entries)
        self._pace.note_load(now, len(self._entries), is_blind=is_blind)

    def _ask_about_prompted(self, now: float) -> None:
        _, cost = self._ask(self._prompted, now)
        self._prompt_pace.note_answer(self._clock.monotonic(), cost, changed=False, eager=True)

    def _ask(self, entries: Collection[_Entry], now: float) -> tuple[bool, float]:
        """Says whether anything has changed, and how long the queries took."""
        started = self._clock.monotonic()
        answers = {**self._first_answers(entries), **self._later_answers(entries, now)}
        records = {}
        for entry in entries:
            if answer := answers.get(entry):
                entry.missing_since = None
                if answer.is_unanswered:
                    self.failure = answer.reason
                else:
                    records[entry] = self._fetcher.explained(answer)
            elif entry.missing_since is None:
                entry.missing_since = now
            elif end := self._end_of_missing(entry, now - entry.missing_since):
                records[entry] = end
        cost = self._clock.monotonic() - started
        self._prompted = {entry: until for entry, until in self._prompted.items() if until > now}
        if not self._hand_on:  # two fetches of one job would write over each other
            self._fetcher.fetch([record for record in records.values() if output_waits(record)])
        return self._publish(records, now), cost

    def _in_full(self, entries: Collection[_Entry]) -> dict[str, Record]:
        """An id that has come to stand for several jobs, as a cluster's does, is left out."""
        return ask(self._jobs, ids_of(entry.record for entry in entries)).by_id if entries else {}

    def _first_answers(self, entries: Collection[_Entry]) -> dict[_Entry, Record | None]:
        unseen = [entry for entry in entries if entry.phase is Phase.UNSEEN]
        found = self._in_full(unseen)
        return {entry: found.get(entry.record.native_id) for entry in unseen}

    def _later_answers(self, entries: Collection[_Entry], now: float) -> dict[_Entry, Record | None]:
        known = [entry for entry in entries if entry.phase is not Phase.UNSEEN]
        briefs = {key: found[0] for key, found in self._jobs.lookup([one.record for one in known], brief=True).items()}
        if not self._is_unattended:
            self._add_reasons(known, briefs, now)
        is_due = now >= self._next_identity_check and entries is self._entries
        doubtful = {}
        for entry in known:
            brief = briefs.get(entry.record.native_id)
            if brief and (is_due or entry.missing_since or brief.current_state != entry.record.current_state):
                doubtful[brief.native_id] = brief
        for native_id in doubtful:
            del briefs[native_id]
        briefs.update(self._jobs.identify(doubtful))
        if is_due:
            self._next_identity_check = now + _IDENTITY_INTERVAL
        answers: dict[_Entry, Record | None] = {}
        for entry in known:
            answer = meaning_for(self._jobs, entry.record, briefs.get(entry.record.native_id))
            answers[entry] = answer and _merged(entry.record, answer)
        return answers

    def _add_reasons(self, entries: Iterable[_Entry], briefs: dict[str, Record], now: float) -> None:
        """For waiting jobs whose brief record has only a state. Between two queries they keep the reason they had."""
        silent = []
        for entry in entries:
            brief = briefs.get(entry.record.native_id)
            is_silent = brief and brief.current_state == State.QUEUED and not (brief.reason or brief.is_identified)
            if brief and is_silent and brief.native_state == entry.record.native_state:
                briefs[brief.native_id] = brief._replace(reason=entry.record.reason)
                silent.append(entry)
        if not silent:
            self._next_reason_check = max(self._next_reason_check, now + _FIRST_REASON_DELAY)
        elif now >= self._next_reason_check:
            self._next_reason_check = now + _REASON_INTERVAL
            due = sorted(silent, key=lambda entry: entry.reason_asked_at)[:_REASONS_PER_QUERY]
            briefs.update(self._in_full(due))
            for entry in due:
                entry.reason_asked_at = now

    def _end_of_missing(self, entry: _Entry, seconds: float) -> Record | None:
        """None until it has been missing for long enough, and while files that could tell of it cannot be read."""
        if seconds < (self._grace_if_unseen if entry.phase is Phase.UNSEEN else self._grace):
            return None
        native_id = entry.record.native_id
        has_other_workdir = entry.owner.workdir.site_folder != self._scheduler.workdir.site_folder
        if entry.phase is not Phase.UNSEEN:
            end = self._jobs.recall(entry.record)
        else:
            end = ask(entry.owner.jobs, [native_id]).by_id.get(native_id) if has_other_workdir else None
        if end:
            return None if end.is_unanswered else end
        knows = "does not know" if entry.phase is Phase.UNSEEN else "no longer knows"
        return lost(entry.record, f"The scheduler {knows} job {native_id}.")

    def _publish(self, records: Mapping[_Entry, Record], now: float) -> bool:
        """Tells the listeners of those records that are new, and says whether there were any."""
        changes = {entry: record for entry, record in records.items() if _differs(record, entry.record)}
        found: dict[Scheduler, list[tuple[Record, Listener]]] = {}
        for entry, record in zip(changes, with_notes(self._scheduler.workdir, list(changes.values()))):
            if record.ended:
                self._remove(entry)
            elif self._hand_on:
                self._remove(entry)
                found.setdefault(entry.owner, []).append((record, entry.listener))
            else:
                self._update(entry, record, now)
            call_back(record.native_id, entry.listener, record)
        if self._hand_on:
            for owner, jobs in found.items():
                self._hand_on(owner, jobs)
        return bool(changes)

    def _update(self, entry: _Entry, record: Record, now: float) -> None:
        entry.record = record
        if entry.phase is Phase.UNSEEN:
            entry.phase = Phase.QUERIED
        if entry.origin is None and (origin := self._scheduler.workdir.own_origin(record)):
            entry.origin = origin
            self._files.add(origin, entry, now)
        if entry.origin:
            self._files.set_running(entry.origin, entry, record.current_state in State.STARTED)

    def _remove(self, entry: _Entry) -> None:
        del self._entries[entry]
        self._ending.pop(entry, None)
        self._prompted.pop(entry, None)
        if entry.origin:
            self._files.remove(entry.origin, entry)


def _differs(record: Record, known: Record) -> bool:
    return record is not known and record != known


def _merged(known: Record, brief: Record) -> Record:
    """A brief record of a job that has not ended has little more than its state and its requests."""
    if brief.ended or brief.is_unanswered or output_waits(brief):
        return brief
    record = known
    if (brief.current_state, brief.native_state) != (known.current_state, known.native_state):
        record = known._replace(
            current_state=brief.current_state,
            native_state=brief.native_state,
            reason=brief.reason,
            exit_code=brief.exit_code,
            signal=brief.signal,
            start_count=brief.start_count or known.start_count,
            dispatch_time=brief.dispatch_time or known.dispatch_time,
        )
    elif brief.current_state in State.WAITING:
        record = known._replace(reason=brief.reason, exit_code=brief.exit_code, signal=brief.signal)
    submitted = brief.submission_time or known.submission_time
    duration, cores = brief.duration or known.duration, brief.cpu_cores or known.cpu_cores
    memory = known.memory and present_memory(known.memory, brief.memory, known.node_count or 1)
    if (submitted, duration, cores, memory) != (known.submission_time, known.duration, known.cpu_cores, known.memory):
        record = record._replace(submission_time=submitted, duration=duration, cpu_cores=cores, memory=memory)
    return record
