"""Puts the files of a submit's jobs into their directories, before any job is sent."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from typing import NamedTuple

from psij_ext.core.errors import BadInput, Code, Error, Refused, StorageError, Unreachable
from psij_ext.core.log import warn
from psij_ext.core.request import Request
from psij_ext.core.text import excerpt, some_of
from psij_ext.host import Host
from psij_ext.host.base import FILE, FOLDER, LINK, Entry, Item, LockCheck
from psij_ext.jobs.files import copying
from psij_ext.jobs.files.claims import Claims
from psij_ext.jobs.files.omissions import Omissions, without_omissions
from psij_ext.jobs.files.parcel import Order, Parcel, checksums, delivered_names
from psij_ext.schedulers.base.scheduler import Scheduler
from psij_ext.store.directories import SentFiles, Stamps

#: Of files that go to the user's own directory. People choose one for data that their home has no room for.
_MOST_BYTES_KEPT = 256 * 2**20
#: Another submit may be in the middle of a long transfer.
_SECONDS_TO_AWAIT_TURN = 3600
_SECONDS_BETWEEN_RENEWALS = 30

#: For two folders of originals: the files that the second has too.
_Repeats = dict[tuple[str, str], list[str]]


class _Load(NamedTuple):
    """All that goes to one of the user's own directories."""

    directory: str
    parcel: Parcel
    #: The files that are there under those names.
    present: copying.Tree


class Delivery:
    """Making one reads no file, since a repeated submit may have nothing left to deliver."""

    def __init__(self, scheduler: Scheduler, own_host: Host, requests: Sequence[Request], name: str) -> None:
        self._workdir, self._host, self._own_host = scheduler.workdir, scheduler.workdir.host, own_host
        self._sent = SentFiles(self._workdir, name)
        self._claims = Claims(scheduler)
        self._omissions = Omissions()
        #: For each set of files, and for whether it goes to private folders: where it is kept as it was sent.
        self._originals: dict[tuple[Order, bool], str] = {}
        #: For each set of files that goes to private folders: those folders.
        self._private: dict[Order, list[str]] = {}
        #: For each of the user's own directories: the sets of files that go there, and their parcels once known.
        self._given: dict[str, dict[Order, Parcel]] = {}
        self._to_create: dict[str, None] = {}
        self._names: dict[Order, tuple[str, ...]] = {}
        taken = [self._take(position, request) for position, request in enumerate(requests)]
        uses = Counter(name for one in taken if one.has_private_folder for name in one.delivered)
        #: As they will be once their files are in place.
        self.requests = [
            one._replace(
                copies_at_start=one.has_private_folder
                and bool(one.pack or any(uses[name] > 1 for name in one.delivered))
            )
            for one in taken
        ]

    def _take(self, position: int, request: Request) -> Request:
        directory = request.directory and (self._host.resolve(request.directory).rstrip("/") or "/")
        if directory and request.create_directory:
            self._to_create[directory] = None
        if not (request.send or request.files or request.delivered):
            return request
        order = Order.of(request)
        if order not in self._names:
            self._names[order] = delivered_names(order, self._omissions)
        kept_in = self._originals.setdefault((order, not directory), self._sent.of_originals(len(self._originals)))
        if directory:
            self._given.setdefault(directory, {})[order] = Parcel([], {})
        else:
            self._private.setdefault(order, []).append(directory := self._sent.of_job(position))
        return request._replace(
            directory=directory, send=(), send_start=None, files=(), delivered=self._names[order], kept_in=kept_in
        )

    def checksums(self) -> dict[str, str]:
        return checksums(self._names, self._omissions, self._workdir.root)

    def _prepare(self) -> tuple[list[_Load], dict[Order, Parcel]]:
        """Checks all that can be checked without a write. Gives what goes to given directories, and to private ones."""
        parcels = {order: Parcel.of(order, self._own_host, self._omissions) for order in self._names}
        # A job that is sent again keeps its patterns, for folders that are not sent now.
        patterns = {pattern for order in parcels if not order.kept_in for pattern in order.exclude}
        self._omissions.tell({name for parcel in parcels.values() for name in parcel.kinds()}, patterns)
        needed = [directory for directory in self._given if directory not in self._to_create]
        for directory, size in zip(needed, self._host.sizes([f"{directory}/." for directory in needed])):
            if size < 0:
                raise BadInput(f"there is no directory {directory} to send files to", code=Code.NO_SUCH_FILE).advised(
                    "Make it, or add --set create_directory=true."
                )
        for order in self._private:
            self._earlier_files(order, parcels[order])
        for directory, orders in self._given.items():
            for order in orders:
                new = parcels[order]
                orders[order] = (
                    new if order.kept_in == directory else Parcel.merged([self._earlier_files(order, new), new])
                )
        return list(map(self._load, self._given)), {order: parcels[order] for order in self._private}

    def _load(self, directory: str) -> _Load:
        parcels, sources = self._given[directory].values(), dict[str, object]()
        for parcel in parcels:
            if clashes := [name for name, own in parcel.sources().items() if sources.setdefault(name, own) != own]:
                raise BadInput(
                    f"two jobs would each put their own {excerpt(clashes[0])} into {directory}", code=Code.FILE_CONFLICT
                )
        load = Parcel.merged(list(parcels))
        return _Load(directory, load, copying.check_room(self._host, directory, load.kinds()))

    def _earlier_files(self, order: Order, new: Parcel) -> Parcel:
        """A job that is sent again starts from the files of the job before it."""
        if not order.kept_in:
            return Parcel([], {})
        wanted = copying.wanted_in(self._host, order.kept_in, order.delivered)
        scanned = self._host.scan([order.kept_in], deep=False).get(order.kept_in)
        is_users_own = scanned and scanned[0].kind == LINK  # which may hold what was left out
        tree, missing = copying.collect(self._host, wanted, scan=self._as_sent(order) if is_users_own else None)
        if missing:
            raise Refused(
                f"the earlier job's file {excerpt(missing[0])} is gone from {order.kept_in}", code=Code.NO_SUCH_FILE
            ).advised("Use `psij-ext submit --send` for this job.")
        earlier = Parcel([(self._host, tree)], {})
        as_sent = SentFiles.with_originals(self._workdir, order.kept_in).in_all_directories()
        for name, entry in earlier.without(new.kinds()).entries().items():
            if as_sent.get(entry.path, entry.stamp) != entry.stamp:
                raise Refused(
                    f"{excerpt(entry.path)} has changed since it was sent, and no copy was kept",
                    code=Code.FILE_CONFLICT,
                ).advised(f"Give the version that you want to `resubmit --send`, as {excerpt(name)}.")
        return earlier

    def _as_sent(self, order: Order) -> copying.Scan:
        def scan(name: str, path: str) -> Iterator[Entry]:
            return without_omissions(name, self._host.scan([path]).get(path, []), order.exclude)

        return scan

    def preview(self) -> str:
        loads, private = self._prepare()
        places = {self._private[order][0]: parcel for order, parcel in private.items()}
        places.update((load.directory, load.parcel) for load in loads)
        lines = [line for folder, parcel in places.items() for line in (f"# Files to put in {folder}", *parcel.kinds())]
        return "".join(f"{line}\n" for line in lines)

    @contextmanager
    def carried_out(self, progress: copying.Progress | None) -> Iterator[None]:
        """The jobs go in before this is left. Until then, no other submit puts files into the user's directories."""
        busy = Unreachable("another submit is still sending its files")
        with self._workdir.lock("send", _SECONDS_TO_AWAIT_TURN, busy) if self._given else nullcontext() as is_locked:
            self._carry_out(_renewing(is_locked, progress) if is_locked else progress)
            yield

    def _carry_out(self, progress: copying.Progress | None) -> None:
        loads, private = self._prepare()
        in_place = {load.directory: self._in_place(load) for load in loads}
        newer = [path for load in loads for path in self._check_replacements(load, in_place[load.directory])]
        given = {load.directory: load.parcel.without(in_place[load.directory]) for load in loads}
        private, repeats = self._each_file_once(private)
        meter = copying.Meter(sum(parcel.size() for parcel in (*given.values(), *private.values())), progress)
        self._host.make_folders(list(self._to_create))
        if not self._originals:
            return
        self._sent.make_anew()
        try:
            if private:
                self._fill_private_folders(private, repeats, meter)
            if newer:
                self._sent.set_aside(newer)
                warn(f"newer than what is sent in its place, and so kept as NAME.~N~: {some_of(newer)}")
            for directory, parcel in given.items():
                if parcel.kinds():
                    self._host.receive(directory, meter.counted(parcel.items()))
            if loads:
                self._keep_originals(in_place)
                self._sent.note_given({load.directory: self._stamps_now(load) for load in loads})
        except BaseException:
            self.take_back()
            raise

    # In the user's own directories

    def _in_place(self, load: _Load) -> set[str]:
        directory, parcel, present = load
        found = (copying.in_place(host, tree, self._host, directory, present) for host, tree in parcel.trees)
        return {name for names in found for name in names}

    def _check_replacements(self, load: _Load, in_place: set[str]) -> list[str]:
        """Refuses to replace a file that another job needs. Gives the paths of those that may be the only copy."""
        _, parcel, present = load
        sources, names = parcel.entries(), {entry.path: name for name, entry in present.items()}
        claims = {}
        for claim in self._claims.on(names):
            name = names[claim.path]
            if name not in in_place:
                claims[name] = claim
            elif claim.stamp != present[name].stamp and not claim.job.is_started:
                raise claim.refusal()
        newer = [name for name in present if name in sources and present[name].modified > sources[name].modified]
        doubtful = [name for name in dict.fromkeys([*claims, *newer]) if name not in in_place]
        ours, theirs = parcel.checksums(doubtful), self._host.checksums([present[name].path for name in doubtful])
        different = [name for name, checksum in zip(doubtful, theirs) if ours[name] != checksum]
        for name in different:
            if name in claims:
                raise claims[name].refusal()
        return [present[name].path for name in sorted({*different}.intersection(newer))]

    def _keep_originals(self, in_place: Mapping[str, set[str]]) -> None:
        """For a resubmit. Where files were there already, or are too large, the directory itself must serve."""
        first_places = {order: directory for directory in reversed(self._given) for order in self._given[directory]}
        for order, directory in first_places.items():
            originals, parcel = self._originals[order, False], self._given[directory][order]
            kinds = parcel.kinds()
            was_there = order.kept_in == directory or not in_place[directory].isdisjoint(kinds)
            if not was_there and parcel.size() <= _MOST_BYTES_KEPT:
                files, folders = ([name for name in kinds if kinds[name] == kind] for kind in (FILE, FOLDER))
                with suppress(StorageError):
                    self._sent.keep_originals(originals, directory, files, folders)
                    continue
            self._sent.let_stand_for_originals(originals, directory)

    def _stamps_now(self, load: _Load) -> Stamps:
        arrived = copying.check_room(self._host, load.directory, load.parcel.kinds())
        return {entry.path: entry.stamp for entry in arrived.values()}

    # In private folders

    def _each_file_once(self, parcels: Mapping[Order, Parcel]) -> tuple[dict[Order, Parcel], _Repeats]:
        """Rows that each have a file of their own may still share a whole project."""
        firsts: dict[object, str] = {}
        rest: dict[Order, Parcel] = {}
        repeats: _Repeats = {}
        for order, parcel in parcels.items():
            own = self._originals[order, True]
            places = {file[0]: firsts.setdefault(file, own) for file in parcel.sources().items()}
            earlier = {name: first for name, first in places.items() if first != own}
            for name, first in earlier.items():
                repeats.setdefault((first, own), []).append(name)
            rest[order] = parcel.without(earlier)
        return rest, repeats

    def _fill_private_folders(self, parcels: Mapping[Order, Parcel], repeats: _Repeats, meter: copying.Meter) -> None:
        """All sets of files go in one transfer."""
        originals = {order: self._originals[order, True] for order in parcels}
        self._sent.link({(order.kept_in, folder): ["."] for order, folder in originals.items() if order.kept_in})
        inner = (_within(os.path.basename(originals[order]), parcel) for order, parcel in parcels.items())
        self._host.receive(self._sent.root, meter.counted(chain.from_iterable(inner)))
        self._sent.link(repeats)
        jobs = [request for request in self.requests if self._sent.is_private(request.directory or "")]
        self._sent.copy([(job.kept_in or "", job.directory or "") for job in jobs if not job.copies_at_start])
        self._host.make_folders([job.directory or "" for job in jobs if job.copies_at_start])
        stamps = copying.stamps_in(self._host, list(originals.values()))
        self._sent.note_private((stamps[originals[order]], folders) for order, folders in self._private.items())

    def note_batch(self, folder: str) -> None:
        if self._originals:
            self._sent.note_batch(folder)

    def take_back(self) -> None:
        """For when no job went in. What went to the user's own directories stays."""
        if self._originals:
            with suppress(Error):  # clean-up will do it
                if not self._sent.are_in_use():
                    self._sent.remove([self._sent.root])


def _renewing(is_still_locked: LockCheck, progress: copying.Progress | None) -> copying.Progress:
    """Over ssh, a lock that nobody asks about would lapse in a long transfer."""
    asked = time.monotonic()

    def told(done: int, total: int) -> None:
        nonlocal asked
        if time.monotonic() - asked > _SECONDS_BETWEEN_RENEWALS:
            if not is_still_locked():
                raise Unreachable("the connection broke while the files were sent")
            asked = time.monotonic()
        if progress:
            progress(done, total)

    return told


def _within(folder: str, parcel: Parcel) -> Iterator[Item]:
    yield Item(folder, FOLDER, 0, 0o700)
    yield from (item._replace(name=f"{folder}/{item.name}") for item in parcel.items())
