"""`psij-ext-gate`: a forced command for authorized_keys that runs `psij-ext VERB ...` and nothing else."""

from __future__ import annotations

import os
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence

from psij_ext.about import __version__, scheduler_names
from psij_ext.cli import arguments
from psij_ext.cli.main import guarded, run
from psij_ext.errors import Refused
from psij_ext.text import unknown

#: They name another host, or a file on this one.
_FORBIDDEN = ("url", "config", "file", "plot", "ids_from", "each")
_QUOTED = re.compile(r"\\.|'[^']*'|" r'"(?:\\.|[^"\\])*"', re.DOTALL)
_SHELL_SYNTAX = frozenset(";&|<>()`\n'\"\\")


def _own_options(argv: Sequence[str]) -> Namespace:
    parser = arguments.Parser(prog="psij-ext-gate", description=__doc__, allow_abbrev=False)
    parser.topic = parser.prog
    parser.add_argument("--version", action="version", version=f"psij-ext {__version__}")
    parser.add_argument(
        "--allow", metavar="VERB,...", help="all by default; submit, run and resubmit are as good as a shell"
    )
    parser.add_argument("--config", metavar="FILE", help="the settings for every call")
    options = parser.parse_args(argv)
    options.allow = list(arguments.VERBS) if options.allow is None else options.allow.replace(",", " ").split()
    for verb in options.allow:
        if verb not in arguments.VERBS:
            raise unknown("verb", verb, arguments.VERBS)
    return options


def _words(command: str) -> list[str]:
    """Refuses what a shell would take for a second command or a redirection, so that it is not half obeyed."""
    if not set(_QUOTED.sub("", command)) & _SHELL_SYNTAX:
        return shlex.split(command)
    raise Refused("this key runs one command with no shell: quote its arguments")


def admit(command: str, allowed: Sequence[str]) -> Namespace:
    words = _words(command)
    if len(words) < 2 or os.path.basename(words[0]) != "psij-ext" or words[1] not in allowed:
        raise Refused(f"this key may only run: psij-ext {'|'.join(allowed)} ...")
    options = arguments.parse(words[1:])
    for name in _FORBIDDEN:
        value = getattr(options, name, None)
        if value is not None and (name, value) not in (("ids_from", "-"), ("each", "-")):
            raise Refused(f"this key may not use --{name.replace('_', '-')}")
    if options.verb in ("submit", "run") and options.words[:1] not in ([], ["-"]):
        raise Refused("this key may not name a job script: send it on standard input, as `submit -`")
    if getattr(options, "test_job", False) and "submit" not in allowed:
        raise Refused("this key may not use --test-job, as it may not submit")
    if options.executor and options.executor.lower() not in scheduler_names():
        raise Refused(f"this key may only use the executors {', '.join(scheduler_names())}")
    return options


def main() -> int:
    command = os.environ.get("SSH_ORIGINAL_COMMAND", "")

    def work() -> int:
        own = _own_options(sys.argv[1:])
        options = admit(command, own.allow)
        options.config, options.gated = own.config, True
        return run(options)

    return guarded(work, command.split()[1:])
