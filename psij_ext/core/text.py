"""Text on its way out to bash, a terminal or a message."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from psij_ext.core.errors import BadInput

T = TypeVar("T")

_BARE_WORD = re.compile(r"[A-Za-z0-9_./:@%+-]+").fullmatch
_PLAIN_ASCII = re.compile(r"[\n\t -~]*").fullmatch


def excerpt(value: object) -> str:
    """A value, short enough to quote in a message."""
    shown = repr(value)
    return shown if len(shown) <= 80 else shown[:77] + "..."


def some_of(ids: Sequence[object]) -> str:
    """The first few, for a message."""
    return ", ".join(map(str, ids[:10])) + (f" and {len(ids) - 10} more" if len(ids) > 10 else "")


def unknown(what: str, word: str, known: Iterable[str]) -> BadInput:
    from difflib import get_close_matches

    choices = sorted(known)
    nearest = get_close_matches(word[:100].lower(), choices, 1, 0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else "choose from " + ", ".join(choices)
    return BadInput(f"unknown {what} {excerpt(word)}: {hint}")


def quote(word: str) -> str:
    """One bash word, in ASCII alone so that no locale can read it differently."""
    if _BARE_WORD(word):
        return word
    if _PLAIN_ASCII(word):
        return "'" + word.replace("'", "'\\''") + "'"
    raw = os.fsencode(word).decode("latin-1")
    return "$'" + re.sub(r"[^ -&(-\[\]-~]", lambda found: f"\\x{ord(found[0]):02x}", raw) + "'"


def quote_all(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def one_line(text: str) -> str:
    """Text that is safe on a terminal: one line, with control characters spelt out."""
    line = " ".join(text.split())
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def hms(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def size_in_words(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{size} bytes"


def version_numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall("[0-9]+", version)]


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), size):
        yield items[start : start + size]
