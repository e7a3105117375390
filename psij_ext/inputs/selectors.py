"""Reads the words by which people choose jobs, and by which they scale a request."""

from __future__ import annotations

import re

from psij_ext.core.errors import BadInput
from psij_ext.core.model import Cause, State
from psij_ext.core.text import unknown
from psij_ext.inputs import values


def _chosen(given: object, field: str, what: str, known: tuple[str, ...]) -> set[str]:
    if given is None:
        return set()
    spellings = {name.lower(): name for name in known}
    words = {word.lower().replace("cancelled", "canceled") for word in values.words(given, field)}
    if not words:
        raise BadInput(f"{field} names no {what}")
    if others := words - spellings.keys():
        raise unknown(what, min(others), spellings)
    return {spellings[word] for word in words}


def states(given: object, field: str) -> set[str]:
    return _chosen(given, field, "state", State.ALL)


def causes(given: object, field: str) -> set[str]:
    return _chosen(given, field, "cause", Cause.ALL)


def factor(given: object) -> float | None:
    """Of `2x` or `1.5x`. None for any other value."""
    found = isinstance(given, str) and re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,6})?)[xX]", given.strip())
    return float(found[1]) or None if found else None
