"""Sorts the jobs that did not complete by what went wrong."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from psij_ext.core.model import Cause, Record
from psij_ext.store.batch import stream_batches
from psij_ext.store.layout import SPECS, Workdir

_BYTES_OF_A_LOG = 4096
_LONGEST_MESSAGE = 300
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Failure(NamedTuple):
    """One distinct error, and the jobs of one group that had it."""

    group: str | None
    cause: Cause
    #: The last line of their stderr, or else their reason.
    message: str
    jobs: list[Record]


def failures(workdir: Workdir, records: Sequence[Record]) -> list[Failure]:
    """The commonest first."""
    logs = _own_logs(workdir, records)
    last_lines = dict(zip(logs, map(_last_line, workdir.host.read_ends(list(logs.values()), _BYTES_OF_A_LOG))))
    found: dict[tuple[str | None, Cause, str], list[Record]] = {}
    for record in records:
        if record.cause:
            message = last_lines.get(record.key) or record.reason or ""
            found.setdefault((record.group, record.cause, message), []).append(record)
    return sorted((Failure(*key, jobs) for key, jobs in found.items()), key=lambda failure: -len(failure.jobs))


def _last_line(end: bytes) -> str:
    lines = _TERMINAL_CODE.sub("", end.decode(errors="replace")).strip().splitlines()
    return lines[-1].strip()[:_LONGEST_MESSAGE] if lines else ""


def _own_logs(workdir: Workdir, records: Sequence[Record]) -> dict[str, str]:
    """By key, for the jobs that did not complete: each file of stderr whose end no other job can have written."""
    # A program that never started has left an older file as it was. Another user's record may name any file of ours.
    ran = [one for one in records if one.cause not in (None, Cause.START) and (one.start_count or one.dispatch_time)]
    logs = {one.key: one.stderr_path for one in ran if one.stderr_path and workdir.owns(one)}
    shared = {path for path, count in Counter(record.stderr_path for record in records).items() if count > 1}
    folders = {one.batch for one in ran if one.batch and not logs.get(one.key, one.batch).startswith(one.batch)}
    for batch in stream_batches(workdir, folders, SPECS):
        shared.update(path for request in batch.requests for path in request.shared_outputs)
    return {key: path for key, path in logs.items() if path not in shared}
