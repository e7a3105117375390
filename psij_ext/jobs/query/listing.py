"""Lists jobs that have ended together with those that have not, at a cost that follows what is listed.

A scheduler's history is large, may be cut short, and knows nothing of groups. So the work directory names the user's
own jobs, and the history is searched only by time, or for a group that the work directory does not have.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from psij_ext.core.log import warn
from psij_ext.core.model import ID_REUSED, Origin, Record, State, iso_time
from psij_ext.jobs.query.answers import Found, ask
from psij_ext.jobs.query.details import has_manifest
from psij_ext.jobs.query.selection import Selection
from psij_ext.schedulers.base.jobs import EndsFromFiles, Place
from psij_ext.schedulers.base.scheduler import Scheduler
from psij_ext.store.batch import folders_of_group, read_batches
from psij_ext.store.layout import MANIFEST, RECEIPT, marked_at

#: By a batch's folder, and then by member: a job's id.
Members = dict[str, dict[int, str]]
_LARGE_STEP = 2000
#: Seconds by which the scheduler's time of a submit may differ from that in the batch's mark.
_CLOCK_MARGIN = 600


def is_between(floor: Place | None, place: Place, before: Place | None) -> bool:
    return (floor is None or floor <= place) and (before is None or place < before)


def _order(record: Record) -> tuple[str, list[int]]:
    return record.submission_time or "", [int(part) for part in re.findall("[0-9]+", record.native_id)[:2]]


class Listing:
    def __init__(self, scheduler: Scheduler, selection: Selection, first_source: EndsFromFiles | None = None) -> None:
        """With no `first_source`, the scheduler is asked first, and the logs only about what it has forgotten."""
        self._scheduler = scheduler
        self._jobs = scheduler.jobs
        self._workdir = scheduler.workdir
        self._selection = selection
        self._first_source = first_source
        self._found: dict[str, Record] = {}
        #: Of a group's jobs: those of which nothing can be found out.
        self.unknown_ids: list[str] = []

    def found(self) -> Found:
        """The oldest first. States and causes are yet to be selected by, since the work directory may correct them."""
        (records,) = self._steps(None, None)
        return Found.of(sorted(records, key=_order), self.unknown_ids)

    def in_steps(self, before: Place | None) -> Iterator[list[Record]]:
        """The same, from that place back. Each step has the next older jobs, and reads only as far as they need."""
        if not before and (until := self._selection.until):
            before = Place(until)  # a job that ended before a time was submitted before it too
        return self._steps(before, self._selection.limit or _LARGE_STEP)

    def _steps(self, before: Place | None, count: int | None) -> Iterator[list[Record]]:
        selection, jobs = self._selection, self._jobs
        batches = self._own_batches()
        members = self._members(batches)
        steps: Iterable[tuple[list[Record], Place | None]] = (
            jobs.in_steps(selection.owner, selection.since, before, count)
            if self._needs_history(batches)
            else [(jobs.unfinished(selection.owner, with_unmade=True), None)]
        )
        for records, floor in steps:
            self._take(records)
            if not (floor or before):
                self._add_members(members)
                yield list(self._candidates())
                return
            self._add_members(self._take_members_near(members, floor, before))
            yield [r for r in self._candidates() if r.is_unanswered or is_between(floor, jobs.place(r), before)]
            before = min(floor, before) if floor and before else floor

    def _needs_history(self, batches: Sequence[str]) -> bool:
        selection, states = self._selection, self._selection.states
        wants_ended = not states or not set(states).isdisjoint((*State.FINAL, State.UNKNOWN))
        return wants_ended and (selection.since is not None or not (selection.group and batches))

    def _candidates(self) -> Iterator[Record]:
        """Details can change a state or a cause, and a pack's rows have their own names, numbers and ends."""
        for_jobs = self._selection._replace(states=(), causes=())
        for_packs = for_jobs._replace(name=None, rows=(), until=None) if for_jobs.by_rows else for_jobs
        return (one for one in self._found.values() if (for_packs if one.pack_size else for_jobs).admits(one))

    def _take_members_near(self, members: Members, floor: Place | None, before: Place | None) -> Members:
        """Takes out those that may have their place between these two."""
        near: Members = {}
        for folder, ids in members.items():
            begun = marked_at(folder) or 0
            for member, native_id in list(ids.items()):
                earliest, latest = (
                    self._jobs.place(Record(native_id, State.UNKNOWN, submission_time=iso_time(epoch)))
                    for epoch in (begun - _CLOCK_MARGIN, begun + _CLOCK_MARGIN)
                )
                if is_between(floor, latest, None) and is_between(None, earliest, before):
                    near.setdefault(folder, {})[member] = ids.pop(member)
        return near

    def _take(self, records: Iterable[Record]) -> None:
        """A later word on a job replaces an earlier one. Of two jobs with one id, the newer stays."""
        for record in records:
            held = self._found.get(record.native_id)
            if not held or self._jobs.is_same_job(held, record) or _order(record) > _order(held):
                self._found[record.native_id] = record

    def _own_batches(self) -> list[str]:
        selection, workdir = self._selection, self._workdir
        if selection.owner and selection.owner != workdir.owner:
            return []
        if selection.group:
            return folders_of_group(workdir, selection.group)
        since, file_name = selection.since or 0, self._scheduler.progress_file
        folders = [f"{workdir.batches}/{mark}" for mark in sorted(workdir.host.names(workdir.batches))]
        older = {f"{folder}/{file_name}": folder for folder in folders if (marked_at(folder) or 0) < since}
        still_busy = [older[path] for path in workdir.host.changed_since(list(older), since)]
        return [*still_busy, *(folder for folder in folders if f"{folder}/{file_name}" not in older)]

    def _members(self, folders: Sequence[str]) -> Members:
        batches = read_batches(self._workdir, folders, RECEIPT)
        members = {folder: dict(enumerate(batch.ids)) for folder, batch in batches.items() if batch.ids is not None}
        # A submit was killed before it noted its ids, or is under way. The history shows them in any other listing.
        unnoted = (folder for folder in folders if folder not in members and self._is_from_here(folder))
        for folder, batch in read_batches(self._workdir, unnoted if self._selection.group else (), MANIFEST).items():
            if batch.manifest:
                members[folder] = dict(enumerate(self._scheduler.submitter().find(folder, batch.queue_name)))
        return members

    def _add_members(self, members: Members) -> None:
        seen = {(os.path.basename(origin.batch), origin.member) for r in self._found.values() if (origin := r.origin)}
        missing: Members = {}
        for folder, ids in members.items():
            mark = os.path.basename(folder)
            if own := {member: native_id for member, native_id in ids.items() if (mark, member) not in seen}:
                missing[folder] = own
        missing = self._in_group(missing)
        sources = (
            (self._ask_files, self._ask_scheduler) if self._first_source else (self._ask_scheduler, self._ask_files)
        )
        for source in sources:
            missing = source(missing)
        unknown_ids = [native_id for ids in missing.values() for native_id in ids.values() if self._selection.group]
        if unknown_ids:
            warn(
                f"{len(unknown_ids)} jobs of the group are not listed: the scheduler no longer knows them, "
                "or they were sent from a host that has another one"
            )
        self.unknown_ids += unknown_ids

    def _is_from_here(self, folder: str) -> bool:
        return os.path.dirname(folder) == self._workdir.batches

    def _ask_files(self, wanted: Members) -> Members:
        """Gives those that are left, as does the next."""
        ids = {folder: list(members.values()) for folder, members in wanted.items() if members}
        # From another submit host, an id that names no server may mean another job here.
        sure = {
            folder: own for folder, own in ids.items() if self._is_from_here(folder) or self._jobs.server_of(own[0])
        }
        left, logged = {}, (self._first_source or self._jobs.logged_ends)(sure) if sure else {}
        for folder, members in wanted.items():
            ends = logged.get(folder, {})
            self._take(ends[native_id] for native_id in members.values() if native_id in ends)
            left[folder] = {member: native_id for member, native_id in members.items() if native_id not in ends}
        return left

    def _ask_scheduler(self, wanted: Members) -> Members:
        known = {
            (folder, member): self._workdir.known_member(native_id, Origin(folder, member))
            for folder, members in wanted.items()
            for member, native_id in members.items()
        }
        left: Members = {}
        for (folder, member), (_, answer) in zip(known, ask(self._jobs, list(known.values()))):
            if answer and ID_REUSED not in answer.native:
                self._take([answer])
            else:
                left.setdefault(folder, {})[member] = wanted[folder][member]
        return left

    def _in_group(self, members: Members) -> Members:
        if not (group := self._selection.group):
            return members
        chosen = {}
        for folder, batch in read_batches(self._workdir, members, MANIFEST).items():
            labels = batch.labels if has_manifest(batch) else {}
            chosen[folder] = {
                n: key for n, key in members[folder].items() if n not in labels or labels[n].group == group
            }
        return chosen
