"""Lists jobs that have ended together with those that have not, at a cost that follows what is listed.

A scheduler's history is large, may be cut short, and knows nothing of groups. So the work directory names the user's
own jobs, and the history is searched only by time, or for a group that the work directory does not have.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

from psij_ext.errors import Unreadable
from psij_ext.log import warn
from psij_ext.model import ID_REUSED, Origin, Record, State, iso_time, unanswered
from psij_ext.operations.find import Selection, unfinished
from psij_ext.operations.identity import ask_again
from psij_ext.schedulers.base import Scheduler
from psij_ext.workdir import groups, label, manifest
from psij_ext.workdir.layout import marked_at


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

    def records(self) -> list[Record]:
        """The oldest first. States and causes are yet to be selected by, since the work directory may correct them."""
        selection, states = self._selection, self._selection.states
        # The queue comes first, so that a job which ends meanwhile is not missed.
        self._take(unfinished(self._jobs, selection.owner))
        if not states or not set(states).isdisjoint((*State.FINAL, State.UNKNOWN)):
            self._add_ended()
        elif selection.group:
            self._add_members(self._own_batches())  # they may be on another server
        return sorted(filter(selection._replace(states=(), causes=()).admits, self._found.values()), key=_order)

    def _add_ended(self) -> None:
        selection, batches = self._selection, self._own_batches()
        if selection.since is not None or not (selection.group and batches):
            self._take(self._jobs.ended(selection.owner, selection.since))
        self._add_members(batches)

    def _take(self, records: Iterable[Record]) -> None:
        """A later word on a job replaces an earlier one. Of two jobs with one id, the newer stays."""
        for record in records:
            held = self._found.get(record.native_id)
            if not held or self._jobs.is_same_job(held, record) or _order(record) > _order(held):
                self._found[record.native_id] = record

    def _own_batches(self) -> list[str]:
        selection, workdir = self._selection, self._workdir
        if selection.owner not in (None, workdir.host.identity.user):
            return []
        if selection.group:
            return groups.batches_of(workdir, selection.group)
        marks = (
            mark for mark in workdir.host.names(workdir.batches) if (marked_at(mark) or 0) >= (selection.since or 0)
        )
        return [f"{workdir.batches}/{mark}" for mark in sorted(marks)]

    def _add_members(self, batches: Sequence[str]) -> None:
        seen = {(os.path.basename(origin.batch), origin.member) for r in self._found.values() if (origin := r.origin)}
        to_ask: list[Record] = []
        for folder, ids in zip(batches, self._workdir.receipts(batches)):
            members = enumerate(self._ids_without_receipt(folder) if ids is None else ids)
            mark = os.path.basename(folder)
            if missing := {member: native_id for member, native_id in members if (mark, member) not in seen}:
                to_ask += self._left_after_files(folder, missing)
        answers = ask_again(self._jobs, to_ask, brief=False)
        known = [answer for answer in answers if answer and ID_REUSED not in answer.native]
        self._take(known)
        if self._selection.group and len(known) < len(answers):
            warn(
                f"{len(answers) - len(known)} jobs of the group are left out: the scheduler no longer knows them, "
                "or they were sent from a host that has another one"
            )

    def _ids_without_receipt(self, folder: str) -> list[str]:
        """A submit was killed before it noted them, or is under way. The history shows them in any other listing."""
        stored = self._selection.group and self._is_from_here(folder) and manifest.read(self._workdir, folder)
        return self._scheduler.submitter().find(folder, stored["queue_name"]) if stored else []

    def _is_from_here(self, folder: str) -> bool:
        """An id from another submit host may mean another job here, so only the scheduler can vouch for it."""
        return os.path.dirname(folder) == self._workdir.batches

    def _left_after_files(self, folder: str, members: dict[int, str]) -> list[Record]:
        """Takes the ends that the batch's files tell of, and gives what is known of its other jobs."""
        try:
            members = self._in_group(folder, members)
            may_read = members and self._from_logs and self._is_from_here(folder)
            ends = self._jobs.logged_ends(folder, list(members.values())) if may_read else {}
        except Unreadable as error:
            warn(f"some jobs are UNKNOWN: {error}")
            self._take(unanswered(native_id, error) for native_id in members.values() if native_id not in self._found)
            return []
        self._take(ends[native_id] for native_id in members.values() if native_id in ends)
        owner, submitted = self._workdir.host.identity.user, iso_time(marked_at(folder))
        return [
            Record(
                native_id,
                State.UNKNOWN,
                owner=owner,
                submission_time=submitted,
                native=Origin(folder, member).native_fields(),
            )
            for member, native_id in members.items()
            if native_id not in ends
        ]

    def _in_group(self, folder: str, members: dict[int, str]) -> dict[int, str]:
        if not (group := self._selection.group):
            return members
        stored = manifest.read(self._workdir, folder)
        labels = {
            number: label.decode(member["label"]) for number, member in enumerate(stored["jobs"] if stored else ())
        }
        return {member: key for member, key in members.items() if not (own := labels.get(member)) or own.group == group}
