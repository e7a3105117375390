"""The verbs. Each has its options, its help, its rules for restricted keys and its work in one class."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from importlib import import_module

from psij_ext.about import __version__
from psij_ext.cli import habits
from psij_ext.cli.verb import Parser, Verb
from psij_ext.core.errors import BadInput
from psij_ext.core.text import unknown

#: In the order of the help. A call imports only its own verb's module.
VERBS = {
    "submit": "submit.Submit",
    "run": "run.Run",
    "ls": "ls.Ls",
    "resubmit": "resubmit.Resubmit",
    "get_info": "get_info.GetInfo",
    "hold": "actions.Hold",
    "release": "actions.Release",
    "delete": "actions.Delete",
    "wait": "wait.Wait",
    "logs": "logs.Logs",
    "fetch": "fetch.Fetch",
    "clean": "clean.Clean",
    "cluster_info": "site.ClusterInfo",
    "nodes": "site.Nodes",
    "accounts": "site.Accounts",
    "queues": "site.Queues",
    "usage": "usage.Export",
    "doctor": "doctor.Doctor",
    "connect": "connect.Connect",
    "schema": "schema.Schema",
}
EXAMPLES = (
    "psij-ext submit --each params.csv --group sweep -c 4 --mem 8G -t 2h -- ./sim {alpha} {seed}",
    "psij-ext ls --group sweep --summary",
    "psij-ext resubmit --group sweep --cause memory --mem 2x",
    "psij-ext run -t 10m -- python3 plot.py",
)


def verb_class(verb: str) -> type[Verb]:
    module, name = VERBS[verb].split(".")
    found: type[Verb] = getattr(import_module(f"{__name__}.{module}"), name)
    return found


def _overview() -> Parser:
    parser = Parser(
        prog="psij-ext",
        description="Drive HTCondor or OAR. Each verb has its own --help, and all but run, ls and usage print JSON.",
        epilog="verbs:\n" + "\n".join(f"  {verb:<14}{verb_class(verb).about}" for verb in VERBS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.examples = EXAMPLES
    parser.add_argument("--version", action="version", version=f"psij-ext {__version__}")
    parser.add_argument("verb", help="one of those below")
    return parser


def parse(argv: Sequence[str]) -> Verb:
    verb = argv[0] if argv else ""
    if verb in VERBS:
        return verb_class(verb)(verb, list(argv[1:]))
    if verb.startswith("-") and verb not in ("-h", "--help", "--version"):
        raise BadInput("the verb comes first, as in: psij-ext get_info --executor NAME")
    if meant := habits.VERBS.get(verb):
        raise BadInput(f"unknown verb {verb!r}: did you mean {meant!r}?")
    raise unknown("verb", _overview().parse_args(argv[:1]).verb, VERBS)
