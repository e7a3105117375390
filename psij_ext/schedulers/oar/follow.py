"""Follows OAR jobs. What a wrapper writes only prompts a query: OAR has the last word."""

from __future__ import annotations

import re
import time
from typing import TYPE_CHECKING

from psij_ext.model import Record
from psij_ext.schedulers.follower import Follower

if TYPE_CHECKING:
    from psij_ext.schedulers.oar.client import Client

PROGRESS_FILE = "progress"
#: How long after a wrapper's last word we ask without a pause. OAR usually takes under a second.
_EAGER_SECONDS = 3


class PromptedFollower(Follower):
    file_name = PROGRESS_FILE
    terminator = b"\n"
    scheduler: Client

    def __init__(self, scheduler: Client) -> None:
        super().__init__(scheduler)
        self._ending: dict[str, float] = {}

    def found_file(self, path: str, record: Record) -> None:
        self.scheduler.folders[record.native_id] = record.batch

    def drop(self, native_id: str) -> None:
        super().drop(native_id)
        self.scheduler.folders.pop(native_id, None)

    def glance(self) -> list[Record]:
        now = time.monotonic()
        for path, lines in self.news():
            self.curious = True
            for member in re.findall(rb"(?m)^([0-9]{1,9}) end$", lines):
                if native_id := self.members[path].get(int(member)):
                    self._ending[native_id] = now + _EAGER_SECONDS
        # Emptied first, so that an outage ends the eagerness.
        ending, self._ending = self._ending, {}
        ending = {native_id: until for native_id, until in ending.items() if until > now and native_id in self.records}
        found = self.scheduler.lookup_each(list(ending))
        self._ending = {i: until for i, until in ending.items() if i in found and not found[i].ended}
        if self._ending:
            self.tails.due = now
        return list(found.values())
