"""Custom attributes: the portable ones become fields of a request, and the rest stay native."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable

from psij_ext.errors import BadInput
from psij_ext.inputs import values
from psij_ext.text import unknown

CONDITIONS = ("after_ok", "after_not_ok", "after_any", "after_start")


def _mail_events(value: object, field: str) -> tuple[str, ...]:
    events = {event.lower() for event in values.words(value, field)}
    if others := events - {"start", "end"}:
        raise unknown(field, min(others), ("start", "end"))
    return tuple(sorted(events))


def _address(value: object, field: str) -> str:
    return values.matching(value, field, r"[A-Za-z0-9_][A-Za-z0-9_.+-]*(@[A-Za-z0-9.-]+)?", "a mail address")


def _free_text(value: object, field: str) -> str:
    return values.string(values.word(value, field), field, 4095)


_PORTABLE: dict[str, Callable[[object, str], object]] = {
    "hold": values.boolean,
    "start_time": values.instant,
    "priority": lambda value, field: values.integer(value, field, -values.MAX_INTEGER),
    "rerunnable": values.boolean,
    "email": _address,
    "email_on": _mail_events,
    "comment": _free_text,
    "job-name": _free_text,
}


def for_scheduler(attributes: Mapping[str, object], scheduler: str, *, need_prefix: bool) -> dict[str, object]:
    """The attributes meant for this scheduler, without their prefix."""
    chosen = {}
    for key, value in attributes.items():
        prefix, dot, rest = key.partition(".")
        if dot and prefix.lower() == scheduler:
            chosen[rest] = value
        # MY.Name is no prefix: it is how a submit file spells an attribute of the job.
        elif not need_prefix and (not dot or prefix.upper() == "MY"):
            chosen[key] = value
    return chosen


def request_fields(attributes: Mapping[str, object]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    native = {}
    dependencies: list[tuple[str, str]] = []
    for key, value in attributes.items():
        name = key.lower()
        if value is None:
            continue
        if name in CONDITIONS:
            if any(isinstance(item, float) for item in (value if isinstance(value, list) else [value])):
                raise BadInput(f"{key}: give ids as text, since the number 12.10 is the same as 12.1")
            dependencies += [(name, parent) for parent in values.words(value, key)]
        elif name in _PORTABLE:
            fields["name" if name == "job-name" else name] = _PORTABLE[name](value, key)
        else:
            items = value if isinstance(value, (list, tuple)) else [value]
            if items:
                native[key] = tuple(values.word(item, key) for item in items)
    if fields.get("email"):
        fields.setdefault("email_on", ("end",))
    return {**fields, "native": native, "dependencies": tuple(dependencies)}
