"""The index of groups: a file for each group of each batch, which holds the batch's folder.

All submit hosts share it, since the next login may be on another one.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Collection, Sequence

from psij_ext.store.layout import Workdir


def _suffix(group: str) -> str:
    """Two groups may share one, so a reader must still look at each job's own group."""
    return f".{zlib.crc32(os.fsencode(group)):08x}"


def add(workdir: Workdir, folder: str, groups: Collection[str]) -> None:
    if groups:
        workdir.write(workdir.groups, {os.path.basename(folder) + _suffix(group): f"{folder}\0" for group in groups})


def _folders(workdir: Workdir, entries: Sequence[str]) -> list[str]:
    return os.fsdecode(workdir.host.read_together(entries)).split("\0")[:-1]


def batches_of(workdir: Workdir, group: str) -> list[str]:
    """The oldest first. Some may have been cleared."""
    names = sorted(name for name in workdir.host.names(workdir.groups) if name.endswith(_suffix(group)))
    return _folders(workdir, [f"{workdir.groups}/{name}" for name in names])


def dangling(workdir: Workdir, entries: Sequence[str]) -> list[str]:
    """Those of these files whose batch is gone."""
    if not entries:
        return []
    folders = _folders(workdir, entries)
    gone = {os.path.basename(folder) for folder, size in zip(folders, workdir.host.sizes(folders)) if size < 0}
    return [entry for entry in entries if os.path.basename(entry).partition(".")[0] in gone]
