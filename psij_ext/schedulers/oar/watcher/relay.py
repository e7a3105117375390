"""A watcher that runs inside an OAR job ends with that job. So it books a small job that takes over from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Error, Refused, Unreachable
from psij_ext.core.model import Action
from psij_ext.core.request import Request
from psij_ext.schedulers.oar.formats import parse
from psij_ext.schedulers.oar.submit import render
from psij_ext.schedulers.oar.tools import OarsubCall, OarTools, job_command

#: Every site has this level, and even a queue for trials allows this time. The relay books the next in its turn.
_SIZE = "/resource_id=1,walltime=0:30:0"
_RETRY_PAUSE = 30


class Relay:
    def __init__(
        self, tools: OarTools, program: str, environment: Mapping[str, str], clock: Clock, arguments: Sequence[str]
    ) -> None:
        self._tools = tools
        self._program = program
        self._clock = clock
        self._predecessor = arguments[0] if arguments else None
        # People also set OAR_JOB_ID by hand, for oarsh.
        job = environment.get("OAR_JOB_ID", "") if "OAR_NODEFILE" in environment else ""
        #: Empty on a front end.
        self.own_job = job if job.isdecimal() else ""
        self._booked: str | None = None
        self._next_try = 0.0

    def is_needless(self, holders_job: str) -> bool:
        """Whether this is a relay whose watcher has left, or has been replaced already."""
        return self._predecessor is not None and holders_job not in (self._predecessor, self.own_job)

    def book(self) -> bool:
        """Says whether it has done so just now."""
        if not self.own_job or self._booked is not None or self._clock.monotonic() < self._next_try:
            return False
        self._next_try = self._clock.monotonic() + _RETRY_PAUSE
        job = self._tools.jobs([self.own_job]).get(self.own_job)
        if not job:
            raise Unreachable(f"it runs in job {self.own_job}, of which OAR says nothing")
        if parse.is_over(job):
            self._booked = ""  # this process has outlived it
            return False
        options = render.billing(Request(account=job.get("project"), queue_name=job.get("queue")))
        # On OAR 3, -a waits for ever after an exit code but 0, which only a relay is sure not to have.
        if self._tools.is_version_2 or self._predecessor:
            options += ["-a", self.own_job]
        command = f"{job_command(self._program)} run {self.own_job}"
        call = OarsubCall(parse.WATCHER_NAME, [*options, "-l", _SIZE], command, is_unattended=True)
        try:
            self._booked = self._tools.submit(call).ids[0]
        except Error as error:
            raise Refused(f"it will end with job {self.own_job}, and could book no job to go on in: {error}") from None
        return True

    def call_off(self, unless: str = "") -> None:
        """`unless` is the job that has taken over."""
        if self._booked and self._booked != unless:
            with suppress(Error):  # it would start, and leave at once
                self._tools.request(Action.DELETE, [self._booked])
        self._booked = ""
