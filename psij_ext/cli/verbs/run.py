"""The verb run."""

from __future__ import annotations

import signal
import sys

from psij_ext.cli.options.job_input import JobInput, Sending
from psij_ext.cli.options.selection import check_parents
from psij_ext.cli.output import printer, waiting
from psij_ext.cli.signals import signal_of, signals_as_interrupts
from psij_ext.cli.verb import Keys, option
from psij_ext.cli.verbs.fetch import destination
from psij_ext.cli.verbs.submit import clear_old_files, send
from psij_ext.core.errors import BadInput, Error, Refused
from psij_ext.core.model import Action, Cause, Effect, Record, State
from psij_ext.inputs.specs.spec import parents_of
from psij_ext.jobs import control
from psij_ext.jobs.files.fetch import JobFiles
from psij_ext.jobs.files.parts import Part, names_to_fetch
from psij_ext.jobs.output import OutputReader
from psij_ext.jobs.query.selection import Selection
from psij_ext.jobs.submit.submission import Submission
from psij_ext.session import Session


def _write(stream: str, piece: bytes) -> None:
    target = sys.stdout if stream == "stdout" else sys.stderr
    target.buffer.write(piece)
    target.flush()


def _follow(session: Session, options: Run, record: Record) -> Record:
    try:
        return waiting.until_ended(session, options, record, OutputReader(session, None, {}), _write)
    except BrokenPipeError:
        raise
    except (Error, OSError) as error:
        # Not exit 3, which says that nothing was changed.
        failure = Refused(f"job {record.native_id} went in, but its output could not be passed on: {error}")
        raise failure.advised(f"Do not run it again: see `psij-ext ls {record.native_id}`, and its logs.") from None


def _cancel(session: Session, submission: Submission) -> None:
    record = submission.records[0]
    try:
        if record := record or submission.settle()[0]:
            (outcome,) = control.act(session, Action.DELETE, Selection([record]))
            if not outcome.ok:
                raise Error(outcome.message)
            printer.say(f"job {record.native_id} {'is cancelled' if outcome.outcome == Effect.DONE else 'had ended'}")
    except (Error, KeyboardInterrupt) as error:
        job, verb = (f"job {record.native_id}", f"delete {record.native_id}") if record else ("the job", "ls")
        printer.say(
            f"{job} may still run, as it could not be cancelled: {str(error) or 'interrupted'}. Try `psij-ext {verb}`."
        )


def _fetch(session: Session, options: Run, record: Record, names: list[str], folder: str) -> bool:
    """Brings what there is, as a job that failed may have made only some of it."""
    try:
        files = JobFiles(session.workdir, [Part(record, names)])
        with printer.Progress(options) as progress:
            files.copy_to(folder, progress.transfer)
        files.require_all()
        files.require_none_kept_out()
    except Error as error:
        printer.say(f"{error}. {error.advice} The job has ended: `psij-ext fetch --id {record.native_id}` tries again.")
        return False
    return True


def _exit_code(record: Record, options: Run) -> int:
    if record.current_state == State.COMPLETED:
        return 0
    if record.cause != Cause.EXIT or not options.quiet:
        printer.say(f"job {record.native_id} is {record.current_state}: {record.reason}")
    return record.exit_code or 1


class Run(Sending):
    about = "run one command as a job, show its output, and exit with its code"
    examples = (
        "psij-ext run -t 10m -- python3 plot.py",
        "psij-ext run --send plot.py --fetch plot.png -- python3 plot.py",
    )
    exit_codes = "the job's own; 1 if it has none; else as for submit."
    formats = ()
    keys = Keys.WRITING

    fetch: list[str] | None = option(
        "--fetch", action="append", metavar="PATH", help="at the job's end, copy this from its directory"
    )
    to: str | None = option("--to", metavar="DIR", help="where that goes (.)")

    def run(self) -> int:
        session = self.open_session()
        requests = JobInput(self, session.settings, session).requests
        if len(requests) != 1:
            raise BadInput(f"run is for one job, and this is {len(requests)}: use `psij-ext submit --wait`")
        check_parents(session, self, parents_of(requests))
        if self.to == "-" or (self.to is not None and not self.fetch):
            raise BadInput("--to names the folder for --fetch")
        results, folder = names_to_fetch(self.fetch or ()), destination(self.to)
        submission = Submission(session, [requests[0]._replace(output_is_result=False)], self.token)
        with signals_as_interrupts():
            try:
                (record,) = send(submission, self)
                record = _follow(session, self, record)
            except (KeyboardInterrupt, BrokenPipeError) as cause:
                _cancel(session, submission)
                if isinstance(cause, BrokenPipeError):
                    printer.discard(sys.stdout)
                    return 128 + signal.SIGPIPE
                return 128 + signal_of(cause)
            is_fetched = not results or _fetch(session, self, record, results, folder)
        clear_old_files(session)
        return _exit_code(record, self) or (0 if is_fetched else 1)
