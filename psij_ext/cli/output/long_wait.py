"""Says once why jobs wait: at once if only their owner can help, and else when that has gone on for long."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from psij_ext.cli.verb import Verb
from psij_ext.core.errors import Error
from psij_ext.core.model import Record, State
from psij_ext.core.reasons import KEEPS_ITS_CHECKPOINT
from psij_ext.jobs.query.explain import explained
from psij_ext.jobs.query.find import find_again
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
        held = (
            record
            for record in records
            if record.current_state == State.HELD and KEEPS_ITS_CHECKPOINT in (record.reason or "")
        )
        messages = (f"job {record.native_id} is HELD: {record.reason}" for record in held)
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
            present = find_again(self._session, list(kinds.values())[::-1][:_MOST_REASONS])
            waiting = [record for record in present if record and _waits(record)]
            for record in explained(self._session.scheduler, waiting):
                reasons.setdefault(record.reason, record)
        if reasons:
            self._next_look = float("inf")
        return [f"job {record.native_id} is still {record.current_state}: {why}" for why, record in reasons.items()]


def _waits(record: Record) -> bool:
    return record.current_state in State.WAITING
