"""Lists and copies the files in a job's directory."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

from psij_ext.errors import BadInput, Refused
from psij_ext.host import Host
from psij_ext.host.disk import FILE, Item
from psij_ext.host.local import LocalHost
from psij_ext.host.local_disk import LocalDisk
from psij_ext.inputs.job_files import inner_path
from psij_ext.model import OUTPUT_WAITS, Record
from psij_ext.operations import copying
from psij_ext.operations.identity import require_answers
from psij_ext.text import excerpt, some_of


def names_to_fetch(paths: Sequence[object]) -> list[str]:
    return list(dict.fromkeys(inner_path(path, "a path to fetch") for path in paths))


class JobFiles:
    """What is at and below some paths of one job's directory."""

    def __init__(self, host: Host, record: Record, paths: Sequence[object], *, only_to_list: bool = False) -> None:
        names = names_to_fetch(paths)
        require_answers([record])
        if record.owner != host.identity.user:
            # Anybody can submit a job that names one of this account's folders as its own.
            raise Refused(f"job {record.native_id} is not yours").advised("Only its owner can fetch its files.")
        if OUTPUT_WAITS in record.native:
            raise Refused(f"job {record.native_id}: {record.reason}").advised("Run `psij-ext wait` on it first.")
        if not (record.directory and record.directory.startswith("/")):
            raise Refused(f"the directory of job {record.native_id} is not known")
        self._record, self._host, self._disk = record, host, copying.disk_of(host)
        wanted = copying.wanted_in(self._disk, record.directory, names)
        self._tree, self._missing = copying.collect(self._disk, wanted, skip_bad_links=only_to_list)

    def require_all(self) -> None:
        if not self._missing:
            return
        job = self._record
        absent = "is not there" if "." in self._missing else f"has no {some_of([*map(excerpt, self._missing)])}"
        raise Refused(f"the directory {job.directory} of job {job.native_id} {absent}").advised(
            "`psij-ext fetch --list` shows what it has. With HTCondor's file transfer, files come back at the job's "
            "end, and folders only if transfer_output_files names them."
        )

    def rows(self) -> list[dict[str, Any]]:
        return [{"path": name, "size": entry.size} for name, entry in self._tree.items() if entry.kind == FILE]

    def _items(self, tree: copying.Tree, progress: copying.Progress | None) -> Iterator[Item]:
        for item in copying.Meter(copying.size_of(tree), progress).counted(copying.items(self._disk, tree)):
            self._tree[item.name] = tree[item.name]._replace(size=item.size)  # a running job's file may have grown
            yield item

    def content(self, progress: copying.Progress | None = None) -> Iterator[bytes]:
        if [entry.kind for entry in self._tree.values()] != [FILE]:
            raise BadInput("--to - takes one file, and no folder")
        for item in self._items(self._tree, progress):
            yield from item.content

    def copy_to(self, folder: str, progress: copying.Progress | None = None) -> None:
        """Into a folder of this machine, which is made if it is missing."""
        here, folder = LocalDisk(), os.path.abspath(folder)
        present = copying.check_room(here, folder, {name: entry.kind for name, entry in self._tree.items()})
        in_place = copying.in_place(self._host, self._tree, LocalHost(), folder, present)
        here.make_folders([folder])
        if to_copy := {name: entry for name, entry in self._tree.items() if name not in in_place}:
            here.write(folder, self._items(to_copy, progress))
