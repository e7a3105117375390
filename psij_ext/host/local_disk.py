"""This machine's disk."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from tempfile import TemporaryDirectory
from typing import BinaryIO

from psij_ext.core.errors import StorageError, Unreadable
from psij_ext.host.disk import FILE, FOLDER, INCOMING, LINK, Contents, Disk, Entry, Item

_PIECE_BYTES = 1 << 20
_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}


def _entries(path: str, deep: bool) -> Iterator[Entry]:
    try:
        found = os.lstat(path)
        names = os.listdir(path) if deep and stat.S_ISDIR(found.st_mode) else []
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise Unreadable(path, str(error.strerror)) from None
    kind = _KINDS.get(stat.S_IFMT(found.st_mode), "?")
    yield Entry(path, kind, found.st_size, stat.S_IMODE(found.st_mode), found.st_mtime_ns)
    for name in names:
        yield from _entries(os.path.join(path, name), deep)


def _pieces(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size:
        try:
            piece = file.read(min(size, _PIECE_BYTES))
        except OSError as error:
            raise Unreadable(file.name, str(error.strerror)) from None
        if not piece:
            raise Unreadable(file.name, "it became shorter while it was read")
        size -= len(piece)
        yield piece


def checksum(content: Iterable[bytes]) -> str:
    total = sha256()
    for piece in content:
        total.update(piece)
    return total.hexdigest()


class LocalDisk(Disk):
    def real_paths(self, paths: Sequence[str]) -> list[str]:
        return [os.path.realpath(path) for path in paths]

    def scan(self, paths: Sequence[str], *, deep: bool = True) -> dict[str, list[Entry]]:
        return {path: entries for path in paths if (entries := list(_entries(path, deep)))}

    def read(self, paths: Sequence[str]) -> Contents:
        for path in paths:
            try:
                with open(path, "rb") as file:
                    size = os.fstat(file.fileno()).st_size
                    yield size, _pieces(file, size)
            except OSError as error:
                raise Unreadable(path, str(error.strerror)) from None

    def checksums(self, paths: Sequence[str]) -> list[str]:
        return [checksum(content) for _, content in self.read(paths)]

    def write(self, folder: str, items: Iterable[Item]) -> None:
        path = folder
        try:
            with TemporaryDirectory(prefix=INCOMING, dir=folder) as incoming:
                drafts = {}
                for number, item in enumerate(items):
                    path, draft = os.path.join(folder, item.name), f"{incoming}/{number}"
                    drafts[path] = draft, item
                    if item.kind == FILE:
                        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, item.usable_mode), "wb") as file:
                            file.writelines(item.content)
                        if item.modified is not None:
                            os.utime(draft, ns=(item.modified, item.modified))
                for path, (draft, item) in drafts.items():
                    if item.kind == FOLDER:
                        os.makedirs(path, item.usable_mode, exist_ok=True)
                    else:
                        os.makedirs(os.path.dirname(path), exist_ok=True)
                        os.replace(draft, path)
        except OSError as error:
            raise StorageError(f"cannot write {path}: {error.strerror}") from None

    def make_folders(self, paths: Sequence[str]) -> None:
        for path in paths:
            try:
                os.makedirs(path, exist_ok=True)
            except OSError as error:
                raise StorageError(f"cannot make the folder {path}: {error.strerror}") from None
