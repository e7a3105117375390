"""Puts the files of a submit's jobs into their directories, before any job is sent."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from psij_ext.errors import BadInput, Error, Refused
from psij_ext.host import Host
from psij_ext.host.disk import FOLDER, Item
from psij_ext.model import Request
from psij_ext.operations import copying
from psij_ext.operations.parcel import Order, Parcel, delivered_names
from psij_ext.text import excerpt
from psij_ext.workdir.directories import PrivateFolders
from psij_ext.workdir.layout import Workdir


class _Load(NamedTuple):
    """All that goes to one of the user's own directories."""

    directory: str
    parcel: Parcel
    #: The real paths of the files that are there under those names.
    present: dict[str, str]


class Delivery:
    """Making one reads no file, since a repeated submit may have nothing left to deliver."""

    def __init__(self, workdir: Workdir, own_host: Host, requests: Sequence[Request], name: str) -> None:
        self._host, self._own_host = workdir.host, own_host
        self._disk = copying.disk_of(self._host)
        self._private = PrivateFolders(workdir, name)
        #: For each set of files that goes to private folders: where it is kept, and those folders.
        self._kept: dict[Order, tuple[str, list[str]]] = {}
        #: For each of the user's own directories: the sets of files that go there.
        self._given: dict[str, dict[Order, None]] = {}
        self._to_create: dict[str, None] = {}
        self._names: dict[Order, tuple[str, ...]] = {}
        #: As they will be once their files are in place.
        self.requests = [self._take(position, request) for position, request in enumerate(requests)]

    def _take(self, position: int, request: Request) -> Request:
        directory = request.directory and (self._host.resolve(request.directory).rstrip("/") or "/")
        if directory and request.create_directory:
            self._to_create[directory] = None
        if not (request.send or request.files or request.delivered):
            return request
        order = Order(request.send, request.files, request.delivered, request.kept_in)
        if order not in self._names:
            self._names[order] = delivered_names(order)
        if directory:
            self._given.setdefault(directory, {})[order] = None
            kept_in = directory
        else:
            kept_in, folders = self._kept.setdefault(order, (self._private.of_originals(len(self._kept)), []))
            folders.append(directory := self._private.of_job(position))
        return request._replace(directory=directory, send=(), files=(), delivered=self._names[order], kept_in=kept_in)

    def _prepare(self) -> tuple[list[_Load], dict[Order, Parcel]]:
        """Checks all that can be checked without a write. Gives what goes to given directories, and to private ones."""
        parcels = {order: Parcel.of(order, self._own_host) for order in self._names}
        needed = [directory for directory in self._given if directory not in self._to_create]
        for directory, size in zip(needed, self._host.sizes([f"{directory}/." for directory in needed])):
            if size < 0:
                raise BadInput(f"there is no directory {directory} to send files to").advised(
                    "Make it, or add --set create_directory=true."
                )
        for order in self._kept:
            self._earlier_files(order)
        loads = [self._load(directory, {o: parcels[o] for o in orders}) for directory, orders in self._given.items()]
        return loads, {order: parcels[order] for order in self._kept}

    def _load(self, directory: str, parcels: Mapping[Order, Parcel]) -> _Load:
        load = Parcel([], {})
        for order, parcel in parcels.items():
            if order.kept_in != directory:
                parcel = parcel.over(self._earlier_files(order))
            sources = load.sources()
            if clashes := [name for name, source in parcel.sources().items() if sources.get(name, source) != source]:
                raise BadInput(f"two jobs would each put their own {excerpt(clashes[0])} into {directory}")
            load = parcel.over(load)
        return _Load(directory, load, copying.check_room(self._disk, directory, load.kinds()))

    def _earlier_files(self, order: Order) -> Parcel:
        """A job that is sent again starts from the files of the job before it."""
        if not order.kept_in:
            return Parcel([], {})
        tree, missing = copying.collect(self._disk, copying.wanted_in(self._disk, order.kept_in, order.delivered))
        if missing:
            raise Refused(f"the earlier job's file {excerpt(missing[0])} is gone from {order.kept_in}").advised(
                "Use `psij-ext submit --send` for this job."
            )
        return Parcel([(self._host, tree)], {})

    def preview(self) -> str:
        loads, private = self._prepare()
        places = {self._kept[order][1][0]: parcel for order, parcel in private.items()}
        places.update((load.directory, load.parcel) for load in loads)
        lines = [line for folder, parcel in places.items() for line in (f"# Files to put in {folder}", *parcel.kinds())]
        return "".join(f"{line}\n" for line in lines)

    def carry_out(self, progress: copying.Progress | None) -> None:
        loads, private = self._prepare()
        self._disk.make_folders(list(self._to_create))
        given = {load.directory: self._yet_to_come(load) for load in loads}
        meter = copying.Meter(sum(parcel.size() for parcel in (*given.values(), *private.values())), progress)
        if private:
            self._fill_private_folders(private, meter)
        for directory, parcel in given.items():
            if parcel.kinds():
                self._disk.write(directory, meter.counted(parcel.items()))

    def _yet_to_come(self, load: _Load) -> Parcel:
        directory, parcel, present = load
        found = (copying.in_place(host, tree, self._host, directory, present) for host, tree in parcel.trees)
        return parcel.without({name for names in found for name in names})

    def _fill_private_folders(self, parcels: Mapping[Order, Parcel], meter: copying.Meter) -> None:
        """All sets of files go in one transfer."""
        self._private.make_anew()
        try:
            for order, (kept_in, _) in self._kept.items():
                if order.kept_in:
                    self._private.copy(order.kept_in, kept_in)
            inner = (_within(os.path.basename(self._kept[order][0]), parcel) for order, parcel in parcels.items())
            self._disk.write(self._private.root, meter.counted(chain.from_iterable(inner)))
            self._private.fill(dict(self._kept.values()))
        except BaseException:
            self.take_back()
            raise

    def note_batch(self, folder: str) -> None:
        if self._kept:
            self._private.note_batch(folder)

    def take_back(self) -> None:
        """For when no job went in. What went to the user's own directories stays."""
        if self._kept:
            with suppress(Error):  # clean-up will do it
                if not self._private.are_in_use():
                    self._private.remove()


def _within(folder: str, parcel: Parcel) -> Iterator[Item]:
    yield Item(folder, FOLDER, 0, 0o700)
    yield from (item._replace(name=f"{folder}/{item.name}") for item in parcel.items())
