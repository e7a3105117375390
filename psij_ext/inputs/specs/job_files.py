"""Reads the names of files that go to a job or come from it, and the files that a spec holds inline."""

from __future__ import annotations

import binascii
import os
import re
from collections.abc import Collection

from psij_ext.core.errors import BadInput, Code
from psij_ext.core.text import excerpt, unknown
from psij_ext.inputs import values

MAX_INLINE_BYTES = 16 * 2**20
#: Files and folders that often hold secrets.
PRIVATE_FILES = frozenset((".env", ".ssh", ".aws", ".gnupg", ".netrc", ".git-credentials"))
#: What has one of these names is left out of a sent folder.
STAYING = PRIVATE_FILES | {".git", "__pycache__"}
#: So is a folder that has one of these, as a virtual environment does not work on another machine.
SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_LONGEST_PART = 255
_KEYS = ("text", "base64", "executable")


def inner_path(value: object, field: str) -> str:
    """A path that stays inside the folder where it starts, in its one spelling. That folder itself is `.`."""
    path = values.short(value, field)
    if path.startswith("/") or ".." in path.split("/"):
        raise BadInput(f"{field}: {excerpt(path)} leads out of its folder: write a relative path with no `..` in it")
    if any(len(os.fsencode(part)) > _LONGEST_PART for part in path.split("/")):
        raise BadInput(f"{field}: {excerpt(path)} has a name that is longer than {_LONGEST_PART} bytes")
    return os.path.normpath(path)


def _path_to_send(value: object, field: str) -> str:
    path = values.short(value, field)
    if path.startswith(("/", "~/")):
        return os.path.normpath(os.path.expanduser(path))
    try:
        return inner_path(path, field)
    except BadInput as error:
        raise error.advised("An absolute path works too, and arrives under its last name.") from None


def paths_to_send(value: object, field: str) -> tuple[str, ...]:
    """One path or a list. Text is never split, as a name may hold commas and spaces."""
    return tuple(_path_to_send(item, field) for item in (value if isinstance(value, (list, tuple)) else [value]))


def _pattern(value: object, field: str) -> str:
    given = values.short(value, field)
    pattern = re.sub(r"^\./", "/", given).removeprefix("**/").removesuffix("/**").rstrip("/")
    if "**" in pattern or not {".", ".."}.isdisjoint(pattern.split("/")) or not pattern:
        raise values.wrong(field, "a pattern such as '*.ckpt', 'data/raw' or './data', with no ** or .. inside", given)
    return pattern


def patterns(value: object, field: str) -> tuple[str, ...]:
    """One or a list."""
    return tuple(_pattern(item, field) for item in (value if isinstance(value, (list, tuple)) else [value]))


def fits(name: str, pattern: str) -> bool:
    """A pattern fits the last parts of a path in the job's directory, or all of it if it starts with a slash."""
    from pathlib import PurePosixPath

    return PurePosixPath(f"/{name}" if pattern.startswith("/") else name).match(pattern)


def left_behind(names: Collection[str], patterns: Collection[str]) -> set[str]:
    """Of paths below a sent folder on any host: those that stay, with all that they hold."""
    environments = {os.path.dirname(name) for name in names if os.path.basename(name) in SIGNS_OF_AN_ENVIRONMENT}
    by_name = {name for name in names if os.path.basename(name) in STAYING}
    return environments | by_name | {name for name in names for pattern in patterns if fits(name, pattern)}


def _as_base64(given: dict[str, object], field: str) -> str:
    if others := given.keys() - set(_KEYS):
        raise unknown(f"key in {field}", min(others), _KEYS)
    text, encoded = given.get("text"), given.get("base64")
    if not isinstance(encoded if text is None else text, str) or None not in (text, encoded):
        raise BadInput(f"{field} needs a string under either text or base64, and not both")
    try:
        if isinstance(text, str):
            return binascii.b2a_base64(text.encode(), newline=False).decode()
    except UnicodeEncodeError:
        raise BadInput(f"{field} holds a character that UTF-8 cannot encode: give it as base64") from None
    letters = "".join(str(encoded).split())  # most encoders break their lines
    if len(letters) % 4 or not re.fullmatch("[A-Za-z0-9+/]*={0,2}", letters):
        raise BadInput(f"{field}.base64 is not standard base64, with its padding")
    return letters


def inline_files(value: object, field: str) -> tuple[tuple[str, str, bool], ...]:
    files, size = [], 0
    for name, given in values.mapping(value, field).items():
        where = f"{field}[{excerpt(name)}]"
        if (path := inner_path(name, field)) == "." or name.endswith("/"):
            raise BadInput(f"{where} names a folder, and not a file")
        content = _as_base64(given := values.mapping(given, where), where)
        size += len(content.rstrip("=")) * 3 // 4
        if size > MAX_INLINE_BYTES:
            raise BadInput(
                f"{field} holds more than the limit of {MAX_INLINE_BYTES >> 20} MiB: send large files with --send",
                code=Code.OVER_LIMIT,
            )
        files.append((path, content, values.boolean(given.get("executable") or False, f"{where}.executable")))
    return tuple(files)
