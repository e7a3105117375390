"""Takes tasks to jobs, and brings their outcomes back. Only the pool's thread sends and collects, and so changes it."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from psij_ext.bridge.exceptions import JobError, psij_exception
from psij_ext.core.errors import Error, StorageError, Uncertain, Unreachable
from psij_ext.core.log import warn
from psij_ext.core.model import Action, Cause, Effect, Origin, Record, State, epoch_of
from psij_ext.core.request import Request
from psij_ext.functions import bundles
from psij_ext.functions.earlier import EarlierRuns, Place
from psij_ext.functions.node import OUTCOMES, SOME_CALL_RAISED, Outcome, outcomes_in
from psij_ext.functions.task import Task
from psij_ext.jobs import control
from psij_ext.jobs.cleanup.cleaner import Cleaner
from psij_ext.jobs.follow.background import prompt
from psij_ext.jobs.query.find import Purpose, find
from psij_ext.jobs.query.selection import Selection
from psij_ext.jobs.submit.submission import Submission
from psij_ext.session import Session
from psij_ext.store.directories import SentFiles

#: For so long it tries to find out whether a submit went in.
_SECONDS_OF_DOUBT = 600
#: A shared disk can be slow to show what a job wrote.
_SECONDS_TO_AWAIT_OUTCOMES = 10
_BYTES_OF_STDERR = 2000


class Job:
    def __init__(self, record: Record) -> None:
        #: The latest.
        self.record = record
        self.outcomes_path, self.stderr_path = f"{record.directory}/{OUTCOMES}", record.stderr_path or ""
        #: For each task that waits for it: the numbers of its calls there, by their numbers in the task.
        self.calls: dict[Task, dict[int, int]] = {}
        self.is_followed = False
        self.patient_until: float | None = None

    def take(self, task: Task, numbers: dict[int, int]) -> None:
        self.calls.setdefault(task, {}).update(numbers)
        task.native_id = self.record.native_id
        for number in numbers:
            del task.unsent[number]


class Courier:
    def __init__(self, session: Session, template: Request, token: str | None) -> None:
        self._session, self._host, self._clock = session, session.host, session.clock
        self._template = template
        self._cleaner = Cleaner(session)
        self._earlier = None if token is None else EarlierRuns(session, token, template)
        #: The jobs of all its submits share the places of one throttle, and under a token so do those of other runs.
        self._throttle = self._earlier.notes.name if self._earlier else os.urandom(16).hex()
        #: Those that have not been collected.
        self.jobs: dict[Origin | None, Job] = {}
        #: With no token: the jobs of each submit whose files are yet to be cleared.
        self._submits: list[list[Job]] = []

    # On the way out

    def send(self, tasks: Sequence[Task]) -> None:
        """If it raises, some tasks still have unsent calls."""
        with self._earlier.kept_out() if self._earlier else nullcontext():
            if self._earlier:
                self._take_over(self._earlier, tasks)
            if unsent := [task for task in tasks if task.unsent]:
                try:
                    with TemporaryDirectory(prefix="psij-ext-") as folder:
                        self._submit(unsent, bundles.write(Path(folder), unsent))
                except OSError as error:
                    raise StorageError(f"cannot write the calls to a temporary folder (TMPDIR): {error}") from None
        self._cleaner.run_if_due()

    def _submit(self, tasks: Sequence[Task], files: dict[Task, tuple[str, ...]]) -> None:
        template = self._template
        requests = [
            template._replace(name=template.name or task.name, array_index=task.row, send=template.send + files[task])
            for task in tasks
        ]
        token = self._earlier.note(tasks, requests) if self._earlier else None
        submission = Submission(self._session, requests, token, self._throttle)
        if self._earlier:
            submission.require_turn = self._earlier.require_turn
        try:
            submission.send()
        except Error as error:
            self._end_doubt(submission, error)
            if not all(submission.records):
                was_in_doubt = isinstance(error, Uncertain)
                raise (Unreachable(f"{error}; it proved to have failed") if was_in_doubt else error) from None
        finally:
            self._note_jobs(submission, tasks)

    def _end_doubt(self, submission: Submission, error: Error) -> None:
        for _ in self._clock.rounds(_SECONDS_OF_DOUBT, 1, 30):
            with suppress(Uncertain, Unreachable):
                if submission.is_in_doubt:
                    submission.settle()
                return
        raise Uncertain(error)

    def _note_jobs(self, submission: Submission, tasks: Sequence[Task]) -> None:
        jobs = []
        for task, record in zip(tasks, submission.records):
            if record:
                jobs.append(job := self.jobs.setdefault(record.origin, Job(record)))
                job.take(task, {number: number for number in task.unsent})
        if jobs and not self._earlier:
            self._submits.append(jobs)
        if 0 < len(jobs) < len(tasks) and not submission.is_in_doubt:
            sent = SentFiles(self._session.workdir, submission.name)
            with suppress(Error):
                sent.remove([sent.of_job(position) for position, task in enumerate(tasks) if task.unsent])

    def _take_over(self, earlier: EarlierRuns, tasks: Sequence[Task]) -> None:
        """A call goes again only if each of its earlier jobs has ended, and left no outcome that still counts."""
        calls = [(task, number) for task in tasks for number in task.unsent]
        places = {key: earlier.places(key) for key in {task.keys[number] for task, number in calls}}
        if not (known := {place.job.origin: place.job for own in places.values() for place in own}):
            return
        answers = find(self._session, Selection([*known.values()]), Purpose.FOLLOW)
        over = [Job(job) for job, (_, now) in zip(known.values(), answers) if not now or self._is_over(now)]
        outcomes = {job.record.origin: own for job, own in self._outcomes_of(over).items()}

        def is_of_use(place: Place) -> bool:
            if place.job.origin not in outcomes:  # it has yet to end
                return True
            outcome = outcomes[place.job.origin].get(place.number)
            return bool(outcome and not outcome.blames_node)

        of_use = {key: filter(is_of_use, own) for key, own in places.items()}
        for task, number in calls:
            if number not in task.unsent or not (place := next(of_use[task.keys[number]], None)):
                continue
            if conflict := earlier.conflict(place):
                task.fail_the_unsent(psij_exception(conflict))
                continue
            earlier.use_up(task.keys[number], place)
            if (origin := place.job.origin) in outcomes:
                task.native_id, task.outcomes[number] = place.job.native_id, outcomes[origin][place.number]
                del task.unsent[number]
            else:
                self.jobs.setdefault(origin, Job(place.job)).take(task, {number: place.number})

    def _is_over(self, record: Record) -> bool:
        """And all that it wrote can be seen."""
        is_fresh = self._clock.epoch() - epoch_of(record.end_time) < _SECONDS_TO_AWAIT_OUTCOMES
        may_be_late = is_fresh and _made_all_calls(record)
        return record.ended and (not may_be_late or self._host.sizes([Job(record).outcomes_path])[0] > 0)

    # From any thread

    def delete_waiting(self, tasks: Collection[Task]) -> set[Task]:
        """Gives those whose job it has deleted. A job of an earlier run stays if another task needs it too."""
        jobs = [
            job
            for job in list(self.jobs.values())
            if (served := [task for task in list(job.calls) if not task.is_withdrawn])
            and all(task in tasks for task in served)
        ]
        return {task for job in self._delete(jobs, State.WAITING) for task in list(job.calls)}

    def abandon(self) -> None:
        """With no token, nobody could ever collect what the jobs go on to make."""
        if not self._earlier:
            self._delete([job for job in list(self.jobs.values()) if not job.record.ended])

    def _delete(self, jobs: Sequence[Job], states: Collection[State] = ()) -> list[Job]:
        try:
            selection = Selection([job.record for job in jobs], states=states)
            outcomes = control.act(self._session, Action.DELETE, selection) if jobs else []
        except Error as error:
            warn(f"no job was cancelled: {error}")
            return []
        deleted = {outcome.native_id for outcome in outcomes if outcome.outcome == Effect.DONE}
        prompt([job.record.native_id for job in jobs])
        return [job for job in jobs if job.record.native_id in deleted]

    # On the way back

    def _outcomes_of(self, jobs: Sequence[Job]) -> dict[Job, dict[int, Outcome]]:
        found: dict[Job, dict[int, Outcome]] = {job: {} for job in jobs}
        sizes = self._host.sizes([job.outcomes_path for job in jobs]) if jobs else []
        if present := [job for job, size in zip(jobs, sizes) if size > 0]:
            # The contents come first, so that they are run to their end.
            for (_, content), job in zip(self._host.contents([job.outcomes_path for job in present]), present):
                found[job] = {outcome.number: outcome for outcome in outcomes_in(b"".join(content))}
        return found

    def collect(self, ended: Sequence[Job]) -> list[Job]:
        """Gives their tasks the outcomes, and says which jobs it is done with. If it raises, nothing has changed."""
        outcomes, now = self._outcomes_of(ended), self._clock.monotonic()
        short = [job for job in ended if any({*own.values()} - outcomes[job].keys() for own in job.calls.values())]
        for job in short:
            job.patient_until = job.patient_until or now + _SECONDS_TO_AWAIT_OUTCOMES
            if _made_all_calls(job.record) and now < job.patient_until:
                del outcomes[job]
        failed = [job for job in short if job in outcomes]
        ends = self._host.read_ends([job.stderr_path for job in failed], _BYTES_OF_STDERR)
        errors = {job: _error_of(job.record, end) for job, end in zip(failed, ends)}
        for job, found in outcomes.items():
            for task, numbers in job.calls.items():
                task.outcomes.update((own, found.get(number) or errors[job]) for own, number in numbers.items())
        return list(outcomes)

    def clear(self, collected: Sequence[Job]) -> None:
        """Under a token, everything stays for the next run."""
        if self._earlier:
            return
        live = set(self.jobs.values())
        finished = [jobs for jobs in self._submits if live.isdisjoint(jobs)]
        self._submits = [jobs for jobs in self._submits if not live.isdisjoint(jobs)]
        with suppress(Error):  # clean-up will see to them
            self._host.remove([job.outcomes_path for job in collected])
            self._cleaner.trim([job.record for jobs in finished for job in jobs])


def _made_all_calls(record: Record) -> bool:
    return record.exit_code in (0, SOME_CALL_RAISED)


def _error_of(record: Record, stderr: bytes) -> JobError:
    text = stderr.decode(errors="replace")
    why = record.reason or f"It is {record.current_state}."
    message = f"job {record.native_id} ended with no result for this call. {why}"
    ending = f" Its stderr ends:\n{text.strip()}" if text.strip() else ""
    return JobError(message + ending, record.native_id, str(record.cause or Cause.EXIT), text)
