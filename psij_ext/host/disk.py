"""A host's disk, for the user's own files: they may be large, and may have any name."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple

FILE, FOLDER, LINK = "f", "d", "l"
#: The start of the name of a folder in which files gather until all of them are whole.
INCOMING = ".psij-ext-incoming."


class Entry(NamedTuple):
    path: str
    #: FILE, FOLDER or LINK. Any other letter is a pipe, a socket or a device.
    kind: str
    size: int
    mode: int
    #: In nanoseconds.
    modified: int

    @property
    def stamp(self) -> list[int]:
        """It changes with the content, and a copy has the same."""
        return [self.size, self.modified]


class Item(NamedTuple):
    """A file or folder on its way to a disk."""

    #: Relative to the folder that takes it.
    name: str
    kind: str
    size: int
    mode: int
    #: Must be used up before the next item is asked for.
    content: Iterable[bytes] = ()
    #: In nanoseconds. None stands for the time of its arrival.
    modified: int | None = None

    @property
    def usable_mode(self) -> int:
        """Its owner can always replace and remove it."""
        return self.mode & 0o777 | (0o700 if self.kind == FOLDER else 0o600)


#: Of each file in turn: its size, and exactly that many bytes.
Contents = Generator[tuple[int, Iterable[bytes]], None, None]


def is_inside(path: str, folder: str) -> bool:
    """For real paths. A folder is inside itself."""
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


class Disk(ABC):
    """All paths are absolute. Each call costs about one round trip, however many paths it is given."""

    @abstractmethod
    def real_paths(self, paths: Sequence[str]) -> list[str]:
        """With every link followed, as far as the path exists."""

    @abstractmethod
    def scan(self, paths: Sequence[str], *, deep: bool = True) -> dict[str, list[Entry]]:
        """For each path that exists: its entry, and then all below it. It follows no link. Raises Unreadable."""

    @abstractmethod
    def read(self, paths: Sequence[str]) -> Contents:
        """Of regular files. It can still raise after the last one, so it must be run to its end."""

    @abstractmethod
    def checksums(self, paths: Sequence[str]) -> list[str]:
        """SHA-256, of regular files. Raises Unreadable."""

    @abstractmethod
    def write(self, folder: str, items: Iterable[Item]) -> None:
        """Into a folder that exists. No file gets its name until all are whole. Raises StorageError."""

    @abstractmethod
    def make_folders(self, paths: Sequence[str]) -> None:
        """With the user's usual mode. Raises StorageError."""
