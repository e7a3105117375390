"""The command line's grammar."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from psij_ext.about import __version__
from psij_ext.errors import BadInput
from psij_ext.text import unknown

VERBS = {
    "submit": "submit a job spec, or a list of specs, from standard input; or the command after --",
    "get_info": "print the records of jobs; with no selector, every user's unfinished ones",
    "hold": "keep waiting jobs from starting",
    "release": "let held jobs go on",
    "delete": "kill jobs, the waiting ones first",
    "wait": "wait until jobs have ended, and print their records",
    "logs": "print the last lines of a job's output",
    "cluster_info": "count the nodes, processors and GPUs, in use and in all",
    "nodes": "list the nodes",
    "accounts": "list the accounts that you can charge",
    "queues": "list the queues",
    "usage": "export anonymised resource usage from the job history",
    "doctor": "check the set-up, and say how to mend it",
}
ACTIONS = ("hold", "release", "delete")
_EXIT_CODES = (
    "Exit codes: 0 success; 1 refused, unknown id, or a job waited for did not complete; 2 bad input; "
    "3 scheduler unreachable, nothing changed; 4 the submit may have gone in; 5 wait timed out."
)
_SPEC_EXAMPLE = 'A spec: {"executable": "/bin/echo", "arguments": ["hi"], "attributes": {"duration": "0:10:00"}}. '


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message} (see --help)")


class _Once(argparse.Action):
    """For options where a second value would drop the first in silence."""

    def __call__(self, parser: object, namespace: argparse.Namespace, value: object, flag: str | None = None) -> None:
        if getattr(namespace, self.dest, None) not in (None, value):
            raise BadInput(f"{flag} takes one value here, and was given two")
        setattr(namespace, self.dest, value)


def _selectors(parser: Parser) -> None:
    group = parser.add_argument_group("selectors (they intersect)")
    group.add_argument("--id", action="append", help="a job id; repeat it, or separate ids with commas")
    group.add_argument("--ids-from", action=_Once, metavar="FILE", help="a file of ids, or - for standard input")
    group.add_argument("--owner", action=_Once, metavar="USER", help="only this user's jobs")
    group.add_argument("--state", action="append", help="only jobs in these states, such as queued,held")


def _submit(parser: Parser) -> None:
    parser.add_argument("--array", action=_Once, metavar="INDICES", help="a job for each index, as in 1-10 or 1-9:2,20")
    parser.add_argument("--max-running", action=_Once, metavar="N", help="run at most N at once; also --array 1-200%%N")
    parser.add_argument("--token", action=_Once, metavar="KEY", help="a repeat with this token gives the same jobs")
    parser.add_argument("--dry-run", action="store_true", help="show what would be submitted")
    parser.add_argument("--wait", action="store_true", help="wait for the end, and print records")


def _usage(parser: Parser) -> None:
    parser.add_argument("--since", metavar="TIME", help="jobs that ended at or after this ISO 8601 time")
    parser.add_argument("--until", metavar="TIME", help="jobs that ended before this time")
    parser.add_argument("--owner", action=_Once, metavar="USER", help="only this user's jobs")
    parser.add_argument("--file", action="extend", nargs="+", metavar="HISTORY", help="read saved history files")
    parser.add_argument("--paths", choices=("owner", "hash", "drop"), default="owner", help="what to hide in paths")
    parser.add_argument("--summary", action="store_true", help="totals for each owner and group, in place of jobs")
    parser.add_argument("--plot", metavar="FILE", help="also draw requested against used (needs matplotlib)")


def _parser(verb: str) -> Parser:
    parser = Parser(
        prog=f"psij-ext {verb}",
        description=VERBS[verb][0].upper() + VERBS[verb][1:] + ".",
        epilog=(_SPEC_EXAMPLE if verb == "submit" else "") + _EXIT_CODES,
        allow_abbrev=False,
        # Left to find the width itself, argparse imports shutil and three compression modules.
        formatter_class=partial(argparse.HelpFormatter, width=80),
    )
    add = parser.add_argument
    add("--version", action="version", version=f"psij-ext {__version__}")
    add("--executor", metavar="NAME", help="a PSI/J executor; by default, the only scheduler that is set up here")
    add("--url", help="reach the scheduler over ssh: ssh://[user@]host[:port]")
    add("--config", metavar="FILE", help="an INI file of settings")
    add("--quiet", action="store_true", help="show no progress")
    formats = ("csv", "jsonl", "legacy", "table") if verb == "usage" else ("json", "table")
    add("--format", choices=formats, default=formats[0], help=f"{formats[0]} by default; table is for people")
    if verb in ("get_info", "wait", *ACTIONS):
        _selectors(parser)
    if verb in ACTIONS:
        add("--dry-run", action="store_true", help="show what would be done")
    if verb == "hold":
        add("--force", action="store_true", help="running jobs too; they may start again from the beginning")
    if verb == "wait":
        add("--timeout", metavar="SECONDS", help="give up after this long")
        add("--follow", action="store_true", help="print a line for each change of state")
    if verb == "logs":
        add("--id", action=_Once, required=True, help="the job's id")
        add("--tail", metavar="N", default="100", help="how many lines of each stream (100)")
    if verb == "doctor":
        add("--test-job", action="store_true", help="also run one small job from end to end")
        add("--timeout", metavar="SECONDS", help="how long that job may take to run (300)")
    if verb == "nodes":
        add("--state", action=_Once, help="alive, draining, suspected, standby, absent or dead")
    if verb == "submit":
        _submit(parser)
    if verb == "usage":
        _usage(parser)
    return parser


def _overview() -> Parser:
    parser = Parser(
        prog="psij-ext",
        description="Drive a batch scheduler, and get JSON back. Each verb has its own --help.",
        epilog="verbs:\n" + "\n".join(f"  {verb:<14}{summary}" for verb, summary in VERBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"psij-ext {__version__}")
    parser.add_argument("verb", help="one of those below")
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Builds only the one verb's parser, which is quicker than all of them."""
    verb, options, command = argv[0] if argv else "", list(argv[1:]), None
    if verb not in VERBS:
        if verb.startswith("-") and verb not in ("-h", "--help", "--version"):
            raise BadInput("the verb comes first, as in: psij-ext get_info --executor NAME")
        raise unknown("verb", _overview().parse_args(argv[:1]).verb, VERBS)
    if verb == "submit" and "--" in options:
        split = options.index("--")
        options, command = options[:split], options[split + 1 :]
    defaults = argparse.Namespace(verb=verb, command=command, force=False, follow=False, timeout=None, gated=False)
    return _parser(verb).parse_args(options, defaults)
