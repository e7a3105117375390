"""Records as a table."""

from __future__ import annotations

import json
import shlex
import textwrap
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Callable

from psij_ext.cli.output import table
from psij_ext.cli.verb import Verb
from psij_ext.core.model import RESENT_AS, Record, State
from psij_ext.core.text import hms, one_line, unknown
from psij_ext.inputs import values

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
    **{"id": "native_id", "state": "current_state", "exit": "exit_code", "index": "array_index", "cores": "cpu_cores"},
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
    "native": lambda native: json.dumps(dict(native)),
}
_USUAL = ("id", "owner", "name", "state", "exit", "submitted", "elapsed", "limit", "cores", "reason")
_LS = ("id", "name", "group", "index", "state", "submitted", "elapsed", "limit", "exit", "cause", "reason")
#: In `ls`, these are shown only if some job has them.
_IF_ANY = ("group", "index", "limit", "exit", "cause", "reason")
_TO_CUT = ("reason", "arguments", "native", "directory", "stdout_path", "stderr_path", "executable", "name", "group")
_TO_DROP = ("limit", "reason", "exit", "group", "index", "submitted", "name")


def columns(options: Verb) -> Sequence[str]:
    if options.columns is None:
        return _LS if options.verb == "ls" else _USUAL
    names = values.words(options.columns.lower(), "--columns")
    for name in names or [""]:
        if name not in _KEYS and name not in Record._fields:
            raise unknown("column", name, (*_KEYS, *Record._fields))
    return names


def _cell(record: Record, column: str) -> object:
    if column == "reason" and RESENT_AS in record.native:
        return f"Sent again as {record.native[RESENT_AS]}. {record.reason or ''}"
    key = _KEYS.get(column, column)
    value = getattr(record, key)
    return _SHOWN_AS[key](value) if value is not None and key in _SHOWN_AS else value


def show(options: Verb, records: Sequence[Record]) -> None:
    rows = [{name: _cell(record, name) for name in names} for names in [columns(options)] for record in records]
    if options.verb != "ls" or not rows:
        table.show(rows)
        return
    room, is_chosen = table.terminal_width(), options.columns is not None
    left_out = [] if is_chosen else [name for name in _IF_ANY if all(row[name] is None for row in rows)]
    # An explanation is too long for a column, and is the very thing that was asked for.
    has_notes = bool(room and options.explain)
    left_out += ["reason"] if has_notes and len(rows[0]) > 1 else []
    rows = [{name: cell for name, cell in row.items() if name not in left_out} for row in rows]
    header, *lines = table.lines(rows, room, _TO_CUT, () if is_chosen else _TO_DROP)
    table.write(f"{header}\n")
    for line, record in zip(lines, records):
        table.write(f"{line}\n")
        if room and has_notes and record.current_state in State.WAITING:
            note = textwrap.fill(one_line(record.reason or ""), room, initial_indent="    ", subsequent_indent="    ")
            table.write(f"{note}\n")
