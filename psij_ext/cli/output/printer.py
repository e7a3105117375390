"""Stdout is for the result alone; everything else goes to stderr."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import select
import stat
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TextIO

from psij_ext.cli.verb import Verb
from psij_ext.core.errors import INCOMPLETE, Code, Error
from psij_ext.core.model import Record
from psij_ext.core.text import one_line

LIST_THE_JOBS = "`psij-ext ls` lists your jobs."

_ROWS_AT_ONCE = 16
_encode = json.JSONEncoder(check_circular=False).encode


def _json(document: object) -> str:
    text = _encode(document)
    if "\\udc" in text:  # Python's stand-ins for bytes that are not UTF-8, which other languages reject
        text = json.dumps(json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace")))
    return text


def json_line(document: object) -> None:
    """For streams, which a closed pipe is meant to stop."""
    sys.stdout.write(_json(document) + "\n")


def discard(stream: TextIO) -> None:
    """Or Python would complain when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def reader_may_be_gone(stream: TextIO) -> Iterator[None]:
    """The call goes on, so that its exit code is still the true one."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        discard(stream)


def has_no_reader(stream: TextIO) -> bool:
    try:
        if stat.S_ISFIFO(os.fstat(descriptor := stream.fileno()).st_mode):
            only_writes = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
            return only_writes and bool(select.select([descriptor], [], [], 0)[0])  # so a pipe tells its writer
        os.write(descriptor, b"")
    except ValueError:  # a program that calls `main` may have put something else in its place
        return False
    except OSError as error:
        return error.errno in (errno.EPIPE, errno.EIO, errno.ECONNRESET)
    return False


def result(options: Verb, document: Iterable[dict[str, Any]] | dict[str, Any], fit: Sequence[str] = ()) -> None:
    """In the format that was asked for. `fit` names the columns that may be cut, so that a table fits the terminal."""
    rows = [document] if isinstance(document, dict) else document
    with reader_may_be_gone(sys.stdout):
        if options.format == "table":
            from psij_ext.cli.output import table

            table.show(list(rows), fit)
        elif options.format == "ids":
            sys.stdout.write("".join(f"{row['native_id']}\n" for row in rows if row["native_id"]))
        elif isinstance(document, (dict, list)):
            json_line(document)
        else:
            rest = iter(rows)
            portions = iter(lambda: list(islice(rest, _ROWS_AT_ONCE)), [])
            sys.stdout.write("[")
            sys.stdout.writelines((", " if number else "") + _json(some)[1:-1] for number, some in enumerate(portions))
            sys.stdout.write("]\n")


def records(options: Verb, jobs: Iterable[Record]) -> None:
    """The same, but that their table has chosen columns."""
    if options.format == "table" and (jobs := list(jobs)):
        from psij_ext.cli.output import table

        with reader_may_be_gone(sys.stdout):
            table.show_records(options, jobs)
    elif options.format == "ids":
        result(options, ({"native_id": native_id} for native_id in _ids(jobs)))
    elif options.rows:
        result(options, map(as_row, jobs))
    else:
        # A few at a time, as the members of an array may share arguments that are too long to copy for all.
        result(options, map(Record.to_json, jobs))


def _ids(jobs: Iterable[Record]) -> Iterator[str]:
    """The rows of a pack give its id once."""
    packs = set()
    for job in jobs:
        if job.native_id not in packs:
            yield job.native_id
        if job.is_row_of_pack:
            packs.add(job.native_id)


def as_row(job: Record) -> dict[str, Any]:
    keys = ("cells", "native_id", "current_state", "exit_code", "cause")
    return {"row": job.array_index, **{key: getattr(job, key) for key in keys}}


def say(message: str) -> None:
    with reader_may_be_gone(sys.stderr):
        print(f"psij-ext: {one_line(message)}", file=sys.stderr)


class CutShort(Error):
    """An error after rows were printed, where a JSON document would corrupt them."""

    def __init__(self, cause: Error) -> None:
        super().__init__(INCOMPLETE + str(cause).removeprefix(INCOMPLETE))
        self.exit_code, self.advice = cause.exit_code, cause.advice


def failure(error: Error, *, as_json: bool = True) -> None:
    given = {name: getattr(error, name) for name in ("field", "index", "token", "submitted")}
    details = {name: value for name, value in given.items() if value is not None}
    message = str(error)
    if error.token:
        message += f"; repeat it only with --token {error.token}"
    says_what_to_do = error.token or error.code is Code.LOGIN_NEEDED
    say(message if says_what_to_do else f"{message}{'' if message.endswith(tuple('.?!')) else '.'} {error.advice}")
    if as_json and not isinstance(error, CutShort):
        with reader_may_be_gone(sys.stdout):
            json_line({"error": {"kind": error.kind, "code": error.code.value, "message": message, **details}})


class Progress:
    """One line on a terminal, and nothing in a pipe."""

    def __init__(self, options: Verb) -> None:
        self.shown = not options.quiet and sys.stderr.isatty()
        self._next_draw = 0.0
        self._has_drawn = False

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        self._draw("")

    def _draw(self, text: str) -> None:
        if self.shown and (text or self._has_drawn):
            self._has_drawn = bool(text)
            # A line that wraps could not be drawn over.
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            print(f"\r\x1b[K{text[: width - 1]}", end="", file=sys.stderr, flush=True)

    def bar(self, done: int, total: int, detail: str = "") -> None:
        self._draw(f"[{'#' * (30 * done // max(total, 1)):<30}] {done}/{total} {detail}".rstrip())

    def transfer(self, done: int, total: int) -> None:
        """In bytes. The line goes once all have arrived."""
        if done == total:
            self._draw("")
        elif self.shown and time.monotonic() >= self._next_draw:
            self._next_draw = time.monotonic() + 0.1
            self.bar(done >> 20, -(-total >> 20), "MiB")

    def say(self, message: str) -> None:
        self._draw("")
        say(message)

    def count(self, done: int, what: str) -> None:
        if time.monotonic() >= self._next_draw:
            self._next_draw = time.monotonic() + 0.1
            self._draw(f"{done:,} {what}")
