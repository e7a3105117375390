"""Small files by which a user's processes on this machine tell each other about an ssh connection or a host."""

from __future__ import annotations

import os
import stat
import time
from contextlib import AbstractContextManager, suppress
from hashlib import sha256

from psij_ext.host.base import LockCheck
from psij_ext.host.local import LocalHost


def _private_folder() -> str:
    """Short, as a socket's path must be, and seldom on a file server."""
    folder = f"/tmp/psij-ext-{os.getuid()}"
    with suppress(OSError):
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        found = os.lstat(folder)
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
            return folder
    LocalHost().write(folder := os.path.expanduser("~/.psij/ssh"), {})
    return folder


class Notes:
    def __init__(self, subject: object) -> None:
        self._folder, self._name = _private_folder(), sha256(ascii(subject).encode()).hexdigest()[:20]

    def path(self, topic: str) -> str:
        return f"{self._folder}/{self._name}.{topic}"

    def write(self, topic: str, text: str) -> None:
        LocalHost().write(self._folder, {f"{self._name}.{topic}": text}, atomic=True)

    def recent(self, topic: str, seconds: float = float("inf")) -> str | None:
        """Its text, if it was written within that time."""
        with suppress(OSError):
            if abs(time.time() - os.stat(self.path(topic)).st_mtime) < seconds:
                return os.fsdecode(LocalHost().read(self.path(topic)) or b"")
        return None

    def forget(self, topic: str) -> None:
        with suppress(OSError):
            os.remove(self.path(topic))

    def lock(self, timeout: float) -> AbstractContextManager[LockCheck]:
        return LocalHost().lock(self.path("lock"), timeout)
