"""Clears the files of ended jobs: by age after a submit, so that no daemon is needed, or when the user asks.

A batch goes in steps. After keep_days it is trimmed to its records and its results. It goes altogether once it has no
result left, and no group needs it to say that a job failed.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from psij_ext.core.errors import Error, Unreadable
from psij_ext.core.log import warn
from psij_ext.core.model import Origin, Record
from psij_ext.host import Host
from psij_ext.jobs.cleanup.batch_files import BatchFiles, prune
from psij_ext.jobs.query.answers import ask
from psij_ext.session import Session
from psij_ext.store import ledger, retention, upgrade
from psij_ext.store.batch import StoredBatch, dangling_entries, existing, folders_of_group, group_entries, read_batches
from psij_ext.store.directories import SentFiles
from psij_ext.store.layout import CLEANED, FORGOTTEN, MANIFEST, RECEIPT, RETENTION, Workdir, marked_at, survivors_folder
from psij_ext.store.retention import Retention

#: Bounds what one submit has to pay.
BATCHES_PER_PASS = 200
_LONGEST_PAUSE = 3600
_DAY = 86400
#: Two answers without a batch's jobs count together only if they are this close.
_EVIDENCE_LASTS = 7 * _DAY


class Cleaner:
    """Two may run at once: that only repeats some queries."""

    def __init__(self, session: Session) -> None:
        self._scheduler = session.scheduler
        self._workdir = session.workdir
        self._host = session.host
        self._settings = session.settings
        self._own_host = session.own_host
        self._clock = session.clock
        self._pause = min(_LONGEST_PAUSE, _first_span(retention.usual("", session.settings)))
        #: Spares each submit the reading of a file.
        self._next_look = 0.0

    def _retention(self, stored: StoredBatch) -> Retention:
        return stored.retention or retention.usual(stored.folder, self._settings)

    def _batch(self, stored: StoredBatch, kept: Retention) -> BatchFiles:
        return BatchFiles(stored, kept, self._scheduler.progress_file)

    # By age

    def run_if_due(self) -> None:
        """Never raises: the submit that it follows has succeeded."""
        now = self._clock.epoch()
        if now < self._next_look:
            return
        self._next_look = now + self._pause
        try:
            last_pass = self._workdir.read_json(f"{self._workdir.site_folder}/{CLEANED}")
            if not isinstance(last_pass, float) or abs(now - last_pass) >= self._pause:
                self._run(now)
        except Error as error:
            warn(f"old job files were not cleared: {error}")

    def _run(self, now: float) -> None:
        workdir = self._workdir
        workdir.write(workdir.site_folder, {CLEANED: repr(float(now))})
        # A clock that is fast would make everything look old, so the file server's must agree.
        now = min(now, self._host.modified_at(f"{workdir.site_folder}/{CLEANED}") + 1)
        cutoff = now - self._settings.keep_days * _DAY
        own_cutoff = cutoff - self._host.identity.clock_offset
        self._own_host.remove(_older(self._own_host, survivors_folder(self._own_host, self._settings), own_cutoff))
        self._remove_unused_tokens(now)

        kept = self._retentions(_older(self._host, workdir.batches, now))
        due = [folder for folder, own in kept.items() if _is_due(own, now)]
        # At random, or old batches that still run would stand in the way of the rest for ever.
        batches = self._ended({folder: kept[folder] for folder in _sample(due)}, now)
        cleared = []
        for batch in batches:
            with suppress(Error):  # it stays, and keeps no other from going
                if _clear_by_age(batch, now):
                    cleared.append(batch)
                batch.save()
        self._remove_spent(cleared)
        self._remove_stray_files({own.submit for own in kept.values()}, now, cutoff)
        self._host.remove(dangling_entries(workdir, _older(self._host, workdir.groups, min(cutoff, now - _DAY))))
        self._host.remove(_older(self._host, workdir.resubmits, min(cutoff, now - _DAY)))
        if cleared and len(due) > BATCHES_PER_PASS:  # the next submit goes on
            self._host.remove([f"{workdir.site_folder}/{CLEANED}"])
            self._next_look = 0

    def _retentions(self, folders: Sequence[str]) -> dict[str, Retention]:
        """A batch whose own cannot be read is left out."""
        kept = {}
        for folder, stored in read_batches(self._workdir, folders, RETENTION).items():
            with suppress(Unreadable):
                kept[folder] = self._retention(stored)
        return kept

    def _ended(self, due: Mapping[str, Retention], now: float) -> list[BatchFiles]:
        """Those of these batches whose jobs have all ended. One that cannot be read or asked about stays."""
        ended, unsure = [], []
        for folder, stored in read_batches(self._workdir, due, MANIFEST, RECEIPT).items():
            with suppress(Error):
                batch = self._batch(stored, kept := due[folder])
                if batch.ids is None and now - (marked_at(folder) or 0) >= _DAY:  # else its submit may be under way
                    batch.ids = self._scheduler.submitter().find(folder, batch.queue_name)
                if kept.ended is not None:
                    ended.append(batch)
                elif batch.ids is not None:
                    unsure.append(batch)
        known = [
            self._workdir.known_member(native_id, Origin(batch.folder, member))
            for batch in unsure
            for member, native_id in enumerate(batch.ids or ())
        ]
        records = iter(ask(self._scheduler.jobs, known, brief=True))
        for batch in unsure:
            own = [next(records).record for _ in batch.ids or ()]
            with suppress(Error):
                if self._has_ended(batch.folder, own, now):
                    batch.note_ends(dict(enumerate(own)))
                    ended.append(batch)
        return ended

    def _has_ended(self, folder: str, records: Sequence[Record | None], now: float) -> bool:
        """One odd answer must not cost a live job its files, so jobs count as forgotten only after two in a row."""
        if any(record and record.is_unanswered for record in records):
            return False
        if all(record and record.end_time for record in records):
            return True
        missed_at = self._workdir.read(f"{folder}/{FORGOTTEN}")
        if any(record and not record.ended for record in records):
            if missed_at is not None:
                self._host.remove([f"{folder}/{FORGOTTEN}"])
            return False
        if missed_at and missed_at.isdecimal() and now - int(missed_at) < _EVIDENCE_LASTS:
            return True
        self._workdir.write(folder, {FORGOTTEN: str(int(now))})
        return False

    def _remove_stray_files(self, in_use: Collection[str | None], now: float, cutoff: float) -> None:
        """Sent files whose batches are gone. With none so far, they may still be on their way."""
        home = self._workdir.directories
        paths = [f"{home}/{name}" for name in self._host.names(home) if name not in in_use]
        young = set(self._host.changed_since(paths, int(cutoff) + 1))
        of_today = set(self._host.changed_since(paths, int(now - _DAY)))
        for path in _sample([path for path in paths if path not in young]):
            sent = SentFiles(self._workdir, os.path.basename(path))
            with suppress(Error):
                if sent.batches():
                    if not sent.are_in_use() and not prune(self._host, sent, sent.private_folders()):
                        sent.remove([sent.root])
                elif path not in of_today:
                    sent.remove([sent.root])

    def _remove_unused_tokens(self, now: float) -> None:
        """A submit that was refused leaves its lock, or an empty ledger."""
        workdir = self._workdir
        names = self._host.names(workdir.tokens)
        sizes = self._host.sizes([f"{workdir.tokens}/{name}" for name in names], strict=False)
        unused = [name for name, size in zip(names, sizes) if size == len(upgrade.EMPTY_LEDGER)]
        lone = {f"{name}.json" for name in self._host.names(workdir.locks) if len(name) == 64}.difference(names)
        recent = set(self._host.changed_since([workdir.lock_path(name) for name in lone], int(now - _DAY)))
        unused += [name for name in lone if workdir.lock_path(name) not in recent]
        notes = map(os.path.basename, _older(self._host, workdir.calls, now - _DAY))
        unused += {ledger.file_name(token) for token in notes}.difference(names, unused)
        if unused:
            _remove_ledgers(workdir, unused[:BATCHES_PER_PASS])

    # When the user asks

    def clean(self, records: Sequence[Record], *, dry_run: bool) -> list[int]:
        """For ended jobs. Gives the bytes that each had, where the last of a batch counts what its jobs share."""
        batches, members = self._batches_of(records)
        whole = [b for b in batches if b.programs <= {*members[b.folder], *b.retention.cleared}]
        sizes = self._measure(batches, whole, members)
        if not dry_run:
            for batch in batches:
                batch.note_failures(members[batch.folder])
                batch.clear_members(members[batch.folder])
                if batch in whole:
                    batch.trim()
                    batch.retention = batch.retention._replace(ended=batch.retention.ended or 0, next_look=0)
                batch.save()
            self._remove_spent(whole)
        return [sizes.get(record.origin, 0) if record.origin else 0 for record in records]

    def trim(self, records: Sequence[Record]) -> None:
        """For all the jobs of some batches that have ended. Their results stay, and for keep_days their output."""
        batches, members = self._batches_of(records)
        for batch in batches:
            batch.note_ends(members[batch.folder])
            batch.trim(keeps_output=True)
            batch.save()
        self._remove_spent(batches)

    def _batches_of(self, records: Sequence[Record]) -> tuple[list[BatchFiles], dict[str, dict[int, Record | None]]]:
        """Also gives the records by their batch's folder, and then by member."""
        members: dict[str, dict[int, Record | None]] = {}
        for record in records:
            if origin := self._workdir.own_origin(record):
                members.setdefault(origin.batch, {})[origin.member] = record
        stored = read_batches(self._workdir, members, MANIFEST, RECEIPT, RETENTION).values()
        return [self._batch(one, self._retention(one)) for one in stored if one.labels], members

    def _measure(
        self, batches: Sequence[BatchFiles], whole: Sequence[BatchFiles], members: dict[str, dict[int, Record | None]]
    ) -> dict[Origin, int]:
        owners = {
            path: Origin(batch.folder, member)
            for batch in batches
            for member in members[batch.folder]
            for path in batch.paths_of(member)
        }
        leaving = {batch.folder for batch in whole}
        for batch in whole:
            for path in (*batch.shared_files(), *batch.unwanted_originals(leaving)):
                owners[path] = Origin(batch.folder, max(members[batch.folder]))
        sizes: dict[Origin, int] = {}
        for path, size in self._host.bytes_under(list(owners)).items():
            sizes[owners[path]] = sizes.get(owners[path], 0) + size
        return sizes

    # The last step of both

    def _remove_spent(self, batches: Sequence[BatchFiles]) -> None:
        spent = [batch for batch in batches if batch.retention.is_spent and not self._is_needed_by_group(batch)]
        if not spent:
            return
        submitter = self._scheduler.submitter()
        paths = [batch.folder for batch in spent]
        for batch in spent:
            paths += group_entries(batch.workdir, batch.folder, (label.group for label in batch.labels.values()))
            with suppress(Error):
                paths += submitter.leftovers(batch.folder, batch.ids or ())
        self._host.remove(paths)
        for batch in {batch.ledger_name: batch for batch in spent}.values():
            with suppress(Error):
                if batch.sent and not (batch.sent.are_in_use() or batch.sent.private_folders()):
                    batch.sent.remove([batch.sent.root])
                if batch.ledger_name and self._host.sizes([f"{batch.workdir.tokens}/{batch.ledger_name}"])[0] >= 0:
                    _remove_ledgers(batch.workdir, [batch.ledger_name])

    def _is_needed_by_group(self, batch: BatchFiles) -> bool:
        """Without the record of a job that failed, the rest of its group would read as a success."""
        workdir = batch.workdir
        try:
            others = [folder for group in batch.groups_with_failures() for folder in folders_of_group(workdir, group)]
            present = read_batches(workdir, existing(workdir, others), RETENTION).values()
            return not all(one.retention and one.retention.is_spent for one in present)
        except Error:
            return True


def _first_span(kept: Retention) -> float:
    """Seconds from the end of a batch to the first thing that clean-up does."""
    return _DAY * min(days for days in (kept.keep_days, kept.keep_results_days) if days is not None)


def _is_due(kept: Retention, now: float) -> bool:
    return kept.next_look is not None and now >= max(kept.next_look, (marked_at(kept.mark) or 0) + _first_span(kept))


def _clear_by_age(batch: BatchFiles, now: float) -> bool:
    """Says whether anything was due."""
    kept = batch.retention
    own_files_go = (kept.ended or 0) + kept.keep_days * _DAY
    results_go = None if kept.keep_results_days is None else (kept.ended or 0) + kept.keep_results_days * _DAY
    are_results_due = results_go is not None and now >= results_go
    if are_results_due:
        batch.clear_members(batch.labels)
    if now >= own_files_go:
        batch.trim()
    next_look = min((moment for moment in (own_files_go, results_go) if moment and moment > now), default=None)
    if batch.retention.is_spent:  # if it stays, that is for its group
        next_look = now + min(_DAY, _first_span(kept))
    batch.retention = batch.retention._replace(next_look=next_look)
    return are_results_due or now >= own_files_go


def _remove_ledgers(workdir: Workdir, names: Sequence[str]) -> None:
    """Each goes with the last of its batches, and takes along its note on calls."""
    host = workdir.host
    notes = {ledger.file_name(token): [f"{workdir.calls}/{token}"] for token in host.names(workdir.calls)}
    for name in names:
        path = f"{workdir.tokens}/{name}"
        # A token that is in use, or damaged, stays.
        with suppress(Error), workdir.lock(name, 0, Error("it is in use")):
            if all(size < 0 for size in host.sizes(ledger.batch_folders(host, path))):
                host.remove([path, workdir.lock_path(name), *notes.get(name, ())])


def _sample(paths: list[str]) -> list[str]:
    if len(paths) <= BATCHES_PER_PASS:
        return paths
    import random

    return random.sample(paths, BATCHES_PER_PASS)


def _older(host: Host, folder: str, cutoff: float) -> list[str]:
    """The paths in this folder whose marks are that old."""
    times = {name: marked_at(name) for name in host.names(folder)}
    return [f"{folder}/{name}" for name, marked in times.items() if marked and marked <= cutoff]
