"""Lays one set of a request's fields over another: flags over a spec, and a spec over its script's header."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from psij_ext.core.request import Request
from psij_ext.inputs.headers.oarsub import LONG_NAMES, split_walltime

if TYPE_CHECKING:
    from psij_ext.inputs.settings import Settings

Fields = Mapping[str, Any]
Native = Mapping[str, tuple[str, ...]]

_READ_FROM_BELOW = (
    "native",
    "environment",
    "passed_on",
    "dependencies",
    "warnings",
    "exclusive_node_use",
    "send_exclude",
)
#: OAR's `-l`, the one native attribute that asks for two things: a size and a time.
_SIZE_AND_TIME = "resource"


def _plain(name: str) -> str:
    """The same for each spelling of a native attribute."""
    letters = re.sub(r"(?i)^my\.|[^a-z0-9]", "", name)
    return LONG_NAMES.get(letters, letters.lower())


def _parts_left(choices: tuple[str, ...], *, keep_size: bool, keep_time: bool) -> tuple[str, ...]:
    left = (
        ",".join(filter(None, [size if keep_size else "", f"walltime={walltime}" if keep_time and walltime else ""]))
        for size, walltime in map(split_walltime, choices)
    )
    return tuple(filter(None, left))


def _native_left(below: Native, top: Fields, settings: Settings) -> tuple[Native, list[str]]:
    """Those that nothing on top replaces, and a warning where more goes than was asked for."""
    twins = {twin for field, names in settings.native_twins.items() if field in top for twin in names}
    set_again = {_plain(name) for name in top.get("native", ())}
    left, warnings = {}, []
    for name, items in below.items():
        is_twin = _plain(name) in twins
        if _plain(name) in set_again:
            continue
        if _plain(name) == _SIZE_AND_TIME and (is_twin or "duration" in top):
            left[name] = _parts_left(items, keep_size=not is_twin, keep_time="duration" not in top)
            if is_twin and (sizes := _parts_left(items, keep_size=True, keep_time=False)):
                warnings.append(f"the nodes, cores or GPUs that were given replace all of -l {sizes[0]}")
        elif not is_twin:
            left[name] = items
    return {name: items for name, items in left.items() if items}, warnings


def overlay(below: Fields, top: Fields, settings: Settings) -> dict[str, Any]:
    """`top` wins, also where the two ask for one thing in different words."""
    native, warnings = _native_left(below.get("native", {}), top, settings)
    on_top = {_plain(name) for name, items in top.get("native", {}).items() if split_walltime(items[0])[0]}
    resets = [field for field, names in settings.native_twins.items() if names[0] in on_top]
    if "cpu_cores_per_process" in top and "exclusive_node_use" not in top and below.get("exclusive_node_use"):
        resets.append("exclusive_node_use")  # or the number of cores would have no effect
        warnings.append("the job asked for whole nodes, and gets the number of cores that was given in their place")
    kinds = {kind for kind, _ in top.get("dependencies", ())}
    parents = below.get("dependencies", ())
    if kinds:
        parents = (*(pair for pair in parents if pair[0] not in kinds), *top["dependencies"])
    still_passed = [name for name in below.get("passed_on", ()) if name not in top.get("environment", ())]
    return {
        **below,
        **{field: Request._field_defaults[field] for field in resets},
        **top,
        "native": {**native, **top.get("native", {})},
        "environment": {**below.get("environment", {}), **top.get("environment", {})},
        "passed_on": (*still_passed, *top.get("passed_on", ())),
        "dependencies": parents,
        "send_exclude": (*below.get("send_exclude", ()), *top.get("send_exclude", ())),
        "warnings": (*below.get("warnings", ()), *top.get("warnings", ()), *warnings),
    }


def asked_for(fields: Fields, settings: Settings) -> set[str]:
    """The names of the fields, native attributes and `$VARIABLES` that these set, in whatever words."""
    native = {_plain(name) for name in fields.get("native", ())}
    twins = {field for field, names in settings.native_twins.items() if not native.isdisjoint(names)}
    own = {field for field, value in fields.items() if value not in (None, (), {})}
    return {*own, *native, *twins, *(f"${name}" for name in fields.get("environment", ()))}


def changed(request: Request, changes: Fields, settings: Settings) -> Request:
    if not changes:
        return request
    return request._replace(**overlay({name: getattr(request, name) for name in _READ_FROM_BELOW}, changes, settings))
