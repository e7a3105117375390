"""Writes rows as they come."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable, Sequence
from typing import TextIO

Row = Sequence[object]

LEGACY_COLUMNS = 23
#: The others hold numbers, pseudonyms or fixed words.
_TEXT_COLUMNS = ("Cmd", "TransferOutput", "Iwd")
_FORMULA_STARTS = frozenset("=+-@\t\r\n ")


def write_csv(columns: Sequence[str], rows: Iterable[Row], output: TextIO) -> None:
    writer = csv.writer(output)
    writer.writerow(columns)
    text_places = [place for place, column in enumerate(columns) if column in _TEXT_COLUMNS]
    for row in rows:
        cells = list(row)
        for place in text_places:
            if isinstance(cell := cells[place], str) and cell[:1] in _FORMULA_STARTS:
                cells[place] = f"'{cell}"  # which makes a spreadsheet show the text, not run it
        writer.writerow(cells)


def write_jsonl(columns: Sequence[str], rows: Iterable[Row], output: TextIO) -> None:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    for row in rows:
        output.write(encode(dict(zip(columns, row))) + "\n")


def write_legacy(columns: Sequence[str], rows: Iterable[Row], output: TextIO) -> None:
    output.write(" ".join(columns[:LEGACY_COLUMNS]) + "\n")
    for row in rows:
        output.write(" ".join(map(repr, row[:LEGACY_COLUMNS])) + "\n")


WRITERS = {"csv": write_csv, "jsonl": write_jsonl, "legacy": write_legacy}
