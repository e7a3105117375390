"""Writes rows as they come."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable, Sequence
from typing import TextIO

Row = Sequence[object]

LEGACY_COLUMNS = 23
_FORMULA_STARTS = frozenset("=+-@\t\r\n ")


def write_csv(columns: Sequence[str], rows: Iterable[Row], output: TextIO) -> None:
    writer = csv.writer(output)
    writer.writerow(columns)
    for row in rows:
        # The apostrophe makes a spreadsheet show the text, not run it.
        writer.writerow([f"'{cell}" if type(cell) is str and cell[:1] in _FORMULA_STARTS else cell for cell in row])


def write_jsonl(columns: Sequence[str], rows: Iterable[Row], output: TextIO) -> None:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    for row in rows:
        output.write(encode(dict(zip(columns, row))) + "\n")


def write_legacy(columns: Sequence[str], rows: Iterable[Row], output: TextIO) -> None:
    output.write(" ".join(columns[:LEGACY_COLUMNS]) + "\n")
    for row in rows:
        output.write(" ".join(map(repr, row[:LEGACY_COLUMNS])) + "\n")


WRITERS = {"csv": write_csv, "jsonl": write_jsonl, "legacy": write_legacy}
