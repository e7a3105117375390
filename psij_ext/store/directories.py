"""The files that one submit sent: as they were then, and in the private folders of its jobs.

They lie outside the batches, since they are ready before the first batch is made and may serve several.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from psij_ext.core.errors import StorageError
from psij_ext.core.text import chunks
from psij_ext.host import Command, Host
from psij_ext.host.base import Entry
from psij_ext.store.batch import read_batches
from psij_ext.store.layout import MANIFEST, Workdir, submit_name

#: By a file's path: its size, and its time in nanoseconds.
Stamps = dict[str, list[int]]

#: Names the folder of each batch that has jobs here.
_BATCHES = "batches"
#: The stamps of what went into private folders, and into the user's own directories.
_PRIVATE, _GIVEN = "private.json", "given.json"
#: Each fetch from a private folder adds a line of stamps.
_FETCHED = "fetched"
_ORIGINALS = "sent-"
_PATHS_PER_CALL = 200
_SECONDS_FOR_COPIES = 3600
_COPY = ("cp", "--preserve=timestamps", "--reflink=auto")

#: Takes pairs of a folder and its copy.
_COPY_EACH = f'while (($#)); do {" ".join(_COPY)} -R -- "$1" "$2" || exit; shift 2; done'
#: A disk may have no hard links, or only so many for one file.
_LINK_EACH = f"""while (($#)); do # SOURCE TARGET COUNT NAME..., over and over
    words=(-R --remove-destination --parents -t "$2" -- "${{@:4:$3}}")
    cd -- "$1" && mkdir -p -- "$2" || exit
    cp -l "${{words[@]}}" 2>/dev/null || {" ".join(_COPY)} "${{words[@]}}" || exit
    shift $(($3 + 3))
done"""
#: A job may have left folders that it made read-only, as some package managers do.
_REMOVE = 'rm -rf -- "$@" || { find "$@" -type d -exec chmod u+rwx {} \\; ; rm -rf -- "$@"; }'


class SentFiles:
    def __init__(self, workdir: Workdir, name: str) -> None:
        """`name` is the same at each repeat of the submit."""
        self._workdir = workdir
        self._host = workdir.host
        self.name = name
        self.root = f"{workdir.directories}/{name}"

    @classmethod
    def of_batches(cls, workdir: Workdir, folders: Iterable[str]) -> dict[str, SentFiles]:
        """By the batch's folder."""
        names = {folder: batch.ledger_name for folder, batch in read_batches(workdir, folders, MANIFEST).items()}
        return {folder: cls(workdir.of_batch(folder), submit_name(name)) for folder, name in names.items() if name}

    @classmethod
    def with_originals(cls, workdir: Workdir, originals: str) -> SentFiles:
        return cls(workdir, os.path.basename(os.path.dirname(originals)))

    def of_job(self, position: int) -> str:
        return f"{self.root}/{position}"

    def is_private(self, directory: str) -> bool:
        home, name = os.path.split(directory)
        return home == self.root and name.isdecimal()

    def private_folders(self) -> list[str]:
        return [f"{self.root}/{name}" for name in self._host.names(self.root) if name.isdecimal()]

    def of_originals(self, number: int) -> str:
        """For one set of files, as they were sent."""
        return f"{self.root}/{_ORIGINALS}{number}"

    def originals(self) -> list[str]:
        return [f"{self.root}/{name}" for name in self._host.names(self.root) if name.startswith(_ORIGINALS)]

    # Filling

    def make_anew(self) -> None:
        if self.are_in_use():
            raise StorageError(f"earlier jobs under this token still have {self.root}").advised("Use a new token.")
        self.remove([self.root])
        self._workdir.write(self.root, {_BATCHES: "", _FETCHED: ""})

    def copy(self, pairs: Sequence[tuple[str, str]]) -> None:
        """Each is a folder, and a new folder that gets its files."""
        for some in chunks(pairs, _PATHS_PER_CALL):
            words = [word for pair in some for word in pair]
            self._run(["bash", "--norc", "-c", _COPY_EACH, "bash", *words], shown=["cp", *words])

    def link(self, shared: Mapping[tuple[str, str], Sequence[str]]) -> None:
        """For two folders of originals, which never change: the names that the second gets from the first."""
        steps = [
            (*pair, str(len(some)), *some) for pair, names in shared.items() for some in chunks(names, _PATHS_PER_CALL)
        ]
        per_call = max(1, 10 * _PATHS_PER_CALL // max(map(len, steps), default=1))
        for some in chunks(steps, per_call):
            words = [word for step in some for word in step]
            self._run(["bash", "--norc", "-c", _LINK_EACH, "bash", *words], shown=["cp", "-l", *words])

    def keep_originals(self, originals: str, directory: str, files: Sequence[str], folders: Sequence[str]) -> None:
        """Copies them from the user's directory, where they have just arrived."""
        self._workdir.write(originals, {})
        for some in chunks(folders, _PATHS_PER_CALL):
            self._run(["mkdir", "-p", "--", *some], originals)
        for some in chunks(files, _PATHS_PER_CALL):
            self._run([*_COPY, "--parents", "-t", originals, "--", *some], directory)

    def let_stand_for_originals(self, originals: str, directory: str) -> None:
        self.remove([originals])
        self._run(["ln", "-s", "--", directory, originals])

    def set_aside(self, paths: Sequence[str]) -> None:
        """Copies each beside itself, as NAME.~1~ or under the next free number."""
        for path in paths:
            self._run([*_COPY, "-f", "--backup=numbered", "--", path, path])

    def _run(self, argv: Sequence[str], directory: str | None = None, shown: Sequence[str] | None = None) -> None:
        answer = self._host.run(Command(argv, _SECONDS_FOR_COPIES, directory=directory, repeatable=False, shown=shown))
        if answer.code:
            raise StorageError(f"cannot copy the job's files: {answer.complaint}")

    # Telling sent files from results

    def note_private(self, sets: Iterable[tuple[Stamps, Sequence[str]]]) -> None:
        """Each set of files by their names, with the private folders that got it."""
        stored = [{"files": files, "jobs": list(map(os.path.basename, folders))} for files, folders in sets]
        self._workdir.write(self.root, {_PRIVATE: json.dumps(stored)})

    def note_given(self, directories: Mapping[str, Stamps]) -> None:
        """For each directory, the files by their real paths."""
        line = json.dumps({"name": self.name, "directories": directories})
        self._workdir.write(self.root, {_GIVEN: f"{line}\n"}, atomic=True)

    def in_all_directories(self) -> Stamps:
        stored = self._workdir.read_json(f"{self.root}/{_GIVEN}") or {"directories": {}}
        return {path: stamp for files in stored["directories"].values() for path, stamp in files.items()}

    def fetched(self) -> dict[str, Stamps]:
        """By folder, and then by name."""
        found: dict[str, Stamps] = {}
        for _, job, files in _whole_lines(self._host.read(f"{self.root}/{_FETCHED}") or b""):
            found.setdefault(f"{self.root}/{job}", {}).update(files)
        return found

    # How long they stay

    def note_batch(self, folder: str) -> None:
        self._host.append({f"{self.root}/{_BATCHES}": f"{folder}\0"})

    def batches(self) -> list[str]:
        return os.fsdecode(self._host.read(f"{self.root}/{_BATCHES}") or b"").split("\0")[:-1]

    def are_in_use(self) -> bool:
        return any(size >= 0 for size in self._host.sizes(self.batches()))

    def remove(self, paths: Sequence[str]) -> None:
        for some in chunks(paths, _PATHS_PER_CALL):
            self._host.run(Command(["bash", "--norc", "-c", _REMOVE, "bash", *some], _SECONDS_FOR_COPIES))

    def remove_empty_folders(self, folders: Sequence[str]) -> None:
        for some in chunks(folders, _PATHS_PER_CALL):
            self._host.run(Command(["find", *some, "-type", "d", "-empty", "-delete"]))


def _whole_lines(content: bytes) -> list[Any]:
    found = []
    for line in content.split(b"\n"):
        with suppress(ValueError):
            found.append(json.loads(line))
    return found


def _of_every_submit(workdir: Workdir, file: str) -> list[Any]:
    paths = [f"{workdir.directories}/{name}/{file}" for name in workdir.host.names(workdir.directories)]
    return _whole_lines(b"\n".join(workdir.host.read_each(paths)))


def in_private_folders(host: Host, submits: Iterable[SentFiles]) -> dict[str, Stamps]:
    """What these submits sent: by folder, and then by name."""
    roots = list(dict.fromkeys(sent.root for sent in submits))
    contents = host.read_each([f"{root}/{_PRIVATE}" for root in roots])
    sets = ((root, one) for root, content in zip(roots, contents) for line in _whole_lines(content) for one in line)
    return {f"{root}/{job}": one["files"] for root, one in sets for job in one["jobs"]}


def note_fetched(host: Host, folders: Mapping[str, Stamps]) -> None:
    """For each private folder, the files by their names."""
    lines: dict[str, list[str]] = {}
    for folder, files in folders.items():
        root, job = os.path.split(folder)
        lines.setdefault(f"{root}/{_FETCHED}", []).append("\n" + json.dumps([os.path.basename(root), job, files]))
    host.append({path: "".join(own) for path, own in lines.items()}, create=True)


def forget_fetches(workdir: Workdir, copies: Iterable[Entry]) -> None:
    """These files of the caller's are about to be replaced. Any that a fetch brought has only its source left."""
    going = {(os.path.basename(copy.path), *copy.stamp) for copy in copies}
    lost: dict[str, Stamps] = {}
    for submit, job, files in _of_every_submit(workdir, _FETCHED) if going else ():
        for name in (name for name, stamp in files.items() if (os.path.basename(name), *stamp) in going):
            lost.setdefault(f"{workdir.directories}/{submit}/{job}", {})[name] = []
    note_fetched(workdir.host, lost)


def in_users_directories(workdir: Workdir) -> list[tuple[SentFiles, str, Stamps]]:
    """What every submit has put into each directory of the user's own."""
    return [
        (SentFiles(workdir, stored["name"]), directory, files)
        for stored in _of_every_submit(workdir, _GIVEN)
        for directory, files in stored["directories"].items()
    ]
