"""What stays behind when a folder is sent."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence

from psij_ext.core.lazy import cached_property
from psij_ext.core.log import warn
from psij_ext.core.text import excerpt, some_of
from psij_ext.host.base import FOLDER, Entry
from psij_ext.host.local import LocalHost
from psij_ext.inputs.specs.job_files import PRIVATE_FILES, SIGNS_OF_AN_ENVIRONMENT, STAYING, fits, left_behind
from psij_ext.store.fetched_folders import fetched_folders


def without_omissions(name: str, entries: Sequence[Entry], patterns: Collection[str]) -> Iterator[Entry]:
    """Of the scan of a folder that was sent under this name, and lies on the scheduler's host."""
    by_name = {name + entry.path[len(entries[0].path) :]: entry for entry in entries}
    left_out = left_behind(by_name, patterns) - {name}
    for own_name, entry in by_name.items():  # a folder comes before what it holds
        if own_name in left_out or os.path.dirname(own_name) in left_out:
            left_out.add(own_name)
        else:
            yield entry


class Omissions:
    """Of one submit. It remembers what it has been asked, so that the user is told once."""

    def __init__(self) -> None:
        self._here = LocalHost()
        #: By the name that it would have had.
        self._left_out: set[str] = set()
        self._patterns_that_fit: set[str] = set()

    @cached_property
    def _fetched(self) -> Collection[str]:
        return fetched_folders()

    def has(self, name: str, path: str, patterns: Collection[str]) -> bool:
        """For a file or folder that lies in a sent folder. `name` is its path in the job's directory."""
        if fitting := [pattern for pattern in patterns if fits(name, pattern)]:
            self._patterns_that_fit.update(fitting)
            return True
        if os.path.basename(name) in STAYING or (os.path.isdir(path) and self._is_no_input(path)):
            self._left_out.add(name)
            return True
        return False

    def _is_no_input(self, folder: str) -> bool:
        is_environment = any(os.path.exists(f"{folder}/{sign}") for sign in SIGNS_OF_AN_ENVIRONMENT)
        return is_environment or bool(self._fetched and os.path.realpath(folder) in self._fetched)

    def scan(self, name: str, path: str, patterns: Collection[str]) -> Iterator[Entry]:
        """As a host's does, but it never looks into what is left out, which may be huge or closed."""
        for entry in self._here.scan([path], deep=False).get(path, ()):
            yield entry
            for own_name in self._here.names(path) if entry.kind == FOLDER else ():
                inner = own_name if name == "." else f"{name}/{own_name}", os.path.join(path, own_name)
                if not self.has(*inner, patterns):
                    yield from self.scan(*inner, patterns)

    def tell(self, sent: Collection[str], patterns: Collection[str]) -> None:
        """`sent` has the names that go all the same."""
        names = {"__pycache__" if name.endswith("/__pycache__") else name for name in self._left_out.difference(sent)}
        if names:
            secrets_first = sorted(names, key=lambda name: (os.path.basename(name) not in PRIVATE_FILES, name))
            warn(f"not sent: {some_of(secrets_first)}. To send one, name it itself")
        for pattern in sorted(set(patterns) - self._patterns_that_fit):
            warn(f"nothing that is sent fits {excerpt(pattern)}, so it leaves nothing out")
