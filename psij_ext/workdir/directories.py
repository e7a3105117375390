"""The private folders of one submit's jobs, and the files from which they were filled.

They lie outside the batches, since they are ready before the first batch is made and may serve several.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from psij_ext.errors import StorageError
from psij_ext.host import Command
from psij_ext.text import chunks
from psij_ext.workdir.layout import Workdir

#: Names the folder of each batch that has jobs here.
_BATCHES = "batches"
_COPIES_PER_CALL = 200
_SECONDS_FOR_COPIES = 3600
#: Large files are linked, or an array would fill the disk. If jobs share them, none may change them under the others.
_FILL = r"""source=
while (($#)); do # SOURCE IS_SHARED FOLDER, over and over
    if [[ $1 != "$source" ]]; then
        cd -- "$1" || exit
        source=$1 large=$(find . -type f -size +16M -print -quit)
        [[ ! $large || ! $2 ]] || find . -type f -size +16M -exec chmod a-w {} +
    fi
    if [[ $large ]] && cp -Rl . "$3" 2>/dev/null; then
        find . -type f ! -size +16M -exec cp --remove-destination --parents -t "$3" {} +
    else
        [[ ! $large ]] || rm -rf -- "$3"
        cp -R . "$3"
    fi || exit
    shift 3
done"""


class PrivateFolders:
    def __init__(self, workdir: Workdir, name: str) -> None:
        """`name` is the same at each repeat of the submit."""
        self._workdir = workdir
        self._host = workdir.host
        self.root = f"{workdir.directories}/{name}"

    def of_job(self, position: int) -> str:
        return f"{self.root}/{position}"

    def of_originals(self, number: int) -> str:
        """For one set of files, as they were sent."""
        return f"{self.root}/sent-{number}"

    def make_anew(self) -> None:
        if self.are_in_use():
            raise StorageError(f"earlier jobs under this token still have {self.root}").advised("Use a new token.")
        self.remove()
        self._workdir.write(self.root, {_BATCHES: ""})

    def fill(self, copies: Mapping[str, Sequence[str]]) -> None:
        """For each folder, the new folders that get its files."""
        steps = [(source, "yes" if new[1:] else "", folder) for source, new in copies.items() for folder in new]
        for some in chunks(steps, _COPIES_PER_CALL):
            words = [word for step in some for word in step]
            self._run_copy(["bash", "--norc", "-c", _FILL, "bash", *words], shown=["cp", *words])

    def copy(self, source: str, new_folder: str) -> None:
        """With no links, so that the two never change each other."""
        self._run_copy(["cp", "-R", "--", source, new_folder])

    def _run_copy(self, argv: Sequence[str], shown: Sequence[str] | None = None) -> None:
        answer = self._host.run(Command(argv, _SECONDS_FOR_COPIES, repeatable=False, shown=shown))
        if answer.code:
            raise StorageError(f"cannot fill the job's folder: {answer.complaint}")

    def note_batch(self, folder: str) -> None:
        self._host.append(f"{self.root}/{_BATCHES}", f"{folder}\0")

    def batches(self) -> list[str]:
        return os.fsdecode(self._host.read(f"{self.root}/{_BATCHES}") or b"").split("\0")[:-1]

    def are_in_use(self) -> bool:
        return any(size >= 0 for size in self._host.sizes(self.batches()))

    def remove(self) -> None:
        # A job may have left folders that it made read-only, as some package managers do.
        self._host.shell(
            'rm -rf -- "$1" || { find "$1" -type d -exec chmod u+rwx {} \\; ; rm -rf -- "$1"; }', self.root
        )
