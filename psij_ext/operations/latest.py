"""Which jobs a name stands for, when somebody waits for it. Names come again, and the old bearers must not answer."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Callable

from psij_ext.model import RESENT_AS, Record, epoch_of
from psij_ext.operations.find import Found, Selection, read_or_warn
from psij_ext.schedulers.base import Scheduler
from psij_ext.workdir import manifest

_DAY = 86400


def latest_submits(scheduler: Scheduler, selection: Selection, find: Callable[[Selection], Found], now: float) -> Found:
    """The submits that have an unfinished job of that name; or else the latest one, for each name that fits."""
    unfinished = find(selection).records
    since = int(min([now - _DAY, *(epoch_of(record.submission_time) or now for record in unfinished)]))
    with_ended = selection._replace(with_ended=True)
    # All of the history is read only if the last day has nothing.
    records = find(with_ended._replace(since=since)).records or find(with_ended).records
    submit_of = _submits(scheduler, records)
    live = {record.native_id for record in (*unfinished, *records) if not record.ended}
    if live:
        chosen = {submit_of[record.native_id] for record in records if record.native_id in live}
    else:
        answered = (record for record in records if not record.is_unanswered)
        chosen = set({r.name: submit_of[r.native_id] for r in sorted(answered, key=scheduler.jobs.place)}.values())
    return Found([record for record in records if submit_of[record.native_id] in chosen], [])


def _submits(scheduler: Scheduler, records: Sequence[Record]) -> dict[str, Hashable]:
    """By id. A job that was sent again belongs to the submit of the job whose place it took."""
    workdir = scheduler.workdir
    stored = cache(lambda batch: read_or_warn(lambda folder: manifest.read(workdir, folder), batch))
    predecessors = {record.native[RESENT_AS]: record for record in records if RESENT_AS in record.native}

    def submit_of(record: Record) -> Hashable:
        for _ in predecessors:  # bounded, as ids that came again could form a circle
            if record.native_id not in predecessors:
                break
            record = predecessors[record.native_id]
        if (origin := workdir.own_origin(record)) and (own := stored(origin.batch)):
            return own["token"]
        return record.batch or record.submission_time

    return {record.native_id: submit_of(record) for record in records}
