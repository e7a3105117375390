"""A batch's manifest: what the scheduler is never told of each job."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TypedDict

from psij_ext.model import Request
from psij_ext.workdir import label
from psij_ext.workdir.layout import MANIFEST, Workdir


class Member(TypedDict):
    label: str
    arguments: Sequence[str]
    stdout_path: str | None
    stderr_path: str | None
    account: str | None
    duration: int | None


class Manifest(TypedDict):
    #: The file name of the submit's ledger.
    token: str
    queue_name: str | None
    jobs: list[Member]


def _member(request: Request) -> Member:
    return {
        "label": label.encode(request),
        "arguments": request.arguments,
        "stdout_path": request.stdout_path,
        "stderr_path": request.stderr_path,
        "account": request.account,
        "duration": request.duration,
    }


def encode(requests: Sequence[Request], ledger_name: str) -> str:
    members = [_member(request) for request in requests]
    return json.dumps(Manifest(token=ledger_name, queue_name=requests[0].queue_name, jobs=members))


def read(workdir: Workdir, folder: str) -> Manifest | None:
    """None if it is missing or damaged."""
    found: Manifest | None = workdir.read_json(f"{folder}/{MANIFEST}")
    return found if isinstance(found, dict) and isinstance(found.get("jobs"), list) else None


def member(manifest: Manifest | None, number: int) -> Member | None:
    return manifest["jobs"][number] if manifest and number < len(manifest["jobs"]) else None
