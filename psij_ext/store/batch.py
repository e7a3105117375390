"""A batch's folder, and what its files say. Any number of batches can be read in one call."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, TypedDict, cast

from psij_ext.core.errors import Unreadable
from psij_ext.core.lazy import cached_property
from psij_ext.core.model import Cause, Origin, Record
from psij_ext.host import Host
from psij_ext.store import label, upgrade
from psij_ext.store.layout import MANIFEST, NOTES, RECEIPT, RESENT, RETENTION, RETURNED_NOTES, SPECS, Workdir

if TYPE_CHECKING:
    from psij_ext.core.request import Request
    from psij_ext.store.retention import Retention

_BYTES_PER_CALL = 4 * 2**20


class Files(dict[str, bytes]):
    """By path, and empty if missing. Those that are named at the start come in one call, and others on first use."""

    def __init__(self, host: Host, paths: Sequence[str] = ()) -> None:
        self._host = host
        self._read(paths)

    def _read(self, paths: Sequence[str]) -> None:
        """One that cannot be read is left out, so that only its own reader fails."""
        try:
            self.update(zip(paths, self._host.read_each(paths)) if paths else ())
        except Unreadable:
            if half := len(paths) // 2:
                self._read(paths[:half])
                self._read(paths[half:])

    def __missing__(self, path: str) -> bytes:
        self[path] = content = self._host.read(path) or b""
        return content


class _OfSome(TypedDict, total=False):
    cells: Mapping[str, str]
    #: Of a pack. Its other rows are the next members.
    first_row: int


class Member(_OfSome):
    label: str
    #: A number names the earlier member that has the same ones.
    arguments: Sequence[str] | int
    stdout_path: str | None
    stderr_path: str | None
    account: str | None
    duration: int | None


class Manifest(TypedDict):
    """What the scheduler is never told of each job."""

    #: The file name of the submit's ledger.
    token: str
    queue_name: str | None
    jobs: list[Member]


class Successor(NamedTuple):
    """The job that took another's place."""

    native_id: str
    origin: Origin


class StoredBatch:
    """Each file is read once, so make a new one to see a change. A file that cannot be read raises Unreadable."""

    def __init__(self, workdir: Workdir, folder: str, files: Files | None = None) -> None:
        self.workdir, self.folder = workdir, folder
        self._files = Files(workdir.host) if files is None else files

    def content(self, name: str) -> bytes:
        return self._files[f"{self.folder}/{name}"]

    def json(self, name: str) -> Any:
        """None if the file is missing or damaged."""
        with suppress(ValueError):
            return json.loads(os.fsdecode(self.content(name)))
        return None

    # The manifest

    @cached_property
    def manifest(self) -> Manifest | None:
        found: Manifest | None = self.json(MANIFEST)
        return found if isinstance(found, dict) and isinstance(found.get("jobs"), list) else None

    @property
    def ledger_name(self) -> str | None:
        return self.manifest["token"] if self.manifest else None

    @property
    def queue_name(self) -> str | None:
        return self.manifest["queue_name"] if self.manifest else None

    @property
    def members(self) -> list[Member]:
        return self.manifest["jobs"] if self.manifest else []

    def member(self, number: int) -> Member | None:
        return self.members[number] if number < len(self.members) else None

    @cached_property
    def labels(self) -> dict[int, label.Label]:
        """By member."""
        decoded = (label.decode(member["label"]) for member in self.members)
        return {number: own for number, own in enumerate(decoded) if own}

    def record(self, number: int, native_id: str) -> Record | None:
        """Of the member with this id: what its submit knew, and no state."""
        if not (member := self.member(number)):
            return None
        described = label.decode(member["label"])
        return self.workdir.known_member(native_id, Origin(self.folder, number))._replace(
            account=member["account"], duration=member["duration"], **(described.record_fields() if described else {})
        )

    def rows_of(self, number: int) -> range:
        """The members that this job runs, if it is a pack."""
        if not ((member := self.member(number)) and "first_row" in member and (own := label.decode(member["label"]))):
            return range(0)
        return range(member["first_row"], member["first_row"] + (own.pack_size or 0))

    def arguments(self, member: Member) -> list[str]:
        """Members with the same long arguments share one list."""
        stored = member["arguments"]
        return cast(list[str], self.members[stored]["arguments"] if isinstance(stored, int) else stored)

    # The other files

    @cached_property
    def ids(self) -> list[str] | None:
        """By member, as on its receipt. None until its submit has noted them."""
        ids: list[str] | None = self.json(RECEIPT)
        return ids

    def write_receipt(self, ids: Sequence[str]) -> None:
        self.workdir.write(self.folder, {RECEIPT: json.dumps(ids)})

    @cached_property
    def requests(self) -> list[Request]:
        """By member. Empty if they are not stored."""
        from psij_ext.store import specs

        stored = self.json(SPECS)
        is_whole = isinstance(stored, list) and all(isinstance(changes, dict) for changes in stored)
        return upgrade.stored_requests(specs.from_differences(stored)) if is_whole else []

    @cached_property
    def successors(self) -> dict[Origin, Successor]:
        """Of the members that have been sent again."""
        found = {}
        for line in self.content(RESENT).splitlines():
            with suppress(ValueError):  # a line that was cut short is written again
                member, native_id, *origin = json.loads(line)
                found[Origin(self.folder, member)] = Successor(native_id, Origin(*origin))
        return found

    @cached_property
    def retention(self) -> Retention | None:
        """Fields that a later release adds are passed over."""
        from psij_ext.store.retention import Retention

        with suppress(TypeError):
            stored = self.json(RETENTION)
            return Retention(**{key: stored[key] for key in stored if key in Retention._fields})
        return None

    def write_retention(self, retention: Retention) -> None:
        self.workdir.write(self.folder, {RETENTION: retention.line()}, atomic=True)

    def has_cleared(self, member: int) -> bool:
        """Whether clean-up or `clean` has been at this job's files."""
        if kept := self.retention:
            return kept.is_trimmed or member in kept.cleared
        return not existing(self.workdir, [self.folder])


def read_batches(workdir: Workdir, folders: Iterable[str], *names: str) -> dict[str, StoredBatch]:
    """By folder. The files with these names come in one call."""
    distinct = dict.fromkeys(folders)
    files = Files(workdir.host, [f"{folder}/{name}" for folder in distinct for name in names])
    return {folder: StoredBatch(workdir, folder, files) for folder in distinct}


def stream_batches(workdir: Workdir, folders: Collection[str], *names: str) -> Iterator[StoredBatch]:
    """The same for files that may be large: a call brings only so much."""
    paths = [f"{folder}/{name}" for folder in folders for name in names]
    sizes, total = iter(workdir.host.sizes(paths, strict=False) if paths else ()), 0
    portions: dict[int, list[str]] = {}
    for folder in folders:
        total += sum(max(0, next(sizes)) for _ in names)
        portions.setdefault(total // _BYTES_PER_CALL, []).append(folder)
    for some in portions.values():
        yield from read_batches(workdir, some, *names).values()


def existing(workdir: Workdir, paths: Iterable[str], *, strict: bool = True) -> set[str]:
    listed = list(paths)
    return {
        path for path, size in zip(listed, workdir.host.sizes(listed, strict=strict) if listed else ()) if size >= 0
    }


def _member(request: Request, arguments: Sequence[str] | int) -> Member:
    member: Member = {
        "label": label.encode(request),
        "arguments": arguments,
        "stdout_path": request.stdout_path,
        "stderr_path": request.stderr_path,
        "account": request.account,
        "duration": request.duration,
    }
    if request.cells:
        member["cells"] = request.cells
    return member


def encode_manifest(requests: Sequence[Request], ledger_name: str) -> str:
    """The rows of any packs come last."""
    members = []
    next_row = len(requests) - sum(request.pack_size or 0 for request in requests)
    first_with: dict[tuple[str, ...], int] = {}
    for number, request in enumerate(requests):
        first = first_with.setdefault(request.arguments, number)
        is_long_repeat = first < number and sum(map(len, request.arguments)) + len(request.arguments) > 100
        members.append(_member(request, first if is_long_repeat else request.arguments))
        if request.pack_size:
            members[-1]["first_row"], next_row = next_row, next_row + request.pack_size
    return json.dumps(Manifest(token=ledger_name, queue_name=requests[0].queue_name, jobs=members))


# Jobs that were sent again


def successors_in(workdir: Workdir, folders: Iterable[str]) -> dict[Origin, Successor]:
    batches = read_batches(workdir, folders, RESENT).values()
    return {origin: successor for batch in batches for origin, successor in batch.successors.items()}


def add_successors(workdir: Workdir, successors: Mapping[Origin, Successor]) -> None:
    lines: dict[str, list[str]] = {}
    for (folder, member), (native_id, origin) in successors.items():
        lines.setdefault(f"{folder}/{RESENT}", []).append("\n" + json.dumps([member, native_id, *origin]))
    workdir.host.append({path: "".join(own) for path, own in lines.items()}, create=True)


# Why jobs ended badly


class Note(NamedTuple):
    cause: Cause
    words: str


def note_reader(workdir: Workdir, members: Mapping[str, Sequence[int]]) -> Callable[[str], dict[str, Note]]:
    """For these members by folder. It gives a folder's notes: a wrapper's by member, and a watcher's by `id:ID`."""
    returned = existing(workdir, (f"{folder}/{RETURNED_NOTES}" for folder in members), strict=False)
    paths = {
        folder: [
            *(f"{home}/{member}" for member in own if (home := f"{folder}/{RETURNED_NOTES}") in returned),
            f"{folder}/{NOTES}",
        ]
        for folder, own in members.items()
    }
    files = Files(workdir.host, [path for own in paths.values() for path in own])
    return lambda folder: dict(
        _note(line) for path in paths[folder] for line in os.fsdecode(files[path]).split("\n")[:-1]
    )


_CAUSES = {f"[{cause}]": cause for cause in Cause}


def _note(line: str) -> tuple[str, Note]:
    """From `KEY [CAUSE] WORDS`. A key alone takes its earlier note back."""
    key, _, text = line.partition(" ")
    code, _, words = text.partition(" ")
    return key, Note(_CAUSES[code], words) if code in _CAUSES else Note(upgrade.cause_of_note(key, text), text)


# The index of groups has a file for each group of each batch, which holds the batch's folder. All submit hosts share
# it, since the next login may be on another one.


def _suffix(group: str) -> str:
    """Two groups may share one, so a reader must still look at each job's own group."""
    return f".{zlib.crc32(os.fsencode(group)):08x}"


def group_entries(workdir: Workdir, folder: str, groups: Iterable[str | None]) -> list[str]:
    return [f"{workdir.groups}/{os.path.basename(folder)}{_suffix(group)}" for group in set(groups) if group]


def add_to_groups(workdir: Workdir, folder: str, groups: Iterable[str | None]) -> None:
    if entries := {os.path.basename(path): f"{folder}\0" for path in group_entries(workdir, folder, groups)}:
        workdir.write(workdir.groups, entries)


def _folders_in(workdir: Workdir, entries: Sequence[str]) -> list[str]:
    return [os.fsdecode(content).rstrip("\0") for content in workdir.host.read_each(entries)] if entries else []


def folders_of_group(workdir: Workdir, group: str) -> list[str]:
    """The oldest first. Some may have been cleared."""
    names = sorted(name for name in workdir.host.names(workdir.groups) if name.endswith(_suffix(group)))
    return list(filter(None, _folders_in(workdir, [f"{workdir.groups}/{name}" for name in names])))


def dangling_entries(workdir: Workdir, entries: Sequence[str]) -> list[str]:
    """Those of these files of the index whose batch is gone."""
    folders = _folders_in(workdir, entries)
    present = existing(workdir, filter(None, folders))
    return [entry for entry, folder in zip(entries, folders) if folder and folder not in present]
