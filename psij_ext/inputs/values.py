"""Checks of single values, shared by specs and settings. Each takes the value and its field's name."""

from __future__ import annotations

import math
import os
import re

from psij_ext.errors import BadInput
from psij_ext.text import excerpt

MAX_INTEGER = 2**31 - 1
#: Linux passes no longer argument or environment variable to a program.
MAX_WORD_BYTES = 128 * 1024 - 1

_TRUTHS = {**dict.fromkeys(("true", "yes", "on", "1"), True), **dict.fromkeys(("false", "no", "off", "0"), False)}


def wrong(field: str, expected: str, value: object) -> BadInput:
    return BadInput(f"{field} must be {expected}, not {excerpt(value)}")


def string(value: object, field: str, limit: int = MAX_WORD_BYTES) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str):
        raise wrong(field, "text", value)
    try:
        size = len(value) if value.isascii() else len(os.fsencode(value))
    except UnicodeEncodeError as error:
        raise BadInput(f"{field} holds a character that {error.encoding} cannot encode: {excerpt(value)}") from None
    if "\0" in value:
        raise BadInput(f"{field} holds a NUL character, which no program can be given")
    if size > limit:
        raise BadInput(f"{field} is longer than the limit of {limit} bytes")
    return value


def word(value: object, field: str) -> str:
    """Text, or a number that stands for its digits."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, (int, float)) else string(value, field)


def short(value: object, field: str) -> str:
    """A name or a path."""
    text = string(value, field, 4095)
    if not text:
        raise BadInput(f"{field} must not be empty")
    return text


def matching(value: object, field: str, pattern: str, expected: str) -> str:
    text = word(value, field)
    if not re.fullmatch(pattern, text):
        raise wrong(field, expected, value)
    return text


def user_name(value: object, field: str) -> str:
    return matching(value, field, r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,254}", "a login name")


def boolean(value: object, field: str) -> bool:
    truth = _TRUTHS.get(str(value).strip().lower())
    if truth is None:
        raise wrong(field, "true or false", value)
    return truth


def integer(value: object, field: str, least: int = 1, most: int = MAX_INTEGER) -> int:
    digits = isinstance(value, str) and re.fullmatch(r"[+-]?[0-9]{1,19}", value.strip())
    if isinstance(value, (str, float)) and (digits or (isinstance(value, float) and value.is_integer())):
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise wrong(field, f"a whole number from {least} to {most}", value)
    return value


def size_in_bytes(value: object, field: str) -> int:
    return integer(value, field, most=2**62)


def number(value: object, field: str) -> float:
    """Zero or more."""
    try:
        result = float(value) if isinstance(value, (int, float, str)) else -1
    except (ValueError, OverflowError):
        result = -1
    if isinstance(value, bool) or not 0 <= result <= MAX_INTEGER:
        raise wrong(field, f"a number from 0 to {MAX_INTEGER}", value)
    return result


def seconds(value: object, field: str) -> float:
    """More than zero: a number, `H:MM:SS`, PSI/J's `90.0 s`, or a timedelta."""
    given = value
    if hasattr(value, "total_seconds"):
        value = value.total_seconds()
    elif isinstance(value, str):
        clock = re.fullmatch(r"([0-9]{1,9}):([0-5]?[0-9]):([0-5]?[0-9])", value.strip())
        value = int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3]) if clock else value.rstrip(" s")
    try:
        result = number(value, field)
    except BadInput:
        result = 0
    if not result:
        raise wrong(field, f"seconds (above 0, up to {MAX_INTEGER}) or H:MM:SS", given)
    return result


def duration(value: object, field: str) -> int:
    return math.ceil(seconds(value, field))


def instant(value: object, field: str) -> int:
    """ISO 8601, in the caller's time zone unless it has an offset, as epoch seconds."""
    from datetime import datetime

    # Python 3.9 reads neither `Z`, `+0100` nor every length of fraction.
    text = re.sub(r"[Zz]$", "+00:00", re.sub(r"(?<=:\d\d)[.,]\d+", "", str(value).strip()))
    text = re.sub(r"(:\d\d[+-]\d\d)(\d\d)$", r"\1:\2", text)
    try:
        return int(datetime.fromisoformat(text).timestamp())
    except (ValueError, OverflowError, OSError):
        raise wrong(field, "an ISO 8601 time, such as 2030-01-31T12:00:00+01:00", value) from None


def words(value: object, field: str) -> tuple[str, ...]:
    """A list, or text with commas or spaces between its items."""
    items = value if isinstance(value, (list, tuple)) else [value]
    return tuple(piece for item in items for piece in word(item, field).replace(",", " ").split())


def mapping(value: object, field: str) -> dict[str, object]:
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        raise wrong(field, "an object of names and values", value)
    return value
