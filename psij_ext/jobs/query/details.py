"""Adds to records what only the work directory knows of their jobs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from psij_ext.core.errors import Unreadable
from psij_ext.core.log import warn
from psij_ext.core.model import RESENT_AS, SUCCESSOR_CLEARED, Origin, Record, State
from psij_ext.jobs.query.selection import Selection
from psij_ext.store.batch import Note, StoredBatch, Successor, existing, note_reader, read_batches, successors_in
from psij_ext.store.layout import MANIFEST, RESENT, Workdir


@contextmanager
def _unless_unreadable() -> Iterator[None]:
    """For details: one batch's unreadable file must not hide the state of any job."""
    try:
        yield
    except Unreadable as error:
        warn(f"some details of a job are left out: {error}")


def has_manifest(batch: StoredBatch) -> bool:
    with _unless_unreadable():
        return bool(batch.manifest)
    return False


def with_notes(workdir: Workdir, records: Sequence[Record]) -> list[Record]:
    """Adds the wrapper's or the watcher's own account of a bad end."""
    bad_ends = (State.FAILED, State.CANCELED)
    origins = [workdir.own_origin(record) if record.current_state in bad_ends else None for record in records]
    members: dict[str, list[int]] = {}
    for batch, member in filter(None, origins):
        members.setdefault(batch, []).append(member)
    if not members:
        return list(records)
    notes: dict[str, dict[str, Note]] = {}
    read = note_reader(workdir, members)
    for batch in members:
        with _unless_unreadable():
            notes[batch] = read(batch)
    return [
        _with_note(record, origin.member, notes.get(origin.batch, {})) if origin else record
        for record, origin in zip(records, origins)
    ]


def _with_note(record: Record, member: int, notes: dict[str, Note]) -> Record:
    if record.current_state == State.CANCELED:
        if note := notes.get(f"id:{record.native_id}"):
            return record._replace(reason=note.words, cause=note.cause)
    elif record.exit_code and (note := notes.get(str(member))) and note.words:
        return record._replace(reason=f"{note.words} The job exited with code {record.exit_code}.", cause=note.cause)
    return record


def with_member(record: Record, batch: StoredBatch, number: int) -> Record:
    if not (member := batch.member(number)):
        return record
    record = record._replace(arguments=batch.arguments(member), cells=member.get("cells"))
    return record.with_paths(member["stdout_path"], member["stderr_path"])


def with_stored(workdir: Workdir, records: Sequence[Record], *, marks_resent: bool = False) -> list[Record]:
    """Adds what the scheduler never saw: the arguments, the stream paths, the cells, and the job's successor."""
    origins = list(map(workdir.own_origin, records))
    # A row of a pack was made from its manifest.
    unread = {origin.batch for record, origin in zip(records, origins) if origin and not record.is_row_of_pack}
    names = (MANIFEST, RESENT) if unread else (RESENT,)
    stored = read_batches(workdir, (origin.batch for origin in origins if origin), *names)
    batches = {folder: stored[folder] for folder in unread if has_manifest(stored[folder])}
    successors: dict[Origin, Successor] = {}
    for batch in stored.values():
        with _unless_unreadable():
            successors.update(batch.successors)
    marks = _marks(workdir, successors) if marks_resent else {}
    detailed = []
    for record, origin in zip(records, origins):
        if origin and origin.batch in batches:
            record = with_member(record, batches[origin.batch], origin.member)
        if origin and origin in successors and record.ended:
            native = {**record.native, **marks.get(origin, {})}
            record = record._replace(resent_as=successors[origin].native_id, native=native)
        detailed.append(record)
    return detailed


def _marks(workdir: Workdir, successors: Mapping[Origin, Successor]) -> dict[Origin, dict[str, object]]:
    """What goes under `native`."""
    with _unless_unreadable():
        present = existing(workdir, {successor.origin.batch for successor in successors.values()})
        return {
            old: {RESENT_AS: native_id, **({} if place.batch in present else {SUCCESSOR_CLEARED: True})}
            for old, (native_id, place) in successors.items()
        }
    return {}


def superseded(workdir: Workdir, records: Sequence[Record], selection: Selection) -> set[str]:
    """The keys of those whose successors the same group and name would choose, or did before they were cleared."""
    resent = {record.origin: record for record in records if record.resent_as and record.origin}
    by_label = Selection(group=selection.group, name=selection.name)
    if not any(by_label):
        return {record.key for record in resent.values()}
    found = successors_in(workdir, (origin.batch for origin in resent))
    places = {old: successor.origin for old, successor in found.items() if old in resent}
    batches = read_batches(workdir, (place.batch for place in places.values()), MANIFEST)
    labels = {old: batches[batch].labels.get(member) for old, (batch, member) in places.items()}
    return {
        resent[old].key
        for old, label in labels.items()
        if not label or by_label.admits(resent[old]._replace(group=label.group, name=label.name))
    }


def with_paths(workdir: Workdir, record: Record, earlier: Record) -> Record:
    """A follower's record lacks the output paths, which change only if they hold an id that has changed."""
    record = record._replace(stdout_path=earlier.stdout_path, stderr_path=earlier.stderr_path)
    return with_stored(workdir, [record])[0] if record.ended else record
