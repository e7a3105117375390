"""`psij-ext-gate`: a forced command for authorized_keys that runs `psij-ext VERB ...` and nothing else."""

from __future__ import annotations

import os
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NoReturn

from psij_ext.about import __version__, scheduler_names
from psij_ext.cli.main import guarded, run
from psij_ext.cli.verb import Keys, Parser, Verb
from psij_ext.cli.verbs import VERBS, parse, verb_class
from psij_ext.core.errors import Code, Refused
from psij_ext.core.text import unknown

_QUOTED = re.compile(r"\\.|'[^']*'|" r'"(?:\\.|[^"\\])*"', re.DOTALL)
_SHELL_SYNTAX = frozenset(";&|<>()`\n'\"\\")


def _own_options(argv: Sequence[str]) -> Namespace:
    parser = Parser(prog="psij-ext-gate", description=__doc__, allow_abbrev=False)
    parser.examples = ['restrict,command="psij-ext-gate --read-only --own-jobs" ssh-ed25519 AAAA...']
    parser.add_argument("--version", action="version", version=f"psij-ext {__version__}")
    parser.add_argument(
        "--allow", metavar="VERB,...", help="all by default; submit, run and resubmit are as good as a shell"
    )
    parser.add_argument("--read-only", action="store_true", help="only what changes nothing and hands out no files")
    parser.add_argument("--own-jobs", action="store_true", help="other users' jobs are unknown to every verb")
    parser.add_argument("--config", metavar="FILE", help="the settings for every call")
    options = parser.parse_args(argv)
    options.allow = list(VERBS) if options.allow is None else options.allow.replace(",", " ").split()
    for verb in options.allow:
        if verb not in VERBS:
            raise unknown("verb", verb, VERBS)
    return options


def _words(command: str) -> list[str]:
    """Refuses what a shell would take for a second command or a redirection, so that it is not half obeyed."""
    if not set(_QUOTED.sub("", command)) & _SHELL_SYNTAX:
        return shlex.split(command)
    raise Refused("this key runs one command with no shell: quote its arguments", code=Code.NOT_ALLOWED)


def _refuse(what: str) -> NoReturn:
    raise Refused(f"this key may {what}", code=Code.NOT_ALLOWED)


def _check_options(call: Verb, needed: Keys) -> None:
    plain = parse([call.verb])
    for name, option in call.options().items():
        value, flag = getattr(call, name), option.flags[-1] if option.flags else "plain arguments"
        if value == getattr(plain, name):
            continue
        if option.keys < needed:
            _refuse(f"not use {flag}")
        if option.names_a_file and value != "-":
            _refuse(f"not use {flag} with a file or folder, only with -")


def admit(command: str, allowed: Collection[str], *, read_only: bool = False) -> Verb:
    needed, words = Keys.ALL if read_only else Keys.WRITING, _words(command)

    def is_open(verb: str) -> bool:
        return verb in allowed and verb_class(verb).keys >= needed

    if len(words) < 2 or os.path.basename(words[0]) != "psij-ext" or not is_open(words[1]):
        _refuse(f"only run: psij-ext {'|'.join(filter(is_open, allowed))} ...")
    call = parse(words[1:])
    _check_options(call, needed)
    if why := call.why_closed(allowed):
        _refuse(f"not {why}")
    if call.executor and call.executor.lower() not in scheduler_names():
        _refuse(f"only use the executors {', '.join(scheduler_names())}")
    return call


def main() -> int:
    command = os.environ.get("SSH_ORIGINAL_COMMAND", "")

    def work() -> int:
        own = _own_options(sys.argv[1:])
        call = admit(command, own.allow, read_only=own.read_only)
        call.config, call.is_restricted, call.own_jobs = own.config, True, own.own_jobs
        return run(call)

    words = command.split()
    with suppress(Refused):
        words = _words(command)
    return guarded(work, words[1:])
