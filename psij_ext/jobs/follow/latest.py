"""Which jobs a name stands for, when somebody waits for it. Names come again, and the old bearers must not answer."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial

from psij_ext.core.model import Record, epoch_of
from psij_ext.jobs.query.answers import Found
from psij_ext.jobs.query.details import has_manifest
from psij_ext.jobs.query.find import Purpose, find
from psij_ext.jobs.query.selection import Selection
from psij_ext.schedulers.base.scheduler import Scheduler
from psij_ext.session import Session
from psij_ext.store.batch import read_batches, successors_in
from psij_ext.store.layout import MANIFEST, Workdir, marked_at

_DAY = 86400


def latest_submits(session: Session, selection: Selection) -> Found:
    """The submits that have an unfinished job of that name; or else the latest one, for each name that fits."""
    scheduler, now = session.scheduler, session.clock.epoch()
    search = partial(find, session, purpose=Purpose.FOLLOW)
    unfinished = search(selection).records
    since = int(min([now - _DAY, *(epoch_of(record.submission_time) or now for record in unfinished)]))
    with_ended = selection._replace(with_ended=True)
    # Reading all of the history is slow. A pattern may fit a name that was last used long ago.
    is_pattern = any(sign in (selection.name or "") for sign in "*?[")
    records = search(with_ended._replace(since=since)).records if unfinished or not is_pattern else []
    if not records:
        records = search(with_ended).records
    elif (begun := _first_submitted(scheduler.workdir, records)) < since:
        records = search(with_ended._replace(since=begun)).records
    submit_of = _submits(scheduler, records)
    live = {record.native_id for record in (*unfinished, *records) if not record.ended}
    if live:
        chosen = {submit_of[record.native_id] for record in records if record.native_id in live}
    else:
        answered = (record for record in records if not record.is_unanswered)
        chosen = set({r.name: submit_of[r.native_id] for r in sorted(answered, key=scheduler.jobs.place)}.values())
    return Found.of(record for record in records if submit_of[record.native_id] in chosen)


def _first_submitted(workdir: Workdir, records: Sequence[Record]) -> int:
    """Of these jobs and of those whose places they took. No sibling of theirs can have ended before."""
    folders = [f"{workdir.batches}/{mark}" for mark in workdir.host.names(workdir.batches)]
    before = {new.origin: old for old, new in successors_in(workdir, folders).items()}
    times = []
    for record in records:
        origin = record.origin
        while origin in before:
            origin = before.pop(origin)
        times += [epoch_of(record.submission_time), origin and marked_at(origin.batch)]
    return min(filter(None, times), default=0)


def _submits(scheduler: Scheduler, records: Sequence[Record]) -> dict[str, Hashable]:
    """By id. A job that was sent again belongs to the submit of the job whose place it took."""
    workdir = scheduler.workdir
    batches = read_batches(workdir, (origin.batch for origin in map(workdir.own_origin, records) if origin), MANIFEST)
    ledgers = {folder: batch.ledger_name for folder, batch in batches.items() if has_manifest(batch)}
    predecessors = {record.resent_as: record for record in records if record.resent_as}

    def submit_of(record: Record) -> Hashable:
        for _ in predecessors:  # bounded, as ids that came again could form a circle
            if record.native_id not in predecessors:
                break
            record = predecessors[record.native_id]
        return (workdir.owns(record) and ledgers.get(record.batch or "")) or record.batch or record.submission_time

    return {record.native_id: submit_of(record) for record in records}
