"""The verb doctor."""

from __future__ import annotations

from argparse import Namespace
from typing import Any, Callable

from psij_ext.cli.output import printer
from psij_ext.cli.signals import signals_as_interrupts
from psij_ext.core.errors import BadInput, Error, Unreachable
from psij_ext.inputs import values
from psij_ext.jobs.doctor import TrialJob, row, run_checks
from psij_ext.session import Session

#: Several negotiation cycles at HTCondor's default pace.
_TEST_JOB_SECONDS = 300


def _test_job(session: Session, timeout: float, rows: list[dict[str, Any]]) -> dict[str, Any]:
    if not all(check["ok"] for check in rows):
        return row("test job", "not sent", "Mend the other checks first.")
    with signals_as_interrupts():
        return TrialJob(session).run(timeout)


def doctor(open_session: Callable[[], Session], options: Namespace) -> int:
    if options.timeout is not None and not options.test_job:
        raise BadInput("--timeout goes with --test-job")
    timeout = _TEST_JOB_SECONDS if options.timeout is None else values.time_span(options.timeout, "--timeout")
    try:
        session = open_session()
    except Unreachable as error:  # the host was asked which scheduler it has
        rows = [row("ssh", error, error.advice)]
    except Error as error:
        rows = [row("settings", error, "Correct that setting.")]
    else:
        rows = [row("settings", "read without error"), *run_checks(session)]
        if options.test_job:
            rows.append(_test_job(session, timeout, rows))
    printer.result(options, rows)
    return 0 if all(check["ok"] for check in rows) else 1
