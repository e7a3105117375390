"""The pieces that wrappers and the watcher's program are made of."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache

from psij_ext.core.text import quote, quote_all

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


@cache
def source(path: str) -> str:
    """One of the package's bash files, without its comment lines."""
    with open(os.path.join(_PACKAGE, path), encoding="ascii") as file:
        return "".join(line for line in file if line.strip() and not line.lstrip().startswith("#"))


def _value(value: object) -> str:
    if isinstance(value, (list, tuple)):
        return f"({quote_all(value)})"
    return quote("" if value is None else str(value))


def assignments(variables: Mapping[str, object]) -> str:
    return " ".join(f"{name}={_value(value)}" for name, value in variables.items()) + "\n"
