"""A batch's manifest: what the scheduler is never told of each job."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TypedDict, cast

from psij_ext.core.model import Request
from psij_ext.store import label
from psij_ext.store.layout import MANIFEST, Workdir


class Member(TypedDict):
    label: str
    #: A number names the earlier member that has the same ones.
    arguments: Sequence[str] | int
    stdout_path: str | None
    stderr_path: str | None
    account: str | None
    duration: int | None


class Manifest(TypedDict):
    #: The file name of the submit's ledger.
    token: str
    queue_name: str | None
    jobs: list[Member]


def _member(request: Request, arguments: Sequence[str] | int) -> Member:
    return {
        "label": label.encode(request),
        "arguments": arguments,
        "stdout_path": request.stdout_path,
        "stderr_path": request.stderr_path,
        "account": request.account,
        "duration": request.duration,
    }


def encode(requests: Sequence[Request], ledger_name: str) -> str:
    members = []
    first_with: dict[tuple[str, ...], int] = {}
    for number, request in enumerate(requests):
        first = first_with.setdefault(request.arguments, number)
        is_long_repeat = first < number and sum(map(len, request.arguments)) + len(request.arguments) > 100
        members.append(_member(request, first if is_long_repeat else request.arguments))
    return json.dumps(Manifest(token=ledger_name, queue_name=requests[0].queue_name, jobs=members))


def read(workdir: Workdir, folder: str) -> Manifest | None:
    """None if it is missing or damaged."""
    found: Manifest | None = workdir.read_json(f"{folder}/{MANIFEST}")
    return found if isinstance(found, dict) and isinstance(found.get("jobs"), list) else None


def member(manifest: Manifest | None, number: int) -> Member | None:
    return manifest["jobs"][number] if manifest and number < len(manifest["jobs"]) else None


def labels(manifest: Manifest | None) -> dict[int, label.Label]:
    """By member."""
    decoded = (label.decode(member["label"]) for member in (manifest["jobs"] if manifest else ()))
    return {number: own for number, own in enumerate(decoded) if own}


def arguments(manifest: Manifest, number: int) -> list[str]:
    """Members with the same long arguments share one list."""
    stored = manifest["jobs"][number]["arguments"]
    return cast(list[str], manifest["jobs"][stored]["arguments"] if isinstance(stored, int) else stored)
