"""The ledger of a submit: which batches were tried under a token, and what came of each."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

from psij_ext.errors import BadInput, Error, StorageError, Uncertain, Unsupported
from psij_ext.host.local import LocalHost
from psij_ext.inputs import values
from psij_ext.model import Request
from psij_ext.schedulers.base import Scheduler
from psij_ext.text import excerpt
from psij_ext.workdir.layout import callers_root, new_mark


class Attempt(TypedDict):
    folder: str
    #: Places in the caller's list of jobs.
    positions: list[int]
    #: None until the scheduler's answer is known.
    ids: list[str] | None


def _sha256(text: str) -> str:
    from hashlib import sha256

    return sha256(text.encode(errors="surrogatepass")).hexdigest()


def token_file(token: str) -> str:
    return _sha256(token) + ".json"


def _digest(requests: Sequence[Request]) -> str:
    """Of the fields that are set, so that a field added in a later release changes nothing."""

    def given(request: Request) -> dict[str, Any]:
        fields = request._replace(launch_command=())._asdict()  # it holds a random job id
        return {
            name: dict(value) if isinstance(value, Mapping) else value
            for name, value in fields.items()
            if value != Request._field_defaults[name]
        }

    return _sha256(json.dumps([given(request) for request in requests], sort_keys=True))


class Ledger:
    """Without a caller's token it has one of its own, and is stored only if the submit turns out uncertain."""

    def __init__(self, scheduler: Scheduler, requests: Sequence[Request], token: str | None) -> None:
        self._store, self._requests = scheduler.store, requests
        self._stored = token is not None
        self.token = token or new_mark()
        self.attempts: list[Attempt] = []
        if token and (earlier := self._store.read_json(f"{self._store.tokens}/{token_file(token)}", strict=True)):
            if earlier["digest"] != _digest(requests):
                raise BadInput(f"the token {excerpt(token)} was used for another spec")
            self.attempts = earlier["attempts"]

    def ids(self) -> list[str | None]:
        ids: list[str | None] = [None] * len(self._requests)
        for attempt in self.attempts:
            for position, native_id in zip(attempt["positions"], attempt["ids"] or ()):
                ids[position] = native_id
        return ids

    def begin(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        self._save()

    def conclude(self, attempt: Attempt, ids: list[str] | None) -> None:
        """None: it is certain that nothing went in."""
        attempt["ids"] = ids
        if ids is None:
            self.attempts.remove(attempt)
        self._save_if_possible()

    def keep(self) -> bool:
        self._stored = True
        return self._save_if_possible()

    def _save_if_possible(self) -> bool:
        # An attempt that is left open is looked up again, so nothing is lost by a failure here.
        try:
            self._save()
        except Error:
            return False
        return True

    def _save(self) -> None:
        if self._stored:
            # With no attempt left, the token is free for a corrected spec.
            entry = {"digest": _digest(self._requests), "attempts": self.attempts} if self.attempts else None
            self._store.write(self._store.tokens, {token_file(self.token): json.dumps(entry)}, atomic=True)


@contextmanager
def open_ledger(scheduler: Scheduler, requests: Sequence[Request], token: str | None) -> Iterator[Ledger]:
    if token is None:
        yield Ledger(scheduler, requests, None)
        return
    values.short(token, "token")
    try:
        from filelock import FileLock, Timeout
    except ImportError:
        raise Unsupported("--token needs the filelock package: pip install filelock") from None
    # Tokens share 256 lock files, because a lock file cannot be removed safely.
    folder = callers_root(scheduler.settings) + "/locks"
    LocalHost().write(folder, {})
    lock = FileLock(f"{folder}/{token_file(token)[:2]}", mode=0o600)
    try:
        lock.acquire(timeout=max(60, 3 * scheduler.settings.command_timeout))
    except Timeout:
        busy = Uncertain("another process is still submitting with this token")
        busy.token = token
        raise busy from None
    except OSError as error:
        raise StorageError(f"cannot lock {lock.lock_file}: {error.strerror}") from None
    try:
        yield Ledger(scheduler, requests, token)
    finally:
        lock.release()
