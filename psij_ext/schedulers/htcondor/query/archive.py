"""What the work directory knows of a job's end, when the schedd has forgotten it or not yet caught up."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from psij_ext.core.errors import Unreadable
from psij_ext.core.model import Origin, Record, State, iso_time, unanswered
from psij_ext.schedulers.htcondor.formats import ids
from psij_ext.store import label, manifest
from psij_ext.store.layout import Workdir, marked_at

if TYPE_CHECKING:
    from psij_ext.schedulers.htcondor.query.eventlog import JobEvents


def index_folder(workdir: Workdir) -> str:
    """It has a file for each cluster that psij-ext submitted, which names the batch's folder."""
    return f"{workdir.site_folder}/clusters"


def index_name(native_id: str) -> str:
    job, _, schedd = native_id.partition("@")
    return ids.join(ids.cluster_of(job), schedd)


def logged_events(workdir: Workdir, folder: str) -> dict[str, JobEvents]:
    from psij_ext.schedulers.htcondor.query import eventlog  # most look-ups never need it

    found: dict[str, JobEvents] = {}
    for name in (eventlog.FILE, eventlog.SPOOLED_FILE):
        if eventlog.read(workdir.host.read(f"{folder}/{name}") or b"", found):
            break
    return found


def logged_ends(workdir: Workdir, jobs: Iterable[str], schedd: str | None) -> dict[str, Record]:
    """The ended jobs of these jobs' clusters. A job is unanswered if its cluster's files cannot be read."""
    by_name: dict[str, list[str]] = {}
    for job in jobs:
        by_name.setdefault(index_name(ids.join(job, schedd)), []).append(job)
    ends = {}
    for name in _indexed(workdir, list(by_name)):
        try:
            if folder := workdir.read(f"{index_folder(workdir)}/{name}"):
                ends.update(batch_ends(workdir, folder, schedd))
        except Unreadable as error:
            ends.update((job, unanswered(ids.join(job, schedd), error)) for job in by_name[name])
    return ends


def _indexed(workdir: Workdir, names: list[str]) -> list[str]:
    """Those that may have a file. One call sorts out the rest."""
    try:
        sizes = workdir.host.sizes([f"{index_folder(workdir)}/{name}" for name in names])
    except Unreadable:
        return names
    return [name for name, size in zip(names, sizes) if size > 0]


def batch_ends(workdir: Workdir, folder: str, schedd: str | None, *, only_certain: bool = False) -> dict[str, Record]:
    stored, ends = manifest.read(workdir, folder), {}
    for job, events in logged_events(workdir, folder).items():
        member = manifest.member(stored, ids.proc_of(job))
        if not (member and events.ended) or (only_certain and events.doubtful):
            continue
        described = label.decode(member["label"])
        submitted = Record(
            ids.join(job, schedd),
            State.UNKNOWN,
            owner=workdir.owner_at(ids.join(job, schedd)),
            account=member["account"],
            queue_name=schedd,
            duration=member["duration"],
            submission_time=iso_time(marked_at(folder)),
            native=Origin(folder, ids.proc_of(job)).native_fields(),
            **(described.record_fields() if described else {}),
        )
        ends[job] = events.apply_to(submitted)
    return ends
