"""The label: one harmless word in the scheduler's own record that describes the user's job.

The scheduler only sees our wrapper. The label lets any reader, with no access to the work
directory, show the real name, program and directory. It never holds arguments or environment.
"""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from psij_ext.core.request import Request


PREFIX = "psij1:"
_UNSAFE = re.compile(r"[^A-Za-z0-9_./-]")


class Label(NamedTuple):
    name: str | None
    executable: str | None
    directory: str | None
    comment: str | None
    process_count: int | None
    cpu_cores: int | None
    gpus: int | None
    memory: int | None
    array_index: int | None
    group: str | None
    is_gated: bool | None = None
    pack_size: int | None = None

    def record_fields(self) -> dict[str, Any]:
        fields = dict(zip(self._fields, self))
        del fields["comment"], fields["is_gated"]
        return fields


@lru_cache(64)  # the jobs of a batch share most of their words
def escape(text: str) -> str:
    return _UNSAFE.sub(lambda found: "".join(f"%{byte:02X}" for byte in os.fsencode(found[0])), text)


def unescape(word: str) -> str:
    if "%" not in word:
        return word
    return os.fsdecode(re.sub(rb"%([0-9A-F]{2})", lambda found: bytes([int(found[1], 16)]), os.fsencode(word)))


def plain_name(name: str) -> str:
    """The nearest name that every scheduler takes, for its own listings."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name[-60:]).lstrip("_.-") or "job"


def describe(request: Request) -> Label:
    nodes = request.node_count
    return Label(
        request.name,
        request.executable,
        request.directory,
        request.comment,
        nodes * request.processes_per_node,
        nodes * request.cores_per_node,
        nodes * request.gpus_per_node,
        request.memory,
        request.array_index,
        request.group,
        request.is_gated or None,
        request.pack_size,
    )


def encode(request: Request) -> str:
    values = describe(request)[: None if request.pack_size else -1 if request.is_gated else -2 if request.group else -3]
    return PREFIX + ":".join(["" if value is None else escape(str(value)) for value in values])


def decode(word: object) -> Label | None:
    """None for anything but a label. Fields that a later release appends are passed over."""
    if not isinstance(word, str) or not word.startswith(PREFIX):
        return None
    parts = word.split(":")
    try:
        name, executable, directory, comment, *counts = parts[1:10]
        processes, cores, gpus, memory, index = [int(count) if count else None for count in counts]
        pack_size = int(parts[12]) if parts[12:] and parts[12] else None
    except ValueError:
        return None
    return Label(
        unescape(name) or None,
        unescape(executable) or None,
        unescape(directory) or None,
        unescape(comment) or None,
        processes,
        cores,
        gpus,
        memory,
        index,
        unescape(parts[10]) or None if len(parts) > 10 else None,
        parts[11:12] == ["True"] or None,
        pack_size,
    )
