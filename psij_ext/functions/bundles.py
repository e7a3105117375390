"""Writes the files that bring tasks to their jobs: few files, as each costs a submit time, and no byte twice.

A bundle is a pickle of {row: (pieces, numbers of the calls to make)}, and each job gets one. A large piece that several
tasks have is in a file of its own, with all others that the same tasks have. There the bundle has (file, place in it).
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from zipfile import ZipFile

import cloudpickle

from psij_ext.functions import node, start
from psij_ext.functions.pickles import LARGE_BYTES
from psij_ext.functions.task import Task

#: Python runs this archive.
RUNNER = ".psij-ext-runner"
#: Each job copies its whole bundle, so no more of it than this is for other jobs.
_BUNDLE_BYTES = 2**20
#: It is read only once the node's Python is known to be the caller's.
_PROTOCOL = pickle.HIGHEST_PROTOCOL


def write(folder: Path, tasks: Sequence[Task]) -> dict[Task, tuple[str, ...]]:
    """Gives the paths that each task's job needs."""

    def written(name: str, content: object) -> str:
        with open(folder / name, "wb") as file:
            pickle.dump(content, file, _PROTOCOL)
        return name

    _write_runner(folder / RUNNER)
    places: dict[bytes, tuple[str, int]] = {}
    for number, pieces in enumerate(_shared_pieces(tasks)):
        name = written(f".psij-ext-shared-{number}", pieces)
        places.update((piece, (name, place)) for place, piece in enumerate(pieces))
    paths: dict[Task, tuple[str, ...]] = {}
    for shared, own in _bundles(tasks, places):
        content = {task.row: ([places.get(piece, piece) for piece in task.pieces], [*task.unsent]) for task in own}
        names = (RUNNER, written(f"{node.BUNDLE}{own[0].row}", content), *sorted(shared))
        paths.update(dict.fromkeys(own, tuple(str(folder / name) for name in names)))
    return paths


def _write_runner(path: Path) -> None:
    """A pickle names cloudpickle's own functions, so the node must have the very same version."""
    with ZipFile(path, "w", strict_timestamps=False) as archive:
        archive.write(start.__file__, "__main__.py")
        archive.write(node.__file__, "psij_ext_node.py")
        for source in Path(cloudpickle.__file__).parent.glob("*.py"):
            archive.write(source, f"cloudpickle/{source.name}")


def _shared_pieces(tasks: Sequence[Task]) -> list[list[bytes]]:
    rows: dict[bytes, set[int]] = {}
    for task in tasks:
        for piece in task.pieces:
            if len(piece) >= LARGE_BYTES:
                rows.setdefault(piece, set()).add(task.row)
    alike: dict[frozenset[int], list[bytes]] = {}
    for piece, own in rows.items():
        if len(own) > 1:
            alike.setdefault(frozenset(own), []).append(piece)
    return list(alike.values())


def _bundles(
    tasks: Sequence[Task], places: dict[bytes, tuple[str, int]]
) -> Iterator[tuple[frozenset[str], list[Task]]]:
    """Each with the shared files that all of its tasks need."""
    alike: dict[frozenset[str], list[Task]] = {}
    for task in tasks:
        alike.setdefault(frozenset(places[piece][0] for piece in task.pieces if piece in places), []).append(task)
    for shared, own in alike.items():
        bundle: list[Task] = []
        taken, size = set[bytes](), 0
        for task in own:
            new = {piece for piece in task.pieces if piece not in places and piece not in taken}
            size += (added := sum(map(len, new)))
            if bundle and size > _BUNDLE_BYTES:
                yield shared, bundle
                bundle, taken, size = [], set(), added
            bundle.append(task)
            taken |= new
        yield shared, bundle
