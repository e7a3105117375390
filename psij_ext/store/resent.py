"""Which jobs have been sent again, and as what. Each batch has a file with a line for each such member."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from psij_ext.core.model import Origin
from psij_ext.store.layout import RESENT, Workdir


class Successor(NamedTuple):
    native_id: str
    origin: Origin


def read(workdir: Workdir, folders: Iterable[str]) -> dict[Origin, Successor]:
    listed = list(dict.fromkeys(folders))
    sizes = workdir.host.sizes([f"{folder}/{RESENT}" for folder in listed]) if listed else []
    found = {}
    for folder in (folder for folder, size in zip(listed, sizes) if size > 0):
        for line in (workdir.read(f"{folder}/{RESENT}") or "").split("\n"):
            with suppress(ValueError):  # a line that was cut short is written again
                member, native_id, *origin = json.loads(line)
                found[Origin(folder, member)] = Successor(native_id, Origin(*origin))
    return found


def add(workdir: Workdir, successors: Mapping[Origin, Successor]) -> None:
    lines: dict[str, list[str]] = {}
    for (folder, member), (native_id, origin) in successors.items():
        lines.setdefault(folder, []).append("\n" + json.dumps([member, native_id, *origin]))
    for folder, own in lines.items():
        if workdir.host.sizes([f"{folder}/{RESENT}"])[0] < 0:
            workdir.write(folder, {RESENT: ""})
        workdir.host.append(f"{folder}/{RESENT}", "".join(own))
