"""A job's output as text: its last lines, or all from a byte offset on."""

from __future__ import annotations

import codecs
from collections.abc import Mapping, Sequence
from typing import Any, Callable, NamedTuple

from psij_ext.core.errors import Code, Error, Refused, Unreachable, Unreadable
from psij_ext.core.model import OUTPUT_WAITS, Cause, Record, State, epoch_of
from psij_ext.host import Host
from psij_ext.inputs import values
from psij_ext.schedulers.base import Jobs
from psij_ext.session import Session
from psij_ext.store import retention
from psij_ext.store.layout import Workdir

STREAMS = ("stdout", "stderr")
MAX_TAIL_BYTES = 8 * 2**20
#: A node gives only the end of a stream, so an offset is known only while all of it fits in this.
MAX_BYTES_FROM_NODE = 2**20
_LONGEST_CHARACTER = 4


class _Source(NamedTuple):
    size: int
    #: Takes an offset, and the most bytes to give.
    read: Callable[[int, int], bytes]


class _Piece(NamedTuple):
    #: None if there is no such file, as before the job starts.
    text: str | None
    #: Where to go on. None if that is not known.
    offset: int | None
    note: str | None = None
    was_emptied: bool = False


def given_offsets(stdout: object, stderr: object, field: str) -> dict[str, int]:
    """`field` has {} for the stream's name."""
    given = zip(STREAMS, (stdout, stderr))
    return {name: values.integer(offset, field.format(name), 0, 2**62) for name, offset in given if offset is not None}


def read_logs(session: Session, record: Record, lines: int, offsets: Mapping[str, int]) -> dict[str, Any]:
    """A stream that has no offset gives its last lines."""
    jobs, workdir = session.scheduler.jobs, session.workdir
    paths = {"stdout": record.stdout_path, "stderr": record.stderr_path}
    try:
        pieces = {
            stream: _piece(jobs, workdir, record, stream, path, lines, offsets.get(stream))
            for stream, path in paths.items()
        }
    except Unreadable as error:
        if error.transient:
            raise
        raise Refused(str(error), code=Code.CANNOT_READ) from None
    reply: dict[str, Any] = {stream: piece.text for stream, piece in pieces.items()}
    reply.update((f"{stream}_path", path) for stream, path in paths.items())
    reply.update((f"{stream}_offset", piece.offset) for stream, piece in pieces.items())
    if notes := [piece.note for piece in pieces.values() if piece.note]:
        reply["note"] = notes[-1]
    absent = [stream for stream, piece in pieces.items() if piece.text is None]
    if cleared := _cleared_streams(workdir, record, absent):
        if len(absent) == len(STREAMS):
            raise _was_cleared(record)
        reply["note"] = f"The job's {cleared[0]} has been cleared."
    if emptied := [stream for stream, piece in pieces.items() if piece.was_emptied]:
        reply["emptied"] = emptied
    return reply


def _cleared_streams(workdir: Workdir, record: Record, streams: Sequence[str]) -> list[str]:
    """Of these, which have no file. Once a batch has gone, the paths of its jobs are not known."""
    if not (record.ended and (origin := workdir.own_origin(record))):
        return []
    inside = f"{workdir.of_batch(origin.batch).root}/"
    kept_here = [stream for stream in streams if (getattr(record, f"{stream}_path") or inside).startswith(inside)]
    return kept_here if kept_here and retention.has_cleared(workdir, origin) else []


def _was_cleared(record: Record) -> Error:
    return Refused(
        f"the files of job {record.native_id} have been cleared from the work directory", code=Code.CLEARED
    ).advised(
        "Output that was given a path of its own is still there. See the settings keep_days and keep_results_days."
    )


def require_not_cleared(workdir: Workdir, record: Record) -> None:
    """For an ended job of which nothing could be read."""
    paths = [path for path in (record.stdout_path, record.stderr_path) if path]
    if _cleared_streams(workdir, record, STREAMS) and all(size < 0 for size in workdir.host.sizes(paths)):
        raise _was_cleared(record)


def _piece(
    jobs: Jobs, workdir: Workdir, record: Record, stream: str, path: str | None, lines: int, offset: int | None
) -> _Piece:
    host, note = workdir.host, None
    if record.current_state in State.STARTED and workdir.owns(record):
        try:
            if (content := jobs.output_on_node(record, stream, MAX_BYTES_FROM_NODE)) is not None:
                return _from_node(content, lines, offset)
        except Unreachable as error:
            note = f"Output that is still on the job's node could not be read: {error}"
    if not path or (size := host.sizes([path])[0]) < 0:
        return _Piece(None, offset or 0, note)
    source = _Source(size, lambda start, most: host.read(path, start, most) or b"")
    # Such a file is yet to be replaced by the job's own output, so its size says nothing of where to go on.
    is_stand_in = note or OUTPUT_WAITS in record.native or (size and not offset and is_from_before(host, record, path))
    if offset is not None:
        return _Piece("", offset, note) if is_stand_in else _from_offset(source, offset, is_final=record.ended)
    last = _last_lines_of(source, lines, is_final=record.ended)
    if not last.text and host.read(path, 0, 0) is None:  # no regular file, as with /dev/null
        return _Piece(None, 0, note)
    return _Piece(last.text, 0, note) if is_stand_in else last


def is_from_before(host: Host, record: Record, path: str) -> bool:
    """A job empties an older file only a moment after its start, and never if it fails before that."""
    may_be_older = record.exit_code is None or record.cause == Cause.START
    return may_be_older and host.modified_at(path) < epoch_of(record.submission_time)


def _from_node(content: bytes, lines: int, offset: int | None) -> _Piece:
    source = _Source(len(content), lambda start, most: content[start : start + most])
    is_whole = len(content) < MAX_BYTES_FROM_NODE
    if offset is None:
        last = _last_lines_of(source, lines, is_final=False)
        return last if is_whole else last._replace(offset=None)
    if is_whole:
        return _from_offset(source, offset, is_final=False)
    return _Piece("", offset, "The output on the job's node is large, so the rest of it comes at the job's end.")


def last_lines(content: bytes, lines: int) -> bytes:
    pieces = content.split(b"\n")
    return b"\n".join(pieces[-(lines + (pieces[-1] == b"")) :] if lines else [])


def _decode(content: bytes, *, is_final: bool = False) -> tuple[str, int]:
    """Also gives the number of bytes at the end that are left out, as they may be the start of a character."""
    text, used = codecs.utf_8_decode(content, "replace", is_final)
    return text, len(content) - used


def start_of_character(read: Callable[[int, int], bytes], offset: int) -> int:
    """The offset itself, unless it lies inside a character."""
    lead = min(offset, _LONGEST_CHARACTER - 1)
    around = read(offset - lead, lead + 1)
    begun = _decode(around[:lead])[1]
    goes_on = len(around) > lead and around[lead] & 0xC0 == 0x80
    return offset - begun if goes_on else offset


def _last_lines_of(source: _Source, lines: int, *, is_final: bool) -> _Piece:
    window = 1 << 16
    while True:
        start = max(0, source.size - window)
        start = start and start_of_character(source.read, start)
        content = source.read(start, source.size - start)
        end = last_lines(content, lines)
        if len(end) < len(content) or window >= min(source.size, MAX_TAIL_BYTES):
            held_back = _decode(content[-_LONGEST_CHARACTER:], is_final=is_final)[1]
            return _Piece(_decode(end, is_final=is_final)[0], start + len(content) - held_back)
        window = min(window * 8, MAX_TAIL_BYTES)


def _from_offset(source: _Source, offset: int, *, is_final: bool) -> _Piece:
    # Not by its size, since only opening a file shows its true size on NFS.
    was_emptied = offset > source.size and not source.read(offset - 1, 1)
    start = 0 if was_emptied or not offset else start_of_character(source.read, offset)
    content = source.read(start, MAX_TAIL_BYTES)
    text, held_back = _decode(content, is_final=is_final and len(content) < MAX_TAIL_BYTES)
    return _Piece(text, start + len(content) - held_back, was_emptied=was_emptied)
