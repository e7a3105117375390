"""Adds to records what only the work directory knows of their jobs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, TypeVar

from psij_ext.core.errors import Unreadable
from psij_ext.core.log import warn
from psij_ext.core.model import RESENT_AS, SUCCESSOR_CLEARED, Cause, Record, State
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


def with_paths(workdir: Workdir, record: Record, earlier: Record) -> Record:
    """A follower's record lacks the output paths, which change only if they hold an id that has changed."""
    record = record._replace(stdout_path=earlier.stdout_path, stderr_path=earlier.stderr_path)
    return with_manifests(workdir, [record])[0] if record.ended else record
