"""A pack's tally: what its wrapper has noted of each row. wrapper/pack.sh writes it.

A line `here` or `away` marks a start of the job, on a shared disk or with file transfer. The others
are `M start TIME JOB_ID`, `M end TIME STATUS WORD`, and from away `M file SIZE PATH` for each file that row M left.
An end may be repeated. In PATH, `%` and a line break are percent-encoded.
A reader adds `M missing` if such a file did not arrive, and `checked` once it has looked for them all. A first
line `after ...` names the hold for which the wrapper began the tally anew.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from psij_ext.core.model import Status
from psij_ext.core.reasons import exited, out_of_time
from psij_ext.store.label import unescape
from psij_ext.store.layout import TALLY

AWAY = "away\n"

_START = re.compile(r"([0-9]+) start ([0-9]+) (\S+)").fullmatch
_END = re.compile(r"([0-9]+) end ([0-9]+) ([0-9]+) (completed|exit|signal|time)").fullmatch
_FILE = re.compile(r"([0-9]+) file ([0-9]+) (.+)").fullmatch
_MISSING = re.compile(r"([0-9]+) missing").fullmatch


def file_name(pack: int) -> str:
    return f"psij-ext-{pack}{TALLY}"


class Start(NamedTuple):
    """A row's latest."""

    time: int
    #: OAR may give a job that it starts again a new one.
    job_id: str
    number: int


class End(NamedTuple):
    time: int
    code: int
    word: str

    def status(self, limit: int | None) -> Status:
        if self.word == "time":
            return out_of_time(limit)
        return exited(None, self.code - 128) if self.word == "signal" else exited(self.code)


class Tally:
    """Rows go by their member numbers."""

    def __init__(self, content: bytes) -> None:
        self.starts: dict[int, Start] = {}
        self.ends: dict[int, End] = {}
        #: The rows that the job's latest start has reached. A row's end is noted a moment after the next one's start.
        self.reached: set[int] = set()
        #: The tally comes back only when the job leaves its node.
        self.is_away = False
        #: By path: the row that wrote it last, and its size. Empty once they have been looked for.
        self.unchecked: dict[str, tuple[int, int]] = {}
        for line in os.fsdecode(content).split("\n")[:-1]:
            self._take(line)

    def _take(self, line: str) -> None:
        if found := _START(line):
            self.reached.add(row := int(found[1]))
            self.starts[row] = Start(int(found[2]), found[3], self.starts[row].number + 1 if row in self.starts else 1)
        elif found := _END(line):
            self.ends[int(found[1])] = End(int(found[2]), int(found[3]), found[4])
        elif found := _FILE(line):
            self.unchecked[unescape(found[3])] = int(found[1]), int(found[2])
        elif found := _MISSING(line):
            self.ends.pop(int(found[1]), None)
        elif line in ("here", "away"):
            self.is_away, self.reached = line == "away", set()
        elif line == "checked":
            self.unchecked.clear()


def verdict(missing: Iterable[int]) -> str:
    """The lines that a reader adds."""
    return "".join(["\n", *(f"{row} missing\n" for row in missing), "checked\n"])
