"""Text on its way in from people, and on its way out to bash or a terminal."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from psij_ext.errors import BadInput

T = TypeVar("T")

MAX_INPUT_BYTES = 64 * 2**20

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BARE_WORD = re.compile(r"[A-Za-z0-9_./:@%+-]+").fullmatch
_PLAIN_ASCII = re.compile(r"[\n\t -~]*").fullmatch


def decode(data: bytes, what: str) -> str:
    """A file as an editor saved it: UTF-8, UTF-16 or UTF-32, with any line ending."""
    if len(data) > MAX_INPUT_BYTES:
        raise BadInput(f"{what} is larger than the limit of {MAX_INPUT_BYTES >> 20} MiB")
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise BadInput(f"{what} is not UTF-8 or UTF-16 at byte {error.start}: save it as UTF-8") from None


def read_text(path: str, what: str) -> str:
    """A file of the caller's, or standard input for `-`."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            return decode(file.read(MAX_INPUT_BYTES + 1), what)
    except OSError as error:
        raise BadInput(f"cannot read {what}: {error.strerror}") from None


def excerpt(value: object) -> str:
    """A value, short enough to quote in a message."""
    shown = repr(value)
    return shown if len(shown) <= 80 else shown[:77] + "..."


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
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


def hms(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def version_numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall("[0-9]+", version)]


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), size):
        yield items[start : start + size]
