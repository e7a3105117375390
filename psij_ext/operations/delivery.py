"""Puts the files of a submit's jobs into their directories, before any job is sent."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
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
    """One transfer."""

    folder: str
    #: Each with the folder within that one that takes it.
    parcels: list[tuple[str, Parcel]]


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
            self._names[order] = delivered_names(order, self._own_host)
        if directory:
            self._given.setdefault(directory, {})[order] = None
            kept_in = directory
        else:
            kept_in, folders = self._kept.setdefault(order, (self._private.of_originals(len(self._kept)), []))
            folders.append(directory := self._private.of_job(position))
        return request._replace(directory=directory, send=(), files=(), delivered=self._names[order], kept_in=kept_in)

    def _parcels(self) -> dict[Order, Parcel]:
        """Checks all that can be checked without a write."""
        parcels = {order: Parcel(order, self._own_host) for order in self._names}
        needed = [directory for directory in self._given if directory not in self._to_create]
        for directory, size in zip(needed, self._host.sizes([f"{directory}/." for directory in needed])):
            if size < 0:
                raise BadInput(f"there is no directory {directory} to send files to").advised(
                    "Make it, or add --set create_directory=true."
                )
        return parcels

    def preview(self) -> str:
        parcels, lines = self._parcels(), []
        places = [(folders[0], [order]) for order, (_, folders) in self._kept.items()]
        for directory, orders in chain(places, self._given.items()):
            lines += [f"# Files to put in {directory}", *(name for order in orders for name in parcels[order].kinds)]
        return "".join(f"{line}\n" for line in lines)

    def carry_out(self, progress: copying.Progress | None) -> None:
        parcels = self._parcels()
        loads = [self._load_for(folder, [parcels[order] for order in orders]) for folder, orders in self._given.items()]
        self._disk.make_folders(list(self._to_create))
        if self._kept:
            self._private.make_anew()
            inner = [(os.path.basename(kept_in), parcels[order]) for order, (kept_in, _) in self._kept.items()]
            loads.append(_Load(self._private.root, inner))
        try:
            self._carry_over()
            meter = copying.Meter(sum(parcel.size for load in loads for _, parcel in load.parcels), progress)
            for load in loads:
                if any(parcel.kinds or within for within, parcel in load.parcels):
                    self._disk.write(load.folder, meter.counted(_items(load.parcels)))
            self._private.fill(dict(self._kept.values()))
        except BaseException:
            self.take_back()
            raise

    def _load_for(self, directory: str, parcels: Sequence[Parcel]) -> _Load:
        """Leaves out the files that are in that very place already."""
        sources: dict[str, object] = {}
        kinds: dict[str, str] = {}
        for parcel in parcels:
            for name, kind in parcel.kinds.items():
                source = FOLDER if kind == FOLDER else parcel.source_of(name)
                if sources.setdefault(name, source) != source:
                    raise BadInput(f"two jobs would put different files at {excerpt(name)} in {directory}")
                kinds[name] = kind
        targets = copying.check_room(self._disk, directory, kinds)
        left = {name for name, target in zip(kinds, targets) if self._host.remote or sources[name] != target}
        parts = []
        for parcel in parcels:
            parts.append(("", parcel.only(left)))
            left -= parcel.kinds.keys()
        return _Load(directory, parts)

    def _carry_over(self) -> None:
        """A job that is sent again starts from the files of the job before it."""
        for directory, orders in self._given.items():
            for order in (order for order in orders if order.kept_in not in (None, directory)):
                tree = self._earlier_files(order)
                copying.check_room(self._disk, directory, {name: entry.kind for name, entry in tree.items()})
                self._disk.write(directory, copying.items(self._disk, tree))
        for order, (kept_in, _) in self._kept.items():
            if order.kept_in:
                self._earlier_files(order)
                self._private.fill({order.kept_in: [kept_in]})

    def _earlier_files(self, order: Order) -> copying.Tree:
        tree, missing = copying.collect(self._disk, copying.wanted_in(self._disk, order.kept_in or "", order.delivered))
        if missing:
            raise Refused(f"the earlier job's file {excerpt(missing[0])} is gone from {order.kept_in}").advised(
                "Use `psij-ext submit --send` for this job."
            )
        return tree

    def note_batch(self, folder: str) -> None:
        if self._kept:
            self._private.note_batch(folder)

    def take_back(self) -> None:
        """For when no job went in. What went to the user's own directories stays."""
        if self._kept:
            with suppress(Error):  # clean-up will do it
                if not self._private.are_in_use():
                    self._private.remove()


def _items(parcels: Iterable[tuple[str, Parcel]]) -> Iterator[Item]:
    for within, parcel in parcels:
        if within:
            yield Item(within, FOLDER, 0, 0o700)
        yield from (item._replace(name=os.path.join(within, item.name)) for item in parcel.items())
