"""The user's files travel to and from another machine as one tar stream, over an ssh session of their own."""

from __future__ import annotations

import os
import tarfile
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from itertools import chain
from typing import BinaryIO, Callable, cast

from psij_ext.core.errors import Error, StorageError, Unreachable, Unreadable
from psij_ext.core.text import quote
from psij_ext.host.base import FILE, FOLDER, INCOMING, LONGEST_SILENCE, Command, Contents, Execution, Item

#: Runs a script on an input, on the other machine.
Pipe = Callable[[str, Iterable[bytes], Command], Execution]

_PLAIN_TAR = "unset TAR_OPTIONS; export LC_ALL=C"
#: An exit code of 1 also means only that a file grew, as a running job's files do.
_PACK = f"{_PLAIN_TAR}; tar -c -f - -b 128 --format=gnu -P --hard-dereference --no-recursion --no-unquote --null -T -"
#: tar takes a stream that stops between two files for a whole one, so the last member says that it is the last.
_UNPACK = rf"""{_PLAIN_TAR}
move_in() {{ # FROM TO
    local path whole=()
    for path in "$1"/*; do
        if [[ -d $path && -d $2/${{path##*/}} ]]; then
            move_in "$path" "$2/${{path##*/}}" || return
        else
            whole+=("$path")
        fi
    done
    ((${{#whole[@]}} == 0)) || printf '%s\0' "${{whole[@]}}" | xargs -0 mv -f -t "$2" --
}}
shopt -s dotglob nullglob
incoming=$(mktemp -d {INCOMING}XXXXXXXX) || exit
trap 'rm -rf -- "$incoming"' EXIT
tar -x -f - -b 128 -B --warning=no-timestamp --no-same-owner --no-same-permissions -C "$incoming" &&
    [[ -e $incoming/last ]] && move_in "$incoming/files" ."""


def _exact_time(nanoseconds: int) -> bytes:
    """An extended header for the next member. The rest stays in GNU's format, which takes any name as it is."""
    header = tarfile.TarInfo("time")
    header.pax_headers = {"mtime": f"{Decimal(nanoseconds).scaleb(-9):f}"}
    return header.tobuf(tarfile.PAX_FORMAT)[: -tarfile.BLOCKSIZE]


def archive(items: Iterable[Item]) -> Iterator[bytes]:
    for item in items:
        header = tarfile.TarInfo(item.name)
        header.type = tarfile.DIRTYPE if item.kind == FOLDER else tarfile.REGTYPE
        header.size, header.mode, header.mtime = item.size, item.usable_mode, int(time.time())
        if item.modified is not None:
            yield _exact_time(item.modified)
        yield header.tobuf(tarfile.GNU_FORMAT)
        yield from item.content
        yield bytes(-item.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _output(execution: Execution, failure: Callable[[int, str], Error | None]) -> Iterator[bytes]:
    code, stderr = yield from execution
    if error := failure(code, stderr.decode(errors="replace").strip()):
        raise error


def _unread(code: int, stderr: str) -> Error | None:
    problems = [line for line in stderr.splitlines() if not line.endswith("file changed as we read it")]
    if code and (problems or code != 1):
        return Unreadable("the files", problems[0] if problems else f"tar exited with {code}")
    return None


class _Stream:
    """As much of a file as tarfile needs to read headers. Its own stream mode would copy all content three times."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._rest = b""
        self._position = 0

    def take(self, size: int) -> Iterator[bytes]:
        while size:
            if not (piece := self._rest or next(self._pieces, None)):
                raise Unreachable("the stream of files stopped before its end")
            piece, self._rest = piece[:size], piece[size:]
            self._position += len(piece)
            size -= len(piece)
            yield piece

    def read(self, size: int) -> bytes:
        return b"".join(self.take(size))

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self.read(position - self._position)


def contents(pipe_through: Pipe, paths: Sequence[str]) -> Contents:
    if not paths:
        return
    names = [b"".join(os.fsencode(path) + b"\0" for path in paths)]
    with closing(pipe_through(_PACK, names, Command(["tar", "-c"], LONGEST_SILENCE))) as execution:
        output = _output(execution, _unread)
        stream, left = _Stream(output), deque(paths)
        try:
            for member in tarfile.TarFile(fileobj=cast(BinaryIO, stream)):
                if not (left and member.name == left[0] and member.isreg()):
                    break
                left.popleft()
                yield member.size, stream.take(member.size)
        except tarfile.TarError as error:
            raise Unreachable(f"tar on the submit host gave no archive: {error}") from None
        for _ in output:  # up to its exit code
            pass
        if left:
            raise Unreadable(left[0], "it was removed or replaced meanwhile")


def send(pipe_through: Pipe, folder: str, items: Iterable[Item]) -> None:
    def failure(code: int, stderr: str) -> Error | None:
        why = stderr.partition("\n")[0] or "the transfer was cut short"
        return StorageError(f"cannot write in {folder}: {why}") if code else None

    script, command = f"cd -- {quote(folder)} || exit\n{_UNPACK}", Command(["tar", "-x", folder], LONGEST_SILENCE)
    members = chain((item._replace(name=f"files/{item.name}") for item in items), [Item("last", FILE, 0, 0)])
    for _ in _output(pipe_through(script, archive(members), command), failure):
        pass
