"""Changes to PSI/J's Job objects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MethodType

from psij import Job, JobExecutor, JobState, JobStatus

from psij_ext.bridge import convert, futures, private
from psij_ext.bridge.callbacks import callbacks_of
from psij_ext.bridge.convert import JobInfo
from psij_ext.core import forks
from psij_ext.core.errors import BadInput
from psij_ext.core.log import warn
from psij_ext.core.model import Record, State
from psij_ext.jobs.follow.background import follow
from psij_ext.jobs.follow.track import Listener
from psij_ext.session import Session


def claim(jobs: Sequence[Job], executor: JobExecutor) -> None:
    """Binds all the jobs or none, so that two threads cannot both send one."""
    with forks.held_off:
        if len(set(jobs)) < len(jobs):
            raise BadInput("the same Job is given twice")
        for job in jobs:
            if job.status.state != JobState.NEW or job.executor is not None:
                raise BadInput("the job was submitted or attached already: make a new Job from its spec")
        for job in jobs:
            job.executor = executor


def info_of(job: Job, native_id: str) -> Record | None:
    record: Record | None = getattr(job, "current_info", None)
    return record if record and record.native_id == native_id else None


def known_record(job: Job, native_id: str) -> Record:
    """What tells this job from another with its id, as far as the Job has been told."""
    return info_of(job, native_id) or Record(native_id, State.UNKNOWN)


def set_info(job: Job, record: Record, asked_with: Record | None = None) -> None:
    """Answers can pass each other. `asked_with` is what the Job had when a caller began to ask."""
    with forks.held_off:
        known = known_record(job, record.native_id)
        has_moved_on = asked_with and known.current_state not in (asked_with.current_state, record.current_state)
        if not record.ended and (known.ended or has_moved_on):
            return
        if record.is_unanswered:
            record = known._replace(current_state=State.UNKNOWN, reason=record.reason)
        job.current_info = JobInfo.of(record)  # type: ignore[attr-defined]


def adopt(accepted: Mapping[Job, Record], session: Session) -> None:
    """Follows jobs that have just gone in. Their first callbacks run on this thread, once all are followed."""
    if not accepted:
        return
    for job, record in accepted.items():
        private.set_native_id(job, record.native_id)
    with callbacks_of(next(iter(accepted))).deferred(accepted) as gathered:
        try:
            for job, record in accepted.items():
                update(job, record)
            counts = {job: len(statuses) for job, statuses in gathered.items()}
        finally:
            follow(session, ((record, listener(job)) for job, record in accepted.items() if not record.ended))
        for job, count in counts.items():
            for _ in range(count):
                _call_back(job, gathered[job].pop(0))


def _call_back(job: Job, status: JobStatus) -> None:
    """On the caller's own thread, so Ctrl-C and sys.exit go through."""
    for callback in private.callbacks(job):
        try:
            callback(job, status)
        except Exception as error:
            warn(f"a callback for job {job.native_id} raised {error!r}")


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
    was_told = not before or (before.current_state == State.HELD and before.reason in (None, record.reason))
    if record.current_state == State.HELD and record.reason and not was_told:
        warn(f"job {record.native_id}: {record.reason}")
    for status in convert.statuses(record):
        callbacks_of(job).advance(job, status)
    if record.ended:
        futures.settle(job)
    else:
        # PSI/J has no state for a hold, and drops a repeated one.
        job.status.message = record.reason and str(record.reason)
