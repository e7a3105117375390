"""`--format table`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from datetime import datetime

from psij_ext.model import Record
from psij_ext.text import hms, one_line

_WIDEST_NAME = 30


def _clock(seconds: int | None) -> str | None:
    return None if seconds is None else hms(seconds)


def job_row(record: Record) -> dict[str, object]:
    name, submitted = one_line(record.name or ""), record.submission_time
    return {
        "id": record.native_id,
        "owner": record.owner,
        "name": name if len(name) <= _WIDEST_NAME else "..." + name[3 - _WIDEST_NAME :],
        "state": record.current_state,
        "exit": record.exit_code,
        "submitted": submitted and f"{datetime.fromisoformat(submitted).astimezone():%m-%d %H:%M}",
        "elapsed": _clock(record.wall_time),
        "limit": _clock(record.duration),
        "cores": record.cpu_cores,
        "reason": record.reason,
    }


def write(text: str) -> None:
    encoding = sys.stdout.encoding
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))


def show(rows: Sequence[Mapping[str, object]]) -> None:
    if not rows:
        write("(none)\n")
        return
    lines = [[name.upper() for name in rows[0]]]
    lines += [["-" if cell in (None, "") else one_line(str(cell)) for cell in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    write("".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines))


def show_text(title: str, text: str) -> None:
    """Keeps the lines and tabs, and spells out every other control character."""
    body = "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
    write(f"==> {one_line(title)} <==\n{body}" + ("" if body.endswith("\n") or not body else "\n"))
