"""`psij-ext VERB ...`: runs the verb, and turns errors into JSON and exit codes."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence
from typing import Callable

from psij_ext.about import scheduler_names
from psij_ext.cli import verbs
from psij_ext.cli.output import printer
from psij_ext.cli.signals import repeat_lost_interrupts, signal_of
from psij_ext.cli.verb import Verb
from psij_ext.core.errors import Error
from psij_ext.core.log import debug_variable_is_set


def run(verb: Verb) -> int:
    if verb.needs_an_executor:
        verb.executor = verb.named_executor()
        if verb.executor and verb.executor not in scheduler_names():
            from psij_ext.cli import stock

            return stock.run(verb.executor, verb)
    return verb.run()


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
    words = sys.argv[1:] if argv is None else argv
    code = guarded(lambda: run(verbs.parse(words)), words)
    gc.freeze()  # which spares the exit a search of all that was imported
    return code
