"""What the header lines of Slurm, PBS and others ask for. None is translated: each needs its flag."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice

#: Group 1 is the scheduler's prefix.
LINE = r"(?m)^[^\S\n]*(#(?:SBATCH|PBS|BSUB|COBALT|FLUX|MSUB|PJM|CONDOR|HTCONDOR)\b|#\$(?= +-))(.*)"
#: By prefix: those by which a script picks its task. They are set for it.
INDEX_VARIABLES = {
    "#SBATCH": ("SLURM_ARRAY_TASK_ID",),
    "#PBS": ("PBS_ARRAY_INDEX", "PBS_ARRAYID"),
    "#$": ("SGE_TASK_ID",),
    "#BSUB": ("LSB_JOBINDEX",),
}
ALL_INDEX_VARIABLES = tuple(name for names in INDEX_VARIABLES.values() for name in names)
#: Not in a comment or a message, and with no default.
_USE_OF_A_VARIABLE = r"(?m)^(?![ \t]*(#|echo [^>|\n]*$)).*\$\{?(SLURM|PBS|SGE|LSB)_.*"

#: By our flag: the field that it sets, a word for its value, and the words that ask for it in long options and in
#: lists such as `-l nodes=2:ppn=4`.
_FLAGS = {
    "--array": ("array", "INDICES", "array|bulk|sparam"),
    "--cores": ("cpu_cores_per_process", "N", r"[\w-]*(cpus|cores)[\w-]*|core|ntasks[\w-]*|ppn|\w*procs?|exclusive"),
    "--nodes": ("node_count", "N", r"nodes?|nodecount|select|machine_count"),
    "--gpus": ("gpu_cores_per_process", "N", r"gres|\w*gpus?[\w-]*"),
    "--mem": ("memory", "SIZE", r"(p|v|pv|h_v|request_)?mem(ory|_free|-per-\w+)?"),
    "--time": ("duration", "TIME", r"time(-limit)?|walltime|[hs]_rt|elapse"),
    "--output": ("stdout_path", "FILE", "output"),
    "--error": ("stderr_path", "FILE", "error"),
    "--chdir": ("directory", "DIR", "chdir|workdir"),
    "--after-ok": ("dependencies", "IDS", "dependency|dependencies|depend"),
    "--hold": ("hold", "", "hold"),
    "stdin_path": ("stdin_path", "in a spec", "input"),
}
_EXPORTS = r"""(?<!\S)(?:--export[ =]|-v |-env ) *((?:"[^"]*"|'[^']*'|\S)+)"""
_EVERYWHERE = {"o": "--output", "e": "--error", "i": "stdin_path"}
_PBS = {"J": "--array", "t": "--array", "d": "--chdir", "h": "--hold"}
#: By prefix: the options with one dash.
_SHORT = {
    "#SBATCH": {
        **{"a": "--array", "c": "--cores", "n": "--cores", "N": "--nodes", "G": "--gpus", "t": "--time"},
        **{"D": "--chdir", "d": "--after-ok", "H": "--hold"},
    },
    "#PBS": _PBS,
    "#MSUB": {**_PBS, "n": "--cores", "c": "--cores", "T": "--time"},
    "#$": {"t": "--array", "pe": "--cores", "wd": "--chdir", "hold_jid": "--after-ok", "h": "--hold"},
    "#BSUB": {
        **{"n": "--cores", "nnodes": "--nodes", "gpu": "--gpus", "M": "--mem", "W": "--time", "w": "--after-ok"},
        **{"oo": "--output", "eo": "--error", "cwd": "--chdir", "H": "--hold"},
    },
    "#COBALT": {"n": "--nodes", "t": "--time"},
    "#FLUX": {"N": "--nodes", "n": "--cores", "c": "--cores", "g": "--gpus", "t": "--time"},
}


def _without_comment(text: str) -> str:
    return re.split(r"\s#", text, maxsplit=1)[0]


def _options(prefix: str, text: str) -> Iterator[tuple[str, str]]:
    """Our flag for each option of the line that has one, and the option's value."""
    short = {**_EVERYWHERE, **_SHORT.get(prefix, {})}
    text = re.sub(_EXPORTS, "", _without_comment(text))
    name = r"[A-Za-z]" if prefix == "#SBATCH" else r"[A-Za-z_]+"
    for letters, value in re.findall(rf"(?<!\S)-({name})(?=\s*([^\s-]\S*|))", text):
        if letters in short:
            yield short[letters], value
    if prefix == "#BSUB" and (indices := re.search(r"-J\s*[^\s\[]{0,255}\[([^]]*)\]", text)):
        yield "--array", indices[1]
    for word, value in re.findall(r"""(?:(?<!\S)--|(?<![\w-])(?=\w+ ?=))(\w[\w-]*)(?=[ =]*([^\s"']*))""", text):
        if flag := next((flag for flag, (*_, words) in _FLAGS.items() if re.fullmatch(words, word.lower())), None):
            yield flag, value


@lru_cache(256)
def flags_for(prefix: str, text: str) -> Mapping[str, str]:
    """For each thing that the line asks for and a job would not get anyway: the field or `$VARIABLE`, and its flag."""
    flags: dict[str, str] = {}
    for flag, value in _options(prefix, text):
        field, example, _ = _FLAGS[flag]
        count = re.match(r"[0-9]{1,9}(?![^:,])", value) if flag in ("--cores", "--nodes") else None
        if count and int(count[0]) == 1:
            continue
        if flag == "--array" and re.fullmatch(r"[0-9]+[-,][0-9,:%-]+", value):
            example = value
        flags[field] = f"{flag} {count[0] if count and field not in flags else example}".rstrip()
    for listed in re.findall(_EXPORTS, _without_comment(text)):
        values_cut = re.sub(r"""=("[^"]*"|'[^']*'|[^,]*)""", "=", listed)
        flags.update((f"${name}", f"--env {name}=VALUE") for name in re.findall(r"(?<!\w)(\w+)=", values_cut))
    return flags


def other_shell(prefix: str, text: str, script: str) -> str | None:
    """The one that the line asks for, unless the script gets it anyway."""
    asked = re.search(r"(?<!\S)-S\s+(\S*?([^\s/@]+))(?![^\s@])", _without_comment(text)[:1000])
    if not asked or prefix not in ("#$", "#PBS", "#MSUB"):
        return None
    own = re.split(r"[/!\s]", script[:4096].partition("\n")[0]) if script.startswith("#!") else ["bash"]
    return None if asked[2] in own or (asked[2] == "sh" and "bash" in own) else asked[1]


def unset_variables(script: str) -> dict[str, re.Match[str]]:
    """Those of these schedulers that the script relies on, each with a line that does. They would be empty."""
    found: dict[str, re.Match[str]] = {}
    has_any = any(f"{prefix}_" in script for prefix in ("SLURM", "PBS", "SGE", "LSB"))
    for line in islice(re.finditer(_USE_OF_A_VARIABLE, script), 100 if has_any else 0):
        for name in re.findall(r"\$\{?((?:SLURM|PBS|SGE|LSB)_\w+\b)(?!:?[-+=?]\S{0,80}\})", line[0][:1000]):
            found.setdefault(name, line)
    tested = re.findall(r'-[nz] +"?\$\{?(\w+)', script) if found else []
    return {name: line for name, line in found.items() if name not in (*ALL_INDEX_VARIABLES, *tested)}
