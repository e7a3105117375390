"""What a verb is: a class whose attributes are its options, and whose `run` does its work."""

from __future__ import annotations

import argparse
import os
from collections.abc import Collection, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, ClassVar, NamedTuple, NoReturn

from psij_ext.about import __version__, scheduler_names
from psij_ext.core.errors import BadInput
from psij_ext.host import connect
from psij_ext.host.local import LocalHost
from psij_ext.inputs.settings import Settings, configured_schedulers
from psij_ext.schedulers import scheduler_class
from psij_ext.session import Session


class Keys(IntEnum):
    """Which of the ssh keys that `psij-ext-gate` restricts may use a verb or an option."""

    #: The default, so that an option which names another host, or a file on this one, is closed.
    NONE = 0
    #: All but the read-only ones.
    WRITING = 1
    #: For what changes nothing, and hands out no file but a job's own output.
    ALL = 2


class Option(NamedTuple):
    #: Empty for the plain arguments.
    flags: Sequence[str]
    keys: Keys
    #: A restricted key may then give it only `-`.
    names_a_file: bool
    #: Its heading in the help.
    group: str | None
    for_argparse: dict[str, Any]


class _Once(argparse.Action):
    """For options where a second value would drop the first in silence."""

    def __call__(self, parser: object, namespace: argparse.Namespace, value: object, flag: str | None = None) -> None:
        if getattr(namespace, self.dest, None) not in (None, value):
            raise BadInput(f"{flag} takes one value here, and was given two")
        setattr(namespace, self.dest, value)


def option(
    *flags: str, keys: Keys = Keys.NONE, names_a_file: bool = False, group: str | None = None, **for_argparse: Any
) -> Any:
    """Stands in a verb's class. The verb's instances have the option's value in its place."""
    usual = {"action": _Once} if flags else {"nargs": "*"}
    return Option(flags, keys, names_a_file, group, {**usual, **for_argparse})


switch = partial(option, action="store_true")
DRY_RUN = switch("--dry-run", keys=Keys.WRITING, help="show what would be done")


class Parser(argparse.ArgumentParser):
    #: They open the help.
    examples: Sequence[str] = ()

    def error(self, message: str) -> NoReturn:
        raise BadInput(message)

    def format_help(self) -> str:
        lines = "".join(f"  {line}\n" for line in self.examples)
        return (lines and f"Example:\n{lines}\n") + super().format_help()


def which_scheduler() -> BadInput:
    return BadInput(f"say which scheduler with --executor or PSIJ_EXT_EXECUTOR: {' or '.join(scheduler_names())}")


class Verb:
    about: ClassVar[str]
    examples: ClassVar[Sequence[str]]
    #: Its plain arguments, as the help shows them.
    arguments: ClassVar[str] = ""
    exit_codes: ClassVar[str] = (
        "0 success; 1 refused, unknown id, or a job waited for did not complete; 2 bad input; "
        "3 scheduler unreachable, nothing changed; 4 the submit may have gone in; 5 wait timed out."
    )
    #: Of --format. The first is the default.
    formats: ClassVar[Sequence[str]] = ("json", "table")
    keys: ClassVar[Keys] = Keys.NONE
    #: The words after `--` go to `command`, and not to `words`.
    takes_a_command: ClassVar[bool] = False
    needs_an_executor: ClassVar[bool] = True
    #: For a verb that changes jobs, as a remote host's profile may name another pool now, where ids mean other jobs.
    reads_login_afresh: ClassVar[bool] = False

    quiet: bool = switch("--quiet", keys=Keys.ALL, help="show no progress")
    executor: str | None = option(
        "--executor",
        keys=Keys.ALL,
        action="store",
        metavar="NAME",
        help="by default $PSIJ_EXT_EXECUTOR, or else the only scheduler on the host",
    )
    url: str | None = option("--url", action="store", help="reach the scheduler over ssh: ssh://[user@]host[:port]")
    config: str | None = option("--config", action="store", metavar="FILE", help="an INI file of settings")

    # Shared code reads these, and some verbs make options of them.
    format: str
    words: Sequence[str] = ()
    command: Sequence[str] | None = None
    columns: str | None = None
    explain = False
    rows = False

    # `psij-ext-gate` sets these.
    is_restricted = False
    own_jobs = False

    def __init_subclass__(cls) -> None:
        cls.keys = vars(cls).get("keys", Keys.NONE)  # no verb is open because its base is

    def __init__(self, verb: str, given: Sequence[str]) -> None:
        self.verb = verb
        if self.takes_a_command and "--" in given:
            split = given.index("--")
            given, self.command = given[:split], given[split + 1 :]
        parsed, late = self._parser().parse_known_args(given)
        # argparse takes plain arguments only up to the next option.
        flags = [word for word in late if word.startswith("-") and word != "-"]
        if flags or (late and "words" not in parsed):
            raise BadInput("; ".join([f"unrecognized arguments: {' '.join(flags or late)}", *self.hints(flags)]))
        vars(self).update(vars(parsed))
        self.words = [*self.words, *late]
        asked = vars(parsed).get("format")
        if self.columns is not None and asked not in (None, "table"):
            raise BadInput("--columns is for --format table")
        self.format = asked or ("table" if self.columns else next(iter(self.formats), "json"))

    def run(self) -> int:
        """Gives the exit code."""
        raise NotImplementedError

    def hints(self, unknown_flags: Sequence[str]) -> list[str]:
        """What may have been meant."""
        return []

    def why_closed(self, allowed_verbs: Collection[str]) -> str | None:
        """What a restricted key may not do with this call, although it may use each of its options."""
        return None

    # The options

    @classmethod
    def options(cls) -> dict[str, Option]:
        """By attribute."""
        found = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
        return {name: value for name, value in found.items() if isinstance(value, Option)}

    def _parser(self) -> Parser:
        parser = Parser(
            prog=f"psij-ext {self.verb}",
            usage=f"%(prog)s [OPTION...] {self.arguments}".rstrip(),
            description=f"{self.about[0].upper()}{self.about[1:]}.",
            epilog=f"Exit codes: {self.exit_codes}",
            allow_abbrev=False,
            # Left to find the width itself, argparse imports shutil and three compression modules.
            formatter_class=partial(argparse.HelpFormatter, width=80),
        )
        parser.examples = self.examples
        options, common = self.options(), Verb.options()
        titles = dict.fromkeys(one.group for one in options.values() if one.group)
        groups = {title: parser.add_argument_group(title) for title in titles}

        def add(name: str, one: Option) -> None:
            place = groups[one.group] if one.group else parser
            place.add_argument(*one.flags, dest=name, **one.for_argparse)

        for name in (name for name in options if name not in common):
            add(name, options[name])
        if self.formats:
            parser.add_argument(
                "--format", choices=self.formats, help=f"{self.formats[0]} by default; table is for people"
            )
        for name in common:
            add(name, options[name])
        parser.add_argument("--version", action="version", version=f"psij-ext {__version__}")
        return parser

    # The scheduler

    def settings_of(self, scheduler: str) -> Settings:
        return scheduler_class(scheduler).settings_class.load({"submit_host": self.url or None}, self.config)

    def named_executor(self) -> str | None:
        """That of --executor or PSIJ_EXT_EXECUTOR, else the only one that the settings speak of."""
        if named := self.executor or os.environ.get("PSIJ_EXT_EXECUTOR", "").strip():
            return named.lower()
        configured = configured_schedulers(self.config)
        return configured.pop() if len(configured) == 1 else None

    def _installed_executor(self) -> str:
        """The only one that the remote host has, if all the settings name the same; else the only one here."""
        each = [self.settings_of(name) for name in scheduler_names()]
        is_one_host = len({settings.submit_host for settings in each}) == 1

        def has(settings: Settings, afresh: bool) -> bool:
            host = connect(settings, reads_login_afresh=afresh, config_file=self.config) if is_one_host else LocalHost()
            return bool(host.which(settings.submit_tool))

        for afresh in (self.reads_login_afresh, True):
            if len(installed := [settings.scheduler for settings in each if has(settings, afresh)]) == 1:
                return installed[0]
        raise which_scheduler()

    def open_session(self) -> Session:
        settings = self.settings_of(self.executor or self._installed_executor())
        return Session.open(settings, reads_login_afresh=self.reads_login_afresh, config_file=self.config)
