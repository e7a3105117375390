"""Stdout is for the result alone; everything else goes to stderr."""

from __future__ import annotations

import json
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from psij_ext.errors import Error
from psij_ext.model import Record
from psij_ext.text import one_line


def json_line(document: object) -> None:
    text = json.dumps(document, check_circular=False)
    if "\\udc" in text:  # Python's stand-ins for bytes that are not UTF-8, which other languages reject
        text = json.dumps(json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace")))
    sys.stdout.write(text + "\n")


def result(options: Namespace, document: list[dict[str, Any]] | dict[str, Any]) -> None:
    if options.format == "table":
        from psij_ext.cli import table

        table.show(document if isinstance(document, list) else [document])
    else:
        json_line(document)


def records(options: Namespace, found: Sequence[Record]) -> None:
    if options.format == "table":
        from psij_ext.cli import table

        table.show([table.job_row(record) for record in found])
    else:
        json_line([record.to_json() for record in found])


def say(message: str) -> None:
    print(f"psij-ext: {one_line(message)}", file=sys.stderr, flush=True)


class CutShort(Error):
    """An error after rows were printed, where a JSON document would corrupt them."""

    def __init__(self, cause: Error) -> None:
        super().__init__(str(cause) if "incomplete" in str(cause) else f"the export is incomplete: {cause}")
        self.exit_code = cause.exit_code


def failure(error: Error) -> None:
    details = {name: value for name in ("token", "submitted") if (value := getattr(error, name))}
    message = str(error) + (f"; repeat it only with --token {error.token}" if error.token else "")
    say(message)
    if not isinstance(error, CutShort):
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
