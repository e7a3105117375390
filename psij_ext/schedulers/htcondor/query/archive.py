"""What the work directory knows of a job's end, when the schedd has forgotten it or not yet caught up."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING

from psij_ext.core.errors import Unreadable
from psij_ext.core.model import Record, unanswered
from psij_ext.schedulers.htcondor.formats import ids
from psij_ext.store.batch import Files, StoredBatch, stream_batches
from psij_ext.store.layout import MANIFEST, Workdir

if TYPE_CHECKING:
    from psij_ext.schedulers.htcondor.query.eventlog import JobEvents

# In a batch's folder.
LOG = "events.log"
#: A spooled job's log arrives among its output, so it must not be taken as word of its end.
SPOOLED_LOG = "spooled-events.log"


def index_folder(workdir: Workdir) -> str:
    """It has a file for each cluster that psij-ext submitted, which names the batch's folder."""
    return f"{workdir.site_folder}/clusters"


def index_name(native_id: str) -> str:
    job, _, schedd = native_id.partition("@")
    return ids.join(ids.cluster_of(job), schedd)


def read_with_logs(workdir: Workdir, folders: Collection[str]) -> Iterator[StoredBatch]:
    return stream_batches(workdir, folders, MANIFEST, LOG, SPOOLED_LOG)


def logged_events(batch: StoredBatch) -> dict[str, JobEvents]:
    from psij_ext.schedulers.htcondor.query import eventlog  # most look-ups never need it

    found: dict[str, JobEvents] = {}
    for name in (LOG, SPOOLED_LOG):
        if eventlog.read(batch.content(name), found):
            break
    return found


def logged_ends(workdir: Workdir, jobs: Iterable[str], schedd: str | None) -> dict[str, Record]:
    """The ended jobs of these jobs' clusters. A job is unanswered if its cluster's files cannot be read."""
    by_entry: dict[str, list[str]] = {}
    for job in jobs:
        by_entry.setdefault(f"{index_folder(workdir)}/{index_name(ids.join(job, schedd))}", []).append(job)
    index = Files(workdir.host, list(by_entry))
    ends: dict[str, Record] = {}
    by_folder: dict[str, list[str]] = {}
    for entry, own in by_entry.items():
        try:
            if folder := os.fsdecode(index[entry]):
                by_folder.setdefault(folder, []).extend(own)
        except Unreadable as error:
            ends.update((job, unanswered(ids.join(job, schedd), error)) for job in own)
    for batch in read_with_logs(workdir, by_folder):
        try:
            ends.update(batch_ends(batch, schedd))
        except Unreadable as error:
            ends.update((job, unanswered(ids.join(job, schedd), error)) for job in by_folder[batch.folder])
    return ends


def batch_ends(batch: StoredBatch, schedd: str | None, *, only_certain: bool = False) -> dict[str, Record]:
    ends = {}
    for job, events in logged_events(batch).items():
        is_sure = events.ended and not (only_certain and events.doubtful)
        if is_sure and (submitted := batch.record(ids.proc_of(job), ids.join(job, schedd))):
            ends[job] = events.apply_to(submitted._replace(queue_name=schedd))
    return ends
