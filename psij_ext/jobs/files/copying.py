"""Copies files and folders from one host's disk to another's, and lets no path lead out of its folder."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Callable, NamedTuple

from psij_ext.core.errors import BadInput, Error
from psij_ext.core.log import warn
from psij_ext.core.text import excerpt
from psij_ext.host import Host
from psij_ext.host.base import FILE, FOLDER, INCOMING, LINK, Entry, Item, is_inside

#: Told how many bytes have gone, and of how many.
Progress = Callable[[int, int], None]
#: By the name that each will have: regular files and folders, with their real paths.
Tree = dict[str, Entry]
#: Takes a name and a path, and gives what is wanted at and below that path.
Scan = Callable[[str, str], Iterable[Entry]]


class Wanted(NamedTuple):
    name: str
    path: str
    #: The real folder that this path must stay in.
    boundary: str
    #: The real places of the links that led here.
    links: tuple[str, ...] = ()


def leads_out(name: str, folder: str) -> Error:
    error = BadInput(f"{excerpt(name)} leads out of {folder} through a symbolic link, so nothing was copied")
    return error.advised("Leave it out, or put a copy in the link's place.")


def same_name(name: str) -> Error:
    return BadInput(f"two different files would arrive as {excerpt(name)}").advised("Rename one of them.")


def wanted_in(host: Host, folder: str, names: Iterable[str]) -> list[Wanted]:
    (root,) = host.real_paths([folder])
    return [Wanted(name, os.path.join(root, name), root) for name in names]


def collect(
    host: Host,
    wanted: Sequence[Wanted],
    *,
    skip_bad_links: bool = False,
    scan: Scan | None = None,
) -> tuple[Tree, list[str]]:
    """All that is at and below these paths, and the names of those that are missing.

    A link that stays inside stands for what it points to. `scan` takes the place of the host's.
    """
    tree: Tree = {}
    missing = []
    while wanted:  # a round for each depth of links
        unsure = [one.path for one in wanted if one.path != one.boundary]
        real = dict(zip(unsure, host.real_paths(unsure)))
        places = list(_inside(wanted, [real.get(one.path, one.path) for one in wanted], skip_bad_links))
        found, links = {} if scan else host.scan([path for _, path in places]), []
        for (name, _, boundary, way), start in places:
            entries = list(scan(name, start)) if scan else found.get(start, [])
            if not entries or entries[0].kind == LINK or any(is_inside(link, start) for link in way):
                if way:
                    warn(f"the link {excerpt(name)} is left out, as it leads nowhere or in a circle")
                else:
                    missing.append(name)
                continue
            for entry in entries:
                own_name = os.path.normpath(os.path.join(name, entry.path[len(start) :].lstrip("/")))
                if entry.kind == LINK:
                    links.append(Wanted(own_name, entry.path, boundary, (*way, entry.path)))
                elif entry.kind not in (FILE, FOLDER):
                    warn(f"{excerpt(own_name)} is left out, as it is neither a file nor a folder")
                elif f"/{INCOMING}" not in f"/{own_name}" and tree.setdefault(own_name, entry).path != entry.path:
                    raise same_name(own_name)
        wanted = links
    tree.pop(".", None)
    return dict(sorted(tree.items())), missing


def _inside(wanted: Sequence[Wanted], real_paths: Sequence[str], skip_bad_links: bool) -> Iterator[tuple[Wanted, str]]:
    for one, path in zip(wanted, real_paths):
        if is_inside(path, one.boundary):
            yield one, path
        elif skip_bad_links and one.links:
            warn(f"the link {excerpt(one.name)} is left out, as it leads out of {one.boundary}")
        else:
            raise leads_out(one.name, one.boundary)


def with_parents(kinds: Mapping[str, str]) -> dict[str, str]:
    """By name, FILE or FOLDER: these, and the folders on the way to them."""
    complete = dict(kinds)
    for name in kinds:
        while name := os.path.dirname(name):
            if complete.setdefault(name, FOLDER) != FOLDER:
                raise BadInput(f"{excerpt(name)} would arrive both as a file and as a folder: rename one")
    return complete


def check_room(host: Host, folder: str, kinds: Mapping[str, str]) -> Tree:
    """Refuses names that would lead out of the folder, or clash in it. Gives the files that it has under them."""
    kinds = with_parents(kinds)
    root, *paths = host.real_paths([folder, *(os.path.join(folder, name) for name in kinds)])
    present, taken = host.scan(paths, deep=False), set()
    for (name, kind), path in zip(kinds.items(), paths):
        if not is_inside(path, root):
            raise leads_out(name, folder)
        if path in present and (present[path][0].kind == FOLDER) != (kind == FOLDER):
            raise BadInput(f"{excerpt(name)} cannot go into {folder}, as a file and a folder cannot share a name")
        if kind == FILE and path not in present and path in taken:
            raise same_name(name)
        taken.add(path)
    return {name: present[path][0] for name, path in zip(kinds, paths) if kinds[name] == FILE and path in present}


def in_place(source: Host, tree: Tree, target: Host, folder: str, present: Tree) -> set[str]:
    """The files that would be copied onto themselves, which would cut off a job that is writing to one."""
    paths = {name: tree[name].path for name in present if name in tree}
    if source.remote == target.remote:
        return {name for name, path in paths.items() if path == present[name].path}
    # Two hosts may share a disk, and under any path. Only a mark that is made on one and seen on the other tells.
    mark = INCOMING + os.urandom(8).hex()
    places = {name: path.removesuffix(name) + mark for name, path in paths.items() if path.endswith(f"/{name}")}
    if not places:
        return set()
    target.make_folders([f"{folder}/{mark}"])
    try:
        seen = source.scan(list(set(places.values())), deep=False)
    finally:
        target.remove([f"{folder}/{mark}"])
    return {name for name, place in places.items() if place in seen}


def items(host: Host, tree: Tree) -> Iterator[Item]:
    yield from (Item(name, FOLDER, 0, entry.mode) for name, entry in tree.items() if entry.kind == FOLDER)
    files = {name: entry for name, entry in tree.items() if entry.kind == FILE}
    with closing(host.contents([entry.path for entry in files.values()])) as contents:
        # The contents come first, so that they are run to their end.
        for (size, content), (name, entry) in zip(contents, files.items()):
            yield Item(name, FILE, size, entry.mode, content, entry.modified)


def stamps_in(host: Host, folders: Sequence[str]) -> dict[str, dict[str, list[int]]]:
    """For each of these folders that is there: by name, the stamps of all in it but folders."""
    return {
        folder: {entry.path[len(folder) + 1 :]: entry.stamp for entry in entries if entry.kind != FOLDER}
        for folder, entries in host.scan(folders).items()
    }


def size_of(tree: Tree) -> int:
    return sum(entry.size for entry in tree.values() if entry.kind == FILE)


class Meter:
    """Counts the bytes of a transfer as they pass."""

    def __init__(self, total: int, progress: Progress | None) -> None:
        self._done, self._total, self._progress = 0, total, progress

    def counted(self, passing: Iterable[Item]) -> Iterator[Item]:
        return (item._replace(content=self._count(item.content)) for item in passing)

    def _count(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            yield piece
            self._done += len(piece)
            if self._progress:
                self._progress(self._done, max(self._done, self._total))
