"""`--format table`."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Callable, TextIO
from unicodedata import combining, east_asian_width

from psij_ext.cli.verb import Verb
from psij_ext.core.model import Record, State
from psij_ext.core.text import hms, one_line, unknown

_GAP = "  "
#: A column is not cut to less than this.
_NARROWEST = 12


def write(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))


def terminal_width() -> int | None:
    """None in a pipe, where nothing is cut."""
    if (given := os.environ.get("COLUMNS", "")).isdecimal() and int(given):
        return int(given)
    with suppress(OSError, ValueError):
        return os.get_terminal_size(sys.stdout.fileno()).columns or None
    return None


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)


def _cut(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    text = text[: max(0, width - 3)]
    while text and _width(text) > width - 3:
        text = text[:-1]
    return (text + "...")[:width]


def _fitted(widths: dict[str, int], room: int, to_cut: Sequence[str], to_drop: Sequence[str]) -> dict[str, int]:
    """Drops as few columns as it must, and cuts the others as little as it can."""

    def excess(sizes: Mapping[str, int]) -> int:
        return sum(sizes.values()) + len(_GAP) * (len(sizes) - 1) - room

    least = {name: min(width, _NARROWEST) if name in to_cut else width for name, width in widths.items()}
    for name in to_drop:
        if excess(least) > 0:
            least.pop(name, None)
    fitted = {name: widths[name] for name in least}
    for name in filter(fitted.__contains__, to_cut):
        fitted[name] = max(least[name], fitted[name] - max(0, excess(fitted)))
    return fitted


def lines(
    rows: Sequence[Mapping[str, object]],
    room: int | None = None,
    to_cut: Sequence[str] = (),
    to_drop: Sequence[str] = (),
) -> list[str]:
    """The header, and a line for each row. To fit the room, columns are dropped and cut, each in the order given."""
    texts = [{name: name.upper() for name in rows[0]}]
    texts += [{name: "-" if cell in (None, "") else one_line(str(cell)) for name, cell in row.items()} for row in rows]
    widths = {name: max(_width(row[name]) for row in texts) for name in rows[0]}
    widths = _fitted(widths, room, to_cut, to_drop) if room else widths
    result = []
    for row in texts:
        cells = [(_cut(row[name], width), width) for name, width in widths.items()]
        line = _GAP.join(cell + " " * (width - _width(cell)) for cell, width in cells).rstrip()
        result.append(_cut(line, room) if room else line)
    return result


def show(rows: Sequence[Mapping[str, object]], to_cut: Sequence[str] = ()) -> None:
    """With columns that may be cut, it fits the terminal."""
    write(
        "".join(
            f"{line}\n" for line in (lines(rows, terminal_width() if to_cut else None, to_cut) if rows else ["(none)"])
        )
    )


def printable(text: str) -> str:
    """Keeps the lines and tabs, and spells out every other control character."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def show_text(title: str, text: str) -> None:
    body = printable(text)
    write(f"==> {one_line(title)} <==\n{body}" + ("" if body.endswith("\n") or not body else "\n"))


_WIDEST_NAME = 30


def _name(name: str) -> str:
    """Its end says most, as it is often a path."""
    name = one_line(name)
    return name if len(name) <= _WIDEST_NAME else "..." + name[3 - _WIDEST_NAME :]


def _local_time(iso: str) -> str:
    return f"{datetime.fromisoformat(iso).astimezone():%m-%d %H:%M}"


def _size(size: int) -> str:
    return f"{size / 2**30:.1f}G".replace(".0", "") if size >= 2**30 else f"{-(-size // 2**20)}M"


#: Short names for keys of a record.
_KEYS = {
    **{"id": "native_id", "state": "current_state", "exit": "exit_code", "cores": "cpu_cores"},
    **dict.fromkeys(("index", "row"), "array_index"),
    **{"submitted": "submission_time", "started": "dispatch_time", "ended": "end_time"},
    **{"elapsed": "wall_time", "limit": "duration", "queue": "queue_name"},
}
_SHOWN_AS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(("submission_time", "dispatch_time", "end_time"), _local_time),
    **dict.fromkeys(("wall_time", "duration", "cpu_time"), hms),
    **dict.fromkeys(("memory", "max_memory"), _size),
    "name": _name,
    "arguments": shlex.join,
    "resourcelist": lambda hosts: ",".join(host["name"] for host in hosts),
    "cells": lambda cells: " ".join(f"{name}={cell}" for name, cell in cells.items()),
    "native": lambda native: json.dumps(dict(native)),
}
_USUAL = ("id", "owner", "name", "state", "exit", "submitted", "elapsed", "limit", "cores", "reason")
_LS = ("id", "name", "group", "index", "state", "submitted", "elapsed", "limit", "exit", "cause", "reason")
#: In `ls`, these are shown only if some job has them.
_IF_ANY = ("group", "index", "limit", "exit", "cause", "reason")
_TO_CUT = ("reason", "arguments", "native", "directory", "stdout_path", "stderr_path", "executable", "name", "group")
_TO_DROP = ("limit", "reason", "exit", "group", "index", "submitted", "name")


def _is_key(name: str) -> bool:
    return name in _KEYS or name in Record._fields


def _columns(options: Verb, records: Sequence[Record]) -> dict[str, str]:
    """By its heading: a record's key or short name, or the name of a cell in braces."""
    in_tables = dict.fromkeys(name for record in records for name in record.cells or ())
    cells = {f"{{{name}}}" if _is_key(name.lower()) else name: f"{{{name}}}" for name in in_tables}
    if options.columns is None and options.rows:
        groups = {"group": "group"} if len({record.group for record in records}) > 1 else {}
        return {**groups, "row": "row", **cells, **{name: name for name in ("id", "state", "exit", "cause")}}
    if options.columns is None:
        usual = ("id", "row", *_USUAL[1:]) if any(record.is_row_of_pack for record in records) else _USUAL
        return {name: name for name in (_LS if options.verb == "ls" else usual)}
    spellings = {**cells, **{braced: braced for braced in cells.values()}}
    known = {**{heading.lower(): column for heading, column in spellings.items()}, **spellings}
    chosen = {}
    for name in re.findall(r"\{[^{}]*\}|[^,\s]+", options.columns) or [""]:
        if _is_key(name.lower()):
            chosen[name.lower()] = name.lower()
        elif column := known.get(name) or known.get(name.lower()):
            chosen[name] = column
        else:
            raise unknown("column", name, (*_KEYS, *Record._fields, *cells))
    return chosen


def _cell(record: Record, column: str) -> object:
    if column.startswith("{"):
        return (record.cells or {}).get(column[1:-1])
    if column == "reason" and record.resent_as:
        return f"Sent again as {record.resent_as}. {record.reason or ''}"
    key = _KEYS.get(column, column)
    value = getattr(record, key)
    return _SHOWN_AS[key](value) if value is not None and key in _SHOWN_AS else value


def show_records(options: Verb, records: Sequence[Record]) -> None:
    columns = _columns(options, records)
    rows = [{heading: _cell(record, column) for heading, column in columns.items()} for record in records]
    if options.verb != "ls":
        show(rows)
        return
    room, is_chosen = terminal_width(), options.columns is not None or options.rows
    left_out = [] if is_chosen else [name for name in _IF_ANY if all(row[name] is None for row in rows)]
    # An explanation is too long for a column, and is the very thing that was asked for.
    has_notes = bool(room and options.explain)
    left_out += ["reason"] if has_notes and len(rows[0]) > 1 else []
    rows = [{name: cell for name, cell in row.items() if name not in left_out} for row in rows]
    to_drop = [name for name in _TO_DROP if name != "index" or not any(record.is_row_of_pack for record in records)]
    header, *body = lines(rows, room, _TO_CUT, () if is_chosen else to_drop)
    write(f"{header}\n")
    for line, record in zip(body, records):
        write(f"{line}\n")
        if room and has_notes and record.current_state in State.WAITING:
            note = textwrap.fill(one_line(record.reason or ""), room, initial_indent="    ", subsequent_indent="    ")
            write(f"{note}\n")
