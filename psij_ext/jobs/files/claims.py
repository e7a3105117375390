"""Keeps a submit from changing the files that were sent for another job, in a directory that the two share."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

from psij_ext.core.errors import Code, Error, Refused
from psij_ext.core.model import Origin, Record
from psij_ext.core.text import excerpt
from psij_ext.jobs.query.answers import ask, require_answers
from psij_ext.schedulers.base.scheduler import Scheduler
from psij_ext.store.batch import read_batches
from psij_ext.store.directories import SentFiles, in_users_directories
from psij_ext.store.layout import MANIFEST, RECEIPT


class Claim(NamedTuple):
    #: The file's real path, and its stamp when it was sent.
    path: str
    stamp: list[int]
    #: A job that it was sent for, and that has not ended.
    job: Record

    def refusal(self) -> Error:
        error = Refused(
            f"{excerpt(self.path)} has other content for job {self.job.native_id}, which has not ended",
            code=Code.FILE_CONFLICT,
        )
        return error.advised("Wait for that job, or give each job a directory of its own; with none, it gets one.")


class Claims:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._workdir = scheduler.workdir
        self._sent = cache(lambda: in_users_directories(self._workdir))

    def on(self, paths: Collection[str]) -> Iterator[Claim]:
        for sent, directory, files in self._sent() if paths else ():
            if (shared := files.keys() & paths) and (job := self._unfinished(sent, directory)):
                yield from (Claim(path, files[path], job) for path in sorted(shared))

    def _unfinished(self, sent: SentFiles, directory: str) -> Record | None:
        """One that waits, if there is one."""
        workdir, known = self._workdir, []
        for folder, batch in read_batches(workdir, sent.batches(), MANIFEST, RECEIPT).items():
            if not batch.manifest:
                continue
            ids = batch.ids or self._scheduler.submitter().find(folder, batch.queue_name)
            here = {member for member, label in batch.labels.items() if label.directory == directory}
            known += [
                workdir.known_member(ids[member], Origin(folder, member))
                for member in range(len(ids))
                if any(one in here for one in (member, *batch.rows_of(member)))
            ]
        records = ask(self._scheduler.jobs, known, brief=True).records
        require_answers(records)
        return min((one for one in records if not one.ended), key=lambda one: one.is_started, default=None)
