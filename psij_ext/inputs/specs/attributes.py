"""Custom attributes: the portable ones become fields of a request, and the rest stay native."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, Callable

from psij_ext.about import scheduler_names
from psij_ext.core.errors import BadInput
from psij_ext.core.text import unknown
from psij_ext.inputs import values

CONDITIONS = ("after_ok", "after_not_ok", "after_any", "after_start")


def custom_field(name: str) -> str:
    """As an error names it."""
    return f"attributes.custom_attributes.{name}"


def as_spelt(field: str, spec: Any, scheduler: str) -> str:
    """A custom attribute's field, with the prefix that this spec gave it."""
    with suppress(LookupError, TypeError):
        for key in spec["attributes"]["custom_attributes"]:
            if custom_field(key.lower().removeprefix(f"{scheduler}.")) == field.lower():
                return custom_field(key)
    return field


def _mail_events(value: object, field: str) -> tuple[str, ...]:
    events = {event.lower() for event in values.words(value, field)}
    if others := events - {"start", "end"}:
        raise unknown(field, min(others), ("start", "end"))
    return tuple(sorted(events))


def _address(value: object, field: str) -> str:
    return values.matching(value, field, r"[A-Za-z0-9_][A-Za-z0-9_.+-]*(@[A-Za-z0-9.-]+)?", "a mail address")


def _free_text(value: object, field: str) -> str:
    return values.string(values.word(value, field), field, 4095)


def group_name(value: object, field: str) -> str:
    return values.string(values.short(values.word(value, field), field), field, 255)


def _paths_to_send(value: object, field: str) -> tuple[str, ...]:
    from psij_ext.inputs.specs.job_files import paths_to_send

    return paths_to_send(value, field)


def _patterns(value: object, field: str) -> tuple[str, ...]:
    from psij_ext.inputs.specs.job_files import patterns

    return patterns(value, field)


_PORTABLE: dict[str, Callable[[object, str], object]] = {
    "hold": values.boolean,
    "start_time": values.instant,
    "priority": lambda value, field: values.integer(value, field, -values.MAX_INTEGER),
    "rerunnable": values.boolean,
    "email": _address,
    "email_on": _mail_events,
    "comment": _free_text,
    "job-name": _free_text,
    "group": group_name,
    "send": _paths_to_send,
    "send_exclude": _patterns,
    "create_directory": values.boolean,
}
_PORTABLE_NAMES = (*CONDITIONS, *_PORTABLE)
#: A spec may carry attributes for PSI/J's own executors too.
_STOCK_PREFIXES = ("slurm", "lsf", "pbs", "pbspro", "pbs_classic", "cobalt", "nqsv", "flux", "local", "rp", "saga")


def for_scheduler(
    attributes: Mapping[str, object], scheduler: str, *, native_needs_prefix: bool = False
) -> tuple[dict[str, object], list[str]]:
    """The attributes meant for this scheduler, without their prefix; and a warning for each that is passed over."""
    chosen: dict[str, object] = {}
    passed_over, warnings = [], []
    for key, value in attributes.items():
        prefix, dot, name = key.partition(".")
        if not (dot and prefix.lower() == scheduler):
            name = key
            # MY.Name is no prefix: it is how a submit file spells an attribute of the job.
            is_bare = not dot or prefix.upper() == "MY"
            if not is_bare or (native_needs_prefix and key.lower() not in _PORTABLE_NAMES):
                passed_over += [] if value is None else [key]
                continue
        if chosen.get(name, value) != value:
            warnings.append(f"custom attribute {name} is given with and without a prefix, and only one counts")
            if native_needs_prefix and name == key:
                continue
        chosen[name] = value
    taken = {name.lower() for name in chosen}
    return chosen, [*warnings, *filter(None, (_why_ignored(key, scheduler, taken) for key in passed_over))]


@cache
def _known_prefixes() -> tuple[str, ...]:
    return (*_STOCK_PREFIXES, *scheduler_names())


def _why_ignored(key: str, scheduler: str, taken: Collection[str]) -> str | None:
    """None for what a portable program means for another scheduler."""
    prefix, dot, name = key.lower().partition(".")
    if not dot or prefix == "my":
        return f"custom attribute {key} is ignored: write {scheduler}.{key} to pass it to the scheduler"
    if name in _PORTABLE_NAMES and name not in taken:
        return f"custom attribute {key} is for another scheduler, and is ignored: write {name} with no prefix"
    if prefix not in _known_prefixes():
        return f"custom attribute {key} is ignored, as its prefix is not {scheduler}"
    return None


def request_fields(attributes: Mapping[str, object]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    native = {}
    dependencies: list[tuple[str, str]] = []
    for key, value in attributes.items():
        name = key.lower()
        if value is None:
            continue
        try:
            if name in CONDITIONS:
                if any(isinstance(item, float) for item in (value if isinstance(value, list) else [value])):
                    raise BadInput(f"{key}: give ids as text, since the number 12.10 is the same as 12.1")
                dependencies += [(name, parent) for parent in values.words(value, key)]
            elif name in _PORTABLE:
                fields["name" if name == "job-name" else name] = _PORTABLE[name](value, key)
            elif items := value if isinstance(value, (list, tuple)) else [value]:
                native[key] = tuple(values.word(item, key) for item in items)
        except BadInput as error:
            error.field = custom_field(key)
            raise
    if fields.get("email"):
        fields.setdefault("email_on", ("end",))
    return {**fields, "native": native, "dependencies": tuple(dependencies)}
