"""The files that one job brings along: those on the caller's machine, and those inline in its spec."""

from __future__ import annotations

import binascii
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from psij_ext.core.errors import BadInput, Code, Unreadable
from psij_ext.core.log import warn
from psij_ext.core.text import excerpt, some_of
from psij_ext.host import Host
from psij_ext.host.base import FILE, INCOMING, Item, is_inside
from psij_ext.host.local import LocalHost, checksum
from psij_ext.inputs.specs.secrets import PRIVATE_FILES
from psij_ext.jobs.files import copying


class Order(NamedTuple):
    """The fields of a request that speak of files."""

    send: tuple[str, ...]
    files: tuple[tuple[str, str, bool], ...]
    delivered: tuple[str, ...]
    kept_in: str | None


def _name_of(path: str) -> str:
    """In the job's directory."""
    return os.path.basename(path) or "." if path.startswith("/") else path


def delivered_names(order: Order) -> tuple[str, ...]:
    names = [*order.delivered, *map(_name_of, order.send), *(name for name, _, _ in order.files)]
    if "." in names:  # in the user's own directory, it would stand for more than was sent
        names = [*(name for name in names if name != "."), *filter(_would_be_copied, sorted(os.listdir()))]
    return tuple(dict.fromkeys(names))


def _would_be_copied(name: str) -> bool:
    is_folder = os.path.isdir(name) and not os.path.samefile(name, ".")
    return (is_folder or os.path.isfile(name)) and not name.startswith(INCOMING) and name not in PRIVATE_FILES


def _on_disk(paths: tuple[str, ...], own_host: Host) -> copying.Tree:
    wanted = []
    for path in paths:
        start = "/" if path.startswith("/") else own_host.current_directory()
        if not is_inside(real_path := os.path.realpath(os.path.join(start, path)), start):
            raise copying.leads_out(path, start).advised("To send what it points to, give the link's absolute path.")
        wanted.append(copying.Wanted(_name_of(path), real_path, real_path))
    private: list[str] = []

    def is_private(name: str) -> bool:
        if os.path.basename(name) in PRIVATE_FILES:
            private.append(name)
        return os.path.basename(name) in PRIVATE_FILES

    try:
        tree, missing = copying.collect(LocalHost(), wanted, leaves_out=is_private)
    except Unreadable as error:
        raise BadInput(f"send: {error}") from None
    if missing := missing or [one.name for one in wanted if one.name not in tree and one.name != "."]:
        path = next(path for path in paths if _name_of(path) == missing[0])
        raise BadInput(f"send: there is no file or folder {excerpt(path)} on this machine", code=Code.NO_SUCH_FILE)
    if closed := [entry.path for entry in tree.values() if not os.access(entry.path, os.R_OK)]:
        raise BadInput(f"send: cannot read {closed[0]}: Permission denied", code=Code.CANNOT_READ)
    if left_out := sorted(set(private) - tree.keys()):
        warn(f"not sent, as they may hold secrets: {some_of(left_out)}. To send one, name it itself")
    return tree


def checksums(paths: Iterable[str], but_not_in: str) -> dict[str, str]:
    """Of the files at and below these paths, as far as they are there and can be read."""
    files, found = [], {}
    for path in paths:
        files.append(path)
        for folder, folders, names in os.walk(path):
            folders[:] = [
                name
                for name in folders
                if name not in PRIVATE_FILES and os.path.abspath(f"{folder}/{name}") != but_not_in
            ]
            files += [f"{folder}/{name}" for name in names if name not in PRIVATE_FILES]
    for file in filter(os.path.isfile, files):
        with suppress(Unreadable):
            found[os.path.normpath(file)] = LocalHost().checksums([file])[0][:16]
    return found


class Parcel(NamedTuple):
    #: Each with the host that has it. No two have the same name.
    trees: list[tuple[Host, copying.Tree]]
    #: By name: the content in base64, and whether it is executable.
    inline: dict[str, tuple[str, bool]]

    @classmethod
    def of(cls, order: Order, own_host: Host) -> Parcel:
        tree, inline = _on_disk(order.send, own_host), {}
        for name, content, is_executable in order.files:
            if name in tree or name in inline:
                raise copying.same_name(name)
            inline[name] = content, is_executable
        parcel = cls([(own_host, tree)], inline)
        copying.with_parents(parcel.kinds())
        return parcel

    def kinds(self) -> dict[str, str]:
        """By name: FILE or FOLDER."""
        on_disk = {name: entry.kind for _, tree in self.trees for name, entry in tree.items()}
        return {**on_disk, **dict.fromkeys(self.inline, FILE)}

    def sources(self) -> dict[str, object]:
        """For each file, a value that is equal only for the same file."""
        paths = {name: (host.remote, e.path) for host, tree in self.trees for name, e in tree.items() if e.kind == FILE}
        return {**paths, **self.inline}

    def entries(self) -> copying.Tree:
        """Of the files that come from a disk."""
        return {name: entry for _, tree in self.trees for name, entry in tree.items() if entry.kind == FILE}

    def checksums(self, names: Collection[str]) -> dict[str, str]:
        found = {name: checksum([binascii.a2b_base64(self.inline[name][0])]) for name in names if name in self.inline}
        for host, tree in self.trees:
            own = [name for name in names if name in tree]
            found.update(zip(own, host.checksums([tree[name].path for name in own])))
        return found

    def size(self) -> int:
        inline = sum(len(content.rstrip("=")) * 3 // 4 for content, _ in self.inline.values())
        return inline + sum(copying.size_of(tree) for _, tree in self.trees)

    def without(self, names: Collection[str]) -> Parcel:
        trees = [(host, {name: e for name, e in tree.items() if name not in names}) for host, tree in self.trees]
        return Parcel(trees, {name: file for name, file in self.inline.items() if name not in names})

    def over(self, below: Parcel) -> Parcel:
        """Its own files win."""
        below = below.without(self.kinds())
        return Parcel([*below.trees, *self.trees], {**below.inline, **self.inline})

    def items(self) -> Iterator[Item]:
        for host, tree in self.trees:
            yield from copying.items(host, tree)
        for name, (encoded, is_executable) in self.inline.items():
            content = binascii.a2b_base64(encoded)
            yield Item(name, FILE, len(content), 0o777 if is_executable else 0o666, [content])
