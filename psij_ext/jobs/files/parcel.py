"""The files that one job brings along: those on the caller's machine, and those inline in its spec."""

from __future__ import annotations

import binascii
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from psij_ext.core.errors import BadInput, Code, Unreadable
from psij_ext.core.request import Request
from psij_ext.core.text import excerpt
from psij_ext.host import Host
from psij_ext.host.base import FILE, INCOMING, Item, is_inside
from psij_ext.host.local import LocalHost, checksum
from psij_ext.jobs.files import copying
from psij_ext.jobs.files.omissions import Omissions


class Order(NamedTuple):
    """The fields of a request that speak of files."""

    send: tuple[str, ...]
    exclude: tuple[str, ...]
    files: tuple[tuple[str, str, bool], ...]
    delivered: tuple[str, ...]
    kept_in: str | None
    start: str | None

    @classmethod
    def of(cls, request: Request) -> Order:
        return cls(
            request.send, request.send_exclude, request.files, request.delivered, request.kept_in, request.send_start
        )

    def at(self, path: str) -> str:
        """For a path to send."""
        return os.path.join(self.start or "", path)


def name_of(path: str) -> str:
    """In the job's directory."""
    return os.path.basename(path) or "." if path.startswith("/") else path


def delivered_names(order: Order, omissions: Omissions) -> tuple[str, ...]:
    names = [*order.delivered, *map(name_of, order.send), *(name for name, _, _ in order.files)]
    if "." in names:  # in the user's own directory, it would stand for more than was sent
        inside = (name for name in sorted(os.listdir(order.at("."))) if _would_be_copied(order.at(name)))
        names = [name for name in names if name != "."]
        names += (name for name in inside if not omissions.has(name, order.at(name), order.exclude))
    return tuple(dict.fromkeys(names))


def _would_be_copied(path: str) -> bool:
    folder, name = os.path.split(path)
    is_folder = os.path.isdir(path) and not os.path.samefile(path, folder or ".")
    return (is_folder or os.path.isfile(path)) and not name.startswith(INCOMING)


def _on_disk(order: Order, own_host: Host, omissions: Omissions) -> copying.Tree:
    paths, wanted = order.send, []
    for path in paths:
        start = "/" if path.startswith("/") else order.start or own_host.current_directory()
        if not is_inside(real_path := os.path.realpath(os.path.join(start, path)), start):
            raise copying.leads_out(path, start).advised("To send what it points to, give the link's absolute path.")
        wanted.append(copying.Wanted(name_of(path), real_path, real_path))
    try:
        tree, missing = copying.collect(LocalHost(), wanted, scan=partial(omissions.scan, patterns=order.exclude))
    except Unreadable as error:
        raise BadInput(f"send: {error}") from None
    if missing := missing or [one.name for one in wanted if one.name not in tree and one.name != "."]:
        path = next(path for path in paths if name_of(path) == missing[0])
        raise BadInput(f"send: there is no file or folder {excerpt(path)} on this machine", code=Code.NO_SUCH_FILE)
    if closed := [entry.path for entry in tree.values() if not os.access(entry.path, os.R_OK)]:
        raise BadInput(f"send: cannot read {closed[0]}: Permission denied", code=Code.CANNOT_READ)
    return tree


def checksums(orders: Iterable[Order], omissions: Omissions, but_not_in: str) -> dict[str, str]:
    """Of the files at and below the paths to send, as far as they are there and can be read."""
    files, found = {}, {}
    for path, start, patterns in {(path, one.at(path), one.exclude): 0 for one in orders for path in one.send}:
        files[path] = start
        for folder, folders, names in os.walk(start):
            inner = os.path.relpath(folder, start)
            sent = {
                name
                for name in (*folders, *names)
                if not omissions.has(os.path.normpath(f"{name_of(path)}/{inner}/{name}"), f"{folder}/{name}", patterns)
            }
            folders[:] = [one for one in folders if one in sent and os.path.abspath(f"{folder}/{one}") != but_not_in]
            files.update((f"{path}/{inner}/{name}", f"{folder}/{name}") for name in names if name in sent)
    for as_given, file in files.items():
        with suppress(Unreadable):
            if os.path.isfile(file):
                found[os.path.normpath(as_given)] = LocalHost().checksums([file])[0][:16]
    return found


class Parcel(NamedTuple):
    #: Each with the host that has it. No two have the same name.
    trees: list[tuple[Host, copying.Tree]]
    #: By name: the content in base64, and whether it is executable.
    inline: dict[str, tuple[str, bool]]

    @classmethod
    def of(cls, order: Order, own_host: Host, omissions: Omissions) -> Parcel:
        tree, inline = _on_disk(order, own_host, omissions), {}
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

    @classmethod
    def merged(cls, parcels: Sequence[Parcel]) -> Parcel:
        """Of files with one name, the last wins."""
        trees: dict[Host, copying.Tree] = {}
        inline: dict[str, tuple[str, bool]] = {}
        for parcel in parcels:
            for name in parcel.kinds():
                inline.pop(name, None)
                for tree in trees.values():
                    tree.pop(name, None)
            for host, tree in parcel.trees:
                trees.setdefault(host, {}).update(tree)
            inline.update(parcel.inline)
        return cls(list(trees.items()), inline)

    def items(self) -> Iterator[Item]:
        for host, tree in self.trees:
            yield from copying.items(host, tree)
        for name, (encoded, is_executable) in self.inline.items():
            content = binascii.a2b_base64(encoded)
            yield Item(name, FILE, len(content), 0o777 if is_executable else 0o666, [content])
