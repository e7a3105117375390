"""Looks jobs up, each under the id that its submitter was given."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Unreadable
from psij_ext.core.log import warn
from psij_ext.core.model import Origin, Record, State, ids_of, iso_time, unanswered
from psij_ext.inputs import values
from psij_ext.schedulers.base.jobs import Jobs, Place
from psij_ext.schedulers.oar.formats import parse
from psij_ext.schedulers.oar.formats.parse import Job
from psij_ext.schedulers.oar.query import hidden
from psij_ext.schedulers.oar.query.missing_fields import with_missing_fields
from psij_ext.schedulers.oar.query.records import dispatch_time, record_of
from psij_ext.schedulers.oar.query.resubmissions import Resubmissions
from psij_ext.schedulers.oar.tools import NoVersion, OarTools
from psij_ext.schedulers.oar.watcher import children
from psij_ext.schedulers.oar.watcher.process import WatcherProcess
from psij_ext.store.batch import read_batches
from psij_ext.store.layout import MANIFEST, RECEIPT, Workdir

_PAGE_SIZE = 2000
#: A query costs about as much as this many records do.
_SMALLEST_PAGE, _SMALLEST_PAGE_ON_3 = 100, 20
#: So that a sample which spares no record adds little to the cost of them all.
_FEWEST_TO_SAMPLE, _SAMPLE_SIZE = 500, 20


class OarJobs(Jobs):
    def __init__(
        self, tools: OarTools, resubmissions: Resubmissions, watcher: WatcherProcess, workdir: Workdir, clock: Clock
    ) -> None:
        self._tools = tools
        self._resubmissions = resubmissions
        self._workdir = workdir
        self._clock = clock
        #: None in the watcher itself.
        self.watcher: WatcherProcess | None = watcher
        #: For unfinished jobs, their places in the user's own batches, or None. Kept because it costs a query.
        self.origins: dict[str, Origin | None] = {}

    def check_id(self, text: str) -> str:
        if not re.fullmatch("0*[1-9][0-9]{0,9}", text) or int(text) > values.MAX_INTEGER:
            raise values.wrong("a job id", "a number, such as 345", text)
        return str(int(text))

    def unfinished(self, owner: str | None, *, with_unmade: bool = False) -> list[Record]:
        page = self._tools.unfinished(owner)
        successors = [] if hidden.is_from_oar_2(page) else self._hidden_successors(owner)
        return list({record.native_id: record for record in (*self._unfinished_among(page), *successors)}.values())

    def _hidden_successors(self, owner: str | None) -> list[Record]:
        try:
            replaced = {} if self._tools.is_version_2 else self._tools.replaced_by_hidden_ones(owner)
        except NoVersion as error:
            warn(f"the listing may lack jobs that OAR 3 has submitted again: {error}")
            return []
        return [record for record in self._ended_among(replaced) if not record.ended]

    def _unfinished_among(self, page: dict[str, Job]) -> list[Record]:
        live = {job_id: job for job_id, job in page.items() if not parse.is_over(job) and not parse.is_watcher(job)}
        first_ids = self._resubmissions.first_ids(with_missing_fields(self._tools, live))
        jobs = {first_id: live[job_id] for job_id, first_id in first_ids.items()}
        records = {native_id: self._record(native_id, jobs[native_id]) for native_id in sorted(jobs, key=int)}
        return list(self._with_dependencies(records, jobs).values())

    def _say_if_some_are_hidden(self, owner: str | None, since: int | None) -> None:
        """The work directory names the user's own."""
        site = os.path.basename(self._workdir.site_folder) if owner in (None, self._workdir.owner) else ""
        if self._tools.hides_ended_jobs(owner, since, apart_from_batches_in=site):
            warn(f"the listing is not whole: {hidden.WHY_LEFT_OUT}")

    def in_steps(
        self, owner: str | None, since: int | None, before: Place | None, count: int | None
    ) -> Iterator[tuple[list[Record], Place | None]]:
        self._say_if_some_are_hidden(owner, since)
        if count is None:
            records = self.unfinished(owner)  # first, so that a job which ends meanwhile is not missed
            for page in self._tools.history_pages(owner, since, _PAGE_SIZE, only_recent_ids=True):
                records += self._ended_among(page)
            yield records, None
            return
        below = before.numbers[0] if before and before.numbers else None
        pages = partial(self._tools.history_pages, owner, since, only_recent_ids=True, with_unfinished=True)
        if below and since:
            # A job whose first id ended before the span is found only through its copies, which may have any later id.
            copies = pages(_PAGE_SIZE, only_copies=True)
            yield [record for page in copies for record in self._all_among(page)], Place(0, (below,))
        size = min(_PAGE_SIZE, max(_SMALLEST_PAGE if self._tools.is_version_2 else _SMALLEST_PAGE_ON_3, count))
        successors = self._hidden_successors(owner)
        while len(page := next(pages(size, below=below))) >= size:
            below, size = min(map(int, page)), min(_PAGE_SIZE, 4 * size)
            yield [*successors, *self._all_among(page)], Place(0, (below,))
        yield [*successors, *self._all_among(page)], None

    def _all_among(self, page: dict[str, Job]) -> list[Record]:
        return [*self._unfinished_among(page), *self._ended_among(page)]

    def ids_submitted_since(self, owner: str | None, since: int) -> list[str]:
        return sorted(self._tools.ids_submitted_since(owner, since), key=int)

    def given_ids(self, ids: Sequence[str]) -> list[str]:
        """A job that OAR has submitted again is no new one."""
        first_ids = self._resubmissions.first_ids(self._tools.jobs(ids))
        return [job_id for job_id in ids if first_ids.get(job_id, job_id) == job_id]

    def place(self, record: Record) -> Place:
        """Ids are given in the order of submission, and a job keeps its first one when OAR submits it again."""
        return Place(0, (int(record.native_id),))

    def _ended_among(self, page: dict[str, Job]) -> list[Record]:
        now, records, chained = self._clock.epoch(), [], {}
        over = {job_id: job for job_id, job in page.items() if parse.is_over(job) and not parse.is_watcher(job)}
        for job_id, job in with_missing_fields(self._tools, over).items():
            is_a_copy = parse.integer(job.get("resubmit_job_id"))
            if is_a_copy or parse.successor(job) or parse.may_get_successor(job, now):
                chained[job_id] = job
            else:
                records.append(self._record(job_id, job))
        first_ids = dict.fromkeys(self._resubmissions.first_ids(chained).values())
        return [*records, *(found[0] for found in self.lookup(list(first_ids)).values())]

    def lookup(self, wanted: Sequence[str | Record], /, *, brief: bool = False) -> dict[str, list[Record]]:
        if brief:
            self._note_origins(job for job in wanted if isinstance(job, Record))
        ids = ids_of(wanted)
        records, wanted_in_full = self._by_state_alone(ids) if brief else ({}, ids)
        jobs = self._resubmissions.latest_jobs(wanted_in_full)
        hidden.describe_own(self._workdir, {native_id: job for native_id, job in jobs.items() if hidden.is_hidden(job)})
        for native_id, job in jobs.items():
            records[native_id] = self._record(native_id, job)
            if parse.is_over(job):
                self.origins.pop(native_id, None)
        return {native_id: [record] for native_id, record in self._with_dependencies(records, jobs).items()}

    def stored_ends(self, ids: Mapping[str, Sequence[str]], /) -> dict[str, dict[str, Record]]:
        found, now = {}, iso_time(self._clock.epoch())
        for folder, batch in read_batches(self._workdir, ids, MANIFEST, RECEIPT).items():
            with suppress(Unreadable):  # OAR may know
                known = (batch.record(member, native_id) for member, native_id in enumerate(batch.ids or ()))
                found[folder] = {record.native_id: record._replace(end_time=now) for record in known if record}
        return found

    def _note_origins(self, known: Iterable[Record]) -> None:
        for record in known:
            kept = self.origins.get(record.native_id)
            if (kept and kept.batch) != record.batch and (origin := self._workdir.own_origin(record)):
                self.origins[record.native_id] = origin

    def identify(self, records: dict[str, Record]) -> dict[str, Record]:
        """The cheap query gives only a state, whichever job has the id."""
        # An ended job's record is a full one already, however little OAR 3 says of it.
        identified = {
            key: record
            for key, record in records.items()
            if record.is_identified or record.is_unanswered or record.ended
        }
        identified.update(self._vouched_for([record for key, record in records.items() if key not in identified]))
        for native_id, job in self._with_commands([key for key in records if key not in identified]).items():
            if record := records.get(native_id):
                found = parse.origin_and_label(job)
                origin = found[0].native_fields() if found else {}
                identified[native_id] = record._replace(
                    submission_time=iso_time(parse.integer(job.get("submission_time"))),
                    dispatch_time=dispatch_time(job),
                    native={**record.native, **origin, "command": job.get("command")},
                )
        return identified

    def _vouched_for(self, briefs: Sequence[Record]) -> dict[str, Record]:
        """For many waiting jobs. Ids only rise, so if a batch's last id still names its job, so do those before it."""
        waiting = {one.native_id: one for one in briefs if one.current_state in State.WAITING}
        origins = {key: origin for key in sorted(waiting, key=int) if (origin := self.origins.get(key))}
        last_ids = {origin.batch: key for key, origin in origins.items()}
        if len(origins) - len(last_ids) < _FEWEST_TO_SAMPLE:
            return {}
        witnesses = self._with_commands(list(last_ids.values()))
        commands = {
            batch: witnesses[key].get("command")
            for batch, key in last_ids.items()
            if parse.is_of_batch(witnesses.get(key, {}), batch)
        }
        return {
            key: waiting[key]._replace(
                native={**waiting[key].native, **origin.native_fields(), "command": commands[origin.batch]}
            )
            for key, origin in origins.items()
            if origin.batch in commands
        }

    def is_same_job(self, known: Record, answer: Record) -> bool:
        if known.batch:
            return parse.is_of_batch(answer.native, known.batch)
        # A resubmitted job has a new time of submission.
        return known.is_same_job(answer) or (not answer.batch and "resubmitted_as" in answer.native)

    def _with_commands(self, ids: Sequence[str]) -> dict[str, Job]:
        jobs = self._tools.jobs(ids, full=False)
        # OAR 3's short record has no command.
        jobs.update(self._tools.jobs([job_id for job_id, job in jobs.items() if "command" not in job]))
        return jobs

    def _by_state_alone(self, ids: Sequence[str]) -> tuple[dict[str, Record], Sequence[str]]:
        """Brief records, and the ids that need full ones: ended jobs, and resubmitted ones to check their chain."""
        later_ids = self._resubmissions.later_ids
        words = self._tools.states(native_id for native_id in ids if not later_ids(native_id))
        records, in_full = {}, []
        for native_id in ids:
            word = words.get(native_id)
            if word in parse.FINAL_WORDS or later_ids(native_id):
                in_full.append(native_id)
            elif word:
                status = parse.live_status(word)
                records[native_id] = Record(native_id, status.current_state, word, status.reason)
        return records, in_full

    def _record(self, native_id: str, job: Job) -> Record:
        record = record_of(native_id, job, self._clock.epoch())
        if later := self._resubmissions.later_ids(native_id):
            native = {**record.native, "resubmitted_as": later}
            record = record._replace(native=native, start_count=len(later) + (record.start_count or 0))
        return record

    def _with_dependencies(self, records: dict[str, Record], jobs: dict[str, Job]) -> dict[str, Record]:
        """OAR shows a child that waits for its watcher as held. `jobs` has the full records that are at hand."""
        on_hold = [native_id for native_id, record in records.items() if record.native_state == "Hold"]
        if not (origins := self.origins_of(on_hold, jobs)):
            return records
        waiting, opened = children.corrected(self._workdir, self.watcher, records, origins, self._gated_among)
        return {**records, **waiting, **self._asked_again([records[native_id] for native_id in opened])}

    def _asked_again(self, held: Sequence[Record]) -> dict[str, Record]:
        """The hold that OAR showed may be a gate's, which was opened before we read it."""
        asked = {self._resubmissions.current_id(record.native_id): record for record in held}
        words, changed = self._tools.states(asked), {}
        for job_id, record in asked.items():
            if job_id not in words:
                changed[record.native_id] = unanswered(record.native_id, "OAR listed it, and then left it out")
            elif words[job_id] != "Hold":
                changed[record.native_id] = record._replace(current_state=State.QUEUED, reason=None)
        return changed

    def _gated_among(self, ids: list[str]) -> list[str]:
        labelled = {job_id: parse.origin_and_label(job) for job_id, job in self._with_commands(ids).items()}
        return [job_id for job_id in ids if (found := labelled.get(job_id)) and found[1].is_gated]

    def origins_of(self, ids: Sequence[str], at_hand: dict[str, Job] | None = None) -> dict[str, Origin]:
        """Of those among these unfinished jobs that are in the user's own batches."""
        at_hand = at_hand or {}
        to_ask = [native_id for native_id in ids if native_id not in self.origins and native_id not in at_hand]
        if len(to_ask) > _FEWEST_TO_SAMPLE:
            self._learn_from_receipts(to_ask)
        self._learn_origins([native_id for native_id in ids if native_id not in self.origins], at_hand)
        return {native_id: origin for native_id in ids if (origin := self.origins.get(native_id))}

    def _learn_from_receipts(self, ids: Sequence[str]) -> None:
        """So many jobs are mostly in a few batches. One job's record names its batch, whose receipt has the others."""
        sample, wanted = ids[:: len(ids) // _SAMPLE_SIZE], set(ids)
        self._learn_origins(sample, {})
        witnesses = {origin.batch: (origin.member, key) for key in sample if (origin := self.origins.get(key))}
        with suppress(Unreadable):  # their records say the same
            for folder, batch in read_batches(self._workdir, witnesses, RECEIPT).items():
                members = list(enumerate(batch.ids or ()))
                if witnesses[folder] in members:  # a copy that `oarsub --resubmit` made vouches for nothing
                    self.origins.update((key, Origin(folder, member)) for member, key in members if key in wanted)

    def _learn_origins(self, ids: Sequence[str], at_hand: dict[str, Job]) -> None:
        jobs = {native_id: at_hand[native_id] for native_id in ids if native_id in at_hand}
        jobs.update(self._with_commands([native_id for native_id in ids if native_id not in jobs]))
        for native_id in ids:
            job = jobs.get(native_id, {})
            found = parse.origin_and_label(job) if job.get("owner") == self._workdir.host.identity.user else None
            self.origins[native_id] = found[0] if found else None
