"""Checks of single values, shared by specs and settings. Each takes the value and its field's name."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

from psij_ext.core.errors import BadInput, Code
from psij_ext.core.model import Cause, State, Word
from psij_ext.core.text import excerpt, unknown

MAX_INTEGER = 2**31 - 1
#: Linux passes no longer argument or environment variable to a program.
MAX_WORD_BYTES = 128 * 1024 - 1

_AMOUNT = r"[0-9]{1,15}(?:\.[0-9]{1,15})?"
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_A_TIME = f"a time such as 90m, 2h, 1d12h or H:MM:SS, or a number of seconds up to {MAX_INTEGER}"
_TRUTHS = {**dict.fromkeys(("true", "yes", "on", "1"), True), **dict.fromkeys(("false", "no", "off", "0"), False)}


def wrong(field: str, expected: str, value: object) -> BadInput:
    of_a_spec = field if field.startswith(("attributes.", "resources.")) else None
    return BadInput(f"{field} must be {expected}, not {excerpt(value)}", field=of_a_spec)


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
        raise BadInput(f"{field} is longer than the limit of {limit} bytes", code=Code.OVER_LIMIT)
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
    """A number of bytes, or a size such as `8G`, `1.5GB` or `512MiB`. All units are powers of 1024."""
    found = isinstance(value, str) and re.fullmatch(rf"(?i)({_AMOUNT})\s*(?:([KMGT])(?:i?B|o)?|B)", value.strip())
    size = math.ceil(float(found[1]) * 1024 ** " KMGT".index((found[2] or " ").upper())) if found else value
    try:
        return integer(size, field, most=2**62)
    except BadInput:
        raise wrong(field, "a size such as 512M or 8G, or a whole number of bytes", value) from None


def number(value: object, field: str) -> float:
    """Zero or more."""
    try:
        result = float(value) if isinstance(value, (int, float, str)) else -1
    except (ValueError, OverflowError):
        result = -1
    if isinstance(value, bool) or not 0 <= result <= MAX_INTEGER:
        raise wrong(field, f"a number from 0 to {MAX_INTEGER}", value)
    return result


def _written_seconds(text: str) -> float | None:
    """Of `1:30:00`, Slurm's `1-12:00:00` and `1-12`, or `90m` and `1d12h`. None for any other text."""
    text, sixty = text.strip().lower(), ":([0-5]?[0-9])"
    clock = re.fullmatch(f"()([0-9]{{1,9}}){sixty}{sixty}", text)
    if clock := clock or re.fullmatch(f"([0-9]{{1,9}})-([0-9]{{1,2}})(?:{sixty}(?:{sixty})?)?", text):
        return sum(int(part or 0) * unit for part, unit in zip(clock.groups(), _UNIT_SECONDS.values()))
    term = f"({_AMOUNT}) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) ?"
    if not re.fullmatch(f"(?:{term})+", text):
        return None
    return sum(round(float(amount) * _UNIT_SECONDS[unit[0]], 9) for amount, unit in re.findall(term, text))


def time_span(value: object, field: str) -> float:
    """In seconds, zero or more: a number, a time as people write it, PSI/J's `90.0 s`, or a timedelta."""
    span = value
    if hasattr(value, "total_seconds"):
        span = value.total_seconds()
    elif isinstance(value, str):
        span = value.rstrip(" s") if (written := _written_seconds(value)) is None else written
    try:
        return number(span, field)
    except BadInput:
        raise wrong(field, _A_TIME, value) from None


def seconds(value: object, field: str) -> float:
    """A time span of more than zero."""
    if not (span := time_span(value, field)):
        raise wrong(field, f"above 0: {_A_TIME}", value)
    return span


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


def past_time(value: object, field: str) -> int:
    """An instant, `today`, `yesterday`, or an age such as `36h`, as epoch seconds."""
    from datetime import date, datetime, timedelta

    text = str(value).strip().lower()
    if text in ("today", "yesterday"):
        return instant(date.today() - timedelta(days=text == "yesterday"), field)
    with suppress(BadInput):
        return instant(value, field)
    age = value.total_seconds() if isinstance(value, timedelta) else _written_seconds(text)
    # `12-25` and `10:30:00` are more likely a date and a time of day.
    if age is None or not (isinstance(value, timedelta) or text[-1].isalpha()):
        raise wrong(field, "an ISO 8601 date or time such as 2030-01-31, yesterday, or an age such as 36h", value)
    return max(0, int(datetime.now().timestamp() - age))


def words(value: object, field: str) -> tuple[str, ...]:
    """A list, or text with commas or spaces between its items."""
    items = value if isinstance(value, (list, tuple)) else [value]
    return tuple(piece for item in items for piece in word(item, field).replace(",", " ").split())


def ranges(text: str) -> list[range]:
    """Of `1-9:2,20`. Empty for anything else."""
    spans = []
    for piece in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,18}))?)?\s*", piece)
        first, last, step = (int(found[1]), int(found[2] or found[1]), int(found[3] or 1)) if found else (1, 0, 0)
        if last < first or not step:
            return []
        spans.append(range(first, last + 1, step))
    return spans


def mapping(value: object, field: str) -> dict[str, object]:
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        raise wrong(field, "an object of names and values", value)
    return value


W = TypeVar("W", bound=Word)


def _chosen(given: object, field: str, what: str, known: Iterable[W]) -> set[W]:
    if given is None:
        return set()
    spellings = {name.lower(): name for name in known}
    named = {word.lower().replace("cancelled", "canceled") for word in words(given, field)}
    if not named:
        raise BadInput(f"{field} names no {what}")
    if others := named - spellings.keys():
        raise unknown(what, min(others), spellings)
    return {spellings[word] for word in named}


def states(given: object, field: str) -> set[State]:
    return _chosen(given, field, "state", State)


def causes(given: object, field: str) -> set[Cause]:
    return _chosen(given, field, "cause", Cause)


def factor(given: object) -> float | None:
    """Of `2x` or `1.5x`. None for any other value."""
    found = isinstance(given, str) and re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,6})?)[xX]", given.strip())
    return float(found[1]) or None if found else None
