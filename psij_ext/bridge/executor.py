"""A PSI/J executor over any scheduler."""

from __future__ import annotations

import builtins
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from datetime import datetime
from os import PathLike
from typing import Any, ClassVar, Optional, Union
from weakref import WeakKeyDictionary

from filelock import FileLock
from packaging.version import Version
from psij import Job, JobExecutor, JobExecutorConfig, JobState

from psij_ext.about import __version__
from psij_ext.bridge import convert
from psij_ext.bridge import jobs as binding
from psij_ext.bridge.config import Config, check_argument
from psij_ext.bridge.exceptions import SubmitError, as_psij_exceptions
from psij_ext.bridge.preload import preload
from psij_ext.errors import BadInput, Error
from psij_ext.host.local import LocalHost
from psij_ext.inputs import values
from psij_ext.log import warn
from psij_ext.model import Outcome, Record, Request, UsageRow
from psij_ext.operations import cleanup, control
from psij_ext.operations.submit import Submission
from psij_ext.operations.track import tracker_for
from psij_ext.usage import export, pseudonyms
from psij_ext.workdir.layout import callers_root

#: Jobs whose last submit was uncertain, with its token and the ids of all the jobs in it.
_in_doubt: WeakKeyDictionary[Job, tuple[str, list[str]]] = WeakKeyDictionary()


def _job_list(name: str, jobs: Iterable[Job]) -> list[Job]:
    listed = list(jobs)
    for job in listed:
        if not isinstance(job, Job):
            check_argument(name, job, Job)
    return listed


class SchedulerExecutor(JobExecutor):
    """docs/python.md describes each call."""

    _VERSION_ = Version(__version__)
    config_class: ClassVar[type[Config]]

    def __init__(self, url: str | None = None, config: JobExecutorConfig | None = None) -> None:
        check_argument("url", url, Optional[str])
        check_argument("config", config, Optional[JobExecutorConfig])
        preload(self.config_class.client.settings_class.scheduler)
        own_config = self.config_class.adopt(config)
        super().__init__(url, own_config)
        settings = copy(own_config.settings)
        settings.update({"submit_host": url or None})
        self._scheduler = own_config.client(settings)

    def submit(self, job: Job, token: str | None = None) -> None:
        self.submit_many([job], token)

    def submit_many(self, jobs: Iterable[Job], token: str | None = None) -> None:
        jobs = _job_list("job", jobs)
        doubt = _in_doubt.get(jobs[0]) if jobs else None
        if doubt and token is None and doubt[1] == [job.id for job in jobs]:
            token = doubt[0]
        # A repeat gives the whole list again, with the jobs that went in the first time.
        fresh = {job: None for job in jobs if not (token and job.executor is self and job.native_id)}
        with as_psij_exceptions():
            if token is None and any(job in _in_doubt for job in jobs):
                raise BadInput("one of these jobs may have gone in: repeat that submit with the same list of jobs")
            binding.claim([job for job in jobs if job in fresh], self)
            records: Sequence[Record | None] = [None] * len(jobs)
            try:
                submission = Submission(self._scheduler, [self._request(job) for job in jobs])
                records = submission.records
                submission.send(token)
                del submission  # following a large batch can then reuse the memory of its plans
            except Error as error:
                if error.token:
                    _in_doubt.update(dict.fromkeys(jobs, (error.token, [job.id for job in jobs])))
                raise
            finally:
                self._adopt([(job, record) for job, record in zip(jobs, records) if job in fresh])
        self._clean_up()

    def _request(self, job: Job) -> Request:
        return convert.request_of(job.spec, self._scheduler, self.config)

    def _adopt(self, results: Sequence[tuple[Job, Record | None]]) -> None:
        """Follows the jobs that went in, and frees the others for another try."""
        for job, record in results:
            if record:
                _in_doubt.pop(job, None)
                binding.set_native_id(job, record.native_id)
            else:
                job.executor = None
        sent = [(job, record) for job, record in results if record]
        try:
            for job, record in sent:
                binding.update(job, record)
        finally:
            watches = [(record, binding.listener(job)) for job, record in sent]
            tracker_for(self._scheduler).watch(self._scheduler, watches)

    def _clean_up(self) -> None:
        if cleanup.is_due(self._scheduler):
            # Clean-up is safe to run twice; the lock only spares the scheduler the same queries.
            with suppress(Error, OSError):
                LocalHost().write(locks := callers_root(self._scheduler.settings) + "/locks", {})
                with FileLock(f"{locks}/clean-up", timeout=0, mode=0o600):
                    cleanup.clear_old_files(self._scheduler)

    def render(self, job: Job) -> str:
        check_argument("job", job, Job)
        with as_psij_exceptions():
            return Submission(self._scheduler, [self._request(job)]).render()

    def attach(self, job: Job, native_id: str) -> None:
        check_argument("job", job, Job)
        check_argument("native_id", native_id, str)
        with as_psij_exceptions():
            native_id = self._one_job(native_id)
            binding.claim([job], self)
        binding.set_native_id(job, native_id)
        tracker_for(self._scheduler).watch(self._scheduler, [(native_id, binding.listener(job))])

    def _one_job(self, given: str) -> str:
        native_id = self._scheduler.check_id(given.strip())
        if self._scheduler.names_one_job(native_id):
            return native_id
        members = self._scheduler.lookup([native_id], brief=True).get(native_id, [])
        if len(members) > 1:
            raise BadInput(f"{given} stands for {len(members)} jobs: name one, such as {members[0].native_id}")
        return members[0].native_id if members else native_id

    def list(self) -> builtins.list[str]:
        with as_psij_exceptions():
            return [record.native_id for record in self._scheduler.unfinished(self._scheduler.host.identity.user)]

    def info(self, jobs: Iterable[Job] | None = None, owner: str | None = None) -> builtins.list[Job]:
        check_argument("owner", owner, Optional[str])
        with as_psij_exceptions():
            owner = owner and values.user_name(owner, "owner")
            if jobs is None:
                pairs = [(Job(), record) for record in self._scheduler.unfinished(owner)]
            else:
                ids = {job: self._one_job(job.native_id) for job in _job_list("jobs", jobs) if job.native_id}
                found = {record.native_id: record for record in self._scheduler.describe([*ids.values()])}
                pairs = [
                    (job, found[i]) for job, i in ids.items() if i in found and owner in (None, "", found[i].owner)
                ]
        for job, record in pairs:
            if not job.native_id:
                binding.set_native_id(job, record.native_id)
            binding.set_info(job, record)
            job.spec = job.spec or convert.spec_of(record)
        return [job for job, _ in pairs]

    def _act(self, verb: str, jobs: Sequence[Job], force: bool = False) -> builtins.list[Outcome]:
        with as_psij_exceptions():
            live = [job for job in jobs if not job.status.final]
            targets = control.survey(self._scheduler, [job.native_id and self._one_job(job.native_id) for job in live])
            logging.getLogger("psij_ext").info("%s: %s", verb, control.summary(targets))
            results = dict(zip(live, control.apply(self._scheduler, verb, targets, force=force)))
        tracker_for(self._scheduler).nudge()
        return [
            results.get(job) or Outcome(job.native_id, "finished", f"It had already ended ({job.status.state}).")
            for job in jobs
        ]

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
        if survivors := control.save_survivors(self._scheduler, outcomes):
            warn(survivors)
        return outcomes

    def _follow_bare(self, jobs: Sequence[Job], outcomes: Sequence[Outcome]) -> None:
        """A Job that has only an id must turn CANCELED too, once that is true."""
        for job, outcome in zip(jobs, outcomes):
            if outcome.ok and outcome.native_id and job.executor is None and job.status.state == JobState.NEW:
                self.attach(job, outcome.native_id)

    def cluster_info(self) -> dict[str, int]:
        with as_psij_exceptions():
            return self._scheduler.site().totals()

    def nodes(self, state: str | None = None) -> builtins.list[dict[str, Any]]:
        with as_psij_exceptions():
            return self._scheduler.site().nodes_in(state)

    def accounts(self) -> builtins.list[dict[str, Any]]:
        with as_psij_exceptions():
            return self._scheduler.with_cluster(self._scheduler.site().accounts())

    def queues(self) -> builtins.list[dict[str, Any]]:
        with as_psij_exceptions():
            return self._scheduler.with_cluster(self._scheduler.site().queues())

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
            selection = export.Selection.of(since, until, owner, files)
            yield from export.rows(self._scheduler, selection, pseudonyms.Keyed(pseudonyms.load_salt(), paths))
