"""The verb run."""

from __future__ import annotations

import signal
import sys
from argparse import Namespace

from psij_ext.cli import follow, output
from psij_ext.cli.job_input import JobInput
from psij_ext.cli.signals import Signalled, signals_as_interrupts
from psij_ext.cli.submit import clear_old_files
from psij_ext.errors import BadInput, Error, Refused
from psij_ext.model import Cause, Record, State
from psij_ext.operations.session import Session
from psij_ext.operations.submit import Submission


def _write(stream: str, piece: bytes) -> None:
    target = sys.stdout if stream == "stdout" else sys.stderr
    target.buffer.write(piece)
    target.flush()


def _follow(session: Session, options: Namespace, record: Record) -> Record:
    try:
        return follow.until_ended(session, options, record, _write, None)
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
            (outcome,) = session.act("delete", session.known_targets([record]))
            if not outcome.ok:
                raise Error(outcome.message)
            output.say(f"job {record.native_id} {'is cancelled' if outcome.outcome == 'done' else 'had ended'}")
    except (Error, KeyboardInterrupt) as error:
        job, verb = (f"job {record.native_id}", f"delete {record.native_id}") if record else ("the job", "ls")
        output.say(
            f"{job} may still run, as it could not be cancelled: {str(error) or 'interrupted'}. Try `psij-ext {verb}`."
        )


def _exit_code(record: Record, options: Namespace) -> int:
    if record.current_state == State.COMPLETED:
        return 0
    if record.cause != Cause.EXIT or not options.quiet:
        output.say(f"job {record.native_id} is {record.current_state}: {record.reason}")
    return record.exit_code or 1


def run(session: Session, options: Namespace) -> int:
    requests = JobInput(options, session.settings).requests
    if len(requests) != 1:
        raise BadInput(f"run is for one job, and this is {len(requests)}: use `psij-ext submit --wait`")
    submission = session.submission(requests, options.token)
    with signals_as_interrupts():
        try:
            (record,) = submission.send()
            record = _follow(session, options, record)
        except (KeyboardInterrupt, BrokenPipeError) as cause:
            _cancel(session, submission)
            if isinstance(cause, BrokenPipeError):
                output.discard(sys.stdout)
                return 128 + signal.SIGPIPE
            return 128 + int(cause.args[0] if isinstance(cause, Signalled) else signal.SIGINT)
    clear_old_files(session)
    return _exit_code(record, options)
