"""Gets jobs into the scheduler exactly once, through outages and Ctrl-C, and takes them out again."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from psij import InvalidJobException, Job

from psij_ext import HTCondorExecutor, OARExecutor, SubmitError

FIRST_PAUSE = 1.0
LONGEST_PAUSE = 30.0


def _by_request(jobs: Sequence[Job]) -> list[list[Job]]:
    alike: dict[str, list[Job]] = {}
    for job in jobs:
        assert job.spec
        alike.setdefault(repr([vars(job.spec.resources), vars(job.spec.attributes)]), []).append(job)
    return list(alike.values())


class Submitter:
    def __init__(self, executor: HTCondorExecutor | OARExecutor, warn: Callable[[str], None]) -> None:
        self._executor = executor
        self._warn = warn
        self._jobs: list[Job] = []
        self._stopping = threading.Event()
        self._is_in_doubt = False
        # Ctrl-C interrupts only the main thread, so a submit on this one ends with ids that can be cancelled.
        self._thread = ThreadPoolExecutor(1, "psij-submit")

    def submit(self, jobs: Sequence[Job]) -> dict[Job, str]:
        """Waits out an outage. Gives the jobs that were refused, each with the reason."""
        self._jobs = [*(job for job in self._jobs if not job.status.final), *jobs]
        return self._thread.submit(self._submit_acceptable, jobs).result()

    def _submit_acceptable(self, jobs: Sequence[Job]) -> dict[Job, str]:
        refusal = self._submit_patiently(jobs)
        if refusal is None:
            return {}
        left = [job for job in jobs if not job.native_id]
        requests = _by_request(left)
        if len(requests) == 1:
            return dict.fromkeys(left, refusal)
        # One rule's bad request must not fail the jobs that were only ready at the same time.
        return {job: reason for alike in requests for job, reason in self._submit_acceptable(alike).items()}

    def _submit_patiently(self, jobs: Sequence[Job]) -> str | None:
        pause = FIRST_PAUSE
        while not self._stopping.is_set():
            try:
                self._is_in_doubt = False
                self._executor.submit_many(jobs)  # the same list again cannot double a job
                return None
            except SubmitError as error:
                self._is_in_doubt = error.kind == "uncertain"
                if not (error.transient or self._is_in_doubt):
                    return str(error)
                if pause == FIRST_PAUSE:
                    self._warn(f"The scheduler does not answer, so the submit is repeated until it does: {error}")
            except InvalidJobException as error:
                return str(error)
            self._stopping.wait(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
        return None

    def cancel_all(self) -> bool:
        """Says whether it is sure that no job is left."""
        self._stopping.set()
        self._thread.shutdown()
        unfinished = [job for job in self._jobs if job.native_id and not job.status.final]
        try:
            outcomes = self._executor.cancel_many(unfinished) if unfinished else []
        except SubmitError as error:
            self._warn(f"The jobs could not be cancelled: {error}")
            return False
        return not self._is_in_doubt and all(outcome.ok for outcome in outcomes)
