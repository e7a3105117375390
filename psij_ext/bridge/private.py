"""PSI/J's private names, which are used here and nowhere else."""

from __future__ import annotations

from typing import Callable

from psij import Job, JobStatus


def set_native_id(job: Job, native_id: str) -> None:
    job._native_id = native_id


def has_callbacks(job: Job) -> bool:
    return bool(job._cb or (job.executor and job.executor._cb))


def callbacks(job: Job) -> list[Callable[[Job, JobStatus], None]]:
    """The job's own first, as in PSI/J."""
    return [callback.job_status_changed for callback in (job._cb, job.executor and job.executor._cb) if callback]


def set_status(job: Job, status: JobStatus) -> None:
    """As the public setter does, but with no callback."""
    with job._status_cv:
        if status.state.is_greater_than(job._status.state):
            job._status = status
            job._status_cv.notify_all()
