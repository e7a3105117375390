"""Follows jobs through their event log, which leaves the schedd alone."""

from __future__ import annotations

from psij_ext.model import Record
from psij_ext.schedulers.base import Hint, ProgressReader
from psij_ext.schedulers.htcondor import eventlog, ids


class EventLogReader(ProgressReader):
    file_name = eventlog.FILE
    terminator = eventlog.TERMINATOR

    def __init__(self) -> None:
        self._events: dict[str, eventlog.JobEvents] = {}

    def add_entries(self, content: bytes) -> list[int]:
        return [ids.proc_of(job) for job in eventlog.read(content, self._events)]

    def report(self, member: int, record: Record) -> Record | str | None:
        events = self._events.get(ids.without_schedd(record.native_id))
        if events is None:
            return None
        return Hint.CHANGED if events.doubtful else events.apply_to(record)
