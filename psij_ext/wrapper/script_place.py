"""Lets a job's script run at its own path, among its neighbours, although its text is the stored one."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from psij_ext.errors import BadInput
from psij_ext.host import Host
from psij_ext.model import Request
from psij_ext.text import quote

# How an interpreter can be told the script's path. With none of these, job.sh runs a copy beside the script.
#: It takes the stored text and the path apart.
_APART = "apart"
#: It reads the whole file before it starts, so the file serves if it has not changed by then.
_WHOLE = "whole"
#: The same for bash, which does so when it sources a file. Only a real file sets BASH_SOURCE.
_SOURCED = "sourced"

_SHELL = r"(\S*/env )?(\S*/)?(sh|bash|dash|zsh|ksh)( -[a-z]+| --login)?"
_READS_WHOLE = r"(\S*/env )?(\S*/)?(python|pypy|perl|ruby|julia|node)[0-9.]*( -\w+)?"
_LOOKS_AROUND = r"(?m)\$\{?0|BASH_SOURCE|__file__|FindBin|__DIR__|commandArgs|^\s{0,80}(import|from|include)\b"


class Start(NamedTuple):
    #: The script's path follows these words.
    interpreter: tuple[str, ...]
    #: Empty for a script that does not care where it is.
    path: str = ""
    how: str = ""
    needs_neighbours: bool = False


def arrival_of(path: str) -> str:
    """In the job's directory, as with `--send`."""
    return os.path.basename(path) if path.startswith("/") else path


@lru_cache(4)
def _way_to_run(script: str, shell: str | None) -> tuple[tuple[str, ...], str, bool]:
    """The interpreter, how it is told the path, and whether the script shows any interest in that."""
    first_line = script[:4096].partition("\n")[0]
    marked = first_line[2:].strip().split(None, 1) if first_line.startswith("#!") else []
    words, how = [shell] if shell else marked or ["/bin/bash"], ""
    if re.fullmatch(_READS_WHOLE, " ".join(words)):
        how = _WHOLE
    elif found := re.fullmatch(_SHELL, " ".join(words)):
        # A script may find out whether it is sourced by trying to return.
        how = _APART if "BASH_SOURCE" not in script else "" if re.search(r"\( *return\b", script) else _SOURCED
        if found[3] == "bash":  # with -c, it would take itself for a login over ssh
            words.insert(2 if found[1] else 1, "--norc")
    return tuple(words), how, bool(re.search(_LOOKS_AROUND, script))


def start_of(request: Request) -> Start:
    interpreter, how, looks_around = _way_to_run(request.script or "", request.shell)
    path, start = request.script_path, request.script_start
    if path and start:
        is_same_directory = start == request.directory and not request.pre_launch
        path = os.path.join("." if is_same_directory else start, path)
    elif looks_around:
        path = f"./{arrival_of(path or '.psij-script')}"
    else:
        return Start(interpreter)
    return Start(interpreter, path, how, bool(request.neighbours))


def require_neighbours(request: Request, arriving: Collection[str], host: Host | None = None) -> None:
    """For a job that cannot see its script's folder. `host` is asked what the job's directory has already."""
    missing = [
        path
        for path in request.neighbours
        if not any(f"{arrival_of(path)}/".startswith(f"{name}/") or name.startswith(f"{path}/") for name in arriving)
    ]
    if host and missing:
        sizes = host.sizes([f"{request.directory}/{arrival_of(path)}" for path in missing], strict=False)
        missing = [path for path, size in zip(missing, sizes) if size < 0]
    if missing:
        flags = " ".join(f"--send {quote(path)}" for path in missing[:20])
        raise BadInput(f"{request.script_path} uses files beside it, which the job would not find: add {flags}")
