"""The verb submit."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from psij_ext.cli.options.job_flags import MAX_RUNNING
from psij_ext.cli.options.job_input import JobInput, Sending
from psij_ext.cli.options.selection import check_parents
from psij_ext.cli.output import printer
from psij_ext.cli.signals import Signalled, signal_of, signals_as_interrupts
from psij_ext.cli.verb import DRY_RUN, Keys, Verb, option, switch
from psij_ext.core.errors import Error, Refused, Stopped, Uncertain
from psij_ext.core.model import ID_REUSED, Record
from psij_ext.core.request import Request
from psij_ext.inputs.specs.spec import parents_of
from psij_ext.jobs.cleanup.cleaner import Cleaner
from psij_ext.jobs.submit.submission import Submission, preview
from psij_ext.session import Session


def clear_old_files(session: Session) -> None:
    sys.stdout.flush()  # the caller need not wait for it
    Cleaner(session).run_if_due()


@contextmanager
def _repeatable(submission: Submission) -> Iterator[None]:
    """However this is left before the caller has the ids, the caller is told of the token."""
    try:
        yield
    except Error:
        raise
    except (KeyboardInterrupt, Exception) as cause:
        if isinstance(cause, KeyboardInterrupt):
            error: Error = Stopped(signal_of(cause))
        else:
            error = Uncertain(f"the submit failed with {cause!r}, and may have gone in")
        if submission.has_begun:
            submission.explain(error)
            raise error from None
        if isinstance(cause, Signalled):
            sys.exit(error.exit_code)
        raise


def send(submission: Submission, options: Verb) -> list[Record]:
    with printer.Progress(options) as progress:
        submission.progress = progress.transfer
        return submission.send()


def _print_ids(options: Submit, records: Sequence[Record]) -> None:
    if reused := [record.native_id for record in records if ID_REUSED in record.native]:
        refusal = Refused(
            f"this token's job went in as {reused[0]}, but that id names another job now: add --wait to see what "
            "became of it. To run it again, submit the jobs that are null under `submitted` with a new token"
        )
        refusal.submitted = [None if ID_REUSED in record.native else record.native_id for record in records]
        raise refusal
    if printer.has_no_reader(sys.stdout):
        _say_ids(records)
    printer.result(options, [{"native_id": record.native_id} for record in records])


def _say_ids(records: Sequence[Record]) -> None:
    if records:
        printer.say("submitted " + " to ".join(dict.fromkeys([records[0].native_id, records[-1].native_id])))


class Submit(Sending):
    about = "submit the command after --, a job script, or JSON specs from standard input"
    examples = (
        "psij-ext submit -c 4 --mem 8G -t 2h -- ./sim --steps 100",
        "psij-ext submit --each params.csv --send . --group sweep --pack 50 -t 2m -- ./sim {alpha} {seed}",
        "psij-ext submit job.sh",
        """echo '{"executable": "/bin/echo", "attributes": {"duration": "10m"}}' | psij-ext submit""",
    )
    formats = ("json", "table", "ids")
    keys = Keys.WRITING

    each: str | None = option(
        "--each",
        keys=Keys.WRITING,
        names_a_file=True,
        metavar="TABLE",
        help="a job for each row of a CSV or TSV file; fills in {column}",
    )
    verbatim: bool = switch(
        "--verbatim", keys=Keys.WRITING, help="take each row and cell of that table as it is written"
    )
    array: str | None = option(
        "--array", keys=Keys.WRITING, metavar="INDICES", help="a job for each index, as in 1-10 or 1-200%%5"
    )
    pack: str | None = option(
        "--pack", keys=Keys.WRITING, metavar="N", help="each job runs N rows or indices in turn; requests are for one"
    )
    max_running: str | None = MAX_RUNNING
    wait: bool = switch("--wait", keys=Keys.WRITING, help="wait for the end, and print records")
    dry_run: bool = DRY_RUN

    def run(self) -> int:
        session = self.open_session()
        given = JobInput(self, session.settings, session)
        with given.naming_specs():
            return _submit(session, self, given.requests)


def _submit(session: Session, options: Submit, requests: Sequence[Request]) -> int:
    check_parents(session, options, parents_of(requests))
    if options.dry_run:
        count, rendered = preview(session, requests)
        if options.format == "table":
            from psij_ext.cli.output import table

            table.show_text(f"{count} to submit", rendered)
        elif options.format == "json":
            printer.json_line({"jobs": count, "rendered": rendered})
        return 0
    submission, code = Submission(session, requests, options.token), 0
    with signals_as_interrupts(), _repeatable(submission):
        records = send(submission, options)
        if options.wait:
            from psij_ext.cli.verbs.wait import until_ended
            from psij_ext.jobs.query.rows import Packs

            if not options.quiet:
                _say_ids(records)
            code = until_ended(session, options, Packs(session.workdir).as_rows(records))
        else:
            _print_ids(options, records)
    clear_old_files(session)
    return code
