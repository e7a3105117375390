"""The files that one job brings along: those on the caller's machine, and those inline in its spec."""

from __future__ import annotations

import binascii
import os
from collections.abc import Collection, Iterator
from copy import copy
from typing import NamedTuple

from psij_ext.errors import BadInput, Unreadable
from psij_ext.host import Host
from psij_ext.host.disk import FILE, FOLDER, Item, is_inside
from psij_ext.host.local_disk import LocalDisk
from psij_ext.operations import copying
from psij_ext.text import excerpt


class Order(NamedTuple):
    """The fields of a request that speak of files."""

    send: tuple[str, ...]
    files: tuple[tuple[str, str, bool], ...]
    delivered: tuple[str, ...]
    kept_in: str | None


def _name_of(path: str) -> str:
    """In the job's directory."""
    return os.path.basename(path) or "." if path.startswith("/") else path


def delivered_names(order: Order, own_host: Host) -> tuple[str, ...]:
    names = [*order.delivered, *map(_name_of, order.send), *(name for name, _, _ in order.files)]
    if "." in names:  # in the user's own directory, it would stand for more than was sent
        names = [*(name for name in names if name != "."), *sorted(own_host.names(own_host.current_directory()))]
    return tuple(dict.fromkeys(names))


def _on_disk(paths: tuple[str, ...], own_host: Host) -> copying.Tree:
    wanted = []
    for path in paths:
        start = "/" if path.startswith("/") else own_host.current_directory()
        if not is_inside(real_path := os.path.realpath(os.path.join(start, path)), start):
            raise copying.leads_out(path, start).advised("To send what it points to, give the link's absolute path.")
        wanted.append(copying.Wanted(_name_of(path), real_path, real_path))
    try:
        tree, missing = copying.collect(LocalDisk(), wanted)
    except Unreadable as error:
        raise BadInput(f"send: {error}") from None
    if missing:
        path = next(path for path in paths if _name_of(path) == missing[0])
        raise BadInput(f"send: there is no file or folder {excerpt(path)} on this machine")
    if closed := [entry.path for entry in tree.values() if not os.access(entry.path, os.R_OK)]:
        raise BadInput(f"send: cannot read {closed[0]}: Permission denied")
    return tree


class Parcel:
    def __init__(self, order: Order, own_host: Host) -> None:
        self._tree = _on_disk(order.send, own_host)
        self._inline = {name: (content, is_executable) for name, content, is_executable in order.files}
        #: By name: FILE or FOLDER.
        self.kinds = {name: entry.kind for name, entry in self._tree.items()}
        for name, _, _ in order.files:
            if name in self.kinds:
                raise copying.same_name(name)
            self.kinds[name] = FILE
        for name in self.kinds:
            while name := os.path.dirname(name):
                if self.kinds.get(name, FOLDER) != FOLDER:
                    raise BadInput(f"{excerpt(name)} would arrive both as a file and as a folder: rename one")

    @property
    def size(self) -> int:
        return copying.size_of(self._tree) + sum(len(content) * 3 // 4 for content, _ in self._inline.values())

    def source_of(self, name: str) -> object:
        """A real path, or the inline content."""
        return self._tree[name].path if name in self._tree else self._inline[name]

    def only(self, names: Collection[str]) -> Parcel:
        part = copy(self)
        part.kinds = {name: kind for name, kind in self.kinds.items() if name in names}
        part._tree = {name: entry for name, entry in self._tree.items() if name in names}
        part._inline = {name: file for name, file in self._inline.items() if name in names}
        return part

    def items(self) -> Iterator[Item]:
        yield from copying.items(LocalDisk(), self._tree)
        for name, (encoded, is_executable) in self._inline.items():
            content = binascii.a2b_base64(encoded)
            yield Item(name, FILE, len(content), 0o777 if is_executable else 0o666, [content])
