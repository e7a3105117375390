"""Notes on which calls of Python functions went into which jobs. There is one for each submit under a pool's token."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from psij_ext.core.errors import Unreachable
from psij_ext.core.request import Request
from psij_ext.host.base import LockCheck
from psij_ext.store import specs
from psij_ext.store.digest import sha256_of
from psij_ext.store.layout import Workdir, damaged, new_mark


class Note(NamedTuple):
    requests: Sequence[Request]
    #: For each request: the keys of its calls, each with the call's number in the job.
    keys: Sequence[Sequence[tuple[str, int]]]
    #: Of the user's own files that were sent.
    checksums: Mapping[str, str]


class CallNotes:
    """Of one pool's token. A note's file is named by the token of its own submit."""

    def __init__(self, workdir: Workdir, token: str) -> None:
        self._workdir = workdir
        self._digest = sha256_of(f"calls\0{token}")
        self.name = self._digest[:32]

    def lock(self, timeout: float) -> AbstractContextManager[LockCheck]:
        return self._workdir.lock(
            self._digest, timeout, Unreachable("another process is still submitting with this token")
        )

    def tokens(self) -> list[str]:
        return sorted(name for name in self._workdir.host.names(self._workdir.calls) if name.endswith(self.name))

    def read(self, token: str) -> Note | None:
        """None if it has just been cleared."""
        if (text := self._workdir.read(path := f"{self._workdir.calls}/{token}")) is None:
            return None
        try:
            stored = json.loads(text)
            return Note(specs.from_differences(stored["requests"]), stored["keys"], stored["checksums"])
        except (ValueError, LookupError, TypeError):
            raise damaged(path) from None

    def add(self, note: Note, epoch: float) -> str:
        token = f"{new_mark(epoch)}.{self.name}"
        text = specs.to_text({**note._asdict(), "requests": specs.differences(note.requests)})
        self._workdir.write(self._workdir.calls, {token: text}, atomic=True)
        return token
