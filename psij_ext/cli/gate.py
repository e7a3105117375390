"""`psij-ext-gate`: a forced command for authorized_keys that runs `psij-ext VERB ...` and nothing else."""

from __future__ import annotations

import os
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress

from psij_ext.about import __version__, scheduler_names
from psij_ext.cli.main import guarded, run
from psij_ext.cli.options import arguments
from psij_ext.core.errors import Code, Refused
from psij_ext.core.text import unknown

# Whatever is not named below is refused. So an option that names another host, or a file on this one, stays closed.
_FOR_ANY_VERB = ("executor", "format", "quiet")
_SELECTORS = ("words", "id", "ids_from", "owner", "state", "group", "name", "cause")
_LISTING = (*_SELECTORS, "since", "until", "limit", "before", "explain", "columns")
_JOB_FLAGS = (
    *("job_name", "job_group", "cores", "nodes", "gpus", "mem", "time", "account", "queue", "output", "error"),
    *("chdir", "env", "hold", "after_ok", "after_not_ok", "after_any", "after_start", "set"),
)
#: By verb: the options with which it changes nothing, and hands out no file but a job's own output.
_READ_ONLY: Mapping[str, Sequence[str]] = {
    "get_info": _LISTING,
    "ls": (*_LISTING, "summary"),
    "wait": (*_SELECTORS, "timeout", "follow", "forever", "since"),
    "logs": ("words", "id", "tail", "follow", "stdout_offset", "stderr_offset"),
    "nodes": ("state",),
    "schema": ("words",),
    "usage": ("since", "until", "owner", "paths", "summary", "by", "publish", "same_pseudonyms"),
    **dict.fromkeys(("cluster_info", "accounts", "queues", "doctor"), ()),
}
_OPEN: Mapping[str, Sequence[str]] = {
    **_READ_ONLY,
    "submit": (*_JOB_FLAGS, "words", "command", "token", "each", "verbatim", "array", "wait", "max_running", "dry_run"),
    "run": (*_JOB_FLAGS, "words", "command", "token"),
    "resubmit": (*_SELECTORS, *_JOB_FLAGS, "since", "until", "max_running", "dry_run"),
    "hold": (*_SELECTORS, "all_users", "dry_run", "force"),
    "release": (*_SELECTORS, "all_users", "dry_run"),
    "delete": (*_SELECTORS, "all_users", "dry_run"),
    "clean": (*_SELECTORS, "since", "until", "dry_run"),
    "fetch": ("words", "command", "id", "list", "to"),
    "doctor": ("test_job", "timeout"),
}
#: These name a file, unless they are given `-`.
_ONLY_AS_STREAM = ("ids_from", "each", "to")
_QUOTED = re.compile(r"\\.|'[^']*'|" r'"(?:\\.|[^"\\])*"', re.DOTALL)
_SHELL_SYNTAX = frozenset(";&|<>()`\n'\"\\")


def _own_options(argv: Sequence[str]) -> Namespace:
    parser = arguments.Parser(prog="psij-ext-gate", description=__doc__, allow_abbrev=False)
    parser.topic = parser.prog
    parser.add_argument("--version", action="version", version=f"psij-ext {__version__}")
    parser.add_argument(
        "--allow", metavar="VERB,...", help="all by default; submit, run and resubmit are as good as a shell"
    )
    parser.add_argument("--read-only", action="store_true", help="only what changes nothing and hands out no files")
    parser.add_argument("--own-jobs", action="store_true", help="other users' jobs are unknown to every verb")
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
    raise Refused("this key runs one command with no shell: quote its arguments", code=Code.NOT_ALLOWED)


def _check_options(options: Namespace, opened: Sequence[str]) -> None:
    unset = vars(arguments.parse([options.verb]))
    for name, value in vars(options).items():
        is_open = name in (*_FOR_ANY_VERB, *opened) and (name not in _ONLY_AS_STREAM or value == "-")
        if value != unset.get(name) and not is_open:
            with_file = " with a file or folder, only with -" if name in opened else ""
            raise Refused(f"this key may not use --{name.replace('_', '-')}{with_file}", code=Code.NOT_ALLOWED)


def admit(command: str, allowed: Sequence[str], *, read_only: bool = False) -> Namespace:
    opened = _READ_ONLY if read_only else _OPEN
    allowed = [verb for verb in allowed if verb in opened]
    words = _words(command)
    if len(words) < 2 or os.path.basename(words[0]) != "psij-ext" or words[1] not in allowed:
        raise Refused(f"this key may only run: psij-ext {'|'.join(allowed)} ...", code=Code.NOT_ALLOWED)
    options = arguments.parse(words[1:])
    _check_options(options, opened[options.verb])
    if options.verb in ("submit", "run") and options.words[:1] not in ([], ["-"]):
        raise Refused(
            "this key may not name a job script: send it on standard input, as `submit -`", code=Code.NOT_ALLOWED
        )
    if options.verb == "fetch" and not (options.list or options.to):
        raise Refused("this key may not fetch into a folder of this host: add --to - or --list", code=Code.NOT_ALLOWED)
    if getattr(options, "test_job", False) and "submit" not in allowed:
        raise Refused("this key may not use --test-job, as it may not submit", code=Code.NOT_ALLOWED)
    if options.executor and options.executor.lower() not in scheduler_names():
        raise Refused(f"this key may only use the executors {', '.join(scheduler_names())}", code=Code.NOT_ALLOWED)
    return options


def main() -> int:
    command = os.environ.get("SSH_ORIGINAL_COMMAND", "")

    def work() -> int:
        own = _own_options(sys.argv[1:])
        options = admit(command, own.allow, read_only=own.read_only)
        options.config, options.gated, options.own_jobs = own.config, True, own.own_jobs
        return run(options)

    words = command.split()
    with suppress(Refused):
        words = _words(command)
    return guarded(work, words[1:])
