"""Lists and copies the files in a job's directory."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from psij_ext.core.errors import BadInput, Code, Error, Refused
from psij_ext.core.lazy import cached_property
from psij_ext.core.log import warn
from psij_ext.core.model import OUTPUT_WAITS, Record, epoch_of
from psij_ext.core.text import excerpt, some_of
from psij_ext.host.base import FILE, Item
from psij_ext.host.local import LocalHost
from psij_ext.inputs.specs.job_files import inner_path
from psij_ext.jobs.files import copying
from psij_ext.jobs.query.answers import require_answers
from psij_ext.store.batch import StoredBatch
from psij_ext.store.directories import SentFiles, forget_fetches
from psij_ext.store.layout import Workdir


def names_to_fetch(paths: Sequence[object]) -> list[str]:
    return list(dict.fromkeys(inner_path(path, "a path to fetch") for path in paths))


class JobFiles:
    """What is at and below some paths of one job's directory."""

    def __init__(
        self, workdir: Workdir, record: Record, paths: Sequence[object], *, only_to_list: bool = False
    ) -> None:
        names, host = names_to_fetch(paths), workdir.host
        require_answers([record])
        if not workdir.owns(record):
            # Anybody can submit a job that names one of this account's folders as its own.
            raise Refused(f"job {record.native_id} is not yours", code=Code.NOT_YOURS).advised(
                "Only its owner can fetch its files."
            )
        if OUTPUT_WAITS in record.native:
            raise Refused(f"job {record.native_id}: {record.reason}", code=Code.NOT_ENDED).advised(
                "Run `psij-ext wait` on it first."
            )
        if not (record.directory and record.directory.startswith("/")):
            raise Refused(f"the directory of job {record.native_id} is not known")
        self._record, self._directory = record, record.directory
        self._workdir, self._host = workdir, host
        #: What the job made or changed, and a newer file of this machine has kept out.
        self._kept_out: list[str] = []
        wanted = copying.wanted_in(self._host, record.directory, names)
        self._tree, self._missing = copying.collect(self._host, wanted, skip_bad_links=only_to_list)

    def require_all(self) -> None:
        if not self._missing:
            return
        job = self._record
        absent = "is not there" if "." in self._missing else f"has no {some_of([*map(excerpt, self._missing)])}"
        error = Refused(f"the directory {job.directory} of job {job.native_id} {absent}", code=Code.NO_SUCH_FILE)
        if self._is_cleared():
            raise Refused(f"{error}: files of the job have been cleared", code=Code.CLEARED).advised(
                "What was sent or fetched goes after keep_days, and the rest with `clean` or after keep_results_days."
            )
        raise error.advised(
            "`psij-ext fetch --list` shows what it has. With file transfer, files come back at the job's end."
        )

    def _is_cleared(self) -> bool:
        origin = self._record.origin
        if not (origin and self._directory.startswith(f"{self._workdir.of_batch(origin.batch).directories}/")):
            return False
        return StoredBatch(self._workdir, origin.batch).has_cleared(origin.member)

    def require_none_kept_out(self) -> None:
        if self._kept_out:
            names = some_of([*map(excerpt, self._kept_out)])
            raise Refused(
                f"the job made or changed {names}, but your own copy is newer, and stays", code=Code.FILE_CONFLICT
            ).advised("Fetch into another folder with --to, or replace yours with `psij-ext fetch --force`.")

    def rows(self) -> list[dict[str, Any]]:
        return [{"path": name, "size": entry.size} for name, entry in self._tree.items() if entry.kind == FILE]

    def _items(self, tree: copying.Tree, progress: copying.Progress | None) -> Iterator[Item]:
        for item in copying.Meter(copying.size_of(tree), progress).counted(copying.items(self._host, tree)):
            self._tree[item.name] = tree[item.name]._replace(size=item.size)  # a running job's file may have grown
            yield item

    def content(self, progress: copying.Progress | None = None) -> Iterator[bytes]:
        if [entry.kind for entry in self._tree.values()] != [FILE]:
            raise BadInput("--to - takes one file, and no folder")
        for item in self._items(self._tree, progress):
            yield from item.content

    def copy_to(self, folder: str, progress: copying.Progress | None = None, *, force: bool = False) -> None:
        """Into a folder of this machine, which is made if it is missing. A newer file there stays, unless forced."""
        here, folder = LocalHost(), os.path.abspath(folder)
        present = copying.check_room(here, folder, {name: entry.kind for name, entry in self._tree.items()})
        in_place = copying.in_place(self._host, self._tree, here, folder, present)
        if not force:
            self._spare(
                [n for n, own in present.items() if n not in in_place and own.modified > self._tree[n].modified]
            )
        here.make_folders([folder])
        if to_copy := {name: entry for name, entry in self._tree.items() if name not in in_place}:
            forget_fetches(self._workdir, {name: own.stamp for name, own in present.items() if name in to_copy})
            here.receive(folder, self._items(to_copy, progress))
            with suppress(Error):  # they then count as results still
                self._note_fetched(to_copy, folder)

    def _spare(self, names: Sequence[str]) -> None:
        self._kept_out = self._jobs_own(names) if names else []
        if others := sorted(set(names) - set(self._kept_out)):
            warn(f"your newer {some_of([*map(excerpt, others)])} stays, and the job did not change its own")
        for name in names:
            del self._tree[name]

    @cached_property
    def _sent(self) -> SentFiles | None:
        return SentFiles.of_batch(self._workdir, self._record.batch) if self._record.batch else None

    def _jobs_own(self, names: Sequence[str]) -> list[str]:
        """Those that the job made or changed. In a directory that has other files too, only their times tell."""
        tree, sent = self._tree, self._sent
        if sent and (as_sent := sent.in_private_folders().get(self._directory)) is not None:
            return [name for name in names if as_sent.get(name) != tree[name].stamp]
        as_sent, job = sent.in_all_directories() if sent else {}, self._record
        if not (job.dispatch_time or job.start_count):
            return []
        begun = epoch_of(job.dispatch_time if (job.start_count or 1) == 1 else job.submission_time) * 10**9
        changed = [name for name in names if as_sent.get(tree[name].path) != tree[name].stamp]
        return [name for name in changed if tree[name].modified >= begun or tree[name].path in as_sent]

    def _note_fetched(self, tree: copying.Tree, folder: str) -> None:
        """Clean-up may take them from a private folder, now that there is another copy."""
        sent, batch = self._sent, self._record.batch
        if not (sent and batch and sent.is_private(self._directory)) or folder.startswith(f"{sent.root}/"):
            return
        sent.note_fetched(self._directory, {name: entry.stamp for name, entry in tree.items() if entry.kind == FILE})
        if (kept := (stored := StoredBatch(self._workdir, batch)).retention) and kept.is_trimmed:
            stored.write_retention(kept._replace(next_look=0))
