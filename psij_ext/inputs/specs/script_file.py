"""Reads the job script of `submit FILE`, and its file of parameters."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Callable

from psij_ext.core.errors import BadInput, Code
from psij_ext.core.request import Request
from psij_ext.inputs import values
from psij_ext.inputs.files import check_count, read_text
from psij_ext.inputs.settings import Settings
from psij_ext.inputs.specs import spec

_BEFORE_A_COMMAND = "to run a program, put -- before it"
_A_DAG = "a DAGMan file: send it with condor_submit_dag, or submit each job with --after-ok IDS"
_A_SNAKEFILE = "a Snakefile: run it with snakemake --executor psij"
#: What bash would be given to run if it had no `#!` line, by the end of its name in lower case.
_OTHER_FILES = {
    ".dag": _A_DAG,
    **dict.fromkeys((".smk", "snakefile"), _A_SNAKEFILE),
    **dict.fromkeys((".csv", ".tsv"), "a table: give it to --each"),
    **dict.fromkeys(
        (".nf", ".cwl", ".wdl", ".yaml", ".yml", ".toml", ".ini", ".ipynb", ".jdl", "makefile", "dockerfile"),
        "another tool's file: give that tool's command after --",
    ),
    **{
        ending: f"for {program}, and has no #! line: add one, or write -- {program} FILE"
        for ending, program in {
            **{".py": "python3", ".r": "Rscript", ".pl": "perl", ".rb": "ruby", ".jl": "julia", ".js": "node"},
            ".m": "octave",
        }.items()
    },
}
_FINDS_ITS_FOLDER = r"(dirname|readlink|realpath)\b.{0,12}\$\{?0|\$\{0[%:]|BASH_SOURCE|__file__|FindBin|__DIR__"
_IMPORT = r"(?m)^[ \t]*(?:from +(\w+)[\w.]* +import\b|import +([\w., ]+))"
#: What an earlier run left there is not needed.
_WRITES = r"""(>|\btee\b( -a)?|\s(-o|--out\w*)[ =]) *("[^"\n]{0,300}"|\S{1,300})|\b(mkdir|rm|touch) .{0,300}"""
_MOST_WORDS = 20_000
#: A word of a parameter line in which a shell would change nothing but the quotes.
_PLAIN_WORD = r"""(?:[\w.,:=+/@%-]|'[^']*'|"[^"$`\\]*")+"""


def _other_kind(path: str, text: str) -> str | None:
    def has_line(pattern: str) -> bool:
        return bool(re.search(rf"(?m)^[^\S\n]*{pattern}", text))

    is_marked = text.startswith("#!")
    has_command = not is_marked and has_line(r"(?i:executable|universe|arguments|shell|\w+_image) *=")
    if (has_command and has_line(r"(?i:queue)\b(?! *=)")) or re.match("#!.*condor_submit", text):
        return (
            "an HTCondor submit file, not a job script: send it with condor_submit, or give its program "
            "after -- and its other commands as flags, such as --mem 8G and --set request_disk=2G"
        )
    if is_marked:
        return None
    first_command = re.search(r"(?m)^[^\S\n]*([^#\s].*)", text)
    if first_command and re.match(r"(JOB|SUBDAG|SPLICE) +\S+ +\S", first_command[1]):
        return _A_DAG
    return next((kind for ending, kind in _OTHER_FILES.items() if path.lower().endswith(ending)), None)


def text_of(path: str) -> str:
    if path != "-" and not os.path.exists(path):
        raise BadInput(f"there is no job script {path} on this machine: {_BEFORE_A_COMMAND}", code=Code.NO_SUCH_FILE)
    text = read_text(path, f"the job script {path}", is_script=True)
    if "\0" in text:
        raise BadInput(f"{path} is not a script: {_BEFORE_A_COMMAND}")
    if not text.strip():
        raise BadInput(f"the job script {path} is empty")
    if not holds_specs(path, text):
        values.string(text, f"the job script {path}", spec.MAX_SCRIPT_BYTES)
        if kind := _other_kind(path, text):
            raise BadInput(f"{path} is {kind}")
    return text


def holds_specs(path: str, text: str) -> bool:
    """Whether it is JSON, and so no script."""
    is_json = re.match(r'\s*(\[\s*)?\{\s*("\w+"\s*:|\})', text) and not path.endswith(".ipynb")
    return path.endswith(".json") or bool(is_json)


def place_of(path: str, text: str, *, is_remote: bool) -> dict[str, Any]:
    """The fields of a request that tell where its script lies."""
    if path == "-" or not os.path.isfile(path) or path.startswith(("/dev/fd/", "/dev/stdin", "/proc/")):
        return {}
    path = _spelt(path)
    return {
        "script_path": path,
        "script_start": None if is_remote else os.getcwd(),
        "neighbours": tuple(dict.fromkeys(_neighbours(path, text))),
    }


def as_it_is_now(request: Request, settings: Settings) -> dict[str, Any]:
    """The fields of a stored request that change if its script's file is read again."""
    from psij_ext.inputs.headers.header import Header, header_lines

    path = request.script_path or ""
    if (text := text_of(path)) == request.script:
        return {}
    if header_lines(text) != header_lines(request.script or ""):
        error = BadInput(f"the header lines of {path} have changed, and those of a job that is sent again cannot")
        raise error.advised("Undo that and give the change as a flag, or use `psij-ext submit`.")
    header = Header(text, settings, takes_arrays=True)
    settled = {one.advice for one in Header(request.script or "", settings, takes_arrays=True).unmet}
    if new := [one for one in header.unmet if one.advice not in settled]:
        raise BadInput(f"{path}, line {new[0].line.number}: {new[0].advice}").advised("Use `psij-ext submit` for it.")
    return {
        **place_of(path, text, is_remote=not request.script_start),
        "script": text,
        "scheduler_variables": header.fields.get("scheduler_variables", ()),
    }


def _spelt(path: str) -> str:
    """As `--send` takes it."""
    if ".." not in path.split("/"):
        return os.path.normpath(path)
    folder, name = os.path.split(path)
    whole = os.path.normpath(os.path.join(os.path.realpath(folder), name))  # `..` may follow a link
    return whole if path.startswith("/") else whole.removeprefix(f"{os.getcwd()}/")


def _neighbours(path: str, text: str) -> Iterator[str]:
    """Those that it could only find by its own path."""
    folder, code = os.path.dirname(path), re.sub(r"(?m)(^|[ \t])#.*", "", text)
    names: list[str] = []
    if "python" in text[:200].partition("\n")[0]:
        imports = islice(re.finditer(_IMPORT, code), _MOST_WORDS)
        modules = (name.strip().split(".")[0] for found in imports for name in (found[1] or found[2]).split(","))
        for module in dict.fromkeys(module.partition(" ")[0] for module in modules if module):
            is_package = next(glob.iglob(f"{glob.escape(os.path.join(folder, module))}/*.py"), None)
            names.append(f"{module}/" if is_package else f"{module}.py")
    if re.search(_FINDS_ITS_FOLDER, code):
        words = re.finditer(r"""([)}"]/|\$\w+/|(?<![\w./$~-]))([\w.][\w./+@%-]{0,254})""", re.sub(_WRITES, "", code))
        names += [found[2] for found in islice(words, _MOST_WORDS)]
    for name in dict.fromkeys(names):
        neighbour = _spelt(os.path.join(folder, name))
        is_named_folder = "/" in name and name.strip("./") and os.path.isdir(neighbour)
        if neighbour != path and (is_named_folder or os.path.isfile(neighbour)):
            yield neighbour


def _parameter_lines(path: str, is_oar_3: Callable[[], bool]) -> list[str]:
    """OAR 2 cuts each line at its first `#`, also inside quotes. OAR 3 only drops the lines that start with one."""
    what = f"the file of parameters {path}"
    text = read_text(path, what, limit=spec.MAX_SCRIPT_BYTES)
    comment = "(?m)^#.*" if re.search("(?m)^[^#\n]+#", text) and is_oar_3() else "#.*"
    lines = [kept for line in re.sub(comment, "", text).split("\n") if (kept := line.strip())]
    if not lines:
        raise BadInput(f"{what} is empty")
    check_count(len(lines), "lines", what, spec.MAX_JOBS)
    return [values.string(line, f"a line of {what}", values.MAX_WORD_BYTES - 8) for line in lines]


def _with_parameters(request: Request, line: str) -> Request:
    """To oarsub, the line is shell text."""
    if re.sub(_PLAIN_WORD, "", line).strip(" \t"):
        return request._replace(parameter_line=line)
    words = (re.sub(r"""(['"])(.*?)\1""", r"\2", word) for word in re.findall(_PLAIN_WORD, line))
    return request._replace(arguments=(*request.arguments, *words))


def as_array(
    request: Request, array: Mapping[str, str], indices: str | None, is_oar_3: Callable[[], bool]
) -> list[Request]:
    """The jobs that `#OAR --array` or `#OAR --array-param-file` asks for. `indices` are those of the flag --array."""
    if not (path := array.get("array-param-file")):
        return spec.expand_array([request], indices or f"1-{array['array']}")
    lines, members = dict(enumerate(_parameter_lines(path, is_oar_3), 1)), []
    for member in spec.expand_array([request], indices or f"1-{len(lines)}"):
        if (line := lines.get(member.array_index or 0)) is None:
            raise BadInput(f"--array names index {member.array_index}, but {path} has lines 1 to {len(lines)}")
        members.append(_with_parameters(member, line))
    return members
