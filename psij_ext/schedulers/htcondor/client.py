"""Which HTCondor commands to run, and in which order."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from psij_ext.errors import Unreachable
from psij_ext.host import Result
from psij_ext.log import warn
from psij_ext.model import DONE_MESSAGES, HistoryEntry, Outcome, Record, State
from psij_ext.schedulers.base import Scheduler, Site, Submitter
from psij_ext.schedulers.htcondor import ads, archive, ids, states
from psij_ext.schedulers.htcondor.ads import Ad
from psij_ext.schedulers.htcondor.settings import HTCondorSettings
from psij_ext.text import chunks

if TYPE_CHECKING:
    from psij_ext.schedulers.follower import Follower

_ACTIONS = {"hold": "condor_hold", "release": "condor_release", "delete": "condor_rm"}
# The codes of `-long`. Any other means that the job moved on meanwhile, which the retry sorts out.
_RESULTS = {"1": ("done", None), "5": ("denied", "Permission denied.")}
_NO_HISTORY = re.compile(r"(?i)no history file|HISTORY is (unset|not defined)|no such file")


class Client(Scheduler):
    settings_class = HTCondorSettings
    settings: HTCondorSettings
    oldest_version = "23.0"
    tools = ("condor_submit", "condor_q", "condor_history", "condor_status", *_ACTIONS.values())
    occasional_tools = (
        "condor_config_val",
        "condor_continue",
        "condor_qedit",
        "condor_reschedule",
        "condor_transfer_data",
    )
    ids_per_action = 10_000

    def check_id(self, text: str) -> str:
        return ids.check(text, self.settings.schedd)

    def names_one_job(self, native_id: str) -> bool:
        return "." in native_id.partition("@")[0]

    def site_key(self) -> str:
        environment = self.host.environment()
        names = ("CONDOR_CONFIG", "_CONDOR_SCHEDD_HOST", "_CONDOR_SCHEDD_NAME")
        chosen = [self.settings.environment.get(name, environment.get(name, "")) for name in names]
        return "\n".join([self.settings.pool or "", *chosen])

    def pool_options(self) -> list[str]:
        return ["-pool", self.settings.pool] if self.settings.pool else []

    def schedd_options(self, schedd: str | None) -> list[str]:
        return [*self.pool_options(), "-name", schedd] if schedd else []

    def ask(self, tool: str, schedd: str | None, *arguments: str) -> Result:
        return self.run(tool, *self.schedd_options(schedd), *arguments)

    def queue_ads(self, schedd: str | None, selection: Sequence[str], attributes: Sequence[str]) -> dict[str, Ad]:
        query = ["-allusers", *selection, "-json", "-attributes", ",".join(attributes)]
        return ads.parse_jobs(self.ask("condor_q", schedd, *query).checked().stdout)

    def history_ads(self, schedd: str | None, selection: Sequence[str]) -> dict[str, Ad]:
        answer = self.ask("condor_history", schedd, *selection, "-json", "-attributes", ",".join(ads.FULL))
        if answer.code and _NO_HISTORY.search(answer.stderr + answer.stdout):
            return {}
        return ads.parse_jobs(answer.checked().stdout)

    def unfinished(self, owner: str | None) -> list[Record]:
        schedd = self.settings.schedd
        constraint = f"JobStatus != {states.REMOVED} && JobStatus != {states.COMPLETED} && PsijWatcher =!= true"
        if owner:
            constraint += f' && Owner =?= "{owner}"'
        found = self.queue_ads(schedd, ["-constraint", constraint], ads.FULL)
        in_order = sorted(found.items(), key=lambda item: (item[1]["ClusterId"], item[1]["ProcId"]))
        return [ads.record(job, schedd, ad) for job, ad in in_order]

    def lookup(self, native_ids: Sequence[str], /, *, brief: bool = False) -> dict[str, list[Record]]:
        answers = {}
        for schedd, jobs in ids.by_schedd(native_ids).items():
            records = self._records(schedd, jobs, brief)
            clusters: dict[str, list[str]] = {job: [] for job in jobs if "." not in job}
            for job in records if clusters else ():
                clusters.get(ids.cluster_of(job), []).append(job)
            for job in jobs:
                if job in records:
                    answers[ids.join(job, schedd)] = [records[job]]
                elif members := clusters.get(job):
                    members.sort(key=lambda member: int(member.partition(".")[2]))
                    answers[ids.join(job, schedd)] = [records[member] for member in members]
        return answers

    def _records(self, schedd: str | None, jobs: Sequence[str], brief: bool) -> dict[str, Record]:
        """The queue first, since a job goes from there to the history and never back."""
        wanted = set(jobs)

        def asked_for(found: dict[str, Ad]) -> dict[str, Ad]:
            return {job: ad for job, ad in found.items() if job in wanted or ids.cluster_of(job) in wanted}

        found = asked_for(self.queue_ads(schedd, ids.covering(jobs), ads.BRIEF if brief else ads.FULL))
        records = {}
        if brief:
            over = [job for job, ad in found.items() if ads.is_over(ad)]
            live = [job for job, ad in found.items() if not ads.is_over(ad)]
            # Each ad goes as its record comes, which keeps the peak low with 10,000 jobs.
            records = {job: ads.brief_record(ids.join(job, schedd), found.pop(job)) for job in live}
            again = self.queue_ads(schedd, ids.covering(over), ads.FULL) if over else {}
            found = {job: again[job] for job in over if job in again}
        unfetched = self._fetch_spooled_output(schedd, found)

        if missing := [job for job in jobs if job not in found and job not in records]:
            older = asked_for(self.history_ads(schedd, _history_selection(missing)))
            found = {**{job: ad for job, ad in older.items() if job not in records}, **found}
        records.update((job, ads.record(job, schedd, ad)) for job, ad in found.items())
        for job, problem in unfetched.items():
            still_out = {"reason": problem, "exit_code": None, "signal": None, "end_time": None}
            records[job] = records[job]._replace(current_state=State.ACTIVE, **still_out)  # type: ignore[arg-type]
        self._prefer_logged_ends(records, found)
        if forgotten := [job for job in missing if job not in records]:
            for job, record in archive.logged_ends(self.store, forgotten, schedd).items():
                records.setdefault(job, record)
        return records

    def _prefer_logged_ends(self, records: dict[str, Record], found: dict[str, Ad]) -> None:
        """A job that has just exited, or was removed as it did, must read as the event log tells its followers."""
        logs = {}
        for job, ad in found.items():
            exiting = ad.get("TerminationPending") and ad["JobStatus"] != states.COMPLETED
            if exiting and (folder := self.own_batch(records[job])):
                if folder not in logs:
                    logs[folder] = archive.stories(self.store, folder)
                if (story := logs[folder].get(job)) and story.ended:
                    records[job] = story.told_of(records[job])

    def _fetch_spooled_output(self, schedd: str | None, found: dict[str, Ad]) -> dict[str, str]:
        """A spooled job is not over until its output is back. Returns why, for those whose output is not."""
        user, problems = self.host.identity.user, {}
        ready = [job for job, ad in found.items() if ads.output_is_spooled(ad) and ad.get("Owner") == user]
        for some in chunks(ready, 200):
            # In one call, a job whose output cannot be written would hold back the others'.
            if self.ask("condor_transfer_data", schedd, *some).code:
                for job in some:
                    answer = self.ask("condor_transfer_data", schedd, job)
                    left = self.queue_ads(schedd, [job], ads.FULL).get(job) if answer.code else None
                    if left and ads.output_is_spooled(left):
                        problems[job] = f"It has ended, but its output could not be fetched: {answer.complaint}"
                        warn(f"job {job}: {problems[job]}")
        return problems

    def act(self, verb: str, records: Sequence[Record]) -> dict[str, Outcome]:
        outcomes: dict[str, Outcome] = {}
        suspended = [r.native_id for r in records if verb == "release" and r.current_state == State.SUSPENDED]
        others = [r.native_id for r in records if verb != "release" or r.current_state != State.SUSPENDED]
        only_if_idle = verb == "hold" and all(record.current_state in State.WAITING for record in records)
        for tool, chosen in ((_ACTIONS[verb], others), ("condor_continue", suspended)):
            for schedd, jobs in ids.by_schedd(chosen).items():
                # A job may have started since we looked, and a hold would make it run twice.
                for selection in _while_idle(jobs) if only_if_idle else [jobs]:
                    answer = self.ask(tool, schedd, "-long", *selection)
                    results = re.findall(r"(?m)^job_([0-9]+)_([0-9]+) = ([0-9]+)$", answer.stdout)
                    if answer.code and not results and not outcomes and not only_if_idle:
                        raise Unreachable(answer.complaint)
                    for cluster, proc, code in results:
                        native_id = ids.join(f"{cluster}.{proc}", schedd)
                        outcome, message = _RESULTS.get(code, ("failed", f"{tool} answered with code {code}."))
                        outcomes[native_id] = Outcome(native_id, outcome, message or DONE_MESSAGES[verb])
        return outcomes

    def submitter(self) -> Submitter:
        from psij_ext.schedulers.htcondor.submit import CondorSubmitter

        return CondorSubmitter(self)

    def follower(self) -> Follower:
        from psij_ext.schedulers.htcondor.follow import LogFollower

        return LogFollower(self)

    def site(self) -> Site:
        from psij_ext.schedulers.htcondor.site import Pool

        return Pool(self)

    def history(self, files: Sequence[str], owner: str | None, since: int | None) -> Iterator[HistoryEntry]:
        from psij_ext.schedulers.htcondor.history import entries

        return entries(self, files)


def _history_selection(jobs: Sequence[str]) -> list[str]:
    """Ids, not a constraint: the tool then skips other records unparsed, ten times as fast."""
    if len(jobs) <= 1000 and all("." in job for job in jobs):
        return [*jobs, "-match", str(len(jobs))]
    return sorted({ids.cluster_of(job) for job in jobs})


def _while_idle(jobs: Sequence[str]) -> list[list[str]]:
    exact = [ids.exact_constraint(jobs)]
    if len(exact[0]) > 20_000:
        exact = [ids.exact_constraint(some) for some in chunks(jobs, 300)]
    return [["-constraint", f"JobStatus == {states.IDLE} && ({terms})"] for terms in exact]
