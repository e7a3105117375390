"""Keeps a watcher's records fresh at little cost: files first, and queries when a file prompts one or time is up."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Callable

from psij_ext.clock import Clock
from psij_ext.errors import Unreachable
from psij_ext.model import Record, State, lost, unanswered
from psij_ext.operations.identity import meaning_for, require_answers
from psij_ext.operations.progress_files import ProgressFiles
from psij_ext.operations.retries import Retries
from psij_ext.schedulers.base import Hint, Scheduler
from psij_ext.text import chunks

#: A job is lost only after this many answers without it, over this many seconds.
_MISSES, _MISSING_SECONDS = 3, 60
_SECONDS_TO_AWAIT_AN_END = 60
#: Full records are large.
_FIRST_LOOKS_PER_QUERY = 250
_PAUSE_PER_JOB, _LONGEST_PAUSE = 0.2, 300


class Observed:
    __slots__ = ("known", "record", "has_started", "has_file", "misses", "missing_since", "ask_until")

    def __init__(self, known: Record) -> None:
        #: Tells it from another job with its id.
        self.known = known
        self.record = known
        self.has_started = False
        #: None until that has been looked into.
        self.has_file: bool | None = None
        self.misses = 0
        self.missing_since = 0.0
        self.ask_until = 0.0


class _Round:
    """A query that is repeated: less often when nothing happens, when it is about many jobs, and when it is slow."""

    def __init__(self, shortest_pause: float, longest_pause: float) -> None:
        self._shortest, self._longest = shortest_pause, longest_pause
        self.last = 0.0
        self.least_pause = 0.0

    def is_due(self, now: float, quiet_seconds: float) -> bool:
        return now - self.last >= max(self.least_pause, min(self._shortest + quiet_seconds / 10, self._longest))


class Observer:
    def __init__(self, scheduler: Scheduler, clock: Clock) -> None:
        self._jobs = scheduler.jobs
        self._workdir = scheduler.workdir
        self._clock = clock
        self._file_name = scheduler.progress_reader().file_name
        self._files: ProgressFiles[str] = ProgressFiles(self._workdir.host, clock, scheduler.progress_reader)
        self._to_ask = Retries(0.2, 15)
        #: For jobs that could move on with no file to tell of it, and for all others.
        self._quick_round, self._slow_round = _Round(2, 15), _Round(5, 60)
        self._last_change = clock.monotonic()
        self.jobs: dict[str, Observed] = {}
        #: The ids whose state has changed. The caller empties it.
        self.changed: dict[str, None] = {}

    def follow(self, known: Record) -> None:
        if known.native_id not in self.jobs:
            self.jobs[known.native_id] = Observed(known)
            self._to_ask.add(known.native_id)

    def forget(self, native_id: str) -> None:
        job = self.jobs.pop(native_id)
        self._to_ask.discard([native_id])
        if job.has_file and job.known.origin:
            self._files.remove(job.known.origin, native_id)

    def ask_about(self, ids: Iterable[str], *, until_ended: bool = False) -> None:
        for native_id in ids:
            if (job := self.jobs.get(native_id)) and not job.record.ended:
                self._to_ask.add(native_id)
                if until_ended:
                    job.ask_until = self._clock.monotonic() + _SECONDS_TO_AWAIT_AN_END

    def read_files(self) -> None:
        self._files.poll(self._clock.monotonic())
        for native_id in self._files.mentioned:
            job = self.jobs[native_id]
            report = job.known.origin and self._files.report(job.known.origin, job.record)
            if isinstance(report, Record):
                self._take(job, report)
            elif report:
                self.ask_about([native_id], until_ended=report == Hint.ENDING)
        self._files.mentioned.clear()

    def ask_what_is_due(self, is_gated: Callable[[str], bool]) -> None:
        now = self._clock.monotonic()
        self._ask(self._to_ask.take_due(now))
        for round_, is_quick in ((self._quick_round, True), (self._slow_round, False)):
            if round_.is_due(now, now - self._last_change):
                ids = [
                    native_id
                    for native_id, job in self.jobs.items()
                    if not job.record.ended and is_quick == (not job.has_file and not is_gated(native_id))
                ]
                round_.last = started = self._clock.monotonic()
                self._ask(ids)
                seconds = self._clock.monotonic() - started
                round_.least_pause = min(_LONGEST_PAUSE, max(_PAUSE_PER_JOB * len(ids), 10 * seconds))

    def _ask(self, ids: Sequence[str]) -> None:
        """Each server apart, so that one's outage spares the others."""
        by_server: dict[object, list[Observed]] = {}
        for native_id in ids:
            by_server.setdefault(self._jobs.server_of(native_id), []).append(self.jobs[native_id])
        silent: list[Record] = []
        for jobs in by_server.values():
            silent += self._ask_server(jobs)
        require_answers(silent)

    def _ask_server(self, jobs: Sequence[Observed]) -> list[Record]:
        familiar = [job for job in jobs if job.known.is_identified]
        strangers = [job for job in jobs if not job.known.is_identified]
        try:
            silent = self._digest(familiar, self._jobs.refresh([job.known for job in familiar]))
            for some in chunks(strangers, _FIRST_LOOKS_PER_QUERY):
                silent += self._digest(some, self._jobs.lookup_each([job.known.native_id for job in some]))
        except Unreachable as error:
            return [unanswered(jobs[0].known.native_id, error)]
        return silent

    def _digest(self, jobs: Sequence[Observed], answers: dict[str, Record]) -> list[Record]:
        """Gives the answers that say nothing."""
        now, silent = self._clock.monotonic(), []
        for job in jobs:
            native_id = job.known.native_id
            answer = meaning_for(self._jobs, job.known, answers.get(native_id))
            if answer:
                job.misses = 0
            elif not (answer := self._end_of_missing(job, now)):
                continue
            if answer.is_unanswered:
                silent.append(answer)
                continue
            answer = answer._replace(native={k: v for k, v in answer.native.items() if k.startswith("psij_")})
            if not job.known.is_identified:
                job.known = answer
            self._take(job, answer)
            self._look_for_file(job, now)
            if now >= job.ask_until:
                self._to_ask.discard([native_id])
        return silent

    def _end_of_missing(self, job: Observed, now: float) -> Record | None:
        if not job.misses:
            job.missing_since = now
            self._to_ask.add(job.known.native_id)
        job.misses += 1
        if job.misses < _MISSES or now - job.missing_since < _MISSING_SECONDS:
            return None
        return self._jobs.recall(job.known) or lost(job.known, "The scheduler no longer knows it.")

    def _look_for_file(self, job: Observed, now: float) -> None:
        if job.has_file is None:
            origin, host = self._workdir.own_origin(job.known), self._workdir.host
            job.has_file = bool(origin and host.sizes([f"{origin.batch}/{self._file_name}"], strict=False)[0] >= 0)
            if origin and job.has_file:
                self._files.add(origin, job.known.native_id, now)

    def _take(self, job: Observed, record: Record) -> None:
        if job.record.ended:
            return
        before = (job.record.current_state, job.record.ended, job.has_started)
        job.record = record
        job.has_started |= record.current_state in State.STARTED or bool(record.start_count)
        if before != (record.current_state, record.ended, job.has_started):
            self.changed[record.native_id] = None
            self._last_change = self._clock.monotonic()
        if record.ended:
            self._to_ask.discard([record.native_id])
