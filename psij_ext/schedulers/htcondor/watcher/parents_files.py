"""Gives a job with file transfer the files that its parents left in its directory, as a shared disk would.

HTCondor must be told a job's inputs at the submit, when those files do not exist. So it is told of a folder, and the
watcher fills that with links before it lets the job run.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypedDict

from psij_ext.core.errors import StorageError
from psij_ext.core.request import Request
from psij_ext.schedulers.base.gates import Child
from psij_ext.schedulers.htcondor.formats import ids
from psij_ext.schedulers.htcondor.query import archive
from psij_ext.schedulers.htcondor.submit import transfer
from psij_ext.schedulers.htcondor.submit.named_files import path_in
from psij_ext.schedulers.htcondor.submit.render import SubmitDescription
from psij_ext.schedulers.htcondor.submit.transfer import TransferList
from psij_ext.store import label
from psij_ext.store.batch import StoredBatch
from psij_ext.store.layout import Workdir

PLAN = "awaited.json"


class _Awaited(TypedDict):
    """By the members of a batch that have the same directory and parents."""

    members: list[int]
    directory: str
    #: What their commands name, and what all of them have as inputs already.
    named: list[str]
    going: list[str]
    #: They have no list of inputs from the user, so they get all that their parents made.
    takes_all: bool


def _links(batch: str, number: int) -> str:
    return f"{batch}/awaited-{number}"


def _heritage(batch: str, number: int) -> str:
    """The paths of all that their parents and those before them made, for their own children."""
    return f"{_links(batch, number)}.paths"


def plan(
    batch: str, requests: Sequence[Request], jobs: Sequence[SubmitDescription], carried: Sequence[TransferList]
) -> tuple[list[TransferList], str]:
    """Gives the lists with their folders, and the text of the PLAN, which is empty if no job awaits files."""
    alike: dict[tuple[str, int, bool], list[int]] = {}
    numbers: dict[object, int] = {}
    for member, (request, job) in enumerate(zip(requests, jobs)):
        if request.dependencies and not (job.spooled or request.has_private_folder):
            parents = numbers.setdefault(request.dependencies, len(numbers))
            alike.setdefault((request.directory or "", parents, not job.listed_inputs), []).append(member)
    lists, planned = list(carried), []
    for number, ((directory, _, takes_all), members) in enumerate(alike.items()):
        named = {path for member in members for path in carried[member].unseen}
        going = set.intersection(*({path_in(directory, path) or "" for path in carried[m].inputs} for m in members))
        planned.append(
            _Awaited(
                members=members, directory=directory, named=sorted(named), going=sorted(going), takes_all=takes_all
            )
        )
        for member in members:
            lists[member] = carried[member]._replace(awaited=_links(batch, number))
    return lists, json.dumps(planned) if planned else ""


class ParentsFiles:
    """For the watcher, which runs where the schedd reads the inputs."""

    def __init__(self, workdir: Workdir) -> None:
        self._workdir = workdir
        #: By batch, and then by member: the number of its folder, and what that is for, until it is filled.
        self._unfilled: dict[str, dict[int, tuple[int, _Awaited]]] = {}

    def _plan(self, batch: str) -> dict[int, tuple[int, _Awaited]]:
        planned = enumerate(self._workdir.read_json(f"{batch}/{PLAN}") or ())
        return {member: (number, awaited) for number, awaited in planned for member in awaited["members"]}

    def forget(self, batch: str) -> None:
        self._unfilled.pop(batch, None)

    def hand_to(self, child: Child) -> None:
        if not (origin := child.record.origin):
            return
        if origin.batch not in self._unfilled:
            self._unfilled[origin.batch] = self._plan(origin.batch)
        if origin.member in (unfilled := self._unfilled[origin.batch]):
            number, awaited = unfilled[origin.member]
            self._fill(origin.batch, number, awaited, [parent for _, parent in child.conditions])
            for member in awaited["members"]:
                del unfilled[member]

    def _fill(self, batch: str, number: int, awaited: _Awaited, parents: Sequence[str]) -> None:
        directory, made = awaited["directory"], sorted(set(self._made_by(parents)))
        self._workdir.write(batch, {os.path.basename(_heritage(batch, number)): "\0".join(made)})
        names = {*awaited["named"], *(path_in(directory, path) or "" for path in made if awaited["takes_all"])}
        for _, name in self._workdir.host.plain_files({directory: sorted(names - {"", *awaited["going"]})}):
            link = f"{_links(batch, number)}/{name}"
            try:
                os.makedirs(os.path.dirname(link), exist_ok=True)
                with suppress(FileExistsError):
                    os.symlink(f"{directory}/{name}", link)
            except OSError as error:
                raise StorageError(f"cannot write {link}: {error.strerror}") from None

    def _made_by(self, parents: Sequence[str]) -> Iterator[str]:
        """Absolute paths. Only a parent that psij-ext sent with file transfer has left a list."""
        workdir, members = self._workdir, dict[str, list[int]]()
        for parent in parents:
            members.setdefault(archive.index_name(parent), []).append(ids.proc_of(ids.without_schedd(parent)))
        for cluster, own in members.items():
            if not (batch := workdir.read(f"{archive.index_folder(workdir)}/{cluster}")):
                continue
            stored, planned = StoredBatch(workdir, batch), self._plan(batch)
            for member in own:
                if (job := stored.member(member)) and (described := label.decode(job["label"])):
                    names = (workdir.read(transfer.list_of_made(batch, member)) or "").split("\0")
                    yield from (f"{described.directory}/{name}" for name in names if name)
                    outputs = (stored.members[one]["stdout_path"] for one in stored.rows_of(member) or [member])
                    yield from (output for output in outputs if output and not output.startswith(f"{batch}/"))
            for number in {planned[member][0] for member in own if member in planned}:
                yield from (workdir.read(_heritage(batch, number)) or "").split("\0")
