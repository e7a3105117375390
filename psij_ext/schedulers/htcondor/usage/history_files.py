"""Splits the files that hold HTCondor's history into records, each a text of `Name = value` lines after a newline.

A history file has the oldest record first, and ends each with a line of `***`. `condor_history -long` prints the newest
first, and ends each with an empty line. A per-job file is one record with no such end.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import partial
from typing import IO, Callable

from psij_ext.core.errors import BadInput, Incomplete
from psij_ext.core.log import warn
from psij_ext.schedulers.htcondor.usage import trimming
from psij_ext.schedulers.htcondor.usage.printout import SKIPPED_RECORD
from psij_ext.schedulers.htcondor.usage.record_block import RecordBlock
from psij_ext.schedulers.saved_files import JsonReader

_LARGEST_BLOCK = 6 << 20
_RECORDS_PER_BLOCK = 1800
_LAST_RECORDS = 1 << 20
_SAMPLE = 1 << 14
#: Records are in the order of leaving the queue, where a spooled job may stay for ten days after its end.
_DISORDER_SECONDS = 11 * 86400
#: Only after so many blocks in a row of old records, about 9,000 of them, is their order trusted.
_BLOCKS_TO_TRUST = 5
_END_TIMES = re.compile(rb"\n[ \t]*(?:CompletionDate|EnteredCurrentStatus)[ \t]*=(.*)(?=\n)", re.I).findall
_ENDED_JOB = re.compile(r'(?im)(?:^[ \t]*JobStatus[ \t]*=|"JobStatus"\s*:)\s*[34]\b').search
_WHOLE_BANNER = re.compile(r"\n\*\*\*(.*\n|.* CompletionDate = -?[0-9]+)\s*\Z").search
_NAME = re.compile(r"\n[ \t]*(\w+)[ \t]*=")
_IN_EVERY_RECORD = ("Cmd", "EnteredCurrentStatus", "Iwd", "ProcId", "QDate", "RemoteWallClockTime", "User")
_JSON_RECORDS_PER_BLOCK = 500
# The lines that end records, as patterns that Python, grep and awk all read alike.
_BANNER = "^[*][*][*].*$"
_EMPTY_LINE = "^[ \t\r]*$"


class Form(Enum):
    HISTORY = auto()
    LONG = auto()
    JSON = auto()


def form_of(start: str, path: str) -> Form:
    """Goes by the start of a file, and refuses one that is no history."""
    if re.fullmatch(r"\s*(\[\s*\]\s*)?", start):
        warn(f"{path} has no jobs in it")
    elif "\0" in start or re.search("\r[^\n]", start[:1000]):
        raise BadInput(f"{path} is not an HTCondor history: it is binary, or its lines end in CR alone").advised(
            "Unpack it, unless it is in gzip's format, or convert it to plain text."
        )
    elif not _ENDED_JOB(start):
        raise BadInput(f"{path} is not an HTCondor history, or is incomplete: it begins with no ended job").advised(
            "Give history files, or the output of condor_history -long or -json; they may be compressed with gzip."
        )
    if SKIPPED_RECORD in start:
        warn(f"condor_history left damaged records out of {path}")
    if re.search(r"(?m)^[ \t]*[{\[]\s*[\"{\]]", start):
        return Form.JSON
    # A site's banner may have stars too, but no attribute before them.
    return Form.HISTORY if re.search(r"(?m)^[ \t]*\w+[ \t]*=.*\n(\s*\n)?\*\*\*(?!\*)", start) else Form.LONG


def _text(lines: bytes) -> str:
    text = lines.decode(errors="surrogateescape")
    return text.replace("\r\n", "\n") if "\r" in text else text


def _split(text: str, record_end: str) -> list[str]:
    """The last piece is what follows the last end: nothing, or a record that may not be whole."""
    return re.split(rf"(?m)\n(?!\Z){record_end}", text)


class HistoryFile:
    """It may leave out records that ended before `since`, and at first the attributes that are not `needed`."""

    def __init__(self, file: IO[bytes], path: str, needed: set[str], since: int | None) -> None:
        self._file, self._path, self._needed, self._since = file, path, needed, since
        self._size = os.fstat(file.fileno()).st_size

    def blocks(self, form: Form, *, is_live: bool = False) -> Iterator[RecordBlock]:
        """The newest record first. A live file may be in the middle of a write."""
        if form is Form.JSON:
            yield from _json_blocks(JsonReader(self._file, self._path, SKIPPED_RECORD))
        elif form is Form.LONG:
            yield from self._blocks(_EMPTY_LINE, backwards=False)
            yield from self._last_long_record()
        else:
            yield from self._blocks(_BANNER, backwards=True)
            if self._size and not is_live and not _WHOLE_BANNER(self._end()):
                raise Incomplete(self._path, "is cut short in the middle of a record")

    def _blocks(self, record_end: str, *, backwards: bool) -> Iterator[RecordBlock]:
        step = -1 if backwards else 1

        def records(stretch: range) -> list[str]:
            return _split(_text(self._read(stretch)), record_end)[:-1][::step]

        stretches = self._stretches(re.compile(record_end.encode()).match)[::step]
        recent = stretches if self._since is None else self._recent(stretches, self._since)
        for stretch, table in trimming.tables(self._file, recent, record_end, self._needed):
            yield RecordBlock(partial(records, stretch), table.backwards() if table and backwards else table)

    def _read(self, stretch: range) -> bytes:
        return b"\n" + os.pread(self._file.fileno(), len(stretch), stretch.start)

    def _last_long_record(self) -> Iterator[RecordBlock]:
        """If it has no empty line after it."""
        *earlier, last = _split(self._end(), _EMPTY_LINE)
        if last.strip():
            if not _is_whole(last, next(filter(_NAME.search, reversed(earlier)), None)):
                raise Incomplete(self._path, "is cut short in the middle of a record")
            yield RecordBlock([last].copy)

    def _end(self) -> str:
        return _text(self._read(range(self._size)[-_LAST_RECORDS:]))

    def _stretches(self, ends_record: Callable[[bytes], object]) -> list[range]:
        """Each has whole records. Only the lines near their bounds are read."""
        sample = self._read(range(self._size)[: 8 * _SAMPLE]).splitlines()
        record_size = sum(map(len, sample)) // max(1, sum(1 for line in sample if ends_record(line)))
        block_size = min(_LARGEST_BLOCK, max(_SAMPLE, record_size * _RECORDS_PER_BLOCK))
        stretches: list[range] = []
        start = 0
        while start < self._size:
            self._file.seek(start + block_size)
            self._file.readline()
            while (line := self._file.readline()) and not ends_record(line):
                pass
            stretches.append(range(start, min(self._file.tell(), self._size)))
            start = stretches[-1].stop
        return stretches

    def _recent(self, stretches: list[range], since: int) -> Iterator[range]:
        """It never stops for good, as a site may have joined files in any order. Far back, it only takes samples."""
        long_before, old_in_a_row = since - _DISORDER_SECONDS, 0
        for stretch in stretches:
            samples = (stretch[:_SAMPLE], stretch[-_SAMPLE:])
            if old_in_a_row >= _BLOCKS_TO_TRUST and max(map(self._latest_end, samples)) < long_before:
                continue
            latest = self._latest_end(stretch)
            old_in_a_row = old_in_a_row + 1 if latest < long_before else 0
            if latest >= since:
                yield stretch

    def _latest_end(self, stretch: range) -> float:
        """Infinite where that cannot be told without HTCondor."""
        words = {word.strip() for word in _END_TIMES(self._read(stretch))} - {b"undefined"}
        return max((int(word) if word.isdigit() else math.inf for word in words), default=math.inf)


def _is_whole(record: str, before: str | None) -> bool:
    """For one with no end mark. Where HTCondor sorts the attributes, a cut takes `User`, which is about the last."""
    names = _NAME.findall(record)
    is_from_schedd = "CondorVersion" in names or "GlobalJobId" in names
    expected = {"ClusterId", "JobStatus", "Owner", *(_IN_EVERY_RECORD if is_from_schedd else ())}
    if not expected.issubset(names) or not re.search(r'(\n\s*|= *(".*"|true|false))\Z', record):
        return False
    is_sorted = names in (sorted(names), sorted(names, key=str.lower))
    return not before or (is_sorted and is_from_schedd) or names[-1] == _NAME.findall(before)[-1]


def _json_blocks(reader: JsonReader) -> Iterator[RecordBlock]:
    records = []
    try:
        for record in _json_records(reader):
            records.append(record)
            if len(records) == _JSON_RECORDS_PER_BLOCK:
                yield RecordBlock(records.copy)
                records = []
    except Incomplete:
        yield RecordBlock(records.copy)
        raise
    yield RecordBlock(records.copy)


def _json_records(reader: JsonReader) -> Iterator[str]:
    """Of `-json` or `-jsonl`, or of several such outputs in a row."""
    reader.pass_over_banner()
    while start := reader.next_character():
        for _ in reader.members("[]") if start == "[" else [None]:
            yield "".join([f"\n{name} = {_classad_text(value)}" for name, value in reader.value(dict).items()])


def _classad_text(value: object) -> str:
    """A value of `-json`, as a history file has it."""
    if isinstance(value, str):
        if value.startswith("/Expr(") and value.endswith(")/"):
            return value[6:-2].replace("\n", " ")
        return '"' + value.replace('"', '\\"').replace("\n", "\\n") + '"'
    if isinstance(value, list):
        return "{ " + ", ".join(map(_classad_text, value)) + " }"
    if isinstance(value, dict):
        return "[ " + "; ".join(f"{name} = {_classad_text(item)}" for name, item in value.items()) + " ]"
    return "undefined" if value is None else str(value).lower()
