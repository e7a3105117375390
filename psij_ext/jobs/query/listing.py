"""Lists jobs that have ended together with those that have not, at a cost that follows what is listed.

A scheduler's history is large, may be cut short, and knows nothing of groups. So the work directory names the user's
own jobs, and the history is searched only by time, or for a group that the work directory does not have.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from psij_ext.core.errors import Unreadable
from psij_ext.core.log import warn
from psij_ext.core.model import ID_REUSED, Origin, Record, State, iso_time
from psij_ext.jobs.query.details import read_or_warn
from psij_ext.jobs.query.identity import ask_again
from psij_ext.jobs.query.selection import Found, Selection
from psij_ext.schedulers.base import Place, Scheduler
from psij_ext.store import groups, manifest
from psij_ext.store.layout import marked_at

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
    def __init__(self, scheduler: Scheduler, selection: Selection, *, from_logs: bool) -> None:
        self._scheduler = scheduler
        self._jobs = scheduler.jobs
        self._workdir = scheduler.workdir
        self._selection = selection
        self._from_logs = from_logs
        self._found: dict[str, Record] = {}
        #: Of a group's jobs: those of which nothing can be found out.
        self.unknown_ids: list[str] = []

    def found(self) -> Found:
        """The oldest first. States and causes are yet to be selected by, since the work directory may correct them."""
        selection = self._selection
        # The queue comes first, so that a job which ends meanwhile is not missed.
        self._take(self._jobs.unfinished_or_unmade(selection.owner))
        batches = self._own_batches()
        if self._needs_history(batches):
            self._take(self._jobs.ended(selection.owner, selection.since))
        self._add_members(self._members(batches))
        return Found(sorted(self._candidates(), key=_order), self.unknown_ids)

    def in_steps(self, before: Place | None) -> Iterator[list[Record]]:
        """The same, from that place back. Each step has the next older jobs, and reads only as far as they need."""
        selection, jobs = self._selection, self._jobs
        if not before and selection.until:
            before = Place(selection.until)  # a job that ended before a time was submitted before it too
        batches = self._own_batches()
        members = self._members(batches)
        steps: Iterable[tuple[list[Record], Place | None]] = (
            jobs.in_steps(selection.owner, selection.since, before, selection.limit or _LARGE_STEP)
            if self._needs_history(batches)
            else [(jobs.unfinished_or_unmade(selection.owner), None)]
        )
        for records, floor in steps:
            self._take(records)
            self._add_members(self._take_members_near(members, floor, before))
            yield [r for r in self._candidates() if r.is_unanswered or is_between(floor, jobs.place(r), before)]
            before = min(floor, before) if floor and before else floor

    def _needs_history(self, batches: Sequence[str]) -> bool:
        selection, states = self._selection, self._selection.states
        wants_ended = not states or not set(states).isdisjoint((*State.FINAL, State.UNKNOWN))
        return wants_ended and (selection.since is not None or not (selection.group and batches))

    def _candidates(self) -> Iterator[Record]:
        return filter(self._selection._replace(states=(), causes=()).admits, self._found.values())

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
            return groups.batches_of(workdir, selection.group)
        since, file_name = selection.since or 0, self._scheduler.progress_reader().file_name
        folders = [f"{workdir.batches}/{mark}" for mark in sorted(workdir.host.names(workdir.batches))]
        older = {f"{folder}/{file_name}": folder for folder in folders if (marked_at(folder) or 0) < since}
        still_busy = [older[path] for path in workdir.host.changed_since(list(older), since)]
        return [*still_busy, *(folder for folder in folders if f"{folder}/{file_name}" not in older)]

    def _members(self, batches: Sequence[str]) -> Members:
        return {
            folder: dict(enumerate(self._ids_without_receipt(folder) if ids is None else ids))
            for folder, ids in zip(batches, self._workdir.receipts(batches))
        }

    def _add_members(self, members: Members) -> None:
        seen = {(os.path.basename(origin.batch), origin.member) for r in self._found.values() if (origin := r.origin)}
        missing: Members = {}
        for folder, ids in members.items():
            mark = os.path.basename(folder)
            if own := {member: native_id for member, native_id in ids.items() if (mark, member) not in seen}:
                missing[folder] = self._in_group(folder, own)
        sources = (self._ask_files, self._ask_scheduler) if self._from_logs else (self._ask_scheduler, self._ask_files)
        for ask in sources:
            missing = ask(missing)
        unknown_ids = [native_id for ids in missing.values() for native_id in ids.values() if self._selection.group]
        if unknown_ids:
            warn(
                f"{len(unknown_ids)} jobs of the group are not listed: the scheduler no longer knows them, "
                "or they were sent from a host that has another one"
            )
        self.unknown_ids += unknown_ids

    def _ids_without_receipt(self, folder: str) -> list[str]:
        """A submit was killed before it noted them, or is under way. The history shows them in any other listing."""
        stored = self._selection.group and self._is_from_here(folder) and manifest.read(self._workdir, folder)
        return self._scheduler.submitter().find(folder, stored["queue_name"]) if stored else []

    def _is_from_here(self, folder: str) -> bool:
        return os.path.dirname(folder) == self._workdir.batches

    def _ask_files(self, wanted: Members) -> Members:
        """Gives those that are left, as does the next."""
        left = {}
        for folder, members in wanted.items():
            ids, ends = list(members.values()), {}
            # From another submit host, an id that names no server may mean another job here.
            if ids and (self._is_from_here(folder) or self._jobs.server_of(ids[0])):
                with suppress(Unreadable):  # the scheduler may know
                    ends = self._jobs.logged_ends(folder, ids)
            self._take(ends[native_id] for native_id in ids if native_id in ends)
            left[folder] = {member: native_id for member, native_id in members.items() if native_id not in ends}
        return left

    def _ask_scheduler(self, wanted: Members) -> Members:
        known = {
            (folder, member): self._workdir.known_member(native_id, Origin(folder, member))
            for folder, members in wanted.items()
            for member, native_id in members.items()
        }
        left: Members = {}
        for (folder, member), answer in zip(known, ask_again(self._jobs, list(known.values()), brief=False)):
            if answer and ID_REUSED not in answer.native:
                self._take([answer])
            else:
                left.setdefault(folder, {})[member] = wanted[folder][member]
        return left

    def _in_group(self, folder: str, members: dict[int, str]) -> dict[int, str]:
        if not (group := self._selection.group):
            return members
        labels = manifest.labels(read_or_warn(partial(manifest.read, self._workdir), folder))
        return {member: key for member, key in members.items() if not (own := labels.get(member)) or own.group == group}
