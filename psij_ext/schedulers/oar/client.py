"""Which OAR commands to run, and in which order."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from psij_ext.errors import Unreachable
from psij_ext.host import Command
from psij_ext.inputs import values
from psij_ext.inputs.settings import Settings
from psij_ext.lazy import cached_property
from psij_ext.model import HistoryEntry, Outcome, Record
from psij_ext.schedulers.base import Scheduler, Site, Submitter
from psij_ext.schedulers.oar import dependencies, parse
from psij_ext.schedulers.oar.parse import Job
from psij_ext.schedulers.oar.settings import OARSettings
from psij_ext.text import chunks

if TYPE_CHECKING:
    from psij_ext.schedulers.follower import Follower

_STATES_PER_QUERY = 20_000
_RECORDS_PER_QUERY = 2000


class Client(Scheduler):
    settings_class = OARSettings
    settings: OARSettings
    oldest_version = "2.5"
    tools = ("oarsub", "oarstat", "oarnodes", "oardel", "oarhold", "oarresume")
    tools_are_setuid = True
    ids_per_action = 1000

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # Two facts that cannot turn false, kept because they cost a query each.
        #: The later ids of each job that OAR has resubmitted.
        self._successors: dict[str, list[str]] = {}
        #: For unfinished jobs: the batch's folder, or None if the job is not one of ours.
        self.folders: dict[str, str | None] = {}

    def check_id(self, text: str) -> str:
        if not re.fullmatch("0*[1-9][0-9]{0,9}", text) or int(text) > values.MAX_INTEGER:
            raise values.wrong("a job id", "a number, such as 345", text)
        return str(int(text))

    def site_key(self) -> str:
        return self.settings.bin or ""

    @cached_property
    def version(self) -> str:
        answer = self.run("oarstat", "-V").checked()
        if found := parse.version(answer.stdout + answer.stderr):
            return found
        raise Unreachable(answer.complaint)

    def current_id(self, native_id: str) -> str:
        return self._successors.get(native_id, [native_id])[-1]

    def _about(self, ids: Iterable[str], per_query: int, *options: str) -> Iterator[str]:
        for some in chunks(list(ids), per_query):
            selection = [word for job_id in some for word in ("-j", job_id)]
            yield self.run("oarstat", *options, "-J", *selection).checked().stdout

    def _each(self, ids: Iterable[str], option: str, kind: type) -> dict[str, Any]:
        answers = self._about(ids, _STATES_PER_QUERY, option)
        return {job_id: value for text in answers for job_id, value in parse.by_id(text, kind).items()}

    def states(self, ids: Iterable[str]) -> dict[str, str]:
        """The one cheap query."""
        return self._each(ids, "-s", str)

    def resources(self, ids: Iterable[str]) -> dict[str, list[dict[str, Any]]]:
        """For OAR 3, whose job records have none."""
        return self._each(ids, "-p", list)

    def _jobs(self, ids: Iterable[str], *options: str) -> dict[str, Job]:
        answers = self._about(ids, _RECORDS_PER_QUERY, *options)
        return {job_id: job for text in answers for job_id, job in parse.jobs(text).items()}

    def all_leaving(self, ids: Iterable[str]) -> bool:
        """Whether each job has ended, or is to be deleted when the server gets to it."""
        left = [job_id for job_id, word in self.states(ids).items() if word not in parse.FINAL_WORDS]
        # The first one usually settles it, and spares the full records of the rest.
        return all(parse.is_to_be_deleted(j) for some in (left[:1], left[1:]) for j in self._jobs(some, "-f").values())

    def completed(self, jobs: dict[str, Job]) -> dict[str, Job]:
        """Adds what a full record leaves out: in OAR 3 events and nodes, and in OAR 2 the loss of a node."""
        charts: dict[int, str] = {}
        for job in jobs.values():
            if killed_at := parse.killed_by_oar_at(job):
                minute = killed_at - killed_at % 60
                charts[minute] = charts.get(minute) or self._gantt(minute - 15, minute + 65)
                job["lost_node"] = parse.lost_node_state(job, killed_at, charts[minute])
        lacking = [job_id for job_id, job in jobs.items() if "events" not in job]
        over = [job_id for job_id in lacking if jobs[job_id]["state"] in parse.FINAL_WORDS]
        for job_id, events in self._each(over, "-e", list).items():
            jobs.get(job_id, {})["events"] = events
        with suppress(Unreachable):  # the state does not depend on it
            for job_id, given in self.resources(i for i in lacking if jobs[i].get("start_time")).items():
                hosts = {resource.get("network_address"): None for resource in given}
                jobs.get(job_id, {}).update(
                    assigned_network_address=[host for host in hosts if host],
                    assigned_resources=[resource.get("id") for resource in given],
                )
        return jobs

    def local_time(self, epoch: int) -> str:
        """As OAR reads dates: on the cluster's clock, whatever the user's TZ."""
        return self.host.run(Command(["env", "-u", "TZ", "date", "-d", f"@{epoch}", "+%F %T"])).checked().stdout.strip()

    def _gantt(self, start: int, end: int) -> str:
        answer = self.run("oarstat", "-J", "-g", f"{self.local_time(start)}, {self.local_time(end)}")
        # OAR 2.6 without cpusets crashes here, with 255, however often it is asked.
        return "{}" if answer.code == 255 else answer.checked().stdout

    def select(self, *options: str) -> dict[str, Job]:
        return parse.jobs(self.run("oarstat", "-J", *options).checked().stdout)

    def jobs_since(self, since: int, owner: str | None, sql: str | None = None) -> dict[str, Job]:
        """Ended jobs too. `sql` may narrow the answer, but OAR 3 applies it to unfinished jobs alone."""
        if self.version.startswith("2."):
            terms = [f"submission_time >= {since}", owner and f"job_user = '{owner}'", sql]
            return self.select("--sql", " AND ".join(filter(None, terms)))
        span = ", ".join(
            time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(t)) for t in (max(86400, since - 86400), 2**31 - 86400)
        )
        mine = ["-u", owner] if owner else []
        return {**self.select("-f", *mine), **self.select("-f", "-g", span, *mine)}

    def _final_forms(self, ids: Iterable[str]) -> dict[str, Job]:
        """Each job under the last id that OAR gave it."""
        found: dict[str, Job] = {}
        pending, patient = list(ids), True
        while pending:
            jobs = self.completed(self._jobs({self.current_id(native_id): None for native_id in pending}, "-f"))
            found.update((i, jobs[self.current_id(i)]) for i in pending if self.current_id(i) in jobs)
            asked, pending, unsettled = [i for i in pending if self.current_id(i) in jobs], [], False
            for native_id in asked:
                job = found[native_id]
                newer = parse.successor(job) if job["state"] in parse.FINAL_WORDS else None
                if newer and int(newer) > int(self.current_id(native_id)):
                    self._successors[native_id] = [*self._successors.get(native_id, ()), newer]
                    del found[native_id]
                    pending.append(native_id)
                elif patient and parse.may_get_successor(job):
                    pending.append(native_id)
                    unsettled = True
            if unsettled:
                time.sleep(1.5)
                patient = False
        return found

    def _record(self, native_id: str, job: Job) -> Record:
        record = parse.record(native_id, job)
        if later := self._successors.get(native_id):
            native = {**record.native, "resubmitted_as": later}
            record = record._replace(native=native, start_count=len(later) + (record.start_count or 0))
        return record

    def lookup(self, ids: Sequence[str], /, *, brief: bool = False) -> dict[str, list[Record]]:
        records, in_full = {}, ids
        if brief:
            words = self.states({self.current_id(native_id): None for native_id in ids})
            in_full = []
            for native_id in ids:
                word = words.get(self.current_id(native_id))
                if word in parse.FINAL_WORDS:
                    in_full.append(native_id)
                elif word:
                    state, reason, _, _ = parse.live_status(word)
                    records[native_id] = Record(native_id, state, word, reason)
        jobs = self._final_forms(in_full)
        records.update((native_id, self._record(native_id, job)) for native_id, job in jobs.items())
        return {native_id: [record] for native_id, record in self._with_gates(records, jobs).items()}

    def _with_gates(self, records: dict[str, Record], jobs: dict[str, Job]) -> dict[str, Record]:
        on_hold = [native_id for native_id, record in records.items() if record.native_state == "Hold"]
        if not on_hold:
            return records
        new = [native_id for native_id in on_hold if native_id not in self.folders]
        jobs = {**self._jobs(native_id for native_id in new if native_id not in jobs), **jobs}
        jobs.update(self._jobs((i for i in new if i in jobs and "command" not in jobs[i]), "-f"))  # OAR 3
        for native_id in new:
            ours = native_id in jobs and jobs[native_id].get("owner") == self.host.identity.user
            origin = parse.origin(jobs[native_id]) if ours else None
            self.folders[native_id] = origin[0] if origin else None
        folders = {native_id: folder for native_id in on_hold if (folder := self.folders.get(native_id))}
        return {**records, **dependencies.as_users_see(self.store, records, folders)} if folders else records

    def unfinished(self, owner: str | None) -> list[Record]:
        listed = self.completed(self.select("-f", *(["-u", owner] if owner else [])))
        live = {
            i: job for i, job in listed.items() if job["state"] not in parse.FINAL_WORDS and not parse.is_watcher(job)
        }
        first_ids = self._first_ids(live)
        jobs = {first_ids.get(job_id, job_id): job for job_id, job in live.items()}
        records = {native_id: self._record(native_id, jobs[native_id]) for native_id in sorted(jobs, key=int)}
        return list(self._with_gates(records, jobs).values())

    def _first_ids(self, jobs: dict[str, Job]) -> dict[str, str]:
        """A resubmitted job is listed under the id that its submitter was given."""
        chains = {job_id: [job_id] for job_id in jobs}
        earliest = dict(jobs)
        while back := {i: str(n) for i, job in earliest.items() if (n := parse.integer(job.get("resubmit_job_id")))}:
            older = self.completed(self._jobs(set(back.values()), "-f"))
            # A copy made with `oarsub --resubmit` is a job of its own.
            earliest = {
                i: older[n] for i, n in back.items() if n in older and parse.successor(older[n]) == chains[i][0]
            }
            for job_id in earliest:
                chains[job_id].insert(0, back[job_id])
        self._successors.update((chain[0], chain[1:]) for chain in chains.values() if chain[1:])
        return {job_id: chain[0] for job_id, chain in chains.items()}

    def act(self, verb: str, records: Sequence[Record]) -> dict[str, Outcome]:
        from psij_ext.schedulers.oar.actions import act

        return act(self, verb, records)

    def submitter(self) -> Submitter:
        from psij_ext.schedulers.oar.submit import OarSubmitter

        return OarSubmitter(self)

    def follower(self) -> Follower:
        from psij_ext.schedulers.oar.follow import PromptedFollower

        return PromptedFollower(self)

    def site(self) -> Site:
        from psij_ext.schedulers.oar.site import Cluster

        return Cluster(self)

    def history(self, files: Sequence[str], owner: str | None, since: int | None) -> Iterator[HistoryEntry]:
        from psij_ext.schedulers.oar.history import entries

        return entries(self, files, owner, since)
