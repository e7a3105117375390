"""Reads what is appended to the progress files of many batches, at a pace that keeps the cost near 1% of a core."""

from __future__ import annotations

import math
from typing import Callable

from psij_ext.clock import Clock
from psij_ext.host import Host
from psij_ext.model import Origin, Record
from psij_ext.schedulers.base import ProgressReader

#: Seconds between looks at the files of running jobs, and at all files.
_LOCAL_PAUSES = (0.008, 0.04)
_REMOTE_PAUSES = (0.1, 0.5)
_LONGEST_IDLE_DELAY = 0.5


class _File:
    __slots__ = ("path", "reader", "ids_by_member", "running_ids", "size", "consumed")

    def __init__(self, folder: str, reader: ProgressReader) -> None:
        self.path = f"{folder}/{reader.file_name}"
        self.reader = reader
        #: A job that OAR resubmitted can be followed under several ids.
        self.ids_by_member: dict[int, tuple[str, ...]] = {}
        self.running_ids: set[str] = set()
        self.size = 0
        #: Up to the end of the last whole entry.
        self.consumed = 0


class ProgressFiles:
    def __init__(self, host: Host, clock: Clock, new_reader: Callable[[], ProgressReader]) -> None:
        self._host = host
        self._clock = clock
        self._new_reader = new_reader
        self._busy_pause, self._sweep_pause = _REMOTE_PAUSES if host.remote else _LOCAL_PAUSES
        #: By folder: all files, and those with a running job.
        self._files: dict[str, _File] = {}
        self._busy: dict[str, _File] = {}
        self._next_sweep = 0.0
        self._last_activity = 0.0
        self._cost_per_file = 0.0
        #: The jobs that a file may have something new to say of. The caller empties it.
        self.mentioned: set[str] = set()

    def add(self, origin: Origin, native_id: str, now: float) -> None:
        if origin.batch not in self._files:
            self._files[origin.batch] = _File(origin.batch, self._new_reader())
        file = self._files[origin.batch]
        file.ids_by_member[origin.member] = (*file.ids_by_member.get(origin.member, ()), native_id)
        if file.consumed:
            self.mentioned.add(native_id)
        self._last_activity = now
        self._next_sweep = min(self._next_sweep, now + max(self._sweep_pause, len(self._files) / 1000))

    def remove(self, origin: Origin, native_id: str) -> None:
        self.set_running(origin, native_id, False)
        self.mentioned.discard(native_id)
        file = self._files[origin.batch]
        if others := tuple(other for other in file.ids_by_member.pop(origin.member) if other != native_id):
            file.ids_by_member[origin.member] = others
        if not file.ids_by_member:
            del self._files[origin.batch]

    def set_running(self, origin: Origin, native_id: str, running: bool) -> None:
        file = self._files[origin.batch]
        if running:
            file.running_ids.add(native_id)
            self._busy[origin.batch] = file
        else:
            file.running_ids.discard(native_id)
            if not file.running_ids:
                self._busy.pop(origin.batch, None)

    def report(self, origin: Origin, record: Record) -> Record | str | None:
        return self._files[origin.batch].reader.report(origin.member, record)

    def next_poll(self, now: float) -> float:
        if self._busy:
            return min(self._next_sweep, now + max(self._busy_pause, 100 * self._cost_per_file * len(self._busy)))
        return self._next_sweep if self._files else math.inf

    def poll(self, now: float) -> None:
        """The files of running jobs are looked at every time, and the rest in sweeps."""
        is_sweep = now >= self._next_sweep
        files = list((self._files if is_sweep else self._busy).values())
        if not files:
            return
        cpu_before = self._clock.cpu_seconds()
        sizes = self._host.sizes([file.path for file in files])
        cost = self._clock.cpu_seconds() - cpu_before
        self._cost_per_file = cost / len(files)
        for file, size in zip(files, sizes):
            if size > 0 and size != file.size:
                self._read_new_entries(file, size)
                self._last_activity = now
        if is_sweep:
            # After a long silence, a start is in no hurry to be heard; an end is, but its file is busy by then.
            idle_delay = min(_LONGEST_IDLE_DELAY, (now - self._last_activity) / 100)
            self._next_sweep = now + max(self._sweep_pause, idle_delay, 200 * cost)

    def _read_new_entries(self, file: _File, size: int) -> None:
        offset = file.consumed if size >= file.consumed else 0
        content = self._host.read(file.path, offset) or b""
        before, terminator, _ = content.rpartition(file.reader.terminator)
        entries = before + terminator
        file.size, file.consumed = size, offset + len(entries)
        for member in file.reader.add_entries(entries):
            self.mentioned.update(file.ids_by_member.get(member, ()))
