"""The ledger of a submit: which batches were tried under a token, and what came of each.

Its file is one line of JSON. With several batches, each later change is appended as a line of its own, so that a
submit's cost stays in proportion to their number.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Callable, NamedTuple

from psij_ext.core.errors import BadInput, Code, Error, Uncertain
from psij_ext.core.lazy import cached_property
from psij_ext.core.request import Request
from psij_ext.core.text import excerpt
from psij_ext.host import Host
from psij_ext.host.base import LockCheck
from psij_ext.inputs.reading import Reading
from psij_ext.inputs.settings import Settings
from psij_ext.inputs.specs.secrets import without_secrets
from psij_ext.store import upgrade
from psij_ext.store.digest import digest, sha256_of
from psij_ext.store.layout import Workdir, damaged, spare_tokens_folder

#: A host and a folder on it.
Place = tuple[Host, str]


def file_name(token: str) -> str:
    return sha256_of(token) + ".json"


class Work(NamedTuple):
    """What a token stands for. Most submits never need the parts that are functions."""

    requests: Sequence[Request]
    #: For each request, its directory; or None for a private folder.
    directories: Callable[[], Sequence[str | None]]
    #: A checksum for each file to send.
    checksums: Callable[[], Mapping[str, str]]


class Attempt:
    """One batch that was about to be sent."""

    def __init__(self, folder: str, positions: list[int]) -> None:
        self.folder = folder
        #: Places in the caller's list of jobs.
        self.positions = positions
        #: None until it is known that the jobs went in and can run.
        self.ids: list[str] | None = None
        #: The jobs went in but could never run, and are being taken back.
        self.withdrawn = False

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Attempt:
        attempt = cls(stored["folder"], stored["positions"])
        attempt.ids = stored["ids"]
        attempt.withdrawn = stored.get("withdrawn", False)
        return attempt

    def to_json(self) -> dict[str, object]:
        stored: dict[str, object] = {"folder": self.folder, "positions": self.positions, "ids": self.ids}
        if self.withdrawn:
            stored["withdrawn"] = True
        return stored


def _read(host: Host, path: str) -> dict[str, Any] | None:
    """The first line, with the later ones applied to its attempts."""
    if (content := host.read(path)) is None or content.strip() == upgrade.EMPTY_LEDGER:
        return None
    first, *changes = content.split(b"\n")
    try:
        entry = json.loads(first)
        attempts = {attempt["folder"]: attempt for attempt in entry["attempts"]}
    except (ValueError, LookupError, TypeError):
        raise damaged(path) from None
    for line in changes:
        # Nothing is done until its line is whole, and an attempt that is left open is looked up again.
        with suppress(ValueError):
            change = json.loads(line)
            attempts[change["folder"]] = change
    return {**entry, "attempts": [attempt for attempt in attempts.values() if attempt["positions"]]}


def batch_folders(host: Host, path: str) -> list[str]:
    """Of the attempts in the ledger at this path."""
    entry = _read(host, path)
    return [attempt["folder"] for attempt in entry["attempts"]] if entry else []


def spare_place(workdir: Workdir, own_host: Host, settings: Settings) -> Place | None:
    """For a ledger whose work directory is out of reach."""
    return (own_host, spare_tokens_folder(own_host, settings)) if workdir.host.remote else None


def reading_of(workdir: Workdir, token: str, spare: Place | None) -> Reading:
    """How the first submit with this token was read."""
    for host, folder in filter(None, [(workdir.host, workdir.tokens), spare]):
        if (entry := _read(host, f"{folder}/{file_name(token)}")) and entry["attempts"]:
            return upgrade.reading_for(entry)
    return Reading()


class Ledger:
    """It stays in memory until `load` or `keep`, so a submit without a token stores one only if it must."""

    def __init__(self, workdir: Workdir, work: Work, token: str, spare: Place | None = None) -> None:
        self._workdir = workdir
        self._work = work
        self._spare = spare
        self._checksums: Mapping[str, str] = {}
        self._is_still_locked: LockCheck = lambda: True
        #: What the file of an earlier try says of the work.
        self._as_stored: Mapping[str, Any] = {}
        #: The attempts as its file has them.
        self._saved: list[dict[str, object]] = []
        self._has_rival = False
        self.is_stored = False
        self._file_is_current = False
        self.token = token
        self.file_name = file_name(token)
        self.attempts: list[Attempt] = []

    @cached_property
    def _digest(self) -> str:
        requests = zip(without_secrets(self._work.requests), self._work.directories())
        return digest([request._replace(directory=directory) for request, directory in requests], shortened=True)

    @property
    def _path(self) -> str:
        return f"{self._workdir.tokens}/{self.file_name}"

    def _entry(self) -> dict[str, Any]:
        attempts = [attempt.to_json() for attempt in self.attempts]
        work = self._as_stored or {"digest": self._digest, "shortened": True, "checksums": self._checksums}
        return {**work, "attempts": attempts}

    def load(self, last_try: Ledger | None, is_still_locked: LockCheck) -> None:
        """Takes over the earlier attempts under this token, and stores each change from now on.

        `last_try` is from this process. It serves if its file could not be written, or is in another work directory.
        """
        self._is_still_locked, self._checksums = is_still_locked, self._work.checksums()
        stored = _read(self._workdir.host, self._path)
        self._saved = stored["attempts"] if stored else []
        earlier = stored or self._take_spare() or (last_try and last_try._entry())
        if earlier and earlier["attempts"]:
            self._require_same_work(earlier)
            self.attempts = [Attempt.from_json(stored) for stored in earlier["attempts"]]
            self._as_stored = earlier
        self.is_stored = True

    def _require_same_work(self, entry: Mapping[str, Any]) -> None:
        changed = [path for path, old in entry.get("checksums", {}).items() if self._checksums.get(path, old) != old]
        if entry["digest"] != (upgrade.earlier_digest(entry, self._work.requests) or self._digest):
            other = "another spec or directory"
        elif changed:
            other = f"another version of {excerpt(changed[0])}"
        else:
            return
        first = next((f", as job {attempt['ids'][0]}" for attempt in entry["attempts"] if attempt["ids"]), "")
        conflict = BadInput(f"the token {excerpt(self.token)} was used for {other}{first}", code=Code.TOKEN_CONFLICT)
        raise conflict.advised("Give new work a new token.")

    def require_no_rival(self) -> None:
        """Over ssh the lock goes with a connection, and another submit may have had it since."""
        if not self._is_still_locked():
            stored = _read(self._workdir.host, self._path)
            self._has_rival |= (stored["attempts"] if stored else []) != self._saved
        if self._has_rival:
            doubt = Uncertain("another process used this token while the connection was down")
            doubt.token = self.token
            raise doubt

    def _take_spare(self) -> dict[str, Any] | None:
        if not self._spare:
            return None
        host, folder = self._spare
        entry = _read(host, f"{folder}/{self.file_name}")
        # After a repeat through the wrong host, it must still be there for the right one.
        if entry and all(attempt["folder"].startswith(f"{self._workdir.batches}/") for attempt in entry["attempts"]):
            self._workdir.write(self._workdir.tokens, {self.file_name: json.dumps(entry)}, atomic=True)
            self._saved = entry["attempts"]
            host.remove([f"{folder}/{self.file_name}"])
        return entry

    def keep(self) -> bool:
        """Whether a repeat with the token will find the attempts."""
        if not self.is_stored:
            self.is_stored = self._store_at(self._workdir.host, self._workdir.tokens)
        if not self.is_stored and self._spare:
            self.is_stored = self._store_at(*self._spare)
        return self.is_stored

    def _store_at(self, host: Host, folder: str) -> bool:
        try:
            host.write(folder, {self.file_name: json.dumps(self._entry())}, atomic=True)
        except Error:
            return False
        return True

    def ids(self) -> list[str | None]:
        ids: list[str | None] = [None] * len(self._work.requests)
        for attempt in self.attempts:
            for position, native_id in zip(attempt.positions, attempt.ids or ()):
                ids[position] = native_id
        return ids

    def begin(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        self._save(attempt)

    def accept(self, attempt: Attempt, ids: list[str]) -> None:
        attempt.ids = ids
        with suppress(Error):  # an attempt that is left open is looked up again
            self._save(attempt)

    def withdraw(self, attempt: Attempt) -> None:
        attempt.withdrawn = True
        self._save(attempt)

    def discard(self, attempt: Attempt) -> None:
        """For when it is certain that none of its jobs will run."""
        if attempt in self.attempts:
            self.attempts.remove(attempt)
            with suppress(Error):
                self._save(Attempt(attempt.folder, positions=[]))

    def _save(self, changed: Attempt) -> None:
        if self.is_stored:
            self.require_no_rival()
            self._write(changed)
            self._saved = [attempt.to_json() for attempt in self.attempts]

    def _write(self, changed: Attempt) -> None:
        can_append, self._file_is_current = self._file_is_current and len(self.attempts) > 1, False
        if not self.attempts:
            self._workdir.host.remove([self._path])  # which frees the token for a corrected spec
            return
        if can_append:
            self._workdir.host.append({self._path: "\n" + json.dumps(changed.to_json())})
        else:
            self._workdir.write(self._workdir.tokens, {self.file_name: json.dumps(self._entry())}, atomic=True)
        self._file_is_current = True
