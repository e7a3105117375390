"""The verb logs."""

from __future__ import annotations

import codecs
import sys
from argparse import Namespace

from psij_ext.cli import output
from psij_ext.errors import UNKNOWN_ID, BadInput, Refused
from psij_ext.inputs import values
from psij_ext.model import Record, State
from psij_ext.operations.find import Selection
from psij_ext.operations.session import Session

_STREAMS = ("stdout", "stderr")


def _follow(session: Session, options: Namespace, record: Record, lines: int) -> None:
    from psij_ext.cli import follow, table

    decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in _STREAMS}
    paths = {"stdout_path": record.stdout_path, "stderr_path": record.stderr_path}

    def write(stream: str, piece: bytes) -> None:
        if not (text := decoders[stream].decode(piece, final=not piece)):
            return
        target = sys.stderr if (options.format, stream) == ("table", "stderr") else sys.stdout
        if options.format == "table":
            table.write(table.printable(text), target)
        else:
            output.json_line({"stdout": "", "stderr": "", stream: text, **paths})
        target.flush()

    record = follow.until_ended(session, options, record, write, lines)
    for stream in _STREAMS:
        write(stream, b"")
    if record.current_state != State.COMPLETED and not options.quiet:
        output.say(f"job {record.native_id} is {record.current_state}: {record.reason}")


def logs(session: Session, options: Namespace) -> int:
    lines = values.integer(options.tail, "--tail", 0)
    ids = {*options.words, *([] if options.id is None else [options.id])}
    if len(ids) != 1:
        raise BadInput(f"logs takes one job id, and was given {len(ids)}")
    (native_id,) = ids
    found = session.find(Selection([session.single_id(native_id)])).records
    if not found:
        raise Refused(f"{UNKNOWN_ID}: {native_id}").advised(output.LIST_THE_JOBS)
    if options.gated and found[0].owner != session.user:
        # Anybody can submit a job that names one of this account's files as its output.
        raise Refused("this key may read the logs of its own account's jobs only")
    if options.follow:
        _follow(session, options, found[0], lines)
        return 0
    reply = session.logs(found[0], lines)
    if note := reply.get("note"):
        output.say(note)
    if options.format == "table":
        from psij_ext.cli import table

        for stream in _STREAMS:
            table.show_text(f"{stream}: {reply[f'{stream}_path']}", reply[stream] or "")
    else:
        output.json_line(reply)
    return 0
