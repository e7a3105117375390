"""Turns a request into options of oarsub."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from psij_ext.core.errors import BadInput, Unsupported
from psij_ext.core.request import Request
from psij_ext.core.text import excerpt, hms
from psij_ext.inputs import values
from psij_ext.inputs.headers import oarsub
from psij_ext.inputs.specs.attributes import custom_field
from psij_ext.schedulers.oar.settings import OARSettings

_LONG_NAMES = {**oarsub.LONG_NAMES, "after": "anterior"}
_OWNED = (
    *("directory", "stdout", "stderr", "array", "array-param-file", "interactive", "connect", "resubmit"),
    *("scanscript", "json", "xml", "yaml", "dumper", "help", "version"),
)
_INTERPRETED = ("resource", "property", "type", "queue", "reservation", "name", "anterior", "project", "hold", "notify")
_AS_FIELDS = {"name": "name", "project": "account", "queue": "queue_name"}
_MAIL_TAGS = {"start": "RUNNING", "end": "END,ERROR"}


def normalised(request: Request) -> Request:
    """With long option names, and with the options that are also fields of a spec moved there."""
    native: dict[str, tuple[str, ...]] = {}
    for given, items in request.native.items():
        key = given.lstrip("-")
        if not re.fullmatch("[A-Za-z][A-Za-z0-9-]*", key):
            raise BadInput(f"custom attribute {excerpt(given)} is not an option of oarsub", field=custom_field(given))
        key = _LONG_NAMES.get(key, key if len(key) == 1 else key.lower())
        # oarsub takes any beginning of an option for the whole.
        meant = [name for name in (*_OWNED, *_INTERPRETED) if len(key) > 1 and name.startswith(key)]
        if meant and key not in _INTERPRETED:
            problem = "is set by psij-ext" if meant[0] in _OWNED else f"must be spelt out, as {meant[0]}"
            raise Unsupported(f"custom attribute {given} {problem}", field=custom_field(given))
        native[key] = (*native.get(key, ()), *items)
    fields: dict[str, Any] = {field: native.pop(key)[-1] for key, field in _AS_FIELDS.items() if key in native}
    replaced = [field for field, value in fields.items() if getattr(request, field) not in (None, value)]
    warnings = [f"{field} is given twice, and the custom attribute counts" for field in replaced if field != "name"]
    fields["warnings"] = (*request.warnings, *warnings)
    # An array would drop `-a` without a word.
    parents = [
        ("after_any", values.matching(i, "anterior", "[1-9][0-9]{0,8}", "a job id")) for i in native.pop("anterior", ())
    ]
    if _takes_whole_nodes(native):
        fields["exclusive_node_use"] = True
    return request._replace(native=native, dependencies=(*request.dependencies, *parents), **fields)


def _takes_whole_nodes(native: Mapping[str, Sequence[str]]) -> bool:
    """A deploy job reinstalls its nodes, so OAR refuses one that asks for cores."""
    is_deploy = any(kind.partition("=")[0] == "deploy" for kind in native.get("type", ()))
    return is_deploy and all(choice.startswith("walltime=") for choice in native.get("resource", ()))


def _hierarchy(request: Request, settings: OARSettings) -> str:
    nodes, gpus = f"/nodes={request.node_count}", request.gpus_per_node
    if request.exclusive_node_use:
        return nodes
    if not gpus:
        return f"{nodes}/{settings.core_property}={request.cores_per_node}"
    if request.cpu_cores_per_process is None:
        return f"{nodes}/{settings.gpu_property}={gpus}"
    return f"{nodes}/{settings.gpu_property}={gpus}/{settings.core_property}={-(-request.cores_per_node // gpus)}"


def resources(request: Request, settings: OARSettings) -> list[str]:
    """The value of each `-l`. Several are alternatives, and each needs its own walltime."""
    choices = list(request.native.get("resource", ()))
    if all(choice.startswith("walltime=") for choice in choices):
        choices = [",".join([_hierarchy(request, settings), *choices[-1:]])]
    elif request.node_count > 1 or request.cpu_cores_per_process or request.gpus_per_node or request.exclusive_node_use:
        raise BadInput(
            "custom attribute resource replaces the nodes, cores and GPUs in resources: give only one",
            field=custom_field("resource"),
        )
    walltime = f",walltime={hms(request.duration)}" if request.duration else ""
    return [choice if "walltime=" in choice else choice + walltime for choice in choices]


def _types(request: Request, start: str | None) -> list[str]:
    types = list(request.native.get("type", ()))
    if request.rerunnable is False and "idempotent" in types:
        raise BadInput("rerunnable = false does not go with the type idempotent", field=custom_field("rerunnable"))
    if request.rerunnable:
        types.append("idempotent")
    if request.reservation_id:
        container = values.matching(
            request.reservation_id, "attributes.reservation_id", "[0-9]+", "a container job's id"
        )
        types.append(f"inner={container}")
    if start:
        types.append(f"postpone={start}")
    return list(dict.fromkeys(types))


def billing(request: Request) -> list[str]:
    """OAR pastes both into SQL and into shell commands."""
    pattern, expected = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", "up to 100 letters, digits, _, . and -"
    return [
        f"--{option}={values.matching(value, f'attributes.{field}', pattern, expected)}"
        for option, field in (("project", "account"), ("queue", "queue_name"))
        if (value := getattr(request, field))
    ]


def options(request: Request, settings: OARSettings, start: str | None, node_filters: Sequence[str]) -> tuple[str, ...]:
    """`start` is the start time on the cluster's clock, and `node_filters` are terms for `-p`."""
    if request.priority is not None:
        raise Unsupported(
            "priority: OAR has no priority for a single job; choose a queue instead", field=custom_field("priority")
        )
    words = billing(request)
    for value in resources(request, settings):
        words += ["-l", value]
    filters = [*request.native.get("property", ()), *node_filters]
    if filters:
        words += ["-p", filters[0] if len(filters) == 1 else " AND ".join(f"({term})" for term in filters)]
    for value in _types(request, start):
        words += ["-t", value]
    if request.email_on:
        if not request.email or "notify" in request.native:
            raise BadInput("email_on needs email, and OAR cannot take notify as well", field=custom_field("email_on"))
        words.append(
            f"--notify=[{','.join(_MAIL_TAGS[event] for event in request.email_on[::-1])}]mail:{request.email}"
        )
    if request.hold or request.is_gated:
        if "reservation" in request.native:
            raise Unsupported(
                "reservation: OAR cannot hold an advance reservation or make it wait for other jobs",
                field=custom_field("reservation"),
            )
        words.append("--hold")
    for key, items in request.native.items():
        if key not in ("resource", "property", "type"):
            words += [word for item in items for word in _native_option(key, item)]
    return tuple(words)


def _native_option(key: str, value: str) -> list[str]:
    is_short = len(key) == 1
    if value == "false":
        return []
    if value in ("", "true"):
        return [f"-{key}" if is_short else f"--{key}"]
    return [f"-{key}", value] if is_short else [f"--{key}={value}"]
