"""Reads a job's output as it grows, each byte once, from its files or from its node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Callable

from psij_ext.core.errors import Unreachable
from psij_ext.core.log import warn
from psij_ext.core.model import OUTPUT_WAITS, Record, State, epoch_of
from psij_ext.jobs.output.logs import (
    MAX_BYTES_FROM_NODE,
    MAX_TAIL_BYTES,
    STREAMS,
    is_from_before,
    last_lines,
    start_of_character,
)
from psij_ext.session import Session

_PIECE_BYTES = 2**20
#: Seconds. Each look takes the schedd two queries, so they thin out as the job goes on.
_SHORTEST_PAUSE_AT_NODE, _LONGEST_PAUSE_AT_NODE = 2, 20
#: A shared disk can be slow to show a new file.
_SECONDS_TO_AWAIT_A_FILE = 10


class _Stream:
    def __init__(self, name: str, lines_to_keep: int | None, offset: int | None) -> None:
        self.name = name
        self.path: str | None = None
        self.offset = offset or 0
        #: The caller's offset has yet to be checked.
        self.may_split_character = bool(offset)
        #: Of what is there at the first look. None for all of it.
        self.lines_to_keep = lines_to_keep if offset is None else None
        #: None until that is known of the present start of the job.
        self.is_on_node: bool | None = None
        self.was_on_node = False
        self.next_look_at_node = 0.0

    def start_again_if_shorter(self, size: int) -> None:
        if 0 <= size < self.offset:
            warn(f"the job's {self.name} was emptied, as at a new start, and is shown from its beginning")
            self.offset = 0

    def align(self, read: Callable[[int, int], bytes]) -> None:
        if self.may_split_character:
            self.offset, self.may_split_character = start_of_character(read, self.offset), False

    def advance(self, content: bytes) -> bytes:
        self.offset += len(content)
        lines, self.lines_to_keep = self.lines_to_keep, None
        return content if lines is None else last_lines(content, lines)


class OutputReader:
    """For one job. A stream begins at its offset, or else `last_lines` before the end of what is there."""

    def __init__(self, session: Session, last_lines: int | None, offsets: Mapping[str, int]) -> None:
        self._jobs = session.scheduler.jobs
        self._workdir = session.workdir
        self._host = session.host
        self._clock = session.clock
        self._streams = [_Stream(name, last_lines, offsets.get(name)) for name in STREAMS]
        self._warned: set[str] = set()

    @property
    def offsets(self) -> dict[str, int]:
        """How far each stream has been given."""
        return {stream.name: stream.offset for stream in self._streams}

    def read(self, record: Record) -> Iterator[tuple[str, bytes]]:
        """What is new in each stream. Once the job has ended, that is all the rest, or an error."""
        has_run = record.current_state in State.STARTED or (
            record.ended and (record.start_count or record.dispatch_time)
        )
        # Streams that share a file are read once.
        for stream, path in zip(self._streams, dict.fromkeys([record.stdout_path, record.stderr_path])):
            if not (has_run and path):
                stream.lines_to_keep = stream.is_on_node = None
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
            self._await_file(record, path)
        elif OUTPUT_WAITS in record.native:
            return
        elif self._workdir.owns(record):
            if stream.is_on_node is not False:
                yield self._from_node(stream, record)
            if stream.is_on_node is not False:
                return
        yield from self._from_file(stream, record, path)

    def _await_file(self, record: Record, path: str) -> None:
        deadline = self._clock.monotonic() + _SECONDS_TO_AWAIT_A_FILE * (record.current_state == State.COMPLETED)
        while self._host.sizes([path])[0] < 0 and self._clock.monotonic() < deadline:
            self._clock.sleep(0.5)

    def _from_node(self, stream: _Stream, record: Record) -> bytes:
        now = self._clock.monotonic()
        if now < stream.next_look_at_node:
            return b""
        seconds_run = self._clock.epoch() - (epoch_of(record.dispatch_time) or self._clock.epoch())
        stream.next_look_at_node = now + min(_LONGEST_PAUSE_AT_NODE, _SHORTEST_PAUSE_AT_NODE + seconds_run / 20)
        try:
            content = self._jobs.output_on_node(record, stream.name, MAX_BYTES_FROM_NODE)
        except Unreachable:
            if stream.is_on_node is None and seconds_run > 30:
                raise
            return b""  # as is usual just after the start, and just before the end
        stream.is_on_node = content is not None
        if content is None:
            return b""
        if len(content) >= MAX_BYTES_FROM_NODE:
            stream.next_look_at_node = float("inf")
            self._warn_once("large", "the output on the job's node is large, so the rest of it comes at the job's end")
            return b""
        stream.start_again_if_shorter(len(content))
        stream.align(lambda start, most: content[start : start + most])
        stream.was_on_node = True
        return stream.advance(content[stream.offset :])

    def _from_file(self, stream: _Stream, record: Record, path: str) -> Iterator[bytes]:
        size = self._host.sizes([path])[0]
        if not stream.was_on_node:  # else the file may only have yet to come back
            stream.start_again_if_shorter(size)
        if size > 0 == stream.offset and is_from_before(self._host, record, path):
            return
        stream.align(lambda start, most: self._host.read(path, start, most) or b"")
        if stream.lines_to_keep is not None:
            stream.offset = max(0, size - MAX_TAIL_BYTES)
            yield stream.advance(self._host.read(path, stream.offset, MAX_TAIL_BYTES) or b"")
        # Only opening a file shows its true size on NFS.
        while piece := self._host.read(path, stream.offset, _PIECE_BYTES):
            yield stream.advance(piece)
            if not record.ended and stream.offset >= size:
                return  # the other stream has its turn
