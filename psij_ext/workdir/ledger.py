"""The ledger of a submit: which batches were tried under a token, and what came of each."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from psij_ext.errors import BadInput, Error
from psij_ext.lazy import cached_property
from psij_ext.model import Request
from psij_ext.text import excerpt
from psij_ext.workdir.layout import Workdir

#: The keys of a digest, each with the value for which it is left out. Stored tokens depend on this table, so it
#: does not follow Request: a new field gets a new row, and no row ever changes. `launch_command` has none, as it
#: holds a random job id.
DIGEST_DEFAULTS: Mapping[str, object] = {
    **dict.fromkeys(("executable", "script", "shell", "name", "directory"), None),
    **dict.fromkeys(("stdin_path", "stdout_path", "stderr_path", "pre_launch", "post_launch"), None),
    **dict.fromkeys(("cpu_cores_per_process", "memory", "duration", "queue_name", "account", "reservation_id"), None),
    **dict.fromkeys(("start_time", "priority", "rerunnable", "email", "comment", "array_index"), None),
    "arguments": (),
    "environment": {},
    "inherit_environment": True,
    "launcher": "single",
    "node_count": 1,
    "processes_per_node": 1,
    "gpu_cores_per_process": 0,
    "exclusive_node_use": False,
    "hold": False,
    "dependencies": (),
    "email_on": (),
    "native": {},
}


def _sha256(text: str) -> str:
    from hashlib import sha256

    return sha256(text.encode(errors="surrogatepass")).hexdigest()


def file_name(token: str) -> str:
    return _sha256(token) + ".json"


def _digested_fields(request: Request) -> dict[str, object]:
    fields = {}
    for key, default in DIGEST_DEFAULTS.items():
        value = getattr(request, key)
        if value != default:
            fields[key] = dict(value) if isinstance(value, Mapping) else value
    return fields


def digest(requests: Sequence[Request]) -> str:
    return _sha256(json.dumps([_digested_fields(request) for request in requests], sort_keys=True))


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


class Ledger:
    """It stays in memory until `load` or `keep`, so a submit without a token stores one only if it must."""

    def __init__(self, workdir: Workdir, requests: Sequence[Request], token: str) -> None:
        self._workdir = workdir
        self._requests = requests
        self._stored = False
        self.token = token
        self.file_name = file_name(token)
        self.attempts: list[Attempt] = []

    @cached_property
    def _digest(self) -> str:
        return digest(self._requests)

    def load(self) -> None:
        """Takes over the earlier attempts under this token, and stores each change from now on."""
        self._stored = True
        earlier = self._workdir.read_json(f"{self._workdir.tokens}/{self.file_name}", strict=True)
        if earlier:
            if earlier["digest"] != self._digest:
                raise BadInput(f"the token {excerpt(self.token)} was used for another spec")
            self.attempts = [Attempt.from_json(stored) for stored in earlier["attempts"]]

    def keep(self) -> bool:
        """Whether a repeat with the token will find the attempts."""
        if not self._stored:
            self._stored = True
            self._stored = self._save_if_possible()
        return self._stored

    def ids(self) -> list[str | None]:
        ids: list[str | None] = [None] * len(self._requests)
        for attempt in self.attempts:
            for position, native_id in zip(attempt.positions, attempt.ids or ()):
                ids[position] = native_id
        return ids

    def begin(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        self._save()

    def accept(self, attempt: Attempt, ids: list[str]) -> None:
        attempt.ids = ids
        self._save_if_possible()

    def withdraw(self, attempt: Attempt) -> None:
        attempt.withdrawn = True
        self._save()

    def discard(self, attempt: Attempt) -> None:
        """For when it is certain that none of its jobs will run."""
        if attempt in self.attempts:
            self.attempts.remove(attempt)
            self._save_if_possible()

    def _save_if_possible(self) -> bool:
        # An attempt that is left open is looked up again, so nothing is lost by a failure here.
        try:
            self._save()
        except Error:
            return False
        return True

    def _save(self) -> None:
        if not self._stored:
            return
        attempts = [attempt.to_json() for attempt in self.attempts]
        # With no attempt left, the token is free for a corrected spec.
        entry = {"digest": self._digest, "attempts": attempts} if attempts else None
        self._workdir.write(self._workdir.tokens, {self.file_name: json.dumps(entry)}, atomic=True)


def batch_folders(workdir: Workdir, path: str) -> list[str]:
    """Of the attempts in the ledger at this path."""
    entry = workdir.read_json(path)
    return [attempt["folder"] for attempt in entry["attempts"]] if entry else []
