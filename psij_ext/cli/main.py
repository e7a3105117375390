"""`psij-ext VERB ...`: chooses the executor and the verb, and turns errors into JSON and exit codes."""

from __future__ import annotations

import gc
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from typing import Callable

from psij_ext.about import scheduler_names
from psij_ext.cli.options import arguments
from psij_ext.cli.output import printer
from psij_ext.cli.signals import repeat_lost_interrupts, signal_of
from psij_ext.core.errors import BadInput, Error
from psij_ext.core.log import debug_variable_is_set
from psij_ext.host import connect, route_of
from psij_ext.host.local import LocalHost
from psij_ext.inputs.settings import Settings, configured_schedulers
from psij_ext.schedulers import scheduler_class
from psij_ext.session import Session

#: The module that has each verb's function. Only that one is imported.
_HOMES = {
    **{verb: verb for verb in ("submit", "run", "ls", "resubmit", "wait", "logs", "fetch", "clean", "usage")},
    **dict.fromkeys(arguments.ACTIONS, "actions"),
}
#: For these, a remote host's profile is always read afresh. It may name another pool now, where ids mean other jobs.
_READ_THE_PROFILE = ("submit", "run", "resubmit", "doctor", "clean", *arguments.ACTIONS)


def _settings(options: Namespace, scheduler: str) -> Settings:
    return scheduler_class(scheduler).settings_class.load({"submit_host": options.url or None}, options.config)


def _named_executor(options: Namespace) -> str | None:
    """That of --executor or PSIJ_EXT_EXECUTOR, else the only one that the settings speak of."""
    if named := options.executor or os.environ.get("PSIJ_EXT_EXECUTOR", "").strip():
        return named.lower()
    configured = configured_schedulers(options.config)
    return configured.pop() if len(configured) == 1 else None


def _which_scheduler() -> BadInput:
    return BadInput(f"say which scheduler with --executor or PSIJ_EXT_EXECUTOR: {' or '.join(scheduler_names())}")


def _installed_executor(options: Namespace) -> str:
    """The only one that the remote host has, if all the settings name the same; else the only one here."""
    each = [_settings(options, name) for name in scheduler_names()]
    is_one_host = len({settings.submit_host for settings in each}) == 1

    def has(settings: Settings, afresh: bool) -> bool:
        host = connect(settings, may_submit=afresh, config_file=options.config) if is_one_host else LocalHost()
        return bool(host.which(settings.submit_tool))

    for afresh in (options.verb in _READ_THE_PROFILE, True):
        if len(installed := [settings.scheduler for settings in each if has(settings, afresh)]) == 1:
            return installed[0]
    raise _which_scheduler()


def _settings_to_connect(options: Namespace) -> Settings:
    """No scheduler need be named if the way to the host is the same for all."""
    named = _named_executor(options)
    each = [_settings(options, name) for name in scheduler_names() if named in (None, name)]
    each = [settings for settings in each if settings.submit_host] or each
    if len(set(map(route_of, each))) != 1:
        raise _which_scheduler()
    return each[0]


def _open_session(options: Namespace) -> Session:
    options.executor = options.executor or _installed_executor(options)
    settings = _settings(options, options.executor)
    return Session.open(settings, may_submit=options.verb in _READ_THE_PROFILE, config_file=options.config)


def run(options: Namespace) -> int:
    if options.columns is not None:
        from psij_ext.cli.output.job_table import columns

        columns(options)  # a slip is told before any query
    if options.verb == "schema":
        from psij_ext.cli.verbs.schema import schema

        return schema(options)
    if options.verb == "connect":
        from psij_ext.cli.verbs import connect as connecting

        return connecting.connect(_settings_to_connect(options), options)
    options.executor = _named_executor(options)
    if options.executor and options.executor not in scheduler_names():
        from psij_ext.cli import stock

        return stock.run(options)
    if options.verb == "doctor":
        from psij_ext.cli.verbs.doctor import doctor

        return doctor(lambda: _open_session(options), options)
    module = import_module(f"psij_ext.cli.verbs.{_HOMES.get(options.verb, 'queries')}")
    verb: Callable[[Session, Namespace], int] = getattr(module, options.verb)
    return verb(_open_session(options), options)


def _internal(error: Exception) -> Error:
    if debug_variable_is_set():
        import traceback

        traceback.print_exc()
    return Error(f"{error!r}; PSIJ_EXT_DEBUG=1 shows where")


def _fails_in_json(argv: Sequence[str]) -> bool:
    """Not if stdout is a job's own, a file, a list of ids, or the table of `ls`. The line need not be a valid one."""
    verb, *words = argv or [""]
    own = " ".join(words[: words.index("--")] if "--" in words else words).replace("=", " ")
    if verb == "fetch":
        return "--to - " not in f"{own} "
    return verb != "run" and "--format ids" not in own and (verb != "ls" or "--format json" in own)


def guarded(work: Callable[[], int], argv: Sequence[str] = ()) -> int:
    """Whatever happens, the caller gets one line and an exit code."""
    try:
        try:
            with repeat_lost_interrupts():
                code = work()
        except BrokenPipeError:
            raise
        except Exception as error:
            failure = error if isinstance(error, Error) else _internal(error)
            printer.failure(failure, as_json=_fails_in_json(argv))
            code = failure.exit_code
        with printer.reader_may_be_gone(sys.stdout):
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader of a stream has had enough, as with `| head`.
        printer.discard(sys.stdout)
        return 0
    except KeyboardInterrupt as cause:
        printer.say("interrupted")
        return 128 + signal_of(cause)
    return code


def main(argv: Sequence[str] | None = None) -> int:
    # Records make no cycles, and looking for them among 10,000 jobs takes a tenth of the run.
    gc.freeze()
    gc.set_threshold(200_000)
    words = sys.argv[1:] if argv is None else argv
    return guarded(lambda: run(arguments.parse(words)), words)
