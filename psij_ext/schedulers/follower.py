"""Keeps the records of some jobs current: from their files often, and from the scheduler seldom."""

from __future__ import annotations

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, ClassVar

from psij_ext.host import Host
from psij_ext.model import Record, State

if TYPE_CHECKING:
    from psij_ext.schedulers.base import Scheduler


class Tails:
    """Reads what is appended to many files, at a pace that keeps the cost near 1% of a core."""

    def __init__(self, host: Host, terminator: bytes) -> None:
        self._host, self._terminator = host, terminator
        self._consumed: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        self._busy_pause, self._sweep_pause = (0.1, 0.5) if host.remote else (0.008, 0.04)
        self._next_sweep = self._last_news = 0.0
        #: When `poll` is next worth calling, by time.monotonic.
        self.due = 0.0

    def add(self, path: str) -> None:
        self._consumed.setdefault(path, 0)
        self._last_news = time.monotonic()
        self._next_sweep = min(self._next_sweep, self._last_news + max(self._sweep_pause, len(self._consumed) / 1000))
        self.due = min(self.due, self._next_sweep)

    def drop(self, path: str) -> None:
        del self._consumed[path]
        self._sizes.pop(path, None)

    def poll(self, busy: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Whole new entries. The busy files are looked at every time, and the rest in sweeps."""
        sweep = time.monotonic() >= self._next_sweep
        paths = list(self._consumed if sweep else busy)
        started = time.thread_time()
        sizes = self._host.sizes(paths)
        grown = [(path, size) for path, size in zip(paths, sizes) if size > 0 and size != self._sizes.get(path)]
        cost, now = time.thread_time() - started, time.monotonic()
        if grown:
            self._last_news = now
        if sweep:
            # After a long silence, a start is in no hurry to be heard; an end is, but its file is busy by then.
            dozing = min(0.5, (now - self._last_news) / 100)
            self._next_sweep = now + max(self._sweep_pause, dozing, cost * 200)
        self.due = self._next_sweep
        if busy:
            self.due = min(self.due, now + max(self._busy_pause, 100 * cost * len(busy) / len(paths)))
        for path, size in grown:
            offset = self._consumed[path] if size >= self._consumed[path] else 0
            content = self._host.read(path, offset) or b""
            last = content.rfind(self._terminator)
            whole = 0 if last < 0 else last + len(self._terminator)
            self._sizes[path], self._consumed[path] = size, offset + whole
            if whole:
                yield path, content[:whole]


class Follower(ABC):
    """Used by one thread only."""

    #: The file in a batch's folder that grows as its jobs move on, and what ends each entry.
    file_name: ClassVar[str]
    terminator: ClassVar[bytes]

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.records: dict[str, Record] = {}
        self.tails = Tails(scheduler.host, self.terminator)
        #: Set when a file hints at a change that only the scheduler can confirm.
        self.curious = False
        self._unconfirmed: set[str] = set()
        self._path_of: dict[str, str] = {}
        self.members: dict[str, dict[int, str]] = {}
        self._running: dict[str, set[str]] = {}

    @abstractmethod
    def glance(self) -> list[Record]:
        """What the files tell of. It is called many times a second."""

    @property
    def blind(self) -> bool:
        """Whether some job could change with no word of it in a file."""
        return bool(self.records)

    def news(self) -> Iterator[tuple[str, bytes]]:
        return self.tails.poll(self._running)

    def add_unseen(self, native_id: str) -> None:
        self.records[native_id] = Record(native_id, State.UNKNOWN)
        self._unconfirmed.add(native_id)

    def has_seen(self, native_id: str) -> bool:
        return native_id not in self._unconfirmed

    def update(self, record: Record) -> None:
        native_id = record.native_id
        self.records[native_id] = record
        self._unconfirmed.discard(native_id)
        if native_id not in self._path_of and (folder := self.scheduler.own_batch(record)):
            path = self._path_of[native_id] = sys.intern(f"{folder}/{self.file_name}")  # one copy for a batch
            self.members.setdefault(path, {})[record.native["psij_member"]] = native_id
            self.tails.add(path)
            self.found_file(path, record)
        self._note_running(native_id, record.current_state in State.STARTED)

    def found_file(self, path: str, record: Record) -> None:  # noqa: B027
        """Called when a job is first tied to its file, which may have been read already."""

    def closed_file(self, path: str) -> None:  # noqa: B027
        """Called when the last job of a file is dropped."""

    def drop(self, native_id: str) -> None:
        self._note_running(native_id, False)
        record = self.records.pop(native_id)
        self._unconfirmed.discard(native_id)
        if path := self._path_of.pop(native_id, None):
            self.members[path].pop(record.native["psij_member"], None)
            if not self.members[path]:
                del self.members[path]
                self.tails.drop(path)
                self.closed_file(path)

    def _note_running(self, native_id: str, running: bool) -> None:
        if path := self._path_of.get(native_id):
            jobs = self._running.setdefault(path, set())
            (jobs.add if running else jobs.discard)(native_id)
            if not jobs:
                del self._running[path]

    def ask(self) -> dict[str, Record]:
        """The scheduler's word on every job. One that it does not know is left out."""
        confirmed = [native_id for native_id in self.records if native_id not in self._unconfirmed]
        answers = self.scheduler.lookup_each(list(self._unconfirmed))
        for native_id, fresh in self.scheduler.lookup_each(confirmed, brief=True).items():
            known = self.records[native_id]
            if not fresh.ended:
                same = (fresh.current_state, fresh.native_state) == (known.current_state, known.native_state)
                fresh = (
                    known
                    if same
                    else known._replace(
                        current_state=fresh.current_state,
                        native_state=fresh.native_state,
                        reason=fresh.reason,
                        start_count=fresh.start_count or known.start_count,
                    )
                )
            answers[native_id] = fresh
        return answers
