"""Tells which words of a command line a shell or an interpreter will read as code, or as a script."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish")
_INSTALLED = ("/bin/", "/sbin/", "/usr/")
#: By program: the options whose value is code.
_CODE_OPTIONS = {
    "flock|su|runuser|sg|script": "-[a-z]*c|--command",
    r"python[0-9.]*|pypy[0-9.]*|ipython3?|psql": "-[BEIOSsu]*c",
    "perl|ruby|node|julia|R|Rscript|octave|lua|gnuplot|mysql": "-[a-z]*[eE]|--eval",
    "matlab": "-batch|-r",
    "php": "-r",
    "env": "-S|--split-string",
    "sed|gawk": "-[a-zE]*e|--expression|--source",
}
#: Their first plain argument is code, unless an option gives it.
_CODE_FIRST = "[gmn]?awk|sed"
#: They join their arguments, and hand those to a shell.
_CODE_THROUGHOUT = ("ssh", "oarsh", "watch", "parallel")
_ANY_PROGRAM = re.compile("|".join([*SHELLS, *_CODE_OPTIONS, _CODE_FIRST, *_CODE_THROUGHOUT])).fullmatch
#: After an option, these are more likely its value, as in `--mode script`.
_ALSO_PLAIN_WORDS = ("R", "script", "su", "sg", "node", "env", *_CODE_THROUGHOUT)
_STARTS_ANOTHER = re.compile(r"env|time|nice|nohup|timeout|stdbuf|-.*|\w+=.*|[0-9.]+[smhd]?").fullmatch
_INTERPRETER = re.compile("|".join([*SHELLS, r"python[0-9.]*|perl|ruby|julia|Rscript"])).fullmatch


def _after_a_shell(words: Sequence[str], place: int) -> Iterator[int]:
    takes_text = False
    while place < len(words) and words[place].startswith(("-", "+")):
        is_short = not words[place].startswith("--")
        takes_text |= is_short and "c" in words[place]
        has_value = words[place].endswith(("o", "O")) if is_short else words[place] in ("--rcfile", "--init-file")
        place += 2 if has_value else 1  # as in `-eo pipefail`
    if takes_text and place < len(words):
        yield place


def _after_an_option(words: Sequence[str], start: int, option: str, *, takes_a_script: bool) -> Iterator[int]:
    """What follows an interpreter's script is that script's own."""
    for place in range(start, len(words)):
        name, has_value, _ = words[place].partition("=")
        if re.fullmatch(option, name) and (has_value or place + 1 < len(words)):
            yield place if has_value else place + 1
        elif takes_a_script and re.match(r"-[ce].*\W", words[place]):  # with the code attached
            yield place
        elif takes_a_script and (name == "-m" or re.search(r"\.[A-Za-z]{1,2}$", words[place])):
            return


def _first_plain(words: Sequence[str], place: int) -> Iterator[int]:
    while place < len(words) and words[place].startswith("-"):
        if words[place] in ("-f", "-e"):
            return
        place += 2 if words[place] in ("-v", "-F") else 1
    if place < len(words):
        yield place


def code_among(executable: str | None, arguments: Sequence[str]) -> Iterator[int]:
    """The places of such arguments, as of the text in `nice bash -c TEXT`."""
    names = [os.path.basename(word) for word in (executable or "", *arguments)]
    for after, name in enumerate(names):
        if not _ANY_PROGRAM(name) or (after and name in _ALSO_PLAIN_WORDS and re.match(r"--?\w", names[after - 1])):
            continue
        if name in _CODE_THROUGHOUT:
            yield from range(after, len(arguments))
        if name in SHELLS:
            yield from _after_a_shell(arguments, after)
        if re.fullmatch(_CODE_FIRST, name):
            yield from _first_plain(arguments, after)
        for programs, option in _CODE_OPTIONS.items():
            if re.fullmatch(programs, name):
                yield from _after_an_option(arguments, after, option, takes_a_script="flock" not in programs)


def script_of(command: Sequence[str]) -> tuple[str, str | None] | None:
    """The file that a command runs, as in `nice bash -e job.sh`, and the name of any interpreter that is given it."""
    interpreter, code = None, {place + 1 for place in code_among(command[0], command[1:])}
    for place, word in enumerate(command):
        name = os.path.basename(word)
        if place in code or word == "-m":
            break
        if _INTERPRETER(name):
            interpreter = name
        elif not (_STARTS_ANOTHER(word) or (word.startswith(_INSTALLED) and _STARTS_ANOTHER(name))):
            return (word, interpreter) if interpreter or ("/" in word and not word.startswith(_INSTALLED)) else None
    return None
