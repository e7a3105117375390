"""Finds the calls that have gone in under a token.

Which calls share a submit depends on timing, so each submit has a token of its own. A note on it is stored first, and
with that a later run can ask how far the submit got.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from psij_ext.core.errors import BadInput, Code, Unreachable
from psij_ext.core.model import Record
from psij_ext.core.request import Request
from psij_ext.core.text import excerpt
from psij_ext.functions.task import Task
from psij_ext.host.base import LockCheck
from psij_ext.jobs.files import parcel
from psij_ext.jobs.files.omissions import Omissions
from psij_ext.jobs.submit.submission import Submission
from psij_ext.session import Session
from psij_ext.store.calls import CallNotes, Note

#: Another run may be in the middle of a long transfer.
_SECONDS_TO_AWAIT_TURN = 3600


class Place(NamedTuple):
    job: Record
    #: Of the call, in that job.
    number: int
    #: Of the job's submit, and the job's place in that.
    token: str
    position: int


class EarlierRuns:
    def __init__(self, session: Session, token: str, template: Request) -> None:
        self._session, self._token = session, token
        self.notes = CallNotes(session.workdir, token)
        self._files = parcel.Order.of(template)
        self._checksums: Mapping[str, str] = {}
        #: By the token of their submit. None stands for one of this run's own.
        self._known: dict[str, Note | None] = {}
        #: By key: the token of a submit, the position of a job in it, and the call's number in that job.
        self._places: dict[str, dict[tuple[str, int, int], None]] = {}
        self._is_still_locked: LockCheck = lambda: False
        self._jobs_of = cache(self._settled)

    @contextmanager
    def kept_out(self) -> Iterator[None]:
        """Inside, all that other runs have sent is known, and they send no more."""
        with self.notes.lock(_SECONDS_TO_AWAIT_TURN) as self._is_still_locked:
            self._checksums = parcel.checksums([self._files], Omissions(), self._session.workdir.root)
            for token in self.notes.tokens():
                if token not in self._known:
                    self._take(token, self.notes.read(token))
            yield

    def require_turn(self) -> None:
        if not self._is_still_locked():
            raise Unreachable("the connection broke, and another process may have used this token meanwhile")

    def _take(self, token: str, note: Note | None) -> None:
        self._known[token] = note
        for position, keys in enumerate(note.keys if note else ()):
            for key, number in keys:
                self._places.setdefault(key, {})[token, position, number] = None

    def _settled(self, token: str) -> list[Record | None]:
        note = self._known[token]
        return Submission(self._session, note.requests, token, self.notes.name).settle() if note else []

    def places(self, key: str) -> list[Place]:
        return [
            Place(job, number, token, position)
            for token, position, number in self._places.get(key, ())
            if (job := self._jobs_of(token)[position])
        ]

    def use_up(self, key: str, place: Place) -> None:
        """A call that is made again, as to draw another sample, needs an outcome of its own."""
        del self._places[key][place.token, place.position, place.number]

    def conflict(self, place: Place) -> BadInput | None:
        """Nothing tells whether the call reads a changed file, so it can be neither answered nor sent again."""
        if not (note := self._known[place.token]) or note.checksums == self._checksums:
            return None
        path, _ = min(note.checksums.items() ^ self._checksums.items())
        change = "is new" if path not in note.checksums else "has changed" if path in self._checksums else "is gone"
        return BadInput(
            f"the sent file {excerpt(path)} {change} since this call went in under the token {excerpt(self._token)}, "
            f"as job {place.job.native_id}: undo that, or give new work a new token",
            code=Code.TOKEN_CONFLICT,
        )

    def note(self, tasks: Sequence[Task], requests: Sequence[Request]) -> str:
        """Gives the token to submit them with."""
        keys = [[(task.keys[number], number) for number in task.unsent] for task in tasks]
        token = self.notes.add(Note(requests, keys, self._checksums), self._session.clock.epoch())
        self._known[token] = None
        return token
