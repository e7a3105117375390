"""Reads what is appended to the progress files of many batches, at a pace that keeps the cost near 1% of a core."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Generic, TypeVar

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Unreadable
from psij_ext.core.model import Origin, Record
from psij_ext.schedulers.base.jobs import Hint, ProgressReader
from psij_ext.schedulers.base.scheduler import Scheduler

#: Seconds between looks at the files of running jobs, and at all files.
_LOCAL_PAUSES = (0.008, 0.04)
_REMOTE_PAUSES = (0.1, 0.5)
_LONGEST_IDLE_DELAY = 0.5

#: Whatever the caller keeps for a job. Several can follow the same job.
Follower = TypeVar("Follower")


class _File(Generic[Follower]):
    __slots__ = ("path", "reader", "by_member", "running", "size", "consumed")

    def __init__(self, path: str, reader: ProgressReader) -> None:
        self.path = path
        self.reader = reader
        self.by_member: dict[int, tuple[Follower, ...]] = {}
        self.running: set[Follower] = set()
        #: Negative if there is no such file.
        self.size = 0
        #: Up to the end of the last whole entry.
        self.consumed = 0


class ProgressFiles(Generic[Follower]):
    def __init__(self, scheduler: Scheduler, clock: Clock) -> None:
        self._scheduler = scheduler
        self._host = scheduler.workdir.host
        self._clock = clock
        self._busy_pause, self._sweep_pause = _REMOTE_PAUSES if self._host.remote else _LOCAL_PAUSES
        #: By folder: all files, and those with a running job.
        self._files: dict[str, _File[Follower]] = {}
        self._busy: dict[str, _File[Follower]] = {}
        self._next_sweep = 0.0
        self._last_activity = 0.0
        self._cost_per_file = 0.0
        #: The jobs that a file may have something new to say of. The caller empties it.
        self.mentioned: dict[Follower, None] = {}

    def add(self, origin: Origin, follower: Follower, now: float) -> None:
        if origin.batch not in self._files:
            path = f"{origin.batch}/{self._scheduler.progress_file}"
            self._files[origin.batch] = _File(path, self._scheduler.progress_reader())
        file = self._files[origin.batch]
        file.by_member[origin.member] = (*file.by_member.get(origin.member, ()), follower)
        if file.consumed:
            self.mentioned[follower] = None
        self._last_activity = now
        self._next_sweep = min(self._next_sweep, now + max(self._sweep_pause, len(self._files) / 1000))

    def remove(self, origin: Origin, follower: Follower) -> None:
        self.set_running(origin, follower, False)
        self.mentioned.pop(follower, None)
        file = self._files[origin.batch]
        if others := tuple(other for other in file.by_member.pop(origin.member) if other != follower):
            file.by_member[origin.member] = others
        if not file.by_member:
            del self._files[origin.batch]

    def set_running(self, origin: Origin, follower: Follower, running: bool) -> None:
        file = self._files[origin.batch]
        if running:
            file.running.add(follower)
            self._busy[origin.batch] = file
        else:
            file.running.discard(follower)
            if not file.running:
                self._busy.pop(origin.batch, None)

    def report(self, origin: Origin, record: Record) -> Record | Hint | None:
        return self._files[origin.batch].reader.report(origin.member, record)

    @property
    def lacks_any(self) -> bool:
        return any(file.size < 0 for file in self._files.values())

    def next_poll(self, now: float) -> float:
        if self._busy:
            return min(self._next_sweep, now + max(self._busy_pause, 100 * self._cost_per_file * len(self._busy)))
        return self._next_sweep if self._files else math.inf

    def poll(self, now: float) -> list[Follower]:
        """The files of running jobs are looked at every time, and the rest in sweeps.

        Gives the jobs whose file has just gone, as when another process heard of their end first and cleared it.
        """
        is_sweep = now >= self._next_sweep
        files = list((self._files if is_sweep else self._busy).values())
        if not files:
            return []
        cpu_before = self._clock.cpu_seconds()
        sizes = self._host.sizes([file.path for file in files], strict=False)
        cost = self._clock.cpu_seconds() - cpu_before
        self._cost_per_file = cost / len(files)
        gone = [file for file, size in zip(files, sizes) if size < 0 < file.size]
        for file, size in zip(files, sizes):
            if size > 0 and size != file.size:
                # Queries go on for the jobs of a file that cannot be read. It is tried again when it grows.
                with suppress(Unreadable):
                    self._read_new_entries(file, size)
                self._last_activity = now
            file.size = size
        if is_sweep:
            # After a long silence, a start is in no hurry to be heard; an end is, but its file is busy by then.
            idle_delay = min(_LONGEST_IDLE_DELAY, (now - self._last_activity) / 100)
            self._next_sweep = now + max(self._sweep_pause, idle_delay, 200 * cost)
        return [follower for file in gone for own in file.by_member.values() for follower in own]

    def _read_new_entries(self, file: _File[Follower], size: int) -> None:
        offset = file.consumed if size >= file.consumed else 0
        content = self._host.read(file.path, offset) or b""
        before, terminator, _ = content.rpartition(file.reader.terminator)
        entries = before + terminator
        file.consumed = offset + len(entries)
        for member in file.reader.add_entries(entries):
            self.mentioned.update(dict.fromkeys(file.by_member.get(member, ())))
