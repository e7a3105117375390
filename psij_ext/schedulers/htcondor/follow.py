"""Follows jobs through their event logs, which leaves the schedd alone."""

from __future__ import annotations

from psij_ext.model import Record
from psij_ext.schedulers.base import Scheduler
from psij_ext.schedulers.follower import Follower
from psij_ext.schedulers.htcondor import eventlog


class LogFollower(Follower):
    file_name = eventlog.FILE
    terminator = eventlog.TERMINATOR

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._stories: dict[str, dict[str, eventlog.Story]] = {}
        #: Jobs that their log has spoken of. The others have to be asked about.
        self._heard: set[str] = set()
        self._untold: list[tuple[str, str]] = []

    @property
    def blind(self) -> bool:
        return len(self._heard) < len(self.records)

    def found_file(self, path: str, record: Record) -> None:
        if path in self._stories:
            self._untold.append((path, record.native_id.partition("@")[0]))

    def closed_file(self, path: str) -> None:
        self._stories.pop(path, None)

    def drop(self, native_id: str) -> None:
        super().drop(native_id)
        self._heard.discard(native_id)

    def glance(self) -> list[Record]:
        for path, events in self.news():
            self._untold += [(path, job) for job in eventlog.read(events, self._stories.setdefault(path, {}))]
        changes = {}
        for path, job in self._untold:
            story = self._stories.get(path, {}).get(job)
            native_id = self.members.get(path, {}).get(int(job.partition(".")[2]), "")
            if not story or native_id.partition("@")[0] != job:
                continue
            if story.doubtful:
                self._heard.discard(native_id)
                self.curious = True
            else:
                self._heard.add(native_id)
                changes[native_id] = story.told_of(self.records[native_id])
        self._untold.clear()
        return list(changes.values())
