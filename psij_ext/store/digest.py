"""The digest by which a ledger knows the specs that its token was used for."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping, Sequence

from psij_ext.core.request import Request

#: The keys of a digest, each with the value for which it is left out. Stored tokens depend on this table, so it
#: does not follow Request: a new field gets a new row, and no row ever changes. `launch_command` has none, as it
#: holds a random job id, and neither have those that psij-ext itself works out or inherits. Nor has `cells`,
#: as those that a job uses stand in its other fields.
DEFAULTS: Mapping[str, object] = {
    **dict.fromkeys(("executable", "script", "shell", "name", "directory"), None),
    **dict.fromkeys(("stdin_path", "stdout_path", "stderr_path", "pre_launch", "post_launch"), None),
    **dict.fromkeys(("cpu_cores_per_process", "memory", "duration", "queue_name", "account", "reservation_id"), None),
    **dict.fromkeys(("start_time", "priority", "rerunnable", "email", "comment", "array_index"), None),
    "arguments": (),
    "environment": {},
    "inherit_environment": True,
    "launcher": "single",
    "node_count": 1,
    "processes_per_node": 1,
    "gpu_cores_per_process": 0,
    "exclusive_node_use": False,
    "hold": False,
    "dependencies": (),
    "email_on": (),
    "native": {},
    "max_running": None,
    "group": None,
    "send": (),
    "files": (),
    "create_directory": False,
    "delivered": (),
    "kept_in": None,
    "parameter_line": None,
    "send_exclude": (),
    "pack": None,
}
_MAY_BE_LONG = ("script", "arguments", "environment", "send", "files", "delivered")
_LONGEST_KEPT = 1000


def sha256_of(text: str) -> str:
    from hashlib import sha256

    return sha256(text.encode(errors="surrogatepass")).hexdigest()


def digest(requests: Sequence[Request], *, shortened: bool) -> str:
    """Of the requests as one JSON list. If shortened, a long value is replaced by its own digest, worked out once."""
    from hashlib import sha256

    total = sha256(b"[")
    short_forms: dict[Hashable, object] = {}
    for position, request in enumerate(requests):
        fields = {key: value for key, default in DEFAULTS.items() if (value := getattr(request, key)) != default}
        for key in _MAY_BE_LONG if shortened else ():
            if key in fields:
                fields[key] = _short_form(fields[key], short_forms)
        total.update(f"{', ' if position else ''}{_encode(fields)}".encode())
    total.update(b"]")
    return total.hexdigest()


def _encode(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=dict)


def _short_form(value: object, known: dict[Hashable, object]) -> object:
    key = tuple(value.items()) if isinstance(value, Mapping) else value
    if key not in known:
        text = _encode(value)
        known[key] = value if len(text) <= _LONGEST_KEPT else [None, sha256_of(text)]
    return known[key]
