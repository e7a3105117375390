"""Follows OAR jobs. What a wrapper writes only prompts a query: OAR has the last word."""

from __future__ import annotations

import re

from psij_ext.core.model import Record
from psij_ext.schedulers.base.jobs import Hint, ProgressReader

PROGRESS_FILE = "progress"


class WrapperReports(ProgressReader):
    terminator = b"\n"

    def __init__(self) -> None:
        self._latest: dict[int, Hint] = {}

    def add_entries(self, content: bytes) -> list[int]:
        lines = re.findall(rb"(?m)^([0-9]{1,9}) (start|end)$", content)
        hints = {int(member): Hint.ENDING if word == b"end" else Hint.CHANGED for member, word in lines}
        self._latest.update(hints)
        return list(hints)

    def report(self, member: int, record: Record) -> Hint | None:
        return self._latest.get(member)
