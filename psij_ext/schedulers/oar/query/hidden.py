"""The jobs that OAR 3 prints no record of, although it gives their state and events.

They are those that never had nodes, but have a stop time: one deleted while it waited, and a successor that has no
place in the scheduler's plan. Their records are put together from what else is known.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from psij_ext.core.errors import Unreadable
from psij_ext.core.text import chunks
from psij_ext.schedulers.oar.formats import parse
from psij_ext.schedulers.oar.formats.parse import Job
from psij_ext.schedulers.oar.tools import OarTools, job_command
from psij_ext.store.batch import StoredBatch, read_batches
from psij_ext.store.layout import RECEIPT, Workdir, marked_at

WHY_LEFT_OUT = "OAR 3 prints no record of some jobs that were deleted while they waited"
#: What OAR copies to a successor.
_INHERITED = (
    *("command", "initial_request", "name", "owner", "project", "queue", "launching_directory", "info_type"),
    *("submission_time", "array_id", "array_index"),
)
#: Batches that are sent at the same time may get their ids in any order.
_OLDER_BATCHES_TO_READ = 50


def jobs_and_hidden_ones(tools: OarTools, ids: Iterable[str]) -> dict[str, Job]:
    ids = list(ids)
    jobs = tools.jobs(ids)
    missing = [job_id for job_id in ids if job_id not in jobs]
    if missing and not is_from_oar_2(jobs) and not tools.is_version_2:
        jobs.update({job_id: {"id": int(job_id), "state": word} for job_id, word in tools.states(missing).items()})
    return jobs


def is_from_oar_2(full_records: dict[str, Job]) -> bool:
    """This spares a question about the version."""
    return any("events" in job for job in full_records.values())


def is_hidden(job: Job) -> bool:
    return "submission_time" not in job


def inherit(successor: Job, first: Job) -> None:
    successor.update({key: first[key] for key in _INHERITED if key in first})


def describe_own(workdir: Workdir, jobs: dict[str, Job]) -> None:
    """Fills in those that were submitted from this work directory."""
    left, older = dict(jobs), 0
    with suppress(Unreadable):  # the state does not depend on it
        marks = sorted(workdir.host.names(workdir.batches) if left else (), reverse=True)
        for some in chunks([f"{workdir.batches}/{mark}" for mark in marks], _OLDER_BATCHES_TO_READ):
            for batch in read_batches(workdir, some, RECEIPT).values():
                ids = batch.ids or []
                _describe(batch, {member: left.pop(job_id) for member, job_id in enumerate(ids) if job_id in left})
                older += bool(ids and left and (parse.integer(ids[-1]) or 0) < min(map(int, left)))
                if not left or older > _OLDER_BATCHES_TO_READ:
                    return


def _describe(batch: StoredBatch, members: dict[int, Job]) -> None:
    workdir, folder = batch.workdir, batch.folder
    for number, job in members.items():
        if member := batch.member(number):
            job.update(
                command=f"{job_command(f'{folder}/job-0.sh')} {number} {member['label']}",
                owner=workdir.host.identity.user,
                submission_time=marked_at(folder),
                queue=batch.queue_name,
                project=member["account"],
                walltime=member["duration"],
            )
