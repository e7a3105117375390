"""Lets a job's script run at its own path, among its neighbours, although its text is the stored one."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from psij_ext.core.errors import BadInput
from psij_ext.core.request import Request
from psij_ext.core.text import quote
from psij_ext.host import Host

# The ways to run it, of which script_place.sh takes the first that works.
#: A shell is started on a copy that has the same relative path in a folder of ours, and which begins by going back
#: to the job's directory. No edit can reach it, even while it runs. An absolute path is spelt with so many `../`
#: before it that it holds in any directory.
_SHADOW = "shadow"
#: The file itself, if it is unchanged.
_ITSELF = "itself"
#: Those two with bash's `.`, which reads the whole file at once, and after a login's profile.
_SOURCED, _SOURCED_SHADOW = "sourced", "sourced-shadow"
#: A shell or Python is given the stored text, and told the file's path. That leaves BASH_SOURCE empty.
_EVALUATED, _NAMED = "evaluated", "named"
#: A hidden copy beside it, or beside the file that it links to. It has another name.
_COPY, _COPY_AT_TARGET = "copy", "copy-at-target"
#: A copy with its name in a folder of ours.
_APART = "apart"
# For a script that needs its text, its name and its folder at one path. These start nothing.
#: The job fails if the file was edited before the start; or, with the second, before the end.
_UNEDITED, _UNEDITED_TO_THE_END = "unedited", "unedited-to-the-end"

_SHELL = r"(\S*/env (-S )?)?(\S*/)?(sh|bash|dash|zsh|ksh)( --?[A-Za-z]+| pipefail| errexit| nounset)*"
_LOGS_IN = r" (--login|-[A-Za-z]*l)"
#: They have read the whole file before they start.
_READS_WHOLE = r"(\S*/env (-S )?)?(\S*/)?(python|pypy|perl|ruby|julia|node)[0-9.]*( -\w+)*"
_OWN_PATH = r"\$\{?(0|BASH_SOURCE)"
_RESOLVED = r"""("?\$\((readlink -[efm]|realpath)( --)? )?"?"""
_HOLDS_OWN_PATH = rf"(?m)^[ \t]{{0,80}}(?:\w{{1,8}} )?(\w{{1,80}})={_RESOLVED}{_OWN_PATH}(\[0\])?\}}?[\")]*$"
_AWK_PROGRAM = r"awk [^'\n]{0,80}'[^']{0,5000}'"
_WORD_ENDS = r"""\}?("?(\s|$|[;)|&]))"""
#: What a script may do with its own path, by what stands before and after it. The first that fits counts.
_USES = (
    ("name", "", r"##\*/\}|:t\b"),
    ("folder", "", r"%/\*\}|:h\b"),
    ("name", rf"basename( --)? {_RESOLVED}$", _WORD_ENDS),
    ("folder", r'dirname( --)? "?$', _WORD_ENDS),
    ("target's folder", rf"dirname( --)? {_RESOLVED}$", _WORD_ENDS),
    ("nothing", rf"^\s*(\w+ )?\w+={_RESOLVED}$", r'\}?[")]*$'),
    ("nothing", r"^\s*#|[Uu]sage:[^;&|(`]*$", ""),
    ("copies", r"\bcp [^|;&(]*$", _WORD_ENDS),
    ("reads", r"\b(sed|tail|head|grep|cat|awk) [^|;&(]*$", _WORD_ENDS),
    ("runs", r'(^\s*|[;&|(] ?|\b(then|else|do) )"?$|\b(exec|source|\w*sh|xargs|parallel|mpirun) [^|;&(]*$', _WORD_ENDS),
)
#: With so many it would take too long to tell, so the script is taken to need everything.
_MOST_HOLDERS, _MOST_MENTIONS = 50, 1000
_MAKES_A_NAME_IN_PYTHON = r"basename|splitext|\.(stem|name|with_suffix)\b|__file__ ?(\+|\[|\.r)"
#: By these a script could tell that it is sourced.
_MINDS_SOURCING = r"\breturn\b.{0,12}>|\b(FUNCNAME|caller)\b"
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


def _uses_of_own_path(script: str) -> set[str]:
    script = re.sub(_AWK_PROGRAM, "awk ", script)
    holders = [found[1] for found in islice(re.finditer(_HOLDS_OWN_PATH, script), _MOST_HOLDERS)]
    names = "|".join(["0", "BASH_SOURCE", *holders])
    mentions = list(islice(re.finditer(rf"\$\{{?({names})\b(\[0\])?", script), _MOST_MENTIONS))
    if len(holders) == _MOST_HOLDERS or len(mentions) == _MOST_MENTIONS:
        return {"runs", "anything"}
    uses = set()
    for found in mentions:
        before = script[max(0, found.start() - 200) : found.start()].rpartition("\n")[2]
        after = script[found.end() : found.end() + 200].partition("\n")[0]
        fits = (use for use, left, right in _USES if re.search(left, before) and re.match(right, after))
        uses.add(next(fits, "anything"))
    return uses - {"nothing"}


def _ways_to_its_own_text(uses: set[str], *, is_run_from_file: bool) -> Iterator[str]:
    """For a script that opens its own path, or whose interpreter keeps reading from there."""
    needs = uses - {"reads", "runs"}
    if needs <= {"name", "copies"}:
        yield _APART
    elif needs <= {"folder", "target's folder"}:
        yield _COPY if needs == {"folder"} else _COPY_AT_TARGET
    yield _UNEDITED_TO_THE_END if is_run_from_file else _UNEDITED


def _ways_of_a_shell(script: str, interpreter: str, *, is_relative: bool) -> Iterator[str]:
    logs_in = re.search(_LOGS_IN, interpreter)  # its profile may change the directory
    can_be_sourced = "bash" in interpreter and not re.search(_MINDS_SOURCING, script)
    if not (uses := _uses_of_own_path(script)).isdisjoint(("runs", "reads", "copies")):
        yield from _ways_to_its_own_text(uses, is_run_from_file="runs" in uses)
    if is_relative and not logs_in:
        yield _SHADOW
    elif can_be_sourced:
        yield _SOURCED
    if "BASH_SOURCE" not in script:
        yield _EVALUATED
    elif not logs_in:
        yield _SHADOW
    else:
        yield _SOURCED_SHADOW if can_be_sourced else _COPY


def _ways(script: str, interpreter: str, *, is_relative: bool, is_file_at_hand: bool) -> tuple[str, ...]:
    looks_around = re.search(_LOOKS_AROUND, script) or (is_file_at_hand and re.search(_SOURCES, script))
    if re.fullmatch(_READS_WHOLE, interpreter):
        needs_name = re.search(r"__file__|argv\[0\]", script) and re.search(_MAKES_A_NAME_IN_PYTHON, script)
        # Workers that are not forked read the script again, from its path.
        if "python" in interpreter and re.search("multiprocessing|ProcessPool", script):
            return (_NAMED,)
        if "python" in interpreter and needs_name:
            return _ITSELF, _NAMED
        return (_ITSELF, _COPY_AT_TARGET) if looks_around or is_file_at_hand else ()
    if not looks_around:
        return ()
    if re.fullmatch(_SHELL, interpreter):
        return tuple(dict.fromkeys(_ways_of_a_shell(script, interpreter, is_relative=is_relative)))
    if re.search(_OWN_PATH, script):
        return *_ways_to_its_own_text(_uses_of_own_path(script), is_run_from_file=True), _ITSELF
    return (_COPY, _UNEDITED_TO_THE_END, _ITSELF) if is_file_at_hand else (_COPY,)


@lru_cache(4)
def _start(script: str, shell: str | None, path: str, is_file_at_hand: bool) -> Start:
    first_line = script[:4096].partition("\n")[0]
    marked = first_line[2:].strip().split(None, 1) if first_line.startswith("#!") else []
    interpreter = (shell,) if shell else tuple(word for word in marked or ["/bin/bash"] if word not in ("-", "--"))
    ways = _ways(script, " ".join(interpreter), is_relative=path.startswith("./"), is_file_at_hand=is_file_at_hand)
    return Start(interpreter, path if ways else "", ways)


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
