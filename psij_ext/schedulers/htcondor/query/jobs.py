"""Looks jobs up: in the queue, then in the history, then in their event logs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Unreachable, Unreadable
from psij_ext.core.log import warn
from psij_ext.core.model import OUTPUT_WAITS, UNMADE, Record, State, Status, epoch_of, ids_of, unanswered
from psij_ext.schedulers.base.jobs import Jobs, Place
from psij_ext.schedulers.htcondor.formats import ads, factories, ids, states
from psij_ext.schedulers.htcondor.formats.ads import Ad
from psij_ext.schedulers.htcondor.query import archive, history_search
from psij_ext.schedulers.htcondor.query.schedds import Schedds
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.schedulers.htcondor.watcher.care import WatcherCare
from psij_ext.store.batch import StoredBatch
from psij_ext.store.layout import Workdir

if TYPE_CHECKING:
    from psij_ext.schedulers.htcondor.query.eventlog import JobEvents

_MAY_BE_UNFINISHED = (
    f"JobStatus != {states.COMPLETED} && (JobStatus != {states.REMOVED} || JobFinishedHookDone =?= undefined)"
    " && PsijWatcher =!= true"
)
_IS_OVER = f"(JobStatus == {states.COMPLETED} || JobStatus == {states.REMOVED})"


class CondorJobs(Jobs):
    def __init__(self, tools: CondorTools, schedds: Schedds, workdir: Workdir, clock: Clock) -> None:
        self._tools = tools
        self._schedds = schedds
        self._workdir = workdir
        self._clock = clock
        #: The id and batch of jobs whose output is back, as the schedd takes a moment to note that.
        self._fetched: set[tuple[str, str | None]] = set()
        #: None in a watcher, which looks after no other, and does not wait for spooled output that it cannot fetch.
        self.watchers: WatcherCare | None = WatcherCare(tools, workdir, clock)
        #: The last log that `recall` read, since the jobs of a batch are lost together.
        self._recalled: tuple[str, float, dict[str, JobEvents]] = ("", 0, {})
        #: By schedd.
        self._ahead: dict[str | None, history_search.ReadAhead] = {}

    def expect(self, native_ids: Sequence[str], /) -> None:
        by_schedd = ids.by_schedd(filter(self.names_one_job, native_ids))
        self._ahead = {schedd: history_search.ReadAhead(self._tools, schedd, own) for schedd, own in by_schedd.items()}

    def check_id(self, text: str) -> str:
        return ids.check(text, self._schedds.of_bare_id)

    def names_one_job(self, native_id: str) -> bool:
        return "." in ids.without_schedd(native_id)

    def server_of(self, native_id: str) -> str:
        return native_id.partition("@")[2]

    def unfinished(self, owner: str | None, *, with_unmade: bool = False) -> list[Record]:
        # These are asked for first, so that none slips between the two answers.
        unmade = [record for record in self._unmade(owner) if not record.ended] if with_unmade else []
        made = self._made(owner)
        listed = {record.native_id for record in made} if unmade else ()
        return [*made, *(record for record in unmade if record.native_id not in listed)]

    def _made(self, owner: str | None) -> list[Record]:
        schedd = self._schedds.default
        constraint = f'{_MAY_BE_UNFINISHED} && Owner =?= "{owner}"' if owner else _MAY_BE_UNFINISHED
        records: dict[tuple[int, int], Record] = {}
        gated: dict[str, Ad] = {}

        def take(found: dict[str, Ad]) -> None:
            now = self._clock.epoch()
            for job, ad in found.items():
                if not ads.is_over(ad):
                    records[ad["ClusterId"], ad["ProcId"]] = ads.record(job, schedd, ad, now)

        def take_all_but_gated(found: dict[str, Ad]) -> None:
            gated.update((job, found.pop(job)) for job, ad in list(found.items()) if ads.is_gated(ad))
            take(found)

        self._tools.read_queue(schedd, constraint, ads.UNFINISHED, take_all_but_gated)
        take(self._attended(schedd, gated))
        return [records[numbers] for numbers in sorted(records)]

    def _attended(self, schedd: str | None, found: dict[str, Ad]) -> dict[str, Ad]:
        if self.watchers:
            self.watchers.attend(schedd, found.values())
        return found

    def _say_if_cut_short(self, since: int | None, found: dict[str, Ad]) -> bool:
        if why := history_search.why_cut_short(self._tools, self._schedds.default, since, found_any=bool(found)):
            warn(f"the listing is cut short, and may lack ended jobs that are not in your work directory: {why}")
        return bool(why)

    def in_steps(
        self, owner: str | None, since: int | None, before: Place | None, count: int | None
    ) -> Iterator[tuple[list[Record], Place | None]]:
        """The history is in the order of ends. But no job ends before its submit, so a time bounds the search."""
        # The queue comes first, so that a job which ends meanwhile is not missed.
        waiting = self.unfinished(owner, with_unmade=True)
        schedd, newest = self._schedds.default, before.submitted if before else None
        with_queue = partial(self._ended_records, schedd, self._over_in_queue(schedd, owner))
        search = partial(history_search.ended_since, self._tools, schedd, owner, submitted_by=newest)
        if count is None:
            self._say_if_cut_short(since, in_history := search(since))
            yield [*waiting, *with_queue(in_history)], None
            return
        while True:
            # Twice as many, as some of the last to end may have been submitted long ago.
            latest = search(since, most=2 * count)
            times = sorted((ads.integer(ad, "QDate") or 0 for ad in latest.values()), reverse=True)
            floor = times[count - 1] if len(times) >= count else 0
            if floor <= (since or 0):
                self._say_if_cut_short(since, latest)
                yield [*waiting, *with_queue(search(since))], None
                return
            is_cut = self._say_if_cut_short(floor, latest)
            yield [*waiting, *with_queue(search(floor))], None if is_cut else Place(floor)
            if is_cut:
                return
            count *= 4

    def ids_submitted_since(self, owner: str | None, since: int) -> list[str]:
        schedd, mine = self._schedds.default, f' && Owner =?= "{owner}"' if owner else ""
        constraint = f"QDate >= {since} && PsijWatcher =!= true{mine}"
        unmade = [r.native_id for r in self._unmade(owner) if epoch_of(r.submission_time) >= since]
        in_queue = self._tools.queued_where(schedd, constraint, ads.BRIEF)
        in_history = history_search.ended_since(self._tools, schedd, owner, since)
        ended = (
            job
            for job, ad in in_history.items()
            if (ads.integer(ad, "QDate") or 0) >= since and not ad.get("PsijWatcher")
        )
        return list(dict.fromkeys([*(ids.join(job, schedd) for job in (*in_queue, *ended)), *unmade]))

    def _over_in_queue(self, schedd: str | None, owner: str | None) -> dict[str, Ad]:
        """A spooled job stays in the queue until its output is fetched, and any other for a moment."""
        constraint = f'{_IS_OVER} && Owner =?= "{owner}"' if owner else _IS_OVER
        return self._tools.queued_where(schedd, constraint, ads.FULL)

    def _ended_records(self, schedd: str | None, in_queue: dict[str, Ad], in_history: dict[str, Ad]) -> list[Record]:
        found, now = {**in_history, **in_queue}, self._clock.epoch()
        records = {job: ads.record(job, schedd, ad, now) for job, ad in found.items() if not ad.get("PsijWatcher")}
        for job in filter(lambda job: ads.output_is_spooled(in_queue[job]), in_queue.keys() & records.keys()):
            records[job] = self._active_until_fetched(records[job])
        self._prefer_logged_ends(records, {job: found[job] for job in records})
        return list(records.values())

    def logged_ends(self, wanted: Mapping[str, Sequence[str]], /) -> dict[str, dict[str, Record]]:
        found = {}
        for batch in archive.read_with_logs(self._workdir, wanted):
            with suppress(Unreadable):  # the schedd may know
                ends = archive.batch_ends(batch, ids.schedd_of(wanted[batch.folder][0]), only_certain=True)
                found[batch.folder] = {record.native_id: record for record in ends.values()}
        return found

    def _unmade(self, owner: str | None) -> list[Record]:
        schedd = self._schedds.default
        records: list[Record] = []
        for factory in self._tools.factories(schedd, None).values():
            if owner in (None, factory.get("Owner")):
                records += factories.unmade_jobs(factory, schedd, self._clock.epoch()).values()
        return records

    def lookup(self, wanted: Sequence[str | Record], /, *, brief: bool = False) -> dict[str, list[Record]]:
        known = [job for job in wanted if isinstance(job, Record)] if brief else []
        # Once its cluster is removed, only the other jobs' ads tell of a job that was never made.
        clusters = {one.native_id: archive.index_name(one.native_id) for one in known if UNMADE in one.native}
        asked = list(dict.fromkeys(clusters.get(native_id, native_id) for native_id in ids_of(wanted)))
        answers = self._lookup(asked, ads.FOLLOWED if known else ads.BRIEF if brief else ads.FULL)
        members = {one.native_id: one for cluster in set(clusters.values()) for one in answers.get(cluster, ())}
        for native_id, cluster in clusters.items():
            if cluster in members:
                answers[native_id] = [unanswered(native_id, members[cluster].reason)]
            elif native_id in members:
                answers[native_id] = [members[native_id]]
        return answers

    def _lookup(self, native_ids: Sequence[str], attributes: Sequence[str]) -> dict[str, list[Record]]:
        answers, outages = {}, []
        groups = ids.by_schedd(native_ids)
        for schedd, jobs in groups.items():
            try:
                records = self._records(schedd, jobs, attributes)
            except Unreachable as error:
                outages.append(error)
                records = {job: unanswered(ids.join(job, schedd), error) for job in jobs}
            has_clusters = any("." not in job for job in jobs)
            members = ids.by_cluster(job for job in records if "." in job) if has_clusters else {}
            for job in jobs:
                if job in records:
                    answers[ids.join(job, schedd)] = [records[job]]
                elif job in members:
                    answers[ids.join(job, schedd)] = _latest_cluster([records[member] for member in members[job]])
        if outages and len(outages) == len(groups):
            raise outages[0]
        return answers

    def _records(self, schedd: str | None, jobs: Sequence[str], attributes: Sequence[str]) -> dict[str, Record]:
        records, full_ads = self._made_jobs(schedd, jobs, attributes)
        # What only an old log knows may be an earlier holder of the id.
        absent = [job for job in jobs if job not in records or (records[job].ended and job not in full_ads)]
        if not absent:
            return records
        clusters = {ids.cluster_of(job) for job in absent}
        found = self._tools.factories(schedd, sorted(clusters))
        if again := [job for job in absent if ids.cluster_of(job) in found]:  # some may have been made meanwhile
            records.update(self._made_jobs(schedd, again, attributes)[0])
        whole = set(absent)
        for cluster, members in ids.by_cluster(job for job in full_ads if ids.cluster_of(job) in whole).items():
            if remains := factories.remains_of([full_ads[job] for job in members]):
                found.setdefault(cluster, remains)
        for cluster in clusters & found.keys():
            for job, record in factories.unmade_jobs(found[cluster], schedd, self._clock.epoch()).items():
                if job not in records or _ended_before(records[job], record):
                    records[job] = record
        return records

    def _made_jobs(
        self, schedd: str | None, jobs: Sequence[str], attributes: Sequence[str]
    ) -> tuple[dict[str, Record], dict[str, Ad]]:
        """Their records, and the ads that were read in full. A job goes from the queue to the history, never back."""
        found = self._attended(schedd, _only(jobs, self._tools.queued(schedd, jobs, attributes)))
        records: dict[str, Record] = {}
        if attributes is not ads.FULL:
            records = self._take_unfinished(schedd, found)
            found = _only(list(found), self._tools.queued(schedd, list(found), ads.FULL)) if found else {}
        spooled = [job for job, ad in found.items() if self.watchers and ads.output_is_spooled(ad)]

        missing = [job for job in jobs if job not in found and job not in records]
        if missing:
            in_history = history_search.ended(self._tools, schedd, missing, self._ahead.get(schedd))
            for job, ad in _only(missing, in_history).items():
                if job not in records:
                    found.setdefault(job, ad)
        now = self._clock.epoch()
        for job, ad in found.items():
            records[job] = ads.record(job, schedd, ad, now)
        for job in spooled:
            records[job] = self._active_until_fetched(records[job])
        self._prefer_logged_ends(records, found)

        if forgotten := [job for job in missing if job not in records]:
            for job, record in archive.logged_ends(self._workdir, forgotten, schedd).items():
                records.setdefault(job, record)
        return records, found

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
            with suppress(Unreadable):  # then it has no followers either
                if origin.batch not in logs:
                    logs[origin.batch] = archive.logged_events(StoredBatch(self._workdir, origin.batch))
                events = logs[origin.batch].get(job)
                if events and events.ended:
                    records[job] = events.apply_to(records[job])

    def recall(self, known: Record) -> Record | None:
        if not (origin := self._workdir.own_origin(known)):
            return None
        now = self._clock.monotonic()
        folder, read_at, log = self._recalled
        if folder != origin.batch or now - read_at > 5:
            try:
                log = archive.logged_events(StoredBatch(self._workdir, origin.batch))
            except Unreadable as error:
                return unanswered(known.native_id, error)
            self._recalled = (origin.batch, now, log)
        events = log.get(ids.without_schedd(known.native_id))
        return events.apply_to(known) if events and events.ended else None

    def _active_until_fetched(self, record: Record) -> Record:
        # Its folder vouches for it too, as the schedd may not yet have told the user's name.
        is_own = (record.batch or "").startswith(f"{self._workdir.batches}/") or self._workdir.owns(record)
        if not is_own or (record.native_id, record.batch) in self._fetched:
            return record
        return record._replace(
            **Status(State.ACTIVE, "It has ended, and its output has yet to be fetched.")._asdict(),
            end_time=None,
            native={**record.native, OUTPUT_WAITS: True},
        )

    def output_on_node(self, record: Record, stream: str, size: int) -> bytes | None:
        job, _, schedd = record.native_id.partition("@")
        ad = self._tools.queued(schedd or None, [job], (*ads.BRIEF, *ads.TRANSFER)).get(job)
        if not ad or not ads.keeps_on_node(ad, stream):
            return None
        if stream == "stderr" and record.stderr_path == record.stdout_path:
            stream = "stdout"
        return self._tools.tail(schedd or None, job, stream, size)

    def why_waiting(self, record: Record) -> list[str]:
        job, _, schedd = record.native_id.partition("@")
        return self._tools.match_analysis(schedd or None, job)

    def fetch_output(self, records: Sequence[Record], timeout: float) -> str | None:
        for schedd, jobs in ids.by_schedd(record.native_id for record in records).items():
            if complaint := self._tools.fetch_output(schedd, jobs, timeout):
                return complaint
        self._fetched.update((record.native_id, record.batch) for record in records)
        return None


def _only(jobs: Sequence[str], found: dict[str, Ad]) -> dict[str, Ad]:
    wanted = set(jobs)
    return {job: ad for job, ad in found.items() if job in wanted or ids.cluster_of(job) in wanted}


def _ended_before(record: Record, other: Record) -> bool:
    """Whether it was over before the other was submitted."""
    return bool(record.end_time and other.submission_time and record.end_time < other.submission_time)


def _latest_cluster(members: list[Record]) -> list[Record]:
    """Leaves out the jobs of an earlier cluster that had the same number."""
    latest = max(members, key=lambda record: (not record.ended, record.submission_time or ""))
    if not latest.is_identified:
        return members

    def is_earlier(record: Record) -> bool:
        if not record.ended:
            return False
        return record.batch != latest.batch or _ended_before(record, latest)

    return [record for record in members if not is_earlier(record)]
