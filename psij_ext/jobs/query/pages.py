"""One page of a listing. A job's place in the order never changes, so no page depends on what has arrived since."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Callable

from psij_ext.core.errors import UNKNOWN_ID, Code, Refused
from psij_ext.core.model import Record
from psij_ext.core.text import chunks
from psij_ext.jobs.query.identity import require_answers
from psij_ext.jobs.query.listing import Listing, is_between
from psij_ext.jobs.query.selection import Found, Selection, select
from psij_ext.schedulers.base import Jobs, Place, Scheduler

#: Details cost a call for each batch, however few of its jobs are asked about.
_FEWEST_IN_DETAIL = 20


def _start(jobs: Jobs, selection: Selection) -> Place | None:
    if selection.before is None:
        return None
    records = select(jobs, selection._replace(ids=[selection.before])).records
    if not records:
        raise Refused(f"--before: {UNKNOWN_ID}: {selection.before}", code=Code.UNKNOWN_ID).advised(
            "Begin again with the first page."
        )
    return min(map(jobs.place, records))


def page(scheduler: Scheduler, selection: Selection, completed: Callable[[list[Record]], list[Record]]) -> Found:
    """`completed` adds what the work directory knows, and leaves out the jobs that are then not selected."""
    jobs = scheduler.jobs
    before = _start(jobs, selection)
    steps: Iterable[list[Record]]
    if selection.ids is None and selection.with_ended:
        # Not from the logs, whose times of submission can differ from the scheduler's by a second.
        listing = Listing(scheduler, selection, from_logs=False)
        steps, unknown_ids = listing.in_steps(before), listing.unknown_ids  # which grows with the steps
    else:
        records, unknown_ids = select(jobs, selection)
        steps = [[record for record in records if record.is_unanswered or is_between(None, jobs.place(record), before)]]
    rows: list[Record] = []
    for records in steps:
        require_answers(records)  # such a job has no place, and a page that passed over it would lose it
        newest_first = sorted(records, key=jobs.place, reverse=True)
        for some in chunks(newest_first, max(_FEWEST_IN_DETAIL, selection.limit or len(records))):
            rows += completed(list(some))
            if selection.limit and len(rows) >= selection.limit:
                return Found(rows[: selection.limit], unknown_ids)
    return Found(rows, unknown_ids)
