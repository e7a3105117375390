"""What `run`, `wait` and `logs -f` show while a job goes on: why it waits, and its output."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Callable

from psij_ext.cli.output import printer
from psij_ext.cli.verb import Verb
from psij_ext.core.errors import Error
from psij_ext.core.model import Record, State
from psij_ext.core.reasons import Awaited, awaited_by
from psij_ext.jobs.follow.background import Updates
from psij_ext.jobs.output import OutputReader, require_not_cleared
from psij_ext.jobs.query.details import with_paths
from psij_ext.jobs.query.explain import explained
from psij_ext.jobs.query.find import find
from psij_ext.jobs.query.selection import Selection
from psij_ext.session import Session

SECONDS = 15
_MOST_REASONS, _MOST_HOLDS = 3, 10


class LongWait:
    def __init__(self, session: Session, options: Verb) -> None:
        self._session = session
        self._next_look = float("inf") if options.quiet else time.monotonic() + SECONDS
        self._most_holds = 0 if options.quiet else _MOST_HOLDS
        self._told: set[str] = set()

    def holds(self, records: Iterable[Record]) -> list[str]:
        """Of the first few that stay held, since such a wait never ends by itself."""
        held = (record for record in records if awaited_by(record) is Awaited.OWNER)
        messages = {f"job {record.native_id} is HELD: {record.reason}": None for record in held}
        new = list(
            islice((message for message in messages if message not in self._told), self._most_holds - len(self._told))
        )
        self._told.update(new)
        return new

    def messages(self, records: Iterable[Record]) -> list[str]:
        """Empty until it is time, and ever after."""
        if time.monotonic() < self._next_look:
            return []
        self._next_look = time.monotonic() + SECONDS
        # A follower's records may lack the reason, so one job of each kind is looked up in full.
        kinds = {(r.batch, r.current_state, r.reason): r for r in reversed(list(records)) if _waits(r)}
        reasons: dict[str | None, Record] = {}
        with suppress(Error):
            present = find(self._session, Selection(list(kinds.values())[::-1][:_MOST_REASONS])).records
            waiting = [record for record in present if _waits(record)]
            for record in explained(self._session.scheduler, waiting):
                reasons.setdefault(record.reason, record)
        if reasons:
            self._next_look = float("inf")
        return [f"job {record.native_id} is still {record.current_state}: {why}" for why, record in reasons.items()]


def _waits(record: Record) -> bool:
    return record.current_state in State.WAITING and awaited_by(record) is not Awaited.TURN


#: Seconds between looks at the output: short while it flows, and longer while the job is silent.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0


def until_ended(
    session: Session, options: Verb, record: Record, reader: OutputReader, write: Callable[[str, bytes], None]
) -> Record:
    """Gives the job's last record. `write` takes a stream's name, and its next bytes."""
    updates = Updates(session)
    updates.follow([record])
    long_wait = LongWait(session, options)
    pause, said = _SHORTEST_PAUSE, None
    while True:
        pause = min(_LONGEST_PAUSE, pause * 1.5)
        for stream, piece in reader.read(record):
            write(stream, piece)
            pause = _SHORTEST_PAUSE
        if record.ended:
            if not any(reader.offsets.values()):
                require_not_cleared(session.workdir, record)
            return record
        standing = record.current_state, record.current_state == State.HELD and record.reason
        if record.current_state in State.WAITING and not options.quiet and said != standing:
            said = standing
            printer.say(
                f"job {record.native_id} is {record.current_state}: {record.reason or 'It waits for its start.'}"
            )
        for message in long_wait.messages([record]):
            printer.say(message)
        # With no terminal, sshd sends no signal when its client has gone.
        if printer.has_no_reader(sys.stdout):
            raise BrokenPipeError
        for update in updates.take(pause):
            record = with_paths(session.workdir, update, record)
            pause = _SHORTEST_PAUSE
