"""`--format table`."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TextIO
from unicodedata import combining, east_asian_width

from psij_ext.core.text import one_line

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
