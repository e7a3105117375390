"""Lists and copies the files in the directories of jobs. Any number of jobs takes a few calls, and one stream."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from psij_ext.core.errors import BadInput, Code, Error, Refused, Unreadable
from psij_ext.core.lazy import cached_property
from psij_ext.core.log import warn
from psij_ext.core.model import OUTPUT_WAITS, Record, epoch_of
from psij_ext.core.text import excerpt, some_of
from psij_ext.host.base import FILE, Entry, Item
from psij_ext.host.local import LocalHost
from psij_ext.inputs.specs.job_files import fits
from psij_ext.jobs.files import copying
from psij_ext.jobs.files.parts import Part
from psij_ext.jobs.query.answers import require_answers
from psij_ext.store import directories
from psij_ext.store.batch import StoredBatch, read_batches
from psij_ext.store.directories import SentFiles, Stamps
from psij_ext.store.fetched_folders import note_fetched_folders
from psij_ext.store.layout import RETENTION, Workdir

_LARGE_FILE_BYTES = 2**20
#: The start of the names of our own files in a private folder. A copy of one is of no use to a later run.
_OURS = ".psij-ext-"


class _Source(NamedTuple):
    job: Record
    #: In its directory.
    name: str


def _directory_of(workdir: Workdir, job: Record) -> str:
    require_answers([job])
    if not workdir.owns(job):
        # Anybody can submit a job that names one of this account's folders as its own.
        raise Refused(f"job {job.native_id} is not yours", code=Code.NOT_YOURS).advised(
            "Only its owner can fetch its files."
        )
    if job.is_pack:
        raise Refused(f"job {job.native_id} is a pack, whose rows have their own files").advised(
            "`psij-ext fetch` brings them, unless they have been cleared."
        )
    if OUTPUT_WAITS in job.native:
        raise Refused(f"job {job.native_id}: {job.reason}", code=Code.NOT_ENDED).advised(
            "Run `psij-ext wait` on it first."
        )
    if not (job.directory and job.directory.startswith("/")):
        raise Refused(f"the directory of job {job.native_id} is not known")
    return job.directory


def _is_included(name: str, patterns: Sequence[str]) -> bool:
    """A pattern that fits a folder takes all that it holds."""
    return bool(name) and (any(fits(name, one) for one in patterns) or _is_included(os.path.dirname(name), patterns))


def _folders_to_make(folder: str, files: Iterable[str]) -> dict[str, list[str]]:
    """The outermost of those that are missing on the way to these files, each with its files."""
    made: dict[str, list[str]] = {}
    is_there, folder = cache(os.path.isdir), os.path.realpath(folder)
    for path in (os.path.join(folder, name) for name in files):
        outermost = path
        while not is_there(os.path.dirname(outermost)):
            outermost = os.path.dirname(outermost)
        if outermost != path:
            made.setdefault(outermost, []).append(path)
    return made


class JobFiles:
    """What is wanted of some jobs, by the names under which it arrives."""

    def __init__(
        self, workdir: Workdir, parts: Sequence[Part], *, include: Sequence[str] = (), only_to_list: bool = False
    ) -> None:
        self._workdir, self._host = workdir, workdir.host
        self._is_for_several = len(parts) > 1
        #: Among several jobs, one that cannot be served holds up no other.
        self._troubles: list[Refused] = []
        self._directories: dict[str, str] = {}
        for job, *_ in parts:
            try:
                self._directories[job.key] = _directory_of(workdir, job)
            except Refused as error:
                if not self._is_for_several:
                    raise
                self._troubles.append(error)
        self._parts = {part.job.key: part for part in parts if part.job.key in self._directories}
        self._tree: copying.Tree = {}
        self._sources: dict[str, _Source] = {}
        #: By the job's key.
        self._missing: dict[str, list[str]] = {}
        #: What a job made or changed, and a newer file of this machine has kept out.
        self._kept_out: list[str] = []
        unnamed = [part.job for part in self._parts.values() if part.names is None]
        if shared := [job for job in unnamed if not (self._has_private_folder(job) or self._is_cleared(job))]:
            raise BadInput(
                f"job {shared[0].native_id} has no folder of its own, so what it made in {shared[0].directory} "
                "cannot be told from the rest"
            ).advised("Name the paths to fetch, as in `psij-ext fetch --group sweep 'result-{row}.txt'`.")
        for part, name, entry in self._scan(skip_bad_links=only_to_list or bool(unnamed)):
            is_wanted = part.names is not None or (entry.kind == FILE and self._is_result(part.job, name, entry))
            if is_wanted and (not include or _is_included(name, include)):
                self._add(part, name, entry)

    def _real_directories(self) -> dict[str, str]:
        """A private folder is no link, so one look serves all those of a submit."""
        ways: dict[str, tuple[str, ...]] = {}
        for key, directory in self._directories.items():
            is_private = self._is_for_several and self._has_private_folder(self._parts[key].job)
            ways[directory] = os.path.split(directory) if is_private else (directory,)
        starts = list({way[0]: None for way in ways.values()})
        real = dict(zip(starts, self._host.real_paths(starts)))
        return {directory: "/".join([real[start], *rest]) for directory, (start, *rest) in ways.items()}

    def _scan(self, *, skip_bad_links: bool) -> Iterator[tuple[Part, str, Entry]]:
        """Each with its name in the job's directory."""
        roots = self._real_directories()
        wanted = [
            copying.Wanted(os.path.normpath(f"{key}/{name}"), root if name == "." else os.path.join(root, name), root)
            for key, part in self._parts.items()
            for root in [roots[self._directories[key]]]
            for name in (["."] if part.names is None else part.names)
        ]
        tree, missing = copying.collect(self._host, wanted, skip_bad_links=skip_bad_links)
        for key, _, name in (path.partition("/") for path in missing):
            self._missing.setdefault(key, []).append(name or ".")
        for path, entry in tree.items():
            key, _, name = path.partition("/")
            if name:
                yield self._parts[key], name, entry

    def _add(self, part: Part, name: str, entry: Entry) -> None:
        arrival = name if part.folder == "." else f"{part.folder}/{name}"
        first = self._tree.setdefault(arrival, entry)
        other = self._sources.setdefault(arrival, _Source(part.job, name)).job
        if first.path != entry.path and FILE in (first.kind, entry.kind):
            clash = BadInput(f"jobs {other.key} and {part.job.key} would both bring {excerpt(arrival)}")
            raise clash.advised("Put {row} or {jobid} into --to.")

    # Telling results from what was sent

    @cached_property
    def _sent(self) -> dict[str, SentFiles]:
        """By batch."""
        return SentFiles.of_batches(self._workdir, filter(None, (part.job.batch for part in self._parts.values())))

    @cached_property
    def _as_sent(self) -> dict[str, Stamps]:
        """By private folder."""
        return directories.in_private_folders(self._host, self._sent.values())

    def _has_private_folder(self, job: Record) -> bool:
        sent = self._sent.get(job.batch or "")
        return bool(sent and sent.is_private(self._directories[job.key]))

    def _is_result(self, job: Record, name: str, entry: Entry) -> bool:
        """For a file of a private folder."""
        as_sent = self._as_sent.get(self._directories[job.key], {})
        return as_sent.get(name) != entry.stamp and "/__pycache__/" not in f"/{name}" and not name.startswith(_OURS)

    def _jobs_own(self, names: Sequence[str]) -> Iterator[str]:
        """Those that their job made or changed. In a directory that has other files too, only their times tell."""
        sent_to_directories = cache(SentFiles.in_all_directories)
        for name in names:
            (job, own_name), entry = self._sources[name], self._tree[name]
            if (as_sent := self._as_sent.get(self._directories[job.key])) is not None:
                if as_sent.get(own_name) != entry.stamp:
                    yield name
            elif job.dispatch_time or job.start_count:
                as_sent = sent_to_directories(self._sent[job.batch]) if job.batch in self._sent else {}
                begun = epoch_of(job.dispatch_time if (job.start_count or 1) == 1 else job.submission_time) * 10**9
                if as_sent.get(entry.path) != entry.stamp and (entry.modified >= begun or entry.path in as_sent):
                    yield name

    # What could not be had

    def require_all(self) -> None:
        if self._missing:
            raise self._why_missing()

    def shortfalls(self) -> list[Refused]:
        """All that went wrong without stopping the rest. Of the jobs that could not be served, the first few."""
        missing = [self._why_missing()] if self._missing else []
        return [*self._troubles[:10], *missing, *([self._why_kept_out()] if self._kept_out else [])]

    def _why_missing(self) -> Refused:
        first, *others = self._missing
        job, names = self._parts[first].job, self._missing[first]
        absent = "is not there" if "." in names else f"has no {some_of([*map(excerpt, names)])}"
        problem = f"the directory {job.directory} of job {first} {absent}"
        also = f"; files of job {some_of(others)} are missing too" if others else ""
        if self._is_cleared(job):
            return Refused(f"{problem}: files of the job have been cleared{also}", code=Code.CLEARED).advised(
                "What was sent or fetched goes after keep_days, and the rest with `clean` or after keep_results_days."
            )
        return Refused(problem + also, code=Code.NO_SUCH_FILE).advised(
            "`psij-ext fetch --list` shows what it has. With file transfer, files come back at the job's end."
        )

    def _is_cleared(self, job: Record) -> bool:
        origin, directory = job.origin, self._directories[job.key]
        if not (origin and directory.startswith(f"{self._workdir.of_batch(origin.batch).directories}/")):
            return False
        return StoredBatch(self._workdir, origin.batch).has_cleared(origin.member)

    def require_none_kept_out(self) -> None:
        if self._kept_out:
            raise self._why_kept_out()

    def _why_kept_out(self) -> Refused:
        names = some_of([*map(excerpt, self._kept_out)])
        return Refused(
            f"the job made or changed {names}, but your own copy is newer, and stays", code=Code.FILE_CONFLICT
        ).advised("Fetch into another folder with --to, or replace yours with `psij-ext fetch --force`.")

    # Handing them over

    def rows(self, *, with_ids: bool = False) -> list[dict[str, Any]]:
        return [
            {"path": name, "size": entry.size, **({"native_id": self._sources[name].job.native_id} if with_ids else {})}
            for name, entry in self._tree.items()
            if entry.kind == FILE
        ]

    def _items(self, tree: copying.Tree, progress: copying.Progress | None) -> Iterator[Item]:
        for item in copying.Meter(copying.size_of(tree), progress).counted(copying.items(self._host, tree)):
            self._tree[item.name] = tree[item.name]._replace(size=item.size)  # a running job's file may have grown
            yield item

    def content(self, progress: copying.Progress | None = None) -> Iterator[bytes]:
        if [entry.kind for entry in self._tree.values()] != [FILE]:
            raise BadInput("--to - takes one file, and no folder: add --tar for anything else")
        for item in self._items(self._tree, progress):
            yield from item.content

    def archive(self, progress: copying.Progress | None = None) -> Iterator[bytes]:
        from psij_ext.host.ssh import tar

        copying.with_parents({name: entry.kind for name, entry in self._tree.items()})
        return tar.archive(self._items(self._tree, progress))

    def copy_to(
        self, folder: str, progress: copying.Progress | None = None, *, force: bool = False, only_new: bool = False
    ) -> None:
        """Into a folder of this machine, which is made if it is missing. A newer file there stays, unless forced."""
        here, folder = LocalHost(), os.path.abspath(folder)
        present = copying.check_room(here, folder, {name: entry.kind for name, entry in self._tree.items()})
        for name in self._here_already(present) if only_new and not force else ():
            del self._tree[name], present[name]
        in_place = copying.in_place(self._host, self._tree, here, folder, present)
        if not force:
            self._spare(
                [n for n, own in present.items() if n not in in_place and own.modified > self._tree[n].modified]
            )
        to_copy = {name: entry for name, entry in self._tree.items() if name not in in_place}
        files = [name for name, entry in to_copy.items() if entry.kind == FILE]
        made = _folders_to_make(folder, files)
        here.make_folders([folder])
        directories.forget_fetches(self._workdir, [present[name] for name in files if name in present])
        # A running job may remove or shorten a file as it is read, which ends the stream that has it.
        changing = {name for name in to_copy if self._is_for_several and not self._sources[name].job.ended}
        self._receive(folder, {name: entry for name, entry in to_copy.items() if name not in changing}, progress)
        try:
            self._receive(folder, {name: entry for name, entry in to_copy.items() if name in changing}, progress)
        except Unreadable as error:
            self._troubles.append(Refused(f"running jobs' files are left out: {error}").advised("Fetch again."))
            self._tree = {name: entry for name, entry in self._tree.items() if name not in changing}
        if made:
            note_fetched_folders(made)

    def _receive(self, folder: str, tree: copying.Tree, progress: copying.Progress | None) -> None:
        if tree:
            LocalHost().receive(folder, self._items(tree, progress))
            with suppress(Error):  # they then count as results still
                self._note_fetched({name: entry for name, entry in tree.items() if entry.kind == FILE}, folder)

    def _here_already(self, present: copying.Tree) -> list[str]:
        """Two jobs can write files of one size at one time, above all on a disk that keeps only whole seconds."""
        alike = {name: own for name, own in present.items() if own.stamp == self._tree[name].stamp}
        doubtful = [name for name, own in alike.items() if own.size < _LARGE_FILE_BYTES or not own.modified % 10**9]
        ours = LocalHost().checksums([alike[name].path for name in doubtful])
        theirs = self._host.checksums([self._tree[name].path for name in doubtful])
        different = {name for name, one, other in zip(doubtful, ours, theirs) if one != other}
        return [name for name in alike if name not in different]

    def _spare(self, names: Sequence[str]) -> None:
        self._kept_out = list(self._jobs_own(names))
        if others := sorted(set(names) - set(self._kept_out)):
            warn(f"your newer {some_of([*map(excerpt, others)])} stays, and the job did not change its own")
        for name in names:
            del self._tree[name]

    def _note_fetched(self, files: copying.Tree, folder: str) -> None:
        """Clean-up may take them from a private folder, now that there is another copy."""
        stamps: dict[str, Stamps] = {}
        batches = set()
        for name, entry in files.items():
            job, own_name = self._sources[name]
            directory = self._directories[job.key]
            is_elsewhere = not os.path.join(folder, name).startswith(f"{os.path.dirname(directory)}/")
            if job.batch and self._has_private_folder(job) and is_elsewhere and not own_name.startswith(_OURS):
                stamps.setdefault(directory, {})[own_name] = entry.stamp
                batches.add(job.batch)
        directories.note_fetched(self._host, stamps)
        for stored in read_batches(self._workdir, batches, RETENTION).values():
            if (kept := stored.retention) and kept.is_trimmed:
                stored.write_retention(kept._replace(next_look=0))
