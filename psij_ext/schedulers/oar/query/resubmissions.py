"""OAR may submit a job again under a new id. Its first id must go on naming it."""

from __future__ import annotations

from collections.abc import Iterable

from psij_ext.core.clock import Clock
from psij_ext.schedulers.oar.formats import parse
from psij_ext.schedulers.oar.formats.parse import Job
from psij_ext.schedulers.oar.query import hidden
from psij_ext.schedulers.oar.query.missing_fields import with_missing_fields
from psij_ext.schedulers.oar.tools import OarTools

#: OAR marks a job as ended this long, at most, before it notes the resubmission.
_NOTING_SECONDS = 1.5


class Resubmissions:
    def __init__(self, tools: OarTools, clock: Clock) -> None:
        self._tools = tools
        self._clock = clock
        #: Kept because it costs a query for each step. It turns false only if OAR's ids start again.
        self._later_ids: dict[str, list[str]] = {}

    def later_ids(self, native_id: str) -> list[str]:
        return self._later_ids.get(native_id, [])

    def current_id(self, native_id: str) -> str:
        return self._later_ids.get(native_id, [native_id])[-1]

    def latest_jobs(self, ids: Iterable[str]) -> dict[str, Job]:
        """For each id, the full record of the last job in its chain."""
        ids = list(ids)
        remembered = [native_id for native_id in ids if self.later_ids(native_id)]
        found = self._follow_chains(ids)
        if stale := [native_id for native_id in remembered if not self._ends_chain(native_id, found.get(native_id))]:
            for native_id in stale:
                self._later_ids.pop(native_id, None)
                found.pop(native_id, None)
            found.update(self._follow_chains(stale))
        now = self._clock.epoch()
        if unsure := [native_id for native_id, job in found.items() if parse.may_get_successor(job, now)]:
            self._clock.sleep(_NOTING_SECONDS)
            for native_id in unsure:
                del found[native_id]
            found.update(self._follow_chains(unsure))
        self._describe_hidden_successors(found)
        return found

    def _describe_hidden_successors(self, found: dict[str, Job]) -> None:
        ids = [native_id for native_id, job in found.items() if hidden.is_hidden(job) and self.later_ids(native_id)]
        for native_id, first in self._tools.jobs(ids).items():
            hidden.inherit(found[native_id], first)

    def _ends_chain(self, native_id: str, job: Job | None) -> bool:
        before_last = [native_id, *self.later_ids(native_id)][-2:][0]
        return job is not None and str(job.get("resubmit_job_id", before_last)) == before_last

    def _follow_chains(self, ids: Iterable[str]) -> dict[str, Job]:
        found = {}
        pending = {native_id: self.current_id(native_id) for native_id in ids}
        while pending:
            jobs = self._full_jobs(pending.values())
            asked, pending = pending, {}
            for native_id, job_id in asked.items():
                if job_id not in jobs:
                    continue
                newer = parse.successor(jobs[job_id]) if parse.is_over(jobs[job_id]) else None
                if newer and int(newer) > int(job_id):
                    if newer not in self.later_ids(native_id):  # another thread may have noted it
                        self._later_ids[native_id] = [*self.later_ids(native_id), newer]
                    pending[native_id] = newer
                else:
                    found[native_id] = jobs[job_id]
        return found

    def first_ids(self, jobs: dict[str, Job]) -> dict[str, str]:
        """For each of these jobs, the id that its submitter was given."""
        chains = {job_id: [job_id] for job_id in jobs}
        earliest = jobs
        while earlier_ids := _earlier_ids(earliest):
            earlier_jobs = self._full_jobs(earlier_ids.values())
            earliest = {}
            for job_id, earlier_id in earlier_ids.items():
                earlier = earlier_jobs.get(earlier_id)
                # A copy made with `oarsub --resubmit` is a job of its own.
                if earlier and parse.successor(earlier) == chains[job_id][0]:
                    earliest[job_id] = earlier
                    chains[job_id].insert(0, earlier_id)
        for first, *later in chains.values():
            if later:
                self._later_ids[first] = later
        return {job_id: chain[0] for job_id, chain in chains.items()}

    def _full_jobs(self, ids: Iterable[str]) -> dict[str, Job]:
        return with_missing_fields(self._tools, hidden.jobs_and_hidden_ones(self._tools, ids))


def _earlier_ids(jobs: dict[str, Job]) -> dict[str, str]:
    numbers = {job_id: parse.integer(job.get("resubmit_job_id")) for job_id, job in jobs.items()}
    return {job_id: str(number) for job_id, number in numbers.items() if number}
