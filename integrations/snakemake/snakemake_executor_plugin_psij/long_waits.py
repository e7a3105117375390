"""Says why a rule's jobs wait, as one that no node fits would otherwise wait for ever in silence."""

import time
from collections.abc import Callable
from contextlib import suppress

from psij import Job, JobState

from psij_ext import HTCondorExecutor, OARExecutor, SubmitError

SECONDS = 30


class LongWaits:
    def __init__(self, executor: HTCondorExecutor | OARExecutor, say: Callable[[str], None]) -> None:
        self._executor = executor
        self._say = say
        self._told: set[str] = set()
        self._next_query = 0.0

    def look_at(self, job: Job, rule: str) -> None:
        """Each rule is explained once, as that takes queries."""
        status, now = job.status, time.time()
        if status.state != JobState.QUEUED or rule in self._told or now < max(status.time + SECONDS, self._next_query):
            return
        self._next_query = now + SECONDS  # if the scheduler is down
        with suppress(SubmitError):
            if reason := self._executor.explain(job):
                self._say(f"Job {job.native_id} of {rule} still waits: {reason}")
                self._told.add(rule)
                self._next_query = 0
