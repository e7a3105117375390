"""The verb doctor."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from psij_ext.cli.output import printer
from psij_ext.cli.signals import signals_as_interrupts
from psij_ext.cli.verb import Keys, Verb, option, switch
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


class Doctor(Verb):
    about = "check the set-up, and say how to mend it"
    examples = ("psij-ext doctor --test-job --format table",)
    keys = Keys.ALL
    reads_login_afresh = True

    test_job: bool = switch("--test-job", keys=Keys.WRITING, help="also run one small job from end to end")
    timeout: str | None = option(
        "--timeout", keys=Keys.WRITING, action="store", metavar="TIME", help="how long that job may take to run (5m)"
    )

    def why_closed(self, allowed_verbs: Collection[str]) -> str | None:
        return "use --test-job, as it may not submit" if self.test_job and "submit" not in allowed_verbs else None

    def run(self) -> int:
        if self.timeout is not None and not self.test_job:
            raise BadInput("--timeout goes with --test-job")
        timeout = _TEST_JOB_SECONDS if self.timeout is None else values.time_span(self.timeout, "--timeout")
        try:
            session = self.open_session()
        except Unreachable as error:  # the host was asked which scheduler it has
            rows = [row("ssh", error, error.advice)]
        except Error as error:
            rows = [row("settings", error, "Correct that setting.")]
        else:
            rows = [row("settings", "read without error"), *run_checks(session)]
            if self.test_job:
                rows.append(_test_job(session, timeout, rows))
        printer.result(self, rows)
        return 0 if all(check["ok"] for check in rows) else 1
