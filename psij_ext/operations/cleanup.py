"""Clears the files of jobs that ended long ago. Submits call it, so no daemon is needed."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from psij_ext.clock import Clock
from psij_ext.errors import Error
from psij_ext.host import Host, OwnHost
from psij_ext.inputs.settings import Settings
from psij_ext.log import warn
from psij_ext.model import Origin, Record, iso_time
from psij_ext.operations.identity import ask_again, known_member
from psij_ext.schedulers.base import Scheduler
from psij_ext.workdir import groups, ledger, manifest
from psij_ext.workdir.directories import PrivateFolders
from psij_ext.workdir.layout import CLEANED, FORGOTTEN, lock_path, marked_at, survivors_folder

#: Bounds what one submit has to pay.
BATCHES_PER_PASS = 200
_LONGEST_PAUSE = 3600
_DAY = 86400


class _OldBatch(NamedTuple):
    folder: str
    ids: list[str]
    ledger_name: str | None


class Cleaner:
    """Two may run at once: that only repeats some queries. `clock` must tell the time of the scheduler's host."""

    def __init__(self, scheduler: Scheduler, settings: Settings, own_host: OwnHost, clock: Clock) -> None:
        self._scheduler = scheduler
        self._workdir = scheduler.workdir
        self._host = scheduler.workdir.host
        self._settings = settings
        self._own_host = own_host
        self._clock = clock
        self._keep_seconds = settings.keep_days * _DAY
        self._pause = min(_LONGEST_PAUSE, self._keep_seconds)
        #: Spares each submit the reading of a file.
        self._next_look = 0.0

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
        cutoff = now - self._keep_seconds
        own_cutoff = cutoff - self._host.identity.clock_offset
        self._own_host.remove(_older(self._own_host, survivors_folder(self._own_host, self._settings), own_cutoff))
        self._remove_empty_ledgers()

        folders = _older(self._host, workdir.batches, cutoff)
        has_more = len(folders) > BATCHES_PER_PASS
        if has_more:
            import random

            # At random, or old batches that still run would stand in the way of the rest for ever.
            folders = random.sample(folders, BATCHES_PER_PASS)
        spent = self._spent_batches(folders, now, cutoff)
        self._remove(spent)
        self._remove_private_folders(now, cutoff)
        self._host.remove(groups.dangling(workdir, _older(self._host, workdir.groups, min(cutoff, now - _DAY))))
        self._host.remove(_older(self._host, workdir.resubmits, min(cutoff, now - _DAY)))
        if spent and has_more:  # the next submit goes on
            self._host.remove([f"{workdir.site_folder}/{CLEANED}"])
            self._next_look = 0

    def _spent_batches(self, folders: Sequence[str], now: float, cutoff: float) -> list[_OldBatch]:
        """A batch that cannot be read or asked about stays, and keeps no other from going."""
        batches: list[_OldBatch] = []
        for folder in folders:
            with suppress(Error):
                if batch := self._read_batch(folder, now):
                    batches.append(batch)
        known = [
            known_member(native_id, Origin(batch.folder, member), self._host.identity.user)
            for batch in batches
            for member, native_id in enumerate(batch.ids)
        ]
        records = iter(ask_again(self._scheduler.jobs, known, brief=True))
        spent = []
        for batch in batches:
            own = [next(records) for _ in batch.ids]
            with suppress(Error):
                if self._is_spent(batch, own, iso_time(cutoff) or ""):
                    spent.append(batch)
        return spent

    def _read_batch(self, folder: str, now: float) -> _OldBatch | None:
        stored, ids = manifest.read(self._workdir, folder), self._workdir.receipt(folder)
        if ids is None:
            if now - (marked_at(folder) or 0) < _DAY:
                return None  # its submit may still be under way
            ids = self._scheduler.submitter().find(folder, stored["queue_name"] if stored else None)
        return _OldBatch(folder, ids, stored["token"] if stored else None)

    def _is_spent(self, batch: _OldBatch, records: Sequence[Record | None], cutoff: str) -> bool:
        if any(record and (not record.ended or (record.end_time or "") > cutoff) for record in records):
            return False
        is_forgotten = not all(record and record.end_time for record in records)
        if is_forgotten and self._workdir.read(f"{batch.folder}/{FORGOTTEN}") is None:
            self._workdir.write(batch.folder, {FORGOTTEN: ""})  # one odd answer must not cost a live job its files
            return False
        return True

    def _remove(self, batches: Sequence[_OldBatch]) -> None:
        if not batches:
            return
        submitter = self._scheduler.submitter()
        paths = [batch.folder for batch in batches]
        for folder, ids, _ in batches:
            with suppress(Error):
                paths += submitter.leftovers(folder, ids)
        self._host.remove(paths)
        names = sorted({batch.ledger_name for batch in batches if batch.ledger_name})
        sizes = self._host.sizes([f"{self._workdir.tokens}/{name}" for name in names], strict=False)
        self._remove_ledgers(name for name, size in zip(names, sizes) if size >= 0)

    def _remove_private_folders(self, now: float, cutoff: float) -> None:
        """They go with the last of their batches. With none so far, their files may still be on their way."""
        paths = [f"{self._workdir.directories}/{name}" for name in self._host.names(self._workdir.directories)]
        young = set(self._host.changed_since(paths, int(cutoff) + 1))
        of_today = set(self._host.changed_since(paths, int(now - _DAY)))
        for path in (path for path in paths if path not in young):
            folders = PrivateFolders(self._workdir, os.path.basename(path))
            with suppress(Error):
                if (path not in of_today or folders.batches()) and not folders.are_in_use():
                    folders.remove()

    def _remove_ledgers(self, names: Iterable[str]) -> None:
        """Each goes with the last of its batches."""
        for name in names:
            path = f"{self._workdir.tokens}/{name}"
            # A token that is in use, or damaged, stays.
            with suppress(Error, TimeoutError), self._own_host.lock(lock_path(self._own_host, self._settings, name), 0):
                if all(size < 0 for size in self._host.sizes(ledger.batch_folders(self._host, path))):
                    self._host.remove([path])

    def _remove_empty_ledgers(self) -> None:
        names = self._host.names(self._workdir.tokens)
        sizes = self._host.sizes([f"{self._workdir.tokens}/{name}" for name in names], strict=False)
        self._remove_ledgers([name for name, size in zip(names, sizes) if size == len(ledger.EMPTY)][:BATCHES_PER_PASS])


def _older(host: Host, folder: str, cutoff: float) -> list[str]:
    """The paths in this folder whose marks are that old."""
    times = {name: marked_at(name) for name in host.names(folder)}
    return [f"{folder}/{name}" for name, marked in times.items() if marked and marked <= cutoff]
