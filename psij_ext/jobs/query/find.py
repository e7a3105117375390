"""Finds jobs by id and in the queue, and adds what only the work directory knows of them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Callable, NamedTuple, TypeVar

from psij_ext.core.errors import BadInput, Unreadable
from psij_ext.core.log import warn
from psij_ext.core.model import RESENT_AS, SUCCESSOR_CLEARED, Cause, Record, State, iso_time
from psij_ext.jobs.query.identity import ask_again, require_answers
from psij_ext.schedulers.base import Jobs
from psij_ext.store import manifest
from psij_ext.store.layout import Workdir

T = TypeVar("T")

#: By the start of a wrapper's note. Any other note says why the program could not start.
_CAUSES_OF_NOTES = {
    "post_launch": Cause.EXIT,
    "Its results": Cause.EXIT,
    "It was stopped": Cause.PREEMPTED,
    "It was released": Cause.DEPENDENCY,
}


class Selection(NamedTuple):
    """Which jobs a call is about. Its parts intersect."""

    #: Checked ids. None selects among the unfinished jobs, and with `with_ended` among all.
    ids: Sequence[str] | None = None
    owner: str | None = None
    states: Collection[str] = ()
    group: str | None = None
    #: A pattern, as for file names.
    name: str | None = None
    causes: Collection[str] = ()
    #: Jobs that ended before this time are left out.
    since: int | None = None
    with_ended: bool = False
    #: Only jobs that ended before this time are taken.
    until: int | None = None
    #: For a page, which has the newest first: how many it has at most, and the last id of the page before.
    limit: int | None = None
    before: str | None = None
    #: An id of another user's job than the owner's counts as unknown.
    hides_others: bool = False

    @property
    def is_page(self) -> bool:
        return bool(self.limit or self.before)

    @property
    def is_by_id_alone(self) -> bool:
        return not any(self._replace(ids=None))

    def hides(self, record: Record) -> bool:
        return self.hides_others and not record.is_unanswered and record.owner != self.owner

    @property
    def needs_full_records(self) -> bool:
        return bool(self.group or self.name or self.causes or self.with_ended)

    def admits(self, record: Record) -> bool:
        if record.is_unanswered:
            return True  # left out, it would read as a job that does not match
        return (
            self.owner in (None, record.owner)
            and (not self.states or record.current_state in self.states)
            and self.group in (None, record.group)
            and (not self.causes or record.cause in self.causes)
            and not (self.since and record.end_time and record.end_time < (iso_time(self.since) or ""))
            and (self.until is None or bool(record.end_time and record.end_time < (iso_time(self.until) or "")))
            and (self.name is None or _has_name(record, self.name))
        )


def _has_name(record: Record, pattern: str) -> bool:
    from fnmatch import fnmatchcase

    return record.name == pattern or fnmatchcase(record.name or "", pattern)


class Found(NamedTuple):
    #: In the order of the ids, if there were any.
    records: list[Record]
    unknown_ids: list[str]


def select(jobs: Jobs, selection: Selection, *, with_unmade: bool = False) -> Found:
    """The scheduler's own records, not yet narrowed by the other parts of the selection."""
    if selection.ids is None:
        return Found((jobs.unfinished_or_unmade if with_unmade else jobs.unfinished)(selection.owner), [])
    ids = list(dict.fromkeys(selection.ids))
    answers = visible(jobs.lookup(ids), selection)
    records = [record for native_id in ids for record in answers.get(native_id, ())]
    unknown_ids = [native_id for native_id in ids if native_id not in answers]
    if not unknown_ids:
        _require_some_answer(records)
    return Found(records, unknown_ids)


def visible(answers: dict[str, list[Record]], selection: Selection) -> dict[str, list[Record]]:
    if not selection.hides_others:
        return answers
    return {native_id: records for native_id, records in answers.items() if not any(map(selection.hides, records))}


def present_records(jobs: Jobs, known: Sequence[Record]) -> list[Record | None]:
    records = ask_again(jobs, known, brief=False)
    if all(records):
        _require_some_answer([record for record in records if record])
    return records


def _require_some_answer(records: Sequence[Record]) -> None:
    if all(record.is_unanswered for record in records):
        require_answers(records)
    for reason in dict.fromkeys(record.reason for record in records if record.is_unanswered):
        warn(f"some jobs are UNKNOWN, as the scheduler could not be asked about them: {reason}")


def single_id(jobs: Jobs, given: str) -> str:
    """The id of the one job that this text names. Raises BadInput if it stands for several."""
    native_id = jobs.check_id(given.strip())
    if jobs.names_one_job(native_id):
        return native_id
    members = jobs.lookup([native_id], brief=True).get(native_id, [])
    require_answers(members)
    if len(members) > 1:
        raise BadInput(f"{given} stands for {len(members)} jobs: name one, such as {members[0].native_id}")
    return members[0].native_id if members else native_id


def read_or_warn(read: Callable[[str], T], folder: str) -> T | None:
    """For details: one batch's unreadable file must not hide the state of any job."""
    try:
        return read(folder)
    except Unreadable as error:
        warn(f"some details of a job are left out: {error}")
        return None


def with_notes(workdir: Workdir, records: Sequence[Record]) -> list[Record]:
    """Adds the wrapper's or the watcher's own account of a bad end."""
    bad_ends = (State.FAILED, State.CANCELED)
    origins = [workdir.own_origin(record) if record.current_state in bad_ends else None for record in records]
    members: dict[str, list[int]] = {}
    for batch, member in filter(None, origins):
        members.setdefault(batch, []).append(member)
    notes = {batch: read_or_warn(lambda folder: workdir.notes(folder, members[folder]), batch) for batch in members}
    return [
        _with_note(record, origin.member, notes[origin.batch] or {}) if origin else record
        for record, origin in zip(records, origins)
    ]


def _with_note(record: Record, member: int, notes: dict[str, str]) -> Record:
    if record.current_state == State.CANCELED:
        if note := notes.get(f"id:{record.native_id}"):
            return record._replace(reason=note, cause=Cause.DEPENDENCY)
    elif record.exit_code and (note := notes.get(str(member))):
        reason = f"{note} The job exited with code {record.exit_code}."
        return record._replace(reason=reason, cause=_cause_of_note(note))
    return record


def _cause_of_note(note: str) -> str:
    return next((cause for start, cause in _CAUSES_OF_NOTES.items() if note.startswith(start)), Cause.START)


def with_successors(workdir: Workdir, records: Sequence[Record]) -> list[Record]:
    """Marks those that have been sent again."""
    from psij_ext.store import resent

    origins = [workdir.own_origin(record) if record.ended else None for record in records]
    try:
        found = resent.read(workdir, (origin.batch for origin in origins if origin))
        folders = list({successor.origin.batch for successor in found.values()})
        gone = {folder for folder, size in zip(folders, workdir.host.sizes(folders)) if size < 0} if folders else ()
    except Unreadable as error:
        warn(f"some details of a job are left out: {error}")
        return list(records)
    marks = {
        origin: {RESENT_AS: native_id, **({SUCCESSOR_CLEARED: True} if place.batch in gone else {})}
        for origin, (native_id, place) in found.items()
    }
    return [
        record._replace(native={**record.native, **marks[origin]}) if origin in marks else record
        for record, origin in zip(records, origins)
    ]


def with_manifests(workdir: Workdir, records: Sequence[Record]) -> list[Record]:
    """Adds the arguments and stream paths, which the scheduler never saw."""
    manifests = {}
    detailed = []
    for record in records:
        if origin := workdir.own_origin(record):
            if origin.batch not in manifests:
                manifests[origin.batch] = read_or_warn(lambda folder: manifest.read(workdir, folder), origin.batch)
            stored = manifests[origin.batch]
            if stored and (member := manifest.member(stored, origin.member)):
                record = record._replace(arguments=manifest.arguments(stored, origin.member))
                record = record.with_paths(member["stdout_path"], member["stderr_path"])
        detailed.append(record)
    return detailed
