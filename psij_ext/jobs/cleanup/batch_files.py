"""Tells what in a batch is psij-ext's own, what is a record of its jobs, and what is a result; and deletes each."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from psij_ext.core.model import Origin, Record, State, epoch_of
from psij_ext.host import Host
from psij_ext.store.batch import StoredBatch
from psij_ext.store.directories import SentFiles, in_private_folders
from psij_ext.store.layout import (
    MANIFEST,
    NOTES,
    RECEIPT,
    RESENT,
    RETENTION,
    RETURNED_NOTES,
    SPECS,
    TALLY,
    marked_at,
    submit_name,
)
from psij_ext.store.retention import Retention

#: With the progress file and the tallies, these are what it takes to find a job and say how it ended.
_RECORDS = (MANIFEST, RECEIPT, RETENTION, RESENT, NOTES, RETURNED_NOTES)
_IS_STREAM = re.compile(r"[0-9]+\.(out|err)").fullmatch


class BatchFiles:
    def __init__(self, stored: StoredBatch, kept: Retention, progress_file: str) -> None:
        self._stored, self.folder = stored, stored.folder
        self.workdir, self._host = stored.workdir.of_batch(stored.folder), stored.workdir.host
        self._progress_file = progress_file
        self.labels, self.ids = stored.labels, stored.ids
        #: The members that have output of their own, which a pack has not.
        self.programs = {member for member, label in self.labels.items() if not label.pack_size}
        self.queue_name, self.ledger_name = stored.queue_name, stored.ledger_name
        name = self.ledger_name and submit_name(self.ledger_name)
        has_sent = name and self._host.sizes([SentFiles(self.workdir, name).root])[0] >= 0
        self.sent = SentFiles(self.workdir, name) if name and has_sent else None
        self.retention = kept._replace(submit=name)

    def save(self) -> None:
        self._stored.write_retention(self.retention)

    def note_ends(self, records: Mapping[int, Record | None]) -> None:
        """By member, with None for a job that the scheduler has forgotten."""
        ends = [epoch_of(record.end_time) for record in records.values() if record]
        self.retention = self.retention._replace(ended=max([marked_at(self.folder) or 0, *ends]))
        self.note_failures(records)

    def note_failures(self, records: Mapping[int, Record | None]) -> None:
        failed = [member for member, record in records.items() if record and record.current_state != State.COMPLETED]
        failed = [member for member in failed if member in self.labels and self.labels[member].group]
        self.retention = self.retention._replace(failed=sorted({*self.retention.failed, *failed}))

    def groups_with_failures(self) -> set[str]:
        """A job that was sent again is answered for by its successor."""
        successors = self._stored.successors if self.retention.failed else {}
        left = (member for member in self.retention.failed if Origin(self.folder, member) not in successors)
        return {group for member in left if member in self.labels and (group := self.labels[member].group)}

    def _private_folders(self, members: Iterable[int]) -> list[str]:
        directories = (self.labels[member].directory or "" for member in members if member in self.programs)
        return [directory for directory in directories if self.sent and self.sent.is_private(directory)]

    def _streams(self, member: int) -> list[str]:
        return [f"{self.folder}/{member}.out", f"{self.folder}/{member}.err"]

    def paths_of(self, member: int) -> list[str]:
        return [*self._streams(member), *self._private_folders([member])]

    def shared_files(self) -> list[str]:
        return [f"{self.folder}/{name}" for name in self._host.names(self.folder) if not _IS_STREAM(name)]

    def unwanted_originals(self, leaving: Collection[str]) -> list[str]:
        """The files as they were sent, unless another batch of the submit than these could be sent again."""
        if not self.sent:
            return []
        specs = [f"{folder}/{SPECS}" for folder in self.sent.batches() if folder not in leaving]
        return [] if any(size >= 0 for size in self._host.sizes(specs)) else self.sent.originals()

    def clear_members(self, members: Collection[int]) -> None:
        """Deletes their output and their private folders, results too."""
        self.retention = self.retention._replace(cleared=sorted({*self.retention.cleared, *members}))
        self._host.remove([path for member in members for path in self._streams(member)])
        if self.sent:
            self.sent.remove(self._private_folders(members))

    def trim(self, *, keeps_output: bool = False) -> None:
        """Deletes all but its records and its results."""
        names = [
            n
            for n in self._host.names(self.folder)
            if n not in _RECORDS and not n.endswith((self._progress_file, TALLY))
        ]
        keeps_output |= self.retention.output_is_result
        streams = [f"{self.folder}/{name}" for name in names if _IS_STREAM(name) and keeps_output]
        results = {path for path, size in zip(streams, self._host.sizes(streams)) if size > 0}
        has_results = bool(results)
        if self.sent:
            has_results |= prune(self._host, self.sent, self._private_folders(self.labels))
            self.sent.remove(self.unwanted_originals([self.folder]))
        self._host.remove([path for name in names if (path := f"{self.folder}/{name}") not in results])
        self.retention = self.retention._replace(is_trimmed=True, is_spent=not has_results)


def prune(host: Host, sent: SentFiles, folders: Sequence[str]) -> bool:
    """Deletes from private folders what is as it was sent, or as it was fetched. Says whether anything is left."""
    if not folders:
        return False
    from psij_ext.jobs.files import copying  # most submits send no files

    as_sent, fetched = in_private_folders(host, [sent]), sent.fetched()
    found = copying.stamps_in(host, folders)
    copies = {
        folder: [
            n for n, stamp in files.items() if stamp in (as_sent.get(folder, {}).get(n), fetched.get(folder, {}).get(n))
        ]
        for folder, files in found.items()
    }
    mixed = [folder for folder in found if len(copies[folder]) < len(found[folder])]
    sent.remove(sorted(found.keys() - set(mixed)))
    host.remove([f"{folder}/{name}" for folder in mixed for name in copies[folder]])
    sent.remove_empty_folders(mixed)
    return bool(mixed)
