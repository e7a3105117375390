"""What the work directory knows of a job's end, when the schedd has forgotten it or not yet caught up."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from psij_ext.model import Record, State, iso_time
from psij_ext.schedulers.htcondor import ids
from psij_ext.workdir import label
from psij_ext.workdir.layout import MANIFEST, Store, marked_at

if TYPE_CHECKING:
    from psij_ext.schedulers.htcondor.eventlog import Story


def index_folder(store: Store) -> str:
    """It has a file for each of our clusters, which names the batch's folder."""
    return f"{store.site}/clusters"


def index_name(native_id: str) -> str:
    job, _, schedd = native_id.partition("@")
    return ids.join(ids.cluster_of(job), schedd)


def stories(store: Store, folder: str) -> dict[str, Story]:
    from psij_ext.schedulers.htcondor import eventlog

    found: dict[str, Story] = {}
    for name in (eventlog.FILE, eventlog.SPOOLED_FILE):
        if eventlog.read(store.host.read(f"{folder}/{name}") or b"", found):
            break
    return found


def logged_ends(store: Store, jobs: Iterable[str], schedd: str | None) -> dict[str, Record]:
    """The ended jobs of these jobs' clusters."""
    names = sorted({index_name(ids.join(job, schedd)) for job in jobs})
    paths = [f"{index_folder(store)}/{name}" for name in names]
    ends = {}
    for path, size in zip(paths, store.host.sizes(paths)):
        folder = store.read(path) if size > 0 else None
        manifest = store.read_json(f"{folder}/{MANIFEST}") if folder else None
        if not (folder and manifest):
            continue
        for job, story in stories(store, folder).items():
            member = int(job.partition(".")[2])
            if story.ended and member < len(manifest["jobs"]):
                details = manifest["jobs"][member]
                described = label.decode(details["label"])
                submitted = Record(
                    ids.join(job, schedd),
                    State.UNKNOWN,
                    owner=store.host.identity.user,
                    account=details["account"],
                    queue_name=schedd,
                    duration=details["duration"],
                    submission_time=iso_time(marked_at(os.path.basename(folder))),
                    native={"psij_batch": folder, "psij_member": member},
                    **(described.record_fields() if described else {}),
                )
                ends[job] = story.told_of(submitted)
    return ends
