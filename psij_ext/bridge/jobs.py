"""Changes to PSI/J's Job objects. The private names that we need are used here and nowhere else."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from types import MethodType

from psij import Job, JobExecutor, JobState

from psij_ext.bridge import convert
from psij_ext.errors import BadInput
from psij_ext.log import warn
from psij_ext.model import Record, State
from psij_ext.operations.track import Listener

_claiming = threading.Lock()
os.register_at_fork(before=_claiming.acquire, after_in_parent=_claiming.release, after_in_child=_claiming.release)


def claim(jobs: Sequence[Job], executor: JobExecutor) -> None:
    """Binds all the jobs or none, so that two threads cannot both send one."""
    with _claiming:
        if len(set(jobs)) < len(jobs):
            raise BadInput("the same Job is given twice")
        for job in jobs:
            if job.status.state != JobState.NEW or job.executor is not None:
                raise BadInput("the job was submitted or attached already: make a new Job from its spec")
        for job in jobs:
            job.executor = executor


def set_native_id(job: Job, native_id: str) -> None:
    job._native_id = native_id


def set_info(job: Job, record: Record) -> None:
    job.current_info = record  # type: ignore[attr-defined]


def listener(job: Job) -> Listener:
    return MethodType(update, job)  # a third of the size of a partial


def update(job: Job, record: Record) -> None:
    """Only the tracker's thread calls this once a job is followed, so no final state is overwritten."""
    if job.status.final:
        return
    before: Record | None = getattr(job, "current_info", None)
    if before and record.arguments is None:  # the scheduler never saw these
        record = record._replace(
            arguments=before.arguments, stdout_path=before.stdout_path, stderr_path=before.stderr_path
        )
    set_info(job, record)
    if record.current_state == State.HELD and record.reason and before and before.current_state != State.HELD:
        warn(f"job {record.native_id}: {record.reason}")
    for status in convert.statuses(record):
        job.status = status
    if not record.ended:
        job.status.message = record.reason  # PSI/J has no state for a hold, and drops a repeated one
