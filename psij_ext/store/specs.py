"""A batch's requests in full, so that its jobs can be sent again.

Each is stored as what differs from the one before it, so that a sweep's script and environment stand once.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from psij_ext.core.request import PATH_FIELDS, Request
from psij_ext.inputs.specs.secrets import without_secrets


def differences(requests: Iterable[Request]) -> list[dict[str, Any]]:
    stored, before, names = [], Request(), Request._fields
    for request in requests:
        stored.append({name: new for name, new, old in zip(names, request, before) if new is not old and new != old})
        before = request
    return stored


def from_differences(stored: Iterable[Mapping[str, Any]]) -> list[Request]:
    """Fields that a later release adds are passed over."""
    requests, request = [], Request()
    for changes in stored:
        request = request._replace(**{name: _frozen(changes[name]) for name in changes if name in Request._fields})
        requests.append(request)
    return requests


def _frozen(value: Any) -> Any:
    """JSON has turned each tuple into a list."""
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def to_text(document: object) -> str:
    return json.dumps(document, default=dict)


def encode_batch(
    folder: str, requests: Sequence[Request], inherited: Mapping[str, str], max_running: int | None
) -> str:
    """Output paths in the batch's folder are left out, since the next batch has its own."""
    inside = f"{folder}/"
    variables = tuple(inherited.items()) if any(request.inherit_environment for request in requests) else ()
    complete = (
        request._replace(
            stdout_path=None if (request.stdout_path or "").startswith(inside) else request.stdout_path,
            stderr_path=None if (request.stderr_path or "").startswith(inside) else request.stderr_path,
            inherited=variables,
            max_running=max_running,
            warnings=(),
        )
        for request in map(_without_private_folder, requests)
    )
    return to_text(differences(without_secrets(complete)))


def _without_private_folder(request: Request) -> Request:
    """The next job gets its own."""
    if not request.has_private_folder:
        return request
    paths: dict[str, Any] = {
        name: path.removeprefix(f"{request.directory}/") for name in PATH_FIELDS if (path := getattr(request, name))
    }
    return request._replace(directory=None, **paths)
