"""Reads the text files that people give: specs, scripts, tables, lists of ids and settings."""

from __future__ import annotations

import json

from psij_ext.errors import BadInput

MAX_INPUT_BYTES = 64 * 2**20


def decode(data: bytes, what: str, *, is_script: bool = False) -> str:
    """A file as an editor saved it: UTF-8, UTF-16 or UTF-32, with any line ending.

    A script may hold any bytes, such as a comment in Latin-1, or a carriage return for `tr` to delete.
    """
    if len(data) > MAX_INPUT_BYTES:
        raise BadInput(f"{what} is larger than the limit of {MAX_INPUT_BYTES >> 20} MiB")
    try:
        text = data.decode(json.detect_encoding(data), "surrogateescape" if is_script else "strict")
    except UnicodeDecodeError as error:
        raise BadInput(f"{what} is not UTF-8 or UTF-16 at byte {error.start}: save it as UTF-8") from None
    text = text.replace("\r\n", "\n")
    return text if is_script and "\n" in text else text.replace("\r", "\n")


def read_text(path: str, what: str, *, is_script: bool = False) -> str:
    """A file of the caller's, or standard input for `-`."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            return decode(file.read(MAX_INPUT_BYTES + 1), what, is_script=is_script)
    except OSError as error:
        raise BadInput(f"cannot read {what}: {error.strerror}") from None
