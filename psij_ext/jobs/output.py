"""A job's output, from its files or from its node: its last lines, or all from a byte offset on."""

from __future__ import annotations

import codecs
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Callable, NamedTuple

from psij_ext.core.errors import Code, Error, Refused, Unreachable, Unreadable
from psij_ext.core.log import warn
from psij_ext.core.model import OUTPUT_WAITS, Cause, Record, State, epoch_of
from psij_ext.host import Host
from psij_ext.inputs import values
from psij_ext.session import Session
from psij_ext.store.batch import StoredBatch
from psij_ext.store.layout import Workdir

STREAMS = ("stdout", "stderr")
MAX_TAIL_BYTES = 8 * 2**20
#: A node gives only the end of a stream, so an offset is known only while all of it fits in this.
MAX_BYTES_FROM_NODE = 2**20
_LONGEST_CHARACTER = 4
#: Of a stream that is followed. Even a slow link carries so much within one call's time.
_PIECE_BYTES = 2**20
#: Seconds. Each look takes the schedd two queries, so they thin out as the job goes on.
_SHORTEST_PAUSE_AT_NODE, _LONGEST_PAUSE_AT_NODE = 2, 20
#: A shared disk can be slow to show a new file.
_SECONDS_TO_AWAIT_A_FILE = 10


class _Piece(NamedTuple):
    """It ends inside a character only if the output does."""

    #: None if there is no such file, as before the job starts.
    content: bytes | None
    #: Where to go on. None if that is not known.
    offset: int | None
    was_emptied: bool = False
    has_more: bool = False
    #: The job's own output cannot be had from here just now, and may be there later.
    is_elsewhere: bool = False


class _Content(NamedTuple):
    """Of a stream, at one look."""

    #: Takes an offset, and the most bytes to give.
    read: Callable[[int, int], bytes]
    size: int
    is_final: bool

    def last_lines(self, lines: int) -> _Piece:
        window = 1 << 16
        while True:
            piece = self.from_offset(max(0, self.size - window), window + 1)
            content = piece.content or b""
            parts = content.split(b"\n")
            # The first bytes of a character, which are held back, count as a line.
            has_ended_line = parts[-1] == b"" and (piece.offset or 0) >= self.size
            last = b"\n".join(parts[-(lines + has_ended_line) :] if lines else [])
            if len(last) < len(content) or window >= min(self.size, MAX_TAIL_BYTES):
                return piece._replace(content=last, was_emptied=False)
            window = min(window * 8, MAX_TAIL_BYTES)

    def from_offset(self, offset: int, most: int) -> _Piece:
        """An offset inside a character stands for its start. No size is used, as NFS updates it only at an open."""
        lead = min(offset, _LONGEST_CHARACTER - 1)
        around = self.read(offset - lead, lead + most)
        if len(around) < lead:
            return self.from_offset(0, most)._replace(was_emptied=True)
        begun = _unfinished(around[:lead]) if len(around) > lead and around[lead] & 0xC0 == 0x80 else 0
        content, has_more = around[lead - begun :], len(around) == lead + most
        if has_more or not self.is_final:
            content = content[: len(content) - _unfinished(content)]
        return _Piece(content, offset - begun + len(content), has_more=has_more)


def _unfinished(content: bytes) -> int:
    """How many bytes at the end may be the start of a character."""
    end = content[-_LONGEST_CHARACTER:]
    return len(end) - codecs.utf_8_decode(end, "replace", False)[1]


# One look at a stream. With no offset, it gives the last lines.


def _from_node(session: Session, record: Record, stream: str, lines: int, offset: int | None) -> _Piece | None:
    """None if the stream goes straight to its file. A scheduler knows only a pack's own streams."""
    if record.is_row_of_pack:
        return None
    if (end := session.scheduler.jobs.output_on_node(record, stream, MAX_BYTES_FROM_NODE)) is None:
        return None
    content = _Content(lambda start, most: end[start : start + most], len(end), is_final=False)
    if content.size < MAX_BYTES_FROM_NODE:
        return content.last_lines(lines) if offset is None else content.from_offset(offset, MAX_TAIL_BYTES)
    return _Piece(content.last_lines(lines).content if offset is None else b"", offset, is_elsewhere=True)


class _File(NamedTuple):
    host: Host
    record: Record
    path: str | None
    #: The output may still be on the node.
    is_late: bool = False

    def pieces(self, lines: int, offset: int | None, most: int) -> Iterator[_Piece]:
        """At least one. While the job runs they stop at the file's present size, so that a look has an end."""
        host, record, path, is_late = self
        if not path or (size := host.sizes([path])[0]) < 0:
            yield _Piece(None, offset or 0)
            return
        # Such a file is yet to be replaced by the job's own output, so its size says nothing of where to go on.
        is_late |= OUTPUT_WAITS in record.native and not record.ended
        is_stand_in = is_late or (size and not offset and self._is_older(path))
        content = _Content(lambda *part: host.read(path, *part) or b"", size, record.ended)
        if offset is None:
            piece = content.last_lines(lines)
            if not piece.content and host.read(path, 0, 0) is None:  # no regular file, as with /dev/null
                piece = _Piece(None, 0)
            elif is_stand_in:
                piece = _Piece(piece.content, 0, is_elsewhere=True)
        else:
            piece = _Piece(b"", offset, is_elsewhere=True) if is_stand_in else content.from_offset(offset, most)
        yield piece
        while piece.has_more and piece.offset and (record.ended or piece.offset < size):
            piece = content.from_offset(piece.offset, most)
            if piece.was_emptied and host.sizes([path])[0] < 0:  # removed, and not emptied
                return
            yield piece

    def _is_older(self, path: str) -> bool:
        """A job empties an older file only a moment after its start, and never if it fails before that."""
        may_be_older = self.record.exit_code is None or self.record.cause == Cause.START
        return may_be_older and self.host.modified_at(path) < epoch_of(self.record.submission_time)


# One reply


def given_offsets(stdout: object, stderr: object, field: str) -> dict[str, int]:
    """`field` has {} for the stream's name."""
    given = zip(STREAMS, (stdout, stderr))
    return {name: values.integer(offset, field.format(name), 0, 2**62) for name, offset in given if offset is not None}


def read_logs(session: Session, record: Record, lines: int, offsets: Mapping[str, int]) -> dict[str, Any]:
    """A stream that has no offset gives its last lines."""
    paths = {"stdout": record.stdout_path, "stderr": record.stderr_path}
    pieces, notes = {}, []
    for stream, path in paths.items():
        piece, offset, is_late = None, offsets.get(stream), False
        try:
            if record.is_started and session.workdir.owns(record):
                piece = _from_node(session, record, stream, lines, offset)
        except Unreachable as error:
            is_late = True
            notes.append(f"Output that is still on the job's node could not be read: {error}")
        if piece and piece.is_elsewhere and offset is not None:
            notes.append("The output on the job's node is large, so the rest of it comes at the job's end.")
        file = _File(session.host, record, path, is_late)
        try:
            pieces[stream] = piece or next(file.pieces(lines, offset, MAX_TAIL_BYTES))
        except Unreadable as error:
            raise error if error.transient else Refused(str(error), code=Code.CANNOT_READ) from None
    absent = [stream for stream, piece in pieces.items() if piece.content is None]
    if cleared := _cleared_streams(session.workdir, record, absent):
        if len(absent) == len(STREAMS):
            raise _was_cleared(record)
        notes.append(f"The job's {cleared[0]} has been cleared.")
    emptied = [stream for stream, piece in pieces.items() if piece.was_emptied]
    return {
        **{
            stream: None if one.content is None else one.content.decode(errors="replace")
            for stream, one in pieces.items()
        },
        **{f"{stream}_path": path for stream, path in paths.items()},
        **{f"{stream}_offset": piece.offset for stream, piece in pieces.items()},
        **({"note": notes[-1]} if notes else {}),
        **({"emptied": emptied} if emptied else {}),
    }


def _cleared_streams(workdir: Workdir, record: Record, streams: Sequence[str]) -> list[str]:
    """Of these, which have no file. Once a batch has gone, the paths of its jobs are not known."""
    if not (record.ended and (origin := workdir.own_origin(record))):
        return []
    inside = f"{workdir.of_batch(origin.batch).root}/"
    kept_here = [stream for stream in streams if (getattr(record, f"{stream}_path") or inside).startswith(inside)]
    return kept_here if kept_here and StoredBatch(workdir, origin.batch).has_cleared(origin.member) else []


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


# As it grows


class _Stream:
    def __init__(self, name: str, offset: int | None) -> None:
        self.name = name
        self.path: str | None = None
        #: None until its last lines have been given.
        self.offset = offset
        #: None until that is known of the present start of the job.
        self.is_on_node: bool | None = None
        self.was_on_node = False
        self.next_look_at_node = 0.0

    def take(self, piece: _Piece) -> bytes:
        if piece.was_emptied:
            warn(f"the job's {self.name} was emptied, as at a new start, and is shown from its beginning")
        self.offset = piece.offset
        return piece.content or b""


class OutputReader:
    """Gives each byte of one job once. A stream begins at its offset, or else so many lines before its present end."""

    def __init__(self, session: Session, lines: int | None, offsets: Mapping[str, int]) -> None:
        self._session = session
        self._clock = session.clock
        self._lines = lines or 0
        self._streams = [_Stream(name, offsets.get(name, 0 if lines is None else None)) for name in STREAMS]
        self._warned: set[str] = set()

    @property
    def offsets(self) -> dict[str, int]:
        """How far each stream has been given."""
        return {stream.name: stream.offset or 0 for stream in self._streams}

    def read(self, record: Record) -> Iterator[tuple[str, bytes]]:
        """What is new in each stream. Once the job has ended, that is all the rest, or an error."""
        has_run = record.is_started or (record.ended and (record.start_count or record.dispatch_time))
        # Streams that share a file are read once.
        for stream, path in zip(self._streams, dict.fromkeys([record.stdout_path, record.stderr_path])):
            if not (has_run and path):
                stream.offset, stream.is_on_node = stream.offset or 0, None
                continue
            if stream.path not in (None, path):
                stream.offset = 0
            stream.path = path
            try:
                yield from ((stream.name, piece) for piece in self._pieces(stream, record, path) if piece)
            except Unreachable as error:
                if record.ended:
                    raise
                self._warn_once("unreadable", f"some output is late, as it could not be read: {error}")

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(message)

    def _pieces(self, stream: _Stream, record: Record, path: str) -> Iterator[bytes]:
        if record.ended:
            if record.current_state == State.COMPLETED:
                self._await_file(path)
        elif OUTPUT_WAITS in record.native:
            return
        elif self._session.workdir.owns(record):
            if stream.is_on_node is not False:
                yield self._look_at_node(stream, record)
            if stream.is_on_node is not False:
                return
        for piece in _File(self._session.host, record, path).pieces(self._lines, stream.offset, _PIECE_BYTES):
            if piece.is_elsewhere or (piece.was_emptied and stream.was_on_node):  # the file has yet to come back
                return
            yield stream.take(piece)

    def _await_file(self, path: str) -> None:
        for _ in self._clock.rounds(_SECONDS_TO_AWAIT_A_FILE, 0.5):
            if self._session.host.sizes([path])[0] >= 0:
                return

    def _look_at_node(self, stream: _Stream, record: Record) -> bytes:
        now = self._clock.monotonic()
        if now < stream.next_look_at_node:
            return b""
        seconds_run = self._clock.epoch() - (epoch_of(record.dispatch_time) or self._clock.epoch())
        stream.next_look_at_node = now + min(_LONGEST_PAUSE_AT_NODE, _SHORTEST_PAUSE_AT_NODE + seconds_run / 20)
        try:
            piece = _from_node(self._session, record, stream.name, self._lines, stream.offset)
        except Unreachable:
            if stream.is_on_node is None and seconds_run > 30:
                raise
            return b""  # as is usual just after the start, and just before the end
        stream.is_on_node = piece is not None
        if piece is None:
            return b""
        if piece.is_elsewhere:
            stream.next_look_at_node = math.inf
            self._warn_once("large", "the output on the job's node is large, so the rest of it comes at the job's end")
            return b""
        stream.was_on_node = True
        return stream.take(piece)
