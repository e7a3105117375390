"""Finds jobs by id, owner and state, and adds what only the work directory knows of them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from psij_ext.errors import BadInput
from psij_ext.model import Record, State
from psij_ext.schedulers.base import Jobs, Scheduler
from psij_ext.workdir import manifest
from psij_ext.workdir.layout import Workdir


class Selection(NamedTuple):
    """Which jobs a call is about. Its parts intersect."""

    #: Checked ids. None selects among the unfinished jobs.
    ids: Sequence[str] | None = None
    owner: str | None = None
    states: Collection[str] = ()

    def admits(self, record: Record) -> bool:
        return self.owner in (None, record.owner) and (not self.states or record.current_state in self.states)


class Found(NamedTuple):
    #: In the order of the ids, if there were any.
    records: list[Record]
    unknown_ids: list[str]


def find_jobs(scheduler: Scheduler, selection: Selection) -> Found:
    if selection.ids is None:
        records, unknown_ids = scheduler.jobs.unfinished(selection.owner), []
    else:
        ids = list(dict.fromkeys(selection.ids))
        answers = scheduler.jobs.lookup(ids)
        records = [record for native_id in ids for record in answers.get(native_id, ())]
        records = with_manifests(scheduler.workdir, with_notes(scheduler.workdir, records))
        unknown_ids = [native_id for native_id in ids if native_id not in answers]
    return Found([record for record in records if selection.admits(record)], unknown_ids)


def single_id(jobs: Jobs, given: str) -> str:
    """The id of the one job that this text names. Raises BadInput if it stands for several."""
    native_id = jobs.check_id(given.strip())
    if jobs.names_one_job(native_id):
        return native_id
    members = jobs.lookup([native_id], brief=True).get(native_id, [])
    if len(members) > 1:
        raise BadInput(f"{given} stands for {len(members)} jobs: name one, such as {members[0].native_id}")
    return members[0].native_id if members else native_id


def with_notes(workdir: Workdir, records: Sequence[Record]) -> list[Record]:
    """Adds the wrapper's or the watcher's own account of a bad end."""
    notes: dict[str, dict[str, str]] = {}
    explained = []
    for record in records:
        if record.current_state in (State.FAILED, State.CANCELED) and (origin := workdir.own_origin(record)):
            if origin.batch not in notes:
                notes[origin.batch] = workdir.notes(origin.batch)
            if record.current_state == State.CANCELED:
                record = record._replace(reason=notes[origin.batch].get(f"id:{record.native_id}", record.reason))
            elif record.exit_code and (cause := notes[origin.batch].get(str(origin.member))):
                record = record._replace(reason=f"{cause} The job exited with code {record.exit_code}.")
        explained.append(record)
    return explained


def with_manifests(workdir: Workdir, records: Sequence[Record]) -> list[Record]:
    """Adds the arguments and stream paths, which the scheduler never saw."""
    manifests = {}
    detailed = []
    for record in records:
        if origin := workdir.own_origin(record):
            if origin.batch not in manifests:
                manifests[origin.batch] = manifest.read(workdir, origin.batch)
            if member := manifest.member(manifests[origin.batch], origin.member):
                record = record._replace(
                    arguments=list(member["arguments"]),
                    stdout_path=member["stdout_path"],
                    stderr_path=member["stderr_path"],
                )
        detailed.append(record)
    return detailed
