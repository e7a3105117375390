"""Remembers submits that were cut short, so that sending the same Job objects again cannot double them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from psij import Job

from psij_ext.core.errors import BadInput
from psij_ext.jobs.submit.submission import Submission


class Unfinished(NamedTuple):
    submission: Submission
    job_ids: list[str]


_unfinished: WeakKeyDictionary[Job, Unfinished] = WeakKeyDictionary()


def earlier_try(jobs: Sequence[Job], token: str | None) -> Submission | None:
    """The submit that this one repeats. Raises BadInput if it would send a job that may be in under another token."""
    job_ids = [job.id for job in jobs]
    repeated = None
    for earlier in {id(entry): entry for job in jobs if (entry := _unfinished.get(job))}.values():
        if earlier.job_ids == job_ids and token in (None, earlier.submission.token):
            repeated = earlier.submission
        elif earlier.submission.is_in_doubt:
            raise BadInput("one of these jobs may have gone in: repeat that submit with the same list and no new token")
    return repeated


def note(jobs: Sequence[Job], submission: Submission | None) -> None:
    """None says that nothing is left of these jobs' submit to take up."""
    if submission:
        _unfinished.update(dict.fromkeys(jobs, Unfinished(submission, [job.id for job in jobs])))
    elif _unfinished:
        for job in jobs:
            _unfinished.pop(job, None)
