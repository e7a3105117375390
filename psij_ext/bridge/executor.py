"""A PSI/J executor over any scheduler."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from copy import copy
from datetime import date, timedelta
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Optional, Union, cast

from packaging.version import Version
from psij import Job, JobExecutor, JobExecutorConfig, JobState, JobStatus

from psij_ext.about import __version__, scheduler_names
from psij_ext.bridge import convert, futures, private, repeats
from psij_ext.bridge import jobs as binding
from psij_ext.bridge.config import Config, check_argument, checked
from psij_ext.bridge.convert import JobInfo
from psij_ext.bridge.exceptions import SubmitError, as_psij_exceptions
from psij_ext.bridge.preload import preload
from psij_ext.core.errors import UNKNOWN_ID, BadInput, Code, Error, Refused, Uncertain, Unsupported
from psij_ext.core.history import UsageRow
from psij_ext.core.log import inform, warn
from psij_ext.core.model import Action, Effect, Outcome, Record, State, already_ended
from psij_ext.core.request import Request
from psij_ext.core.text import some_of, unknown
from psij_ext.inputs import values
from psij_ext.inputs.settings import Settings
from psij_ext.inputs.specs.attributes import group_name
from psij_ext.inputs.specs.spec import throttled
from psij_ext.jobs import control, site
from psij_ext.jobs.cleanup.cleaner import Cleaner
from psij_ext.jobs.files.fetch import JobFiles
from psij_ext.jobs.files.parts import Part, names_to_fetch
from psij_ext.jobs.follow.background import follow, prompt
from psij_ext.jobs.output import given_offsets, read_logs
from psij_ext.jobs.query.explain import explained
from psij_ext.jobs.query.find import Purpose, find, single_id
from psij_ext.jobs.query.selection import Selection
from psij_ext.jobs.submit.resubmit import Changes, Resubmitter
from psij_ext.jobs.submit.submission import Submission, preview, reading_for
from psij_ext.session import Session
from psij_ext.usage import export, pseudonyms

States = Union[str, JobState, Iterable[Union[str, JobState]]]
AnyPath = Union[str, PathLike[str]]
AnyTime = Union[date, timedelta, str]


def _job_list(name: str, jobs: Iterable[Job]) -> list[Job]:
    listed = list(jobs)
    for job in listed:
        if not isinstance(job, Job):
            check_argument(name, job, Job)
    return listed


def _words(given: object) -> list[str] | None:
    """One word or JobState, or several."""
    if given is None:
        return None
    if isinstance(given, Iterable) and not isinstance(given, (str, JobState)):
        return [str(word) for word in given]
    return [str(given)]


def _send(submission: Submission, jobs: Sequence[Job], earlier: Submission | None, already_in: dict[int, str]) -> None:
    try:
        submission.send(earlier, already_in)
    except BaseException as error:
        if submission.knows_earlier_tries or not earlier:
            repeats.note(jobs, submission if submission.has_begun else None)
        if not isinstance(error, Error):
            submission.explain(doubt := Uncertain())
            if doubt.token:
                warn(f"the submit may have gone in: repeat it with the same Job objects, or the token {doubt.token}")
        raise
    repeats.note(jobs, None)


def _outcome_without_asking(job: Job) -> Outcome:
    if job.status.final:
        return already_ended(job.native_id, job.status.state)
    return Outcome(None, Effect.UNKNOWN, "It was never submitted.")


def _plain(outcome: Outcome) -> Outcome:
    """YAML and others refuse a subclass of str."""
    return Outcome(outcome.native_id, cast(Effect, str(outcome.outcome)), outcome.message)


class SchedulerExecutor(JobExecutor):
    """docs/python.md describes each call."""

    _VERSION_ = Version(__version__)
    config_class: ClassVar[type[Config]]

    @checked
    def __init__(self, url: Optional[str] = None, config: Optional[JobExecutorConfig] = None) -> None:
        preload(self.config_class.settings_class.scheduler)
        own_config = self.config_class.adopt(config)
        super().__init__(url, own_config)
        settings = copy(own_config.settings)
        settings.update({"submit_host": url or None})
        self._session = self._open_session(settings)
        self._cleaner = Cleaner(self._session)

    def _open_session(self, settings: Settings) -> Session:
        return Session.open(settings)

    @checked
    def submit(self, job: Job, token: Optional[str] = None) -> None:
        self.submit_many([job], token)

    @checked
    def submit_many(self, jobs: Iterable[Job], token: Optional[str] = None, max_running: Optional[int] = None) -> None:
        jobs = _job_list("job", jobs)
        with as_psij_exceptions():
            earlier = repeats.earlier_try(jobs, token)
            token = earlier.token if earlier else token
            # A repeat gives the whole list again, with the jobs that went in the first time.
            already_in = {
                position: job.native_id
                for position, job in enumerate(jobs)
                if token and job.executor is self and job.native_id
            }
            fresh = {position: job for position, job in enumerate(jobs) if position not in already_in}
            binding.claim([*fresh.values()], self)
            submission = None
            try:
                requests = throttled(self._requests(jobs, token), max_running)
                submission = Submission(self._session, requests, token)
                _send(submission, jobs, earlier, already_in)
            finally:
                self._adopt(fresh, submission.records if submission else [None] * len(jobs))
        self._cleaner.run_if_due()

    def _requests(self, jobs: Sequence[Job], token: str | None = None) -> builtins.list[Request]:
        positions, reading = {job: position for position, job in enumerate(jobs)}, reading_for(self._session, token)
        return [convert.request_of(job.spec, self._session, self.config, positions, reading) for job in jobs]

    def _adopt(self, jobs: dict[int, Job], records: Sequence[Record | None]) -> None:
        """Follows the jobs that went in, and frees the others for another try."""
        accepted = {}
        for position, job in jobs.items():
            if record := records[position]:
                accepted[job] = record
            else:
                job.executor = None
        binding.adopt(accepted, self._session)

    @checked
    def render(self, job: Job) -> str:
        with as_psij_exceptions():
            return preview(self._session, self._requests([job]))[1]

    @checked
    def attach(self, job: Job, native_id: str) -> None:
        with as_psij_exceptions():
            native_id = single_id(self._session, native_id)
            binding.claim([job], self)
        private.set_native_id(job, native_id)
        follow(self._session, [(native_id, binding.listener(job))])

    @checked
    def job(self, native_id: str) -> Job:
        """A new Job that is attached to this id."""
        job = Job()
        self.attach(job, native_id)
        return job

    @checked
    def future(self, job: Job) -> Future[JobStatus]:
        """Done when the job ends, whichever way. Cancelling it cancels the job."""
        if job.executor is None and job.native_id and not job.status.final:
            self.attach(job, job.native_id)
        own_executor = job.executor or self  # which knows the job's site
        with as_psij_exceptions():
            if not job.native_id:
                raise BadInput("the Job was never submitted: submit it first")
            if not isinstance(own_executor, SchedulerExecutor):
                raise BadInput(f"the Job belongs to the executor {own_executor.name}, which has no futures")
        return futures.future_of(job, own_executor._delete_unless_ended)

    def _delete_unless_ended(self, job: Job) -> bool:
        return self._act_on_one(Action.DELETE, job).outcome != Effect.FINISHED

    @checked
    def find(
        self,
        group: Optional[str] = None,
        name: Optional[str] = None,
        state: Optional[States] = None,
        cause: Union[str, Iterable[str], None] = None,
        since: Optional[AnyTime] = None,
        owner: Optional[str] = None,
    ) -> builtins.list[Job]:
        """Attached jobs, the oldest first. They are your own unless `owner` is given."""
        with as_psij_exceptions():
            states = values.states(_words(state), "state")
            selection = Selection(
                owner=self._session.workdir.owner if owner is None else values.user_name(owner, "owner"),
                states=states,
                group=None if group is None else group_name(group, "group"),
                name=None if name is None else values.string(name, "name"),
                causes=values.causes(_words(cause), "cause"),
                since=None if since is None else values.past_time(since, "since"),
                with_ended=bool(group or cause or since or states.intersection(State.FINAL)),
            )
            return self._jobs_of(find(self._session, selection, Purpose.FOLLOW).records)

    def _jobs_of(self, records: Sequence[Record]) -> builtins.list[Job]:
        jobs = {Job(None if record.is_unanswered else convert.spec_of(record)): record for record in records}
        binding.claim([*jobs], self)
        binding.adopt(jobs, self._session)
        return [*jobs]

    @checked
    def logs(
        self, job: Job, tail: int = 100, stdout_offset: Optional[int] = None, stderr_offset: Optional[int] = None
    ) -> dict[str, Any]:
        """The last lines of the job's stdout and stderr, or all from an offset on; their paths; and where to go on."""
        with as_psij_exceptions():
            offsets = given_offsets(stdout_offset, stderr_offset, "{}_offset")
            return read_logs(self._session, self._present_records([job])[0], values.integer(tail, "tail", 0), offsets)

    @checked
    def fetch(
        self, job: Job, paths: Union[AnyPath, Iterable[AnyPath]], to: AnyPath = ".", force: bool = False
    ) -> builtins.list[Path]:
        """Copies files and folders from the job's directory into a folder of this machine, and gives the files."""
        with as_psij_exceptions():
            folder = Path(values.short(to, "to"))
            wanted = [*paths] if isinstance(paths, Iterable) and not isinstance(paths, (str, bytes)) else [paths]
            files = JobFiles(self._session.workdir, [Part(self._present_records([job])[0], names_to_fetch(wanted))])
            files.require_all()
            files.copy_to(str(folder), force=force)
            files.require_none_kept_out()
            return [folder / row["path"] for row in files.rows()]

    @checked
    def explain(self, job: Job) -> Optional[str]:
        """The job's reason, with all that the scheduler can tell of why it waits."""
        with as_psij_exceptions():
            return JobInfo.of(explained(self._session.scheduler, self._present_records([job]))[0]).reason

    def _present_records(self, jobs: Sequence[Job]) -> builtins.list[Record]:
        if not all(job.native_id for job in jobs):
            raise BadInput("a Job was never submitted: submit it first")
        found = find(self._session, Selection([*self._known(jobs).values()]))
        if found.unknown_ids:
            raise Refused(f"{UNKNOWN_ID}: {some_of(found.unknown_ids)}", code=Code.UNKNOWN_ID)
        return found.records

    @checked
    def resubmit(
        self,
        jobs: Iterable[Job],
        memory: Union[int, str, None] = None,
        duration: Union[timedelta, float, str, None] = None,
    ) -> builtins.list[Job]:
        """Sends ended jobs again, and gives the successor of each. `memory` and `duration` may be factors, as `2x`."""
        jobs = _job_list("jobs", jobs)
        with as_psij_exceptions():
            changes = Changes.of({"memory": memory, "duration": duration})
            old = self._present_records(jobs)
            if packs := [record.native_id for record in old if record.is_pack]:
                raise Unsupported(
                    f"job {packs[0]} is a pack, which may get several successors: use `psij-ext resubmit`"
                )
            result = Resubmitter(self._session).resubmit(old, {record.native_id for record in old}, changes)
            records = {sent.previous_id: sent.record for sent in result.jobs if sent.record}
            earlier = [sent.previous_id for sent in result.jobs if sent.is_old]
            present = find(self._session, Selection([records[key] for key in earlier]))
            for previous_id, (_, now) in zip(earlier, present):
                records[previous_id] = now or records[previous_id]
            successors = dict(zip(records, self._jobs_of([*records.values()])))
            new_jobs = [successors[single_id(self._session, job.native_id or "")] for job in jobs]
        self._cleaner.run_if_due()
        return new_jobs

    def list(self) -> builtins.list[str]:
        with as_psij_exceptions():
            own = Selection(owner=self._session.workdir.owner)
            return [record.native_id for record in find(self._session, own).records]

    @checked
    def info(self, jobs: Optional[Iterable[Job]] = None, owner: Optional[str] = None) -> builtins.list[Job]:
        with as_psij_exceptions():
            owner = values.user_name(owner, "owner") if owner else None
            known: dict[Job, Record] = {}
            if jobs is None:
                records = {Job(): record for record in find(self._session, Selection(owner=owner)).records}
            else:
                known = self._known(_job_list("jobs", jobs))
                found = zip(known, find(self._session, Selection([*known.values()])))
                records = {
                    job: record for job, (_, record) in found if record and Selection(owner=owner).admits(record)
                }
        for job, record in records.items():
            if not job.native_id:
                private.set_native_id(job, record.native_id)
            binding.set_info(job, record, known.get(job))
            if not record.is_unanswered:
                job.spec = job.spec or convert.spec_of(record)
        return [*records]

    def _known(self, jobs: Iterable[Job]) -> dict[Job, Record]:
        """Of those that have an id."""
        return {
            job: binding.info_of(job, job.native_id)
            or binding.known_record(job, single_id(self._session, job.native_id))
            for job in jobs
            if job.native_id
        }

    def _act(self, action: Action, jobs: Sequence[Job], force: bool = False) -> builtins.list[Outcome]:
        live = {job: None for job in jobs if not job.status.final}
        with as_psij_exceptions():
            known = self._known(live)
            unsent = len(live) - len(known)
            acted = control.act(
                self._session,
                action,
                Selection([*known.values()]),
                force=force,
                announce=lambda targets: inform(f"{action}: {control.summary(targets, unsent)}"),
            )
        prompt([record.native_id for record in known.values()])
        outcomes = dict(zip(known, acted))
        return [_plain(outcomes.get(job) or _outcome_without_asking(job)) for job in jobs]

    def _act_on_one(self, action: Action, job: Job, force: bool = False) -> Outcome:
        outcome = self._act(action, [job], force)[0]
        if not outcome.ok:
            raise SubmitError(f"cannot {action} job {outcome.native_id or job.id}: {outcome.message}")
        return outcome

    @checked
    def hold(self, job: Job, force: bool = False) -> Outcome:
        return self._act_on_one(Action.HOLD, job, force)

    @checked
    def release(self, job: Job) -> Outcome:
        return self._act_on_one(Action.RELEASE, job)

    @checked
    def cancel(self, job: Job) -> None:
        self._follow_bare([job], [self._act_on_one(Action.DELETE, job)])

    @checked
    def cancel_many(self, jobs: Iterable[Job]) -> builtins.list[Outcome]:
        jobs = _job_list("jobs", jobs)
        outcomes = self._act(Action.DELETE, jobs)
        self._follow_bare(jobs, outcomes)
        if survivors := control.save_survivors(self._session, outcomes):
            warn(survivors)
        return outcomes

    def _follow_bare(self, jobs: Sequence[Job], outcomes: Sequence[Outcome]) -> None:
        """A Job that has only an id must turn CANCELED too, once that is true."""
        for job, outcome in zip(jobs, outcomes):
            if job.executor is None and outcome.ok and outcome.native_id and job.status.state == JobState.NEW:
                self.attach(job, outcome.native_id)

    def cluster_info(self) -> dict[str, int]:
        with as_psij_exceptions():
            return site.cluster_info(self._session)

    @checked
    def nodes(self, state: Optional[str] = None) -> builtins.list[dict[str, Any]]:
        with as_psij_exceptions():
            return site.nodes(self._session, state)

    def accounts(self) -> builtins.list[dict[str, Any]]:
        with as_psij_exceptions():
            return site.accounts(self._session)

    def queues(self) -> builtins.list[dict[str, Any]]:
        with as_psij_exceptions():
            return site.queues(self._session)

    @checked
    def usage(
        self,
        since: Optional[AnyTime] = None,
        until: Optional[AnyTime] = None,
        owner: Optional[str] = None,
        files: Sequence[AnyPath] = (),
        paths: str = "hash",
    ) -> Iterator[UsageRow]:
        """One row for each ended job, newest first, with pseudonyms for names."""
        check_argument("files", files, Union[builtins.list[Any], tuple[Any, ...]])
        with as_psij_exceptions():
            scope = export.Scope.of(since, until, owner, files)
            yield from export.rows(self._session, scope, pseudonyms.Keyed(pseudonyms.load_salt(), paths))


def session_of(scheduler: str | SchedulerExecutor, url: str | None) -> Session:
    """That of an executor, or of a new one for the scheduler with this name."""
    if isinstance(scheduler, str):
        if scheduler not in scheduler_names():
            raise ValueError(str(unknown("scheduler", scheduler, scheduler_names())))
        return cast(SchedulerExecutor, JobExecutor.get_instance(scheduler, url=url))._session
    check_argument("scheduler", scheduler, SchedulerExecutor)
    if url is not None:
        raise ValueError("url: an executor has its own, so give it there")
    return scheduler._session
