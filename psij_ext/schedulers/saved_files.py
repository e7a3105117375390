"""Opens the files in which a site has saved its history. They may be large, compressed, or on the other host."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile
from typing import IO, Any

from psij_ext.core.errors import BadInput, Incomplete, Unreadable
from psij_ext.core.scratch import no_room
from psij_ext.host import Host

_GZIP_START = b"\x1f\x8b"
_PIECE = 1 << 20
#: No job's record is that long, so text that has yet to parse by then never will.
_LONGEST_VALUE = 8 * _PIECE
_NOT_SPACE = re.compile(r"\S").search


def paths_of(host: Host, files: Sequence[str], prefix: str = "") -> list[str]:
    """A folder stands for those of its files that begin with `prefix`. The last in order of name comes first."""
    paths = []
    for path in map(host.resolve, files):
        try:
            names = [name for name in host.names(path) if name.startswith(prefix) and not name.startswith(".")]
        except Unreadable as error:
            raise BadInput(str(error)) from None
        # The file that is still written to has no date in its name.
        names.sort(key=lambda name: (name == prefix, name), reverse=True)
        paths += [f"{path}/{name}" for name in names] or [path]
    return list(dict.fromkeys(paths))


def _read(host: Host, path: str, offset: int) -> bytes:
    try:
        piece = host.read(path, offset, _PIECE)
    except Unreadable as error:
        raise BadInput(str(error)) from None
    if piece is None:
        raise BadInput(
            f"cannot read the history file {path}: there is no such file, or it is a pipe or an empty folder"
        )
    return piece


def start_of(host: Host, path: str) -> str:
    """Enough of its text to tell what kind of file it is."""
    start = _read(host, path, 0)
    if start.startswith(_GZIP_START):
        try:
            start = zlib.decompressobj(wbits=31).decompress(start, _PIECE) or start
        except zlib.error as error:
            raise Incomplete(path, f"is damaged ({error})") from None
    return start.decode(json.detect_encoding(start), "replace")


def _spooled(files: ExitStack, pieces: Iterable[bytes]) -> IO[bytes]:
    try:
        copy = files.enter_context(TemporaryFile())  # noqa: SIM115
        copy.writelines(pieces)
        copy.seek(0)
    except OSError as error:
        raise no_room(error.strerror) from None
    return copy


def _remote_pieces(host: Host, path: str) -> Iterator[bytes]:
    offset = 0
    while piece := _read(host, path, offset):
        offset += len(piece)
        yield piece


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_PIECE), b"")


def _unpacked(file: IO[bytes], path: str) -> Iterator[bytes]:
    try:
        with gzip.open(file) as unpacking:
            while piece := unpacking.read(_PIECE):
                yield piece
    except (EOFError, OSError, zlib.error) as error:
        raise Incomplete(path, f"is cut short or damaged ({error})").advised("Compress or copy it again.") from None


def _first_bytes(file: IO[bytes]) -> bytes:
    start = file.read(4)
    file.seek(0)
    return start


@contextmanager
def opened(host: Host, path: str) -> Iterator[IO[bytes]]:
    """Its content in UTF-8, in which one can seek. That takes a temporary copy, unless it is a plain local file."""
    with ExitStack() as files:
        try:
            file = _spooled(files, _remote_pieces(host, path)) if host.remote else files.enter_context(open(path, "rb"))
        except OSError as error:
            raise BadInput(f"cannot read the history file {path}: {error.strerror}") from None
        if _first_bytes(file).startswith(_GZIP_START):
            file = _spooled(files, _unpacked(file, path))
        if (encoding := json.detect_encoding(_first_bytes(file))) != "utf-8":
            file = _spooled(files, map(str.encode, codecs.iterdecode(_pieces(file), encoding, "replace")))
        yield file


class JsonReader:
    """Reads the members of arrays and objects one at a time, as the `json` module can only read a whole document."""

    def __init__(self, file: IO[bytes], path: str, noise: str = "") -> None:
        """`noise` is a message that the scheduler's tool may have printed among its data."""
        self._noise = noise
        self._file = io.TextIOWrapper(file, "utf-8", "surrogateescape")
        self._path = path
        self._decode = json.JSONDecoder(strict=False).raw_decode
        self._text, self._position = "", 0

    def _read_more(self) -> bool:
        more = self._file.read(_PIECE) + self._file.readline(_PIECE)
        self._text, self._position = (self._text[self._position :] + more).replace(self._noise, ""), 0
        return bool(more)

    def _garbled(self) -> Incomplete:
        return Incomplete(self._path, "is cut short, or has something other than jobs in its JSON")

    def next_character(self) -> str:
        """Passes over white space only. At the end of the file it is empty."""
        while not (found := _NOT_SPACE(self._text, self._position)):
            self._position = len(self._text)
            if not self._read_more():
                return ""
        self._position = found.start()
        return found[0]

    def pass_over_banner(self) -> None:
        """A site's wrapper may print one before the data."""
        self.next_character()
        if found := re.compile(r"(?m)^[ \t]*(\{|\[\s*[{\]])").search(self._text):
            self._position = found.start()

    def take(self, character: str) -> None:
        if self.next_character() != character:
            raise self._garbled()
        self._position += 1

    def value(self, kind: type) -> Any:
        self.next_character()
        while True:
            try:
                value, self._position = self._decode(self._text, self._position)
            except (ValueError, RecursionError):
                if len(self._text) < _LONGEST_VALUE and self._read_more():
                    continue
                raise self._garbled() from None
            if not isinstance(value, kind):
                raise self._garbled()
            return value

    def members(self, brackets: str) -> Iterator[None]:
        """Stops before each member of an array or object, which the caller then reads."""
        self.take(brackets[0])
        is_first = True
        while self.next_character() != brackets[1]:
            if not is_first:
                self.take(",")
            is_first = False
            yield
        self.take(brackets[1])
