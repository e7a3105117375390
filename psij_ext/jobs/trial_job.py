"""`doctor --test-job`: one small job, from its submit to its output."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Error
from psij_ext.core.model import Record, State
from psij_ext.inputs.specs.spec import read_spec
from psij_ext.jobs.checks import row
from psij_ext.jobs.session import Session
from psij_ext.jobs.submit.submission import Submission

_CHECK = "test job"
_NAME = "psij-ext-doctor"
_SECONDS_TO_LEAVE = 60
_UNREADABLE_WRAPPER = (126, 127)


class TrialJob:
    def __init__(self, session: Session, clock: Clock) -> None:
        self._session = session
        self._clock = clock

    def run(self, timeout: float) -> dict[str, Any]:
        """Gives its row. However this is left, the job is taken out of the queue."""
        word = os.urandom(4).hex()
        spec = {"name": _NAME, "script": f"echo {word}", "attributes": {"duration": 120}}
        try:
            request = read_spec(spec, self._session.settings)._replace(output_is_result=False)
            submission = self._session.submission([request])
        except Error as error:
            return row(_CHECK, error, "Correct the setting that it names.")
        try:
            (record,) = submission.send()
            result = self._judge(self._await_end(record, timeout), word, timeout)
        except Error as error:
            result = row(_CHECK, error, "Put what the site demands of every job in additional_attributes.")
        finally:
            left = self._remove(submission)
        return row(_CHECK, f"{result['detail']} {left}", "Delete that job.") if left else result

    def _await_end(self, record: Record, timeout: float) -> Record:
        started = self._clock.monotonic()
        while not record.ended and (waited := self._clock.monotonic() - started) < timeout:
            self._clock.sleep(min(0.5 + waited / 10, timeout - waited))
            with suppress(Error):  # an outage that lasts shows as a job that does not run
                answer = self._session.find_again([record])[0]
                record = answer if answer and not answer.is_unanswered else record
        return record

    def _judge(self, record: Record, word: str, timeout: float) -> dict[str, Any]:
        job = f"job {record.native_id}"
        if not record.ended:
            reasons = [record.reason.rstrip(".")] if record.reason else []
            with suppress(Error):
                reasons += self._session.why_waiting(record) if record.current_state == State.QUEUED else []
            why = "; ".join(reasons) or "the scheduler gives no reason"
            remedy = "Mend that cause. If the cluster is only busy, give the job longer with --timeout."
            return row(_CHECK, f"{job} was still {record.current_state} after {timeout:g} s: {why}.", remedy)
        if record.current_state != State.COMPLETED:
            remedy = f"See `psij-ext logs --id {record.native_id}`, and docs/sites.md for settings that sites need."
            if record.exit_code in _UNREADABLE_WRAPPER:
                remedy = "The node cannot read the work directory: move it, or on HTCondor set file_transfer = yes."
            return row(_CHECK, f"{job} ended {record.current_state}: {record.reason}", remedy)
        if not self._has_printed(record, word):
            remedy = "Set work_directory to a folder that the nodes write to, and that this machine sees."
            return row(_CHECK, f"{job} completed, but its output is not in {record.stdout_path}.", remedy)
        return row(_CHECK, f"{job} ran, and its output came back.")

    def _has_printed(self, record: Record, word: str) -> bool:
        deadline = self._clock.monotonic() + self._session.settings.command_timeout
        while word not in (self._session.logs(record, 10, {})["stdout"] or ""):
            if self._clock.monotonic() > deadline:
                return False
            self._clock.sleep(1)  # a shared disk can be slow to show a new file
        return True

    def _remove(self, submission: Submission) -> str | None:
        """Says so if the job may be left in the queue."""
        if not (record := submission.records[0]):
            return f"A job named {_NAME} may have gone in." if submission.is_in_doubt else None
        with suppress(Error):
            (outcome,) = self._session.act("delete", self._session.known_targets([record]))
            if outcome.outcome == "finished" or self._await_end(record, _SECONDS_TO_LEAVE).ended:
                return None
        return f"Job {record.native_id} could not be removed."
