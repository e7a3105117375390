"""Stdout is for the result alone; everything else goes to stderr."""

from __future__ import annotations

import json
import os
import select
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from psij_ext.errors import Error
from psij_ext.model import Record
from psij_ext.text import one_line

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
    pipe = select.poll()
    with suppress(ValueError):  # a program that calls `main` may have put something else in its place
        pipe.register(stream, 0)  # errors and hang-ups are reported unasked
    return bool(pipe.poll(0))


def result(options: Namespace, document: list[dict[str, Any]] | dict[str, Any]) -> None:
    with reader_may_be_gone(sys.stdout):
        if options.format == "table":
            from psij_ext.cli import table

            table.show(document if isinstance(document, list) else [document])
        else:
            json_line(document)


def records(options: Namespace, found: Sequence[Record]) -> None:
    with reader_may_be_gone(sys.stdout):
        if options.format == "table":
            from psij_ext.cli import table

            table.show([table.job_row(record) for record in found])
            return
        # One at a time, as the members of an array may share arguments that are too long to copy for all.
        sys.stdout.write("[")
        for position, record in enumerate(found):
            sys.stdout.write((", " if position else "") + _json(record.to_json()))
        sys.stdout.write("]\n")


def say(message: str) -> None:
    with reader_may_be_gone(sys.stderr):
        print(f"psij-ext: {one_line(message)}", file=sys.stderr)


class CutShort(Error):
    """An error after rows were printed, where a JSON document would corrupt them."""

    def __init__(self, cause: Error) -> None:
        super().__init__(str(cause) if "incomplete" in str(cause) else f"the export is incomplete: {cause}")
        self.exit_code = cause.exit_code


def failure(error: Error) -> None:
    details = {name: value for name in ("token", "submitted") if (value := getattr(error, name))}
    message = str(error)
    if error.token:
        message += f"; repeat it only with --token {error.token}"
    say(message)
    if not isinstance(error, CutShort):
        with reader_may_be_gone(sys.stdout):
            json_line({"error": {"kind": error.kind, "message": message, **details}})


class Progress:
    """One line on a terminal, and nothing in a pipe."""

    def __init__(self, options: Namespace) -> None:
        self.shown = not options.quiet and sys.stderr.isatty()
        self._next_draw = 0.0

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def _draw(self, text: str) -> None:
        if self.shown:
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    def bar(self, done: int, total: int) -> None:
        self._draw(f"[{'#' * (30 * done // max(total, 1)):<30}] {done}/{total}")

    def count(self, done: int, what: str) -> None:
        if time.monotonic() >= self._next_draw:
            self._next_draw = time.monotonic() + 0.1
            self._draw(f"{done:,} {what}")
