"""Clears the files of jobs that ended long ago. Submits call it, so no daemon is needed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from psij_ext.clock import Clock
from psij_ext.errors import Error
from psij_ext.host import Host
from psij_ext.inputs.settings import Settings
from psij_ext.log import warn
from psij_ext.model import Record, iso_time
from psij_ext.schedulers.base import Scheduler
from psij_ext.workdir import ledger, manifest
from psij_ext.workdir.layout import CLEANED, FORGOTTEN, marked_at, survivors_folder

#: Bounds what one submit has to pay.
BATCHES_PER_PASS = 200
_LONGEST_PAUSE = 3600
_DAY = 86400


class _OldBatch(NamedTuple):
    folder: str
    ids: list[str]
    ledger_name: str | None


class Cleaner:
    """Two may run at once: that only repeats some queries."""

    def __init__(self, scheduler: Scheduler, settings: Settings, own_host: Host, clock: Clock) -> None:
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
            if not isinstance(last_pass, float) or now >= last_pass + self._pause:
                self._run(now)
        except Error as error:
            warn(f"old job files were not cleared: {error}")

    def _run(self, now: float) -> None:
        workdir, cutoff = self._workdir, now - self._keep_seconds
        workdir.write(workdir.site_folder, {CLEANED: repr(float(now))})
        self._own_host.remove(_older(self._own_host, survivors_folder(self._own_host, self._settings), cutoff))

        folders = _older(self._host, workdir.batches, cutoff)
        has_more = len(folders) > BATCHES_PER_PASS
        if has_more:
            import random

            # At random, or old batches that still run would stand in the way of the rest for ever.
            folders = random.sample(folders, BATCHES_PER_PASS)
        spent = self._spent_batches(folders, now, cutoff)
        self._remove(spent)
        if spent and has_more:  # the next submit goes on
            self._host.remove([f"{workdir.site_folder}/{CLEANED}"])
            self._next_look = 0

    def _spent_batches(self, folders: Sequence[str], now: float, cutoff: float) -> list[_OldBatch]:
        batches = [batch for folder in folders if (batch := self._read_batch(folder, now))]
        ids = [native_id for batch in batches for native_id in batch.ids]
        records = self._scheduler.jobs.lookup_each(ids, brief=True)
        return [batch for batch in batches if self._is_spent(batch, records, iso_time(cutoff) or "")]

    def _read_batch(self, folder: str, now: float) -> _OldBatch | None:
        stored, ids = manifest.read(self._workdir, folder), self._workdir.receipt(folder)
        if ids is None:
            if now - (marked_at(folder) or 0) < _DAY:
                return None  # its submit may still be under way
            ids = self._scheduler.submitter().find(folder, stored["queue_name"] if stored else None)
        return _OldBatch(folder, ids, stored["token"] if stored else None)

    def _is_spent(self, batch: _OldBatch, records: dict[str, Record], cutoff: str) -> bool:
        known = [records[native_id] for native_id in batch.ids if native_id in records]
        for record in known:
            # An id that now belongs to another batch says nothing of this one.
            if record.batch in (batch.folder, None) and (not record.ended or (record.end_time or "") > cutoff):
                return False
        if len(known) < len(batch.ids) and self._workdir.read(f"{batch.folder}/{FORGOTTEN}") is None:
            self._workdir.write(batch.folder, {FORGOTTEN: ""})  # one odd answer must not cost a live job its files
            return False
        return True

    def _remove(self, batches: Sequence[_OldBatch]) -> None:
        if not batches:
            return
        submitter = self._scheduler.submitter()
        paths = [path for folder, ids, _ in batches for path in (folder, *submitter.leftovers(folder, ids))]
        self._host.remove(paths)
        self._remove_ledgers({batch.ledger_name for batch in batches if batch.ledger_name})

    def _remove_ledgers(self, names: Iterable[str]) -> None:
        """Each goes with the last of its batches."""
        spent = []
        for name in names:
            path = f"{self._workdir.tokens}/{name}"
            folders = ledger.batch_folders(self._workdir, path)
            if folders and all(size < 0 for size in self._host.sizes(folders)):
                spent.append(path)
        self._host.remove(spent)


def _older(host: Host, folder: str, cutoff: float) -> list[str]:
    """The paths in this folder whose marks are that old."""
    times = {name: marked_at(name) for name in host.names(folder)}
    return [f"{folder}/{name}" for name, marked in times.items() if marked and marked <= cutoff]
