"""A PSI/J executor over any scheduler."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from datetime import datetime
from os import PathLike
from typing import Any, ClassVar, Optional, Union
from weakref import WeakKeyDictionary

from packaging.version import Version
from psij import Job, JobExecutor, JobExecutorConfig, JobState

from psij_ext.about import __version__
from psij_ext.bridge import convert
from psij_ext.bridge import jobs as binding
from psij_ext.bridge.config import Config, check_argument
from psij_ext.bridge.exceptions import SubmitError, as_psij_exceptions
from psij_ext.bridge.preload import preload
from psij_ext.errors import BadInput, Error
from psij_ext.inputs import values
from psij_ext.inputs.settings import Settings
from psij_ext.log import inform, warn
from psij_ext.model import Outcome, Record, Request, UsageRow
from psij_ext.operations import control
from psij_ext.operations.find import Selection
from psij_ext.operations.session import Session
from psij_ext.usage import export, pseudonyms

#: Jobs whose last submit was uncertain, with its token and the ids of all the jobs in it.
_in_doubt: WeakKeyDictionary[Job, tuple[str, list[str]]] = WeakKeyDictionary()


def _job_list(name: str, jobs: Iterable[Job]) -> list[Job]:
    listed = list(jobs)
    for job in listed:
        if not isinstance(job, Job):
            check_argument(name, job, Job)
    return listed


def _token_of_doubtful_submit(jobs: Sequence[Job]) -> str | None:
    """Sending the same jobs again after an uncertain submit must not double them."""
    doubt = next((_in_doubt[job] for job in jobs if job in _in_doubt), None)
    if doubt is None:
        return None
    token, job_ids = doubt
    if job_ids != [job.id for job in jobs]:
        raise BadInput("one of these jobs may have gone in: repeat that submit with the same list of jobs")
    return token


def _outcome_without_asking(job: Job) -> Outcome:
    if job.status.final:
        return Outcome(job.native_id, "finished", f"It had already ended ({job.status.state}).")
    return Outcome(None, "unknown", "It was never submitted.")


class SchedulerExecutor(JobExecutor):
    """docs/python.md describes each call."""

    _VERSION_ = Version(__version__)
    config_class: ClassVar[type[Config]]

    def __init__(self, url: str | None = None, config: JobExecutorConfig | None = None) -> None:
        check_argument("url", url, Optional[str])
        check_argument("config", config, Optional[JobExecutorConfig])
        preload(self.config_class.settings_class.scheduler)
        own_config = self.config_class.adopt(config)
        super().__init__(url, own_config)
        settings = copy(own_config.settings)
        settings.update({"submit_host": url or None})
        self._session = self._open_session(settings)

    def _open_session(self, settings: Settings) -> Session:
        return Session.open(settings)

    def submit(self, job: Job, token: str | None = None) -> None:
        self.submit_many([job], token)

    def submit_many(self, jobs: Iterable[Job], token: str | None = None) -> None:
        jobs = _job_list("job", jobs)
        with as_psij_exceptions():
            if token is None:
                token = _token_of_doubtful_submit(jobs)
            # A repeat gives the whole list again, with the jobs that went in the first time.
            fresh = [job for job in jobs if not (token and job.executor is self and job.native_id)]
            binding.claim(fresh, self)
            accepted: dict[Job, Record] = {}

            def note(position: int, record: Record) -> None:
                accepted[jobs[position]] = record

            try:
                self._session.submit([self._request(job) for job in jobs], token, note)
            except Error as error:
                if error.token:
                    _in_doubt.update(dict.fromkeys(jobs, (error.token, [job.id for job in jobs])))
                raise
            finally:
                self._adopt(fresh, accepted)
        self._session.clear_old_files()

    def _request(self, job: Job) -> Request:
        return convert.request_of(job.spec, self._session, self.config)

    def _adopt(self, jobs: Sequence[Job], accepted: dict[Job, Record]) -> None:
        """Follows the jobs that went in, and frees the others for another try."""
        sent = []
        for job in jobs:
            if job in accepted:
                _in_doubt.pop(job, None)
                binding.set_native_id(job, accepted[job].native_id)
                sent.append(job)
            else:
                job.executor = None
        if not sent:
            return
        try:
            for job in sent:
                binding.update(job, accepted[job])
        finally:
            self._session.follow((accepted[job], binding.listener(job)) for job in sent)

    def render(self, job: Job) -> str:
        check_argument("job", job, Job)
        with as_psij_exceptions():
            return self._session.render([self._request(job)])

    def attach(self, job: Job, native_id: str) -> None:
        check_argument("job", job, Job)
        check_argument("native_id", native_id, str)
        with as_psij_exceptions():
            native_id = self._session.single_id(native_id)
            binding.claim([job], self)
        binding.set_native_id(job, native_id)
        self._session.follow([(native_id, binding.listener(job))])

    def list(self) -> builtins.list[str]:
        with as_psij_exceptions():
            return [record.native_id for record in self._session.find(Selection(owner=self._session.user)).records]

    def info(self, jobs: Iterable[Job] | None = None, owner: str | None = None) -> builtins.list[Job]:
        check_argument("owner", owner, Optional[str])
        with as_psij_exceptions():
            owner = values.user_name(owner, "owner") if owner else None
            if jobs is None:
                records = {Job(): record for record in self._session.find(Selection(owner=owner)).records}
            else:
                ids = self._ids(_job_list("jobs", jobs))
                found = self._session.find(Selection([*ids.values()], owner)).records
                by_id = {record.native_id: record for record in found}
                records = {job: by_id[native_id] for job, native_id in ids.items() if native_id in by_id}
        for job, record in records.items():
            if not job.native_id:
                binding.set_native_id(job, record.native_id)
            binding.set_info(job, record)
            job.spec = job.spec or convert.spec_of(record)
        return [*records]

    def _ids(self, jobs: Iterable[Job]) -> dict[Job, str]:
        """Of those that have one."""
        return {job: self._session.single_id(job.native_id) for job in jobs if job.native_id}

    def _act(self, verb: str, jobs: Sequence[Job], force: bool = False) -> builtins.list[Outcome]:
        live = {job: None for job in jobs if not job.status.final}
        with as_psij_exceptions():
            ids = self._ids(live)
            targets = self._session.targets(Selection([*ids.values()]))
            inform(f"{verb}: {control.summary(targets, never_submitted=len(live) - len(ids))}")
            outcomes = dict(zip(ids, self._session.act(verb, targets, force=force)))
        return [outcomes.get(job) or _outcome_without_asking(job) for job in jobs]

    def _act_on_one(self, verb: str, job: Job, force: bool = False) -> Outcome:
        check_argument("job", job, Job)
        outcome = self._act(verb, [job], force)[0]
        if not outcome.ok:
            raise SubmitError(f"cannot {verb} job {outcome.native_id or job.id}: {outcome.message}")
        return outcome

    def hold(self, job: Job, force: bool = False) -> Outcome:
        return self._act_on_one("hold", job, force)

    def release(self, job: Job) -> Outcome:
        return self._act_on_one("release", job)

    def cancel(self, job: Job) -> None:
        self._follow_bare([job], [self._act_on_one("delete", job)])

    def cancel_many(self, jobs: Iterable[Job]) -> builtins.list[Outcome]:
        jobs = _job_list("jobs", jobs)
        outcomes = self._act("delete", jobs)
        self._follow_bare(jobs, outcomes)
        if survivors := self._session.save_survivors(outcomes):
            warn(survivors)
        return outcomes

    def _follow_bare(self, jobs: Sequence[Job], outcomes: Sequence[Outcome]) -> None:
        """A Job that has only an id must turn CANCELED too, once that is true."""
        for job, outcome in zip(jobs, outcomes):
            if outcome.ok and outcome.native_id and job.executor is None and job.status.state == JobState.NEW:
                self.attach(job, outcome.native_id)

    def cluster_info(self) -> dict[str, int]:
        with as_psij_exceptions():
            return self._session.cluster_info()

    def nodes(self, state: str | None = None) -> builtins.list[dict[str, Any]]:
        with as_psij_exceptions():
            return self._session.nodes(state)

    def accounts(self) -> builtins.list[dict[str, Any]]:
        with as_psij_exceptions():
            return self._session.accounts()

    def queues(self) -> builtins.list[dict[str, Any]]:
        with as_psij_exceptions():
            return self._session.queues()

    def usage(
        self,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        owner: str | None = None,
        files: Sequence[str | PathLike[str]] = (),
        paths: str = "owner",
    ) -> Iterator[UsageRow]:
        """One row for each ended job, newest first, with pseudonyms for names."""
        check_argument("files", files, Union[builtins.list[Any], tuple[Any, ...]])
        with as_psij_exceptions():
            scope = export.Scope.of(since, until, owner, files)
            yield from export.rows(self._session, scope, pseudonyms.Keyed(pseudonyms.load_salt(), paths))
