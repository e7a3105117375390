"""Looks jobs up: in the queue, then in the history, then in their event logs."""

from __future__ import annotations

from collections.abc import Sequence

from psij_ext.clock import Clock
from psij_ext.log import warn
from psij_ext.model import Record, State
from psij_ext.schedulers.base import Jobs
from psij_ext.schedulers.htcondor import ads, archive, ids, states
from psij_ext.schedulers.htcondor.ads import Ad
from psij_ext.schedulers.htcondor.settings import HTCondorSettings
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.text import chunks
from psij_ext.workdir.layout import Workdir

_JOBS_PER_FETCH = 200


class CondorJobs(Jobs):
    def __init__(self, tools: CondorTools, settings: HTCondorSettings, workdir: Workdir, clock: Clock) -> None:
        self._tools = tools
        self._default_schedd = settings.schedd
        self._workdir = workdir
        self._clock = clock

    def check_id(self, text: str) -> str:
        return ids.check(text, self._default_schedd)

    def names_one_job(self, native_id: str) -> bool:
        return "." in ids.without_schedd(native_id)

    def unfinished(self, owner: str | None) -> list[Record]:
        schedd = self._default_schedd
        constraint = f"JobStatus != {states.REMOVED} && JobStatus != {states.COMPLETED} && PsijWatcher =!= true"
        if owner:
            constraint += f' && Owner =?= "{owner}"'
        found = self._tools.queued_where(schedd, constraint, ads.FULL)
        in_order = sorted(found.items(), key=lambda item: (item[1]["ClusterId"], item[1]["ProcId"]))
        now = self._clock.epoch()
        return [ads.record(job, schedd, ad, now) for job, ad in in_order]

    def lookup(self, native_ids: Sequence[str], /, *, brief: bool = False) -> dict[str, list[Record]]:
        answers = {}
        for schedd, jobs in ids.by_schedd(native_ids).items():
            records = self._records(schedd, jobs, brief)
            members = ids.by_cluster(records) if any("." not in job for job in jobs) else {}
            for job in jobs:
                if job in records:
                    answers[ids.join(job, schedd)] = [records[job]]
                elif job in members:
                    answers[ids.join(job, schedd)] = [records[member] for member in members[job]]
        return answers

    def _records(self, schedd: str | None, jobs: Sequence[str], brief: bool) -> dict[str, Record]:
        """The queue first, since a job goes from there to the history and never back."""
        found = _only(jobs, self._tools.queued(schedd, jobs, ads.BRIEF if brief else ads.FULL))
        records: dict[str, Record] = {}
        if brief:
            records = self._take_unfinished(schedd, found)
            found = _only(list(found), self._tools.queued(schedd, list(found), ads.FULL)) if found else {}
        unfetched = self._fetch_spooled_output(schedd, found)

        missing = [job for job in jobs if job not in found and job not in records]
        if missing:
            for job, ad in _only(missing, self._tools.ended(schedd, missing)).items():
                if job not in records:
                    found.setdefault(job, ad)
        now = self._clock.epoch()
        for job, ad in found.items():
            records[job] = ads.record(job, schedd, ad, now)
        for job, problem in unfetched.items():
            records[job] = _as_still_active(records[job], problem)
        self._prefer_logged_ends(records, found)

        if forgotten := [job for job in missing if job not in records]:
            for job, record in archive.logged_ends(self._workdir, forgotten, schedd).items():
                records.setdefault(job, record)
        return records

    def _take_unfinished(self, schedd: str | None, found: dict[str, Ad]) -> dict[str, Record]:
        """Each ad leaves `found` as its record comes, which keeps the peak low with 10,000 jobs."""
        now = self._clock.epoch()
        unfinished = [job for job, ad in found.items() if not ads.is_over(ad)]
        return {job: ads.brief_record(ids.join(job, schedd), found.pop(job), now) for job in unfinished}

    def _prefer_logged_ends(self, records: dict[str, Record], found: dict[str, Ad]) -> None:
        """A job that has just exited, or was removed as it did, must read as the event log tells its followers."""
        logs = {}
        for job, ad in found.items():
            exiting = ad.get("TerminationPending") and ad["JobStatus"] != states.COMPLETED
            origin = self._workdir.own_origin(records[job]) if exiting else None
            if not origin:
                continue
            if origin.batch not in logs:
                logs[origin.batch] = archive.logged_events(self._workdir, origin.batch)
            events = logs[origin.batch].get(job)
            if events and events.ended:
                records[job] = events.apply_to(records[job])

    def _fetch_spooled_output(self, schedd: str | None, found: dict[str, Ad]) -> dict[str, str]:
        """A spooled job is not over until its output is back. Returns why, for those whose output is not."""
        user, problems = self._workdir.host.identity.user, {}
        ready = [job for job, ad in found.items() if ads.output_is_spooled(ad) and ad.get("Owner") == user]
        for some in chunks(ready, _JOBS_PER_FETCH):
            if self._tools.fetch_output(schedd, some) is None:
                continue
            # In one call, a job whose output cannot be written holds back the others'.
            for job in some:
                complaint = self._tools.fetch_output(schedd, [job])
                if complaint and self._is_still_spooled(schedd, job):
                    problems[job] = f"It has ended, but its output could not be fetched: {complaint}"
                    warn(f"job {job}: {problems[job]}")
        return problems

    def _is_still_spooled(self, schedd: str | None, job: str) -> bool:
        """Another process may have fetched it meanwhile."""
        ad = self._tools.queued(schedd, [job], ads.FULL).get(job)
        return ad is not None and ads.output_is_spooled(ad)


def _only(jobs: Sequence[str], found: dict[str, Ad]) -> dict[str, Ad]:
    wanted = set(jobs)
    return {job: ad for job, ad in found.items() if job in wanted or ids.cluster_of(job) in wanted}


def _as_still_active(record: Record, reason: str) -> Record:
    return record._replace(current_state=State.ACTIVE, reason=reason, exit_code=None, signal=None, end_time=None)
