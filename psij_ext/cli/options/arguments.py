"""The command line's grammar."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from psij_ext.about import __version__
from psij_ext.core.errors import BadInput
from psij_ext.core.text import unknown
from psij_ext.inputs.specs.attributes import CONDITIONS

VERBS = {
    "submit": "submit the command after --, a job script, or JSON specs from standard input",
    "run": "run one command as a job, show its output, and exit with its code",
    "ls": "list your unfinished jobs, and those that ended in the last day",
    "resubmit": "send ended jobs again, changed only by the flags",
    "get_info": "print the records of jobs; with no selector, every user's unfinished ones",
    "hold": "keep waiting jobs from starting",
    "release": "let held jobs go on",
    "delete": "kill jobs, the waiting ones first",
    "wait": "wait until jobs have ended, and print their records",
    "logs": "print the last lines of a job's output, or follow it",
    "fetch": "copy files and folders from a job's directory, or list them",
    "clean": "delete the stored files of ended jobs, results too",
    "cluster_info": "count the nodes, processors and GPUs, in use and in all",
    "nodes": "list the nodes",
    "accounts": "list the accounts that you can charge",
    "queues": "list the queues",
    "usage": "export anonymised resource usage from the job history",
    "doctor": "check the set-up, and say how to mend it",
    "connect": "log in with ssh's own prompts, and keep the connection for later calls",
    "schema": "list the JSON Schemas of what the verbs read and print, or print one",
}
ACTIONS = ("hold", "release", "delete")
_WITH_SELECTORS = ("get_info", "ls", "wait", "resubmit", "clean", *ACTIONS)
_WITH_A_COMMAND = ("submit", "run")
_WORDS = {
    **dict.fromkeys((*_WITH_SELECTORS, "logs"), "[ID...]"),
    **dict.fromkeys(_WITH_A_COMMAND, "[FILE | -- COMMAND...]"),
    "fetch": "--id ID [PATH...]",
    "schema": "[NAME]",
}
#: The first of each is the default.
_FORMATS = {
    **dict.fromkeys(("submit", *_WITH_SELECTORS), ("json", "table", "ids")),
    "ls": ("table", "json", "ids"),
    "usage": ("csv", "jsonl", "legacy", "table"),
}
_EXIT_CODES = (
    "Exit codes: 0 success; 1 refused, unknown id, or a job waited for did not complete; 2 bad input; "
    "3 scheduler unreachable, nothing changed; 4 the submit may have gone in; 5 wait timed out."
)
#: For the options that shared code reads, and that some verbs lack.
_ABSENT = {
    **dict.fromkeys(
        ("timeout", "since", "until", "limit", "before", "columns", "array", "each", "max_running", "format")
    ),
    **dict.fromkeys(("force", "follow", "forever", "verbatim", "all_users", "gated", "own_jobs"), False),
}


class Parser(argparse.ArgumentParser):
    #: Its examples, under that name, open the help.
    topic: str | None = None

    def error(self, message: str) -> NoReturn:
        raise BadInput(message)

    def format_help(self) -> str:
        from psij_ext.cli.options.examples import EXAMPLES

        return (f"Example:\n{EXAMPLES[self.topic]}\n\n" if self.topic else "") + super().format_help()


class _Once(argparse.Action):
    """For options where a second value would drop the first in silence."""

    def __call__(self, parser: object, namespace: argparse.Namespace, value: object, flag: str | None = None) -> None:
        if getattr(namespace, self.dest, None) not in (None, value):
            raise BadInput(f"{flag} takes one value here, and was given two")
        setattr(namespace, self.dest, value)


def _selectors(parser: Parser, verb: str) -> None:
    parser.add_argument("words", nargs="*", metavar="ID", help="job ids, as with --id")
    add = parser.add_argument_group("selectors (they intersect)").add_argument
    add("--id", action="append", help="a job id; repeat it, or separate ids with commas")
    add("--ids-from", action=_Once, metavar="FILE", help="a file of ids, or - for standard input")
    add("--owner", action=_Once, metavar="USER", help="only this user's jobs")
    add("--state", action="append", help="only jobs in these states, such as queued,held")
    add("--group", action=_Once, help="only your jobs of this group, ended ones too")
    add("--name", action=_Once, metavar="GLOB", help="only your jobs with such a name, as in 'sim*'")
    add("--cause", action="append", help="only your jobs that ended for these causes, such as time,memory")
    if verb in ACTIONS:
        add("--all-users", action="store_true", help="every user's jobs; without it, --owner or ids, only your own")
    if verb in ("get_info", "ls", "resubmit", "clean"):
        add("--since", action=_Once, metavar="TIME", help="also jobs that ended since a date, yesterday, or 36h ago")
        add("--until", action=_Once, metavar="TIME", help="only jobs that ended before this time")
    if verb in ("get_info", "ls"):
        add("--limit", action=_Once, metavar="N", help="only the N newest jobs, the newest first")
        add("--before", action=_Once, metavar="ID", help="the next page: give the last id of the page before")


def _job_flags(parser: Parser, verb: str) -> None:
    group = parser.add_argument_group("what a job asks for (a flag wins over the spec)")
    once = partial(group.add_argument, action=_Once)
    is_new = verb != "resubmit"  # there, --name and --group select
    or_factor = "" if is_new else ", or 2x for twice as much"
    once("-n", *["--name"] * is_new, dest="job_name", metavar="NAME", help="the job's name")
    if is_new:
        once("--group", dest="job_group", metavar="GROUP", help="a label by which to find the jobs again")
    once("-c", "--cores", metavar="N", help="cores for each process")
    once("--nodes", metavar="N", help="how many nodes")
    once("--gpus", metavar="N", help="GPUs for each process")
    once("--mem", metavar="SIZE", help=f"memory for the whole job, such as 8G{or_factor}")
    once("-t", "--time", help=f"the time limit, such as 90m, 2h or 1-12:00:00{or_factor}")
    once("--account", help="the project or accounting group to charge")
    once("--queue", help="OAR's queue, or HTCondor's schedd")
    once("-o", "--output", metavar="FILE", help="the file for stdout; %%jobid%% stands for the job's id")
    once("-e", "--error", metavar="FILE", help="the file for stderr")
    once("--chdir", metavar="DIR", help="the job's directory")
    group.add_argument(
        "--env", action="append", metavar="K[=V]", help="set a variable, or pass on your own; repeat it for more"
    )
    group.add_argument("--hold", action="store_true", help="submit it held")
    for condition, event in zip(CONDITIONS, ("completed", "failed", "ended", "started")):
        flag = "--" + condition.replace("_", "-")
        group.add_argument(flag, action="append", metavar="IDS", help=f"start once these jobs have {event}")
    group.add_argument("--send", action="append", metavar="PATH", help="put this file or folder in the job's directory")
    group.add_argument("--set", action="append", metavar="KEY=VALUE", help="any custom attribute; repeat it for more")


def _sending(parser: Parser, verb: str) -> None:
    add = parser.add_argument
    if verb != "resubmit":
        add("words", nargs="*", metavar="FILE", help="a job script, and its arguments")
        add("--token", action=_Once, metavar="KEY", help="a repeat with this token gives the same jobs")
    if verb == "submit":
        add("--each", action=_Once, metavar="TABLE", help="a job for each row of a CSV or TSV file; fills in {column}")
        add("--verbatim", action="store_true", help="take each row and cell of that table as it is written")
        add("--array", action=_Once, metavar="INDICES", help="a job for each index, as in 1-10 or 1-200%%5")
        add("--wait", action="store_true", help="wait for the end, and print records")
    if verb != "run":
        add("--max-running", action=_Once, metavar="N", help="run at most N of these jobs at once")
        add("--dry-run", action="store_true", help="show what would be submitted")
    _job_flags(parser, verb)


def _usage(parser: Parser) -> None:
    parser.add_argument("--since", metavar="TIME", help="jobs that ended at or after this ISO 8601 time, or 30d ago")
    parser.add_argument("--until", metavar="TIME", help="jobs that ended before this time")
    parser.add_argument("--owner", action=_Once, metavar="USER", help="only this user's jobs")
    parser.add_argument("--file", action="extend", nargs="+", metavar="HISTORY", help="read saved files, or folders")
    parser.add_argument("--paths", choices=("owner", "hash", "drop"), help="what to hide in paths (hash: each name)")
    parser.add_argument("--summary", action="store_true", help="totals for each owner and group, in place of jobs")
    parser.add_argument("--by", action=_Once, metavar="KEYS", help="for --summary: any of owner,group,month")
    parser.add_argument("--publish", action="store_true", help="no ids, paths or times of day; small groups are pooled")
    parser.add_argument("--same-pseudonyms", action="store_true", help="for --publish: match your other exports")
    parser.add_argument("--plot", metavar="FILE", help="also draw requested against used (needs matplotlib)")


def _own_options(parser: Parser, verb: str) -> None:
    add = parser.add_argument
    if verb in ("get_info", "ls"):
        add("--explain", action="store_true", help="find out why waiting jobs wait, and put it into their reason")
        add("--columns", action=_Once, metavar="NAMES", help="a table's columns, such as id,state,max_memory")
    if verb == "ls":
        add("--summary", action="store_true", help="a line for each group")
    if verb in (*ACTIONS, "clean"):
        add("--dry-run", action="store_true", help="show what would be done")
    if verb == "hold":
        add("--force", action="store_true", help="running jobs too; they may start again from the beginning")
    if verb == "wait":
        add("--timeout", metavar="TIME", help="give up after this long: seconds, or a time such as 2h")
        add("--follow", action="store_true", help="print a line for each change of state")
        add("--forever", action="store_true", help="for --follow: also of later jobs, until the reader goes")
        add("--since", action=_Once, metavar="TIME", help="for --forever: begin with the jobs that ended since (1d)")
    if verb == "connect":
        add("--close", action="store_true", help="end the connection that psij-ext opened")
    if verb == "schema":
        add("words", nargs="*", metavar="NAME", help="such as record, spec or error")
    if verb == "logs":
        add("words", nargs="*", metavar="ID", help="the job's id")
        add("--id", action=_Once, help="the same")
        add("--tail", metavar="N", default="100", help="how many lines of each stream (100)")
        for stream in ("stdout", "stderr"):
            add(f"--{stream}-offset", action=_Once, metavar="N", help=f"go on from the last reply's {stream}_offset")
        add("-f", "--follow", action="store_true", help="go on until the job ends; as text with --format table")
    if verb == "fetch":
        add("words", nargs="*", metavar="PATH", help="files and folders in the job's directory, or . for all of it")
        add("--id", action=_Once, help="the job's id, which may also be the first plain argument")
        add("--force", action="store_true", help="also replace files of yours that are newer than the job's")
        add("--list", action="store_true", help="print each file's path and size, and copy nothing")
        add("--to", action=_Once, metavar="DIR", help="where they go (.), or - to write one file to stdout")
    if verb == "run":
        add("--fetch", action="append", metavar="PATH", help="at the job's end, copy this from its directory")
        add("--to", action=_Once, metavar="DIR", help="where that goes (.)")
    if verb == "doctor":
        add("--test-job", action="store_true", help="also run one small job from end to end")
        add("--timeout", metavar="TIME", help="how long that job may take to run (5m)")
    if verb == "nodes":
        add("--state", action=_Once, help="alive, draining, suspected, standby, absent or dead")


def _parser(verb: str) -> Parser:
    parser = Parser(
        prog=f"psij-ext {verb}",
        usage=f"%(prog)s [OPTION...] {_WORDS.get(verb, '')}".rstrip(),
        description=VERBS[verb][0].upper() + VERBS[verb][1:] + ".",
        epilog=("Exit codes: the job's own; 1 if it has none; else as for submit." if verb == "run" else _EXIT_CODES),
        allow_abbrev=False,
        # Left to find the width itself, argparse imports shutil and three compression modules.
        formatter_class=partial(argparse.HelpFormatter, width=80),
    )
    parser.topic = verb
    if verb in _WITH_SELECTORS:
        _selectors(parser, verb)
    if verb in (*_WITH_A_COMMAND, "resubmit"):
        _sending(parser, verb)
    if verb == "usage":
        _usage(parser)
    _own_options(parser, verb)
    add = parser.add_argument
    if verb != "run":
        formats = _FORMATS.get(verb, ("json", "table"))
        add("--format", choices=formats, help=f"{formats[0]} by default; table is for people")
    add("--quiet", action="store_true", help="show no progress")
    add("--executor", metavar="NAME", help="by default $PSIJ_EXT_EXECUTOR, or else the only scheduler on the host")
    add("--url", help="reach the scheduler over ssh: ssh://[user@]host[:port]")
    add("--config", metavar="FILE", help="an INI file of settings")
    add("--version", action="version", version=f"psij-ext {__version__}")
    return parser


def _overview() -> Parser:
    parser = Parser(
        prog="psij-ext",
        description="Drive HTCondor or OAR. Each verb has its own --help, and all but run, ls and usage print JSON.",
        epilog="verbs:\n" + "\n".join(f"  {verb:<14}{summary}" for verb, summary in VERBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.topic = "psij-ext"
    parser.add_argument("--version", action="version", version=f"psij-ext {__version__}")
    parser.add_argument("verb", help="one of those below")
    return parser


def _add_late_words(options: argparse.Namespace, late: list[str]) -> None:
    """argparse takes plain arguments only up to the next option."""
    flags = [word for word in late if word.startswith("-") and word != "-"]
    if flags or (late and not hasattr(options, "words")):
        from psij_ext.cli.options import habits

        is_sending = options.verb in (*_WITH_A_COMMAND, "resubmit")
        hints = [habits.hint(flags, is_sending=is_sending) if is_sending or options.verb in _WITH_SELECTORS else None]
        hints += ["a command and its own options go after --"] if options.verb in _WITH_A_COMMAND else []
        raise BadInput("; ".join([f"unrecognized arguments: {' '.join(flags or late)}", *filter(None, hints)]))
    options.words = [*getattr(options, "words", ()), *late]


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Builds only the one verb's parser, which is quicker than all of them."""
    verb, given, command = argv[0] if argv else "", list(argv[1:]), None
    if verb not in VERBS:
        if verb.startswith("-") and verb not in ("-h", "--help", "--version"):
            raise BadInput("the verb comes first, as in: psij-ext get_info --executor NAME")
        from psij_ext.cli.options import habits

        if meant := habits.VERBS.get(verb):
            raise BadInput(f"unknown verb {verb!r}: did you mean {meant!r}?")
        raise unknown("verb", _overview().parse_args(argv[:1]).verb, VERBS)
    if verb in (*_WITH_A_COMMAND, "fetch") and "--" in given:
        split = given.index("--")
        given, command = given[:split], given[split + 1 :]
    options, late = _parser(verb).parse_known_args(given, argparse.Namespace(verb=verb, command=command, **_ABSENT))
    _add_late_words(options, late)
    if options.columns is not None and options.format not in (None, "table"):
        raise BadInput("--columns is for --format table")
    options.format = options.format or ("table" if options.columns else _FORMATS.get(verb, ("json",))[0])
    return options
