"""Replaces the names of people and groups."""

from __future__ import annotations

import hashlib
import hmac
import os
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import lru_cache

from psij_ext.core.errors import BadInput, StorageError, Unreadable
from psij_ext.core.history import UsageRow
from psij_ext.core.log import warn
from psij_ext.core.text import unknown
from psij_ext.host.local import LocalHost
from psij_ext.inputs.settings import config_folder
from psij_ext.usage.owner_names import forms_of

PATH_MODES = ("owner", "hash", "drop")
_REMEMBERED = 4096
_NUMBERS, _PATHS = map(UsageRow._fields.index, ("JobUniverse", "Cmd"))


def given_salt() -> bytes | None:
    return os.environb.get(b"ANON_SALT") or None


def load_salt() -> bytes:
    if salt := given_salt():
        return salt
    host, path = LocalHost(), f"{config_folder()}/salt"
    if not os.path.exists(path):
        draft = f"salt.{os.urandom(4).hex()}"
        host.write(config_folder(), {draft: os.urandom(32).hex() + "\n"}, atomic=True)
        try:
            with suppress(FileExistsError):  # of two exports that start together, both use the first one's
                os.link(f"{config_folder()}/{draft}", path)
                warn(f"ANON_SALT is not set, so a random salt was made in {path}: keep it, and keep it private")
        except OSError as error:
            raise StorageError(f"cannot write {path}: {error.strerror}") from None
        finally:
            os.remove(f"{config_folder()}/{draft}")
    with suppress(Unreadable):
        if salt := (host.read(path) or b"").strip():
            return salt
    raise BadInput(f"the salt in {path} is empty or cannot be read: restore it, or set ANON_SALT")


class Pseudonyms(ABC):
    def __init__(self, salt: bytes, paths: str) -> None:
        if paths not in PATH_MODES:
            raise unknown("paths mode", paths, PATH_MODES)
        self._salt, self._paths = salt, paths
        # Bounded, so that memory does not grow with the history.
        self.piece = lru_cache(_REMEMBERED)(lambda text: self.digest(text.encode(errors="surrogateescape")))
        self.name = lru_cache(_REMEMBERED)(lambda text: ".".join(map(self.piece, text.split("."))))
        self._hidden_path = lru_cache(_REMEMBERED)(self._path)

    @abstractmethod
    def digest(self, piece: bytes) -> str: ...

    @abstractmethod
    def without_owner(self, path: str, owner: str) -> str: ...

    def _path(self, path: str | None, owner: str | None) -> str | None:
        if self._paths == "drop":
            return None
        if path and self._paths == "hash":
            return re.sub("[^/,]+", lambda piece: self.piece(piece[0].strip()), path)
        return self.without_owner(path, owner) if path and owner else path

    def apply(self, row: UsageRow) -> UsageRow:
        owner, group, hidden = row.Owner, row.AcctGroup, self._hidden_path
        names = owner and self.name(owner), group and self.name(group)
        paths = hidden(row.Cmd, owner), hidden(row.TransferOutput, owner), hidden(row.Iwd, owner)
        return UsageRow._make((*names, *row[_NUMBERS:_PATHS], *paths, row.State, row.RequestGpus))


class Keyed(Pseudonyms):
    def digest(self, piece: bytes) -> str:
        # 64 bits: 100,000 names collide once in four billion salts. The letter keeps it from looking like a number.
        return "p" + hmac.digest(self._salt, piece, "sha256")[:8].hex()

    def without_owner(self, path: str, owner: str) -> str:
        return forms_of(owner).sub(self.name(owner), path)


class Legacy(Pseudonyms):
    """Weak, and only here so that an existing data set can be continued."""

    def digest(self, piece: bytes) -> str:
        return hashlib.sha1(self._salt[0::2] + piece + self._salt[1::2], usedforsecurity=False).hexdigest()[:6]

    def without_owner(self, path: str, owner: str) -> str:
        return path.replace(owner, self.name(owner))
