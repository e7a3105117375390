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

# The ways to run it, of which job.sh takes the first that works.
#: A shell is started on a copy that has the same relative path in a folder of ours, and which begins by going back
#: to the job's directory. No edit can reach it, even while it runs.
_SHADOW = "shadow"
#: The same, only if the file is unchanged, for a script that may read or run that file.
_FAITHFUL_SHADOW = "faithful-shadow"
#: The file itself, if it is unchanged.
_ITSELF = "itself"
#: A hidden copy beside it, or beside the file that it links to.
_COPY, _COPY_AT_TARGET = "copy", "copy-at-target"

#: With no login, as a profile may change the directory.
_SHELL = r"(\S*/env (-S )?)?(\S*/)?(sh|bash|dash|zsh|ksh)( -[a-km-z]*)*( pipefail)?"
#: They have read the whole file before they start.
_READS_WHOLE = r"(\S*/env (-S )?)?(\S*/)?(python|pypy|perl|ruby|julia|node)[0-9.]*( -\w+)*"
_OWN_PATH = r"\$\{?(0|BASH_SOURCE)"
_OWN_FOLDER = rf"dirname\b[^)`;&|\n]{{0,40}}{_OWN_PATH}|{_OWN_PATH}(\[0\])?%/"
_OWN_NAME = rf"(basename|echo)\b[^()`;&|\n]{{0,80}}{_OWN_PATH}|{_OWN_PATH}(\[0\])?[%#]"
_LOOKS_AROUND = rf"(?m){_OWN_PATH}|__file__|FindBin|__DIR__|--file=|^[ \t]{{0,80}}(import|from|include)\b"
_SOURCES = r"(?m)(^|[;&] ?)[ \t]{0,80}(source|\.) "


class Start(NamedTuple):
    #: The script's path follows these words.
    interpreter: tuple[str, ...]
    path: str = ""
    #: Empty for a script that does not care where it is.
    ways: tuple[str, ...] = ()
    needs_neighbours: bool = False


def arrival_of(path: str) -> str:
    """In the job's directory, as with `--send`."""
    return os.path.basename(path) if path.startswith("/") else path


@lru_cache(4)
def _start(script: str, shell: str | None, path: str, is_file_at_hand: bool) -> Start:
    first_line = script[:4096].partition("\n")[0]
    marked = first_line[2:].strip().split(None, 1) if first_line.startswith("#!") else []
    interpreter = (shell,) if shell else tuple(marked or ["/bin/bash"])
    looks_around = re.search(_LOOKS_AROUND, script) or (is_file_at_hand and re.search(_SOURCES, script))
    if re.fullmatch(_READS_WHOLE, " ".join(interpreter)):
        return Start(interpreter, path, (_ITSELF, _COPY_AT_TARGET) if looks_around or is_file_at_hand else ())
    if not looks_around:
        return Start(interpreter)
    beyond_folder = re.sub(_OWN_FOLDER, "", script)
    # The copy has another name, but the file itself is open to edits while the job runs.
    ways: tuple[str, ...] = (_ITSELF, _COPY) if re.search(_OWN_PATH, beyond_folder) else (_COPY, _ITSELF)
    if path.startswith("./") and re.fullmatch(_SHELL, " ".join(interpreter)):
        may_read_itself = re.search(_OWN_PATH, re.sub(_OWN_NAME, "", beyond_folder))
        ways = (_FAITHFUL_SHADOW if may_read_itself else _SHADOW, *ways)
    return Start(interpreter, path, ways)


def start_of(request: Request) -> Start:
    path, start = request.script_path, request.script_start
    if path and start:
        is_same_directory = start == request.directory and not request.pre_launch
        path = os.path.join("." if is_same_directory else start, path)
    else:
        path = f"./{arrival_of(path or '.psij-script')}"
    found = _start(request.script or "", request.shell, path, bool(start))
    return found._replace(needs_neighbours=True) if request.neighbours else found


def require_neighbours(request: Request, arriving: Collection[str], host: Host | None = None) -> None:
    """For a job that cannot see its script's folder. `host` is asked what the job's directory has already."""
    script = request.script_path or ""
    # What is sent by an absolute path arrives under its last name, as such a script does.
    folder = f"{os.path.dirname(script).rstrip('/')}/" if script.startswith("/") else ""
    needed = [path.removeprefix(folder) for path in request.neighbours]
    missing = [
        path
        for path in needed
        if not any(f"{path}/".startswith(f"{name}/") or name.startswith(f"{path}/") for name in arriving)
    ]
    if host and missing:
        sizes = host.sizes([os.path.join(request.directory or "", path) for path in missing], strict=False)
        missing = [path for path, size in zip(missing, sizes) if size < 0 or path.startswith("/")]
    if outside := [path for path in missing if path.startswith("/")]:
        raise BadInput(
            f"{script} uses {outside[0]}, which the job would not find: "
            "submit it by a relative path from a folder that holds both, and give that file to --send"
        )
    if missing:
        to_send = dict.fromkeys(folder + path.partition("/")[0] if folder else path for path in missing[:20])
        flags = " ".join(f"--send {quote(path)}" for path in to_send)
        raise BadInput(f"{script} uses files beside it, which the job would not find: add {flags}")
