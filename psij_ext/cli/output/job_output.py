"""Passes on a job's output until the job ends, for `run` and `logs -f`."""

from __future__ import annotations

import sys
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Callable

from psij_ext.cli.output import printer
from psij_ext.cli.output.long_wait import LongWait
from psij_ext.cli.verb import Verb
from psij_ext.core.model import Record, State
from psij_ext.jobs.follow.background import follow
from psij_ext.jobs.output.live import OutputReader
from psij_ext.jobs.output.logs import require_not_cleared
from psij_ext.jobs.query.details import with_paths
from psij_ext.session import Session

#: Seconds between looks at the output: short while it flows, and longer while the job is silent.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0


def until_ended(
    session: Session, options: Verb, record: Record, reader: OutputReader, write: Callable[[str, bytes], None]
) -> Record:
    """Gives the job's last record. `write` takes a stream's name, and its next bytes."""
    updates: SimpleQueue[Record] = SimpleQueue()
    if not record.ended:
        follow(session, [(record, updates.put)])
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
        with suppress(Empty):
            record = with_paths(session.workdir, updates.get(timeout=pause), record)
            pause = _SHORTEST_PAUSE
