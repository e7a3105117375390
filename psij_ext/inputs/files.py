"""Reads the text files that people give: specs, scripts, tables, lists of ids and settings."""

from __future__ import annotations

import json
import re

from psij_ext.core.errors import BadInput, Code

MAX_INPUT_BYTES = 64 * 2**20
#: Lines, cells or values. Once it is read, each takes many times the memory of its text.
MAX_ITEMS = 4_000_000


def check_count(count: int, items: str, what: str, limit: int = MAX_ITEMS) -> None:
    if count > limit:
        raise BadInput(f"{what} has more than the limit of {limit} {items}", code=Code.OVER_LIMIT)


def with_unix_lines(script: str) -> str:
    """A lone carriage return may be meant, as for `tr` to delete."""
    script = script.removeprefix("\ufeff").replace("\r\n", "\n")
    return script if "\n" in script else script.replace("\r", "\n")


def decode(data: bytes, what: str, *, is_script: bool = False) -> str:
    """A file as an editor saved it: UTF-8, UTF-16 or UTF-32, with any line ending.

    A script may hold any bytes, such as a comment in Latin-1.
    """
    try:
        text = data.decode(json.detect_encoding(data), "surrogateescape" if is_script else "strict")
    except UnicodeDecodeError as error:
        raise BadInput(f"{what} is not UTF-8 or UTF-16 at byte {error.start}: save it as UTF-8") from None
    text = with_unix_lines(text) if is_script else text.replace("\r\n", "\n").replace("\r", "\n")
    check_count(text.count("\n"), "lines", what)
    return text


def read_text(path: str, what: str, *, is_script: bool = False, limit: int = MAX_INPUT_BYTES) -> str:
    """A file of the caller's, or standard input for `-`."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(limit + 1)
    except OSError as error:
        code = Code.NO_SUCH_FILE if isinstance(error, FileNotFoundError) else Code.CANNOT_READ
        raise BadInput(f"cannot read {what}: {error.strerror}", code=code) from None
    if len(data) > limit:
        raise BadInput(f"{what} is larger than the limit of {limit >> 20} MiB", code=Code.OVER_LIMIT)
    return decode(data, what, is_script=is_script)


def check_json_size(text: str, what: str) -> None:
    """Counts its values without making them."""

    def marks(part: str) -> int:
        return part.count(",") + part.count("{") + part.count("[")

    if marks(text) > MAX_ITEMS:
        unescaped = text.replace("\\\\", "").replace('\\"', "")
        check_count(unescaped.count('"') // 4, "values", what)  # a key and a value have two each
        check_count(marks(re.sub('"[^"]*"', "", unescaped)), "values", what)
