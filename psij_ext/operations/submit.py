"""Sends jobs in as few calls as possible, and each exactly once."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

from psij_ext.errors import (
    BadInput,
    Error,
    Interrupted,
    Refused,
    TooManyJobs,
    Uncertain,
    Unreachable,
    Unsupported,
)
from psij_ext.log import warn
from psij_ext.model import Record, Request, State, iso_time
from psij_ext.operations.tokens import Attempt, Ledger, open_ledger, token_file
from psij_ext.schedulers.base import Batch, Plan, Scheduler
from psij_ext.text import chunks, excerpt, quote_all
from psij_ext.workdir import label
from psij_ext.workdir.layout import MANIFEST, RECEIPT, new_mark
from psij_ext.wrapper import jobscript

_PATHS = ("stdin_path", "stdout_path", "stderr_path", "pre_launch", "post_launch")


class _Parcel(NamedTuple):
    """A batch that is ready to go."""

    positions: list[int]
    batch: Batch
    files: dict[str, str]


class Submission:
    """One call of submit. `records` says which jobs went in, also after an error."""

    def __init__(self, scheduler: Scheduler, requests: Sequence[Request]) -> None:
        self._scheduler, self._requests = scheduler, requests
        self._host, self._store, self._submitter = scheduler.host, scheduler.store, scheduler.submitter()
        #: One copy of each, as a group is large and most plans share theirs.
        self._groups: dict[Hashable, Hashable] = {}
        self._plans = [self._plan(position, request) for position, request in enumerate(requests)]
        self.records: list[Record | None] = [None] * len(requests)

    def _plan(self, position: int, request: Request) -> Plan:
        try:
            if request.launcher not in jobscript.LAUNCHERS and not request.launch_command:
                raise Unsupported(f"launcher {excerpt(request.launcher)}: choose from {', '.join(jobscript.LAUNCHERS)}")
            if request.launcher == "mpirun" and ":" in request.arguments:
                raise Unsupported("arguments: mpirun takes a lone ':' for the start of another program")
            plan = self._submitter.plan(self._located(request))
            return plan._replace(group=self._groups.setdefault(plan.group, plan.group))
        except (BadInput, Unsupported) as error:
            raise (type(error)(f"job {position}: {error}") if len(self._requests) > 1 else error) from None

    def _located(self, request: Request) -> Request:
        """With absolute paths, and ids in their one spelling."""
        host, directory, executable = self._host, request.directory or "", request.executable
        if not directory.startswith("/"):
            directory = host.absolute(directory, host.current_directory()).rstrip("/") or "/"
        if executable and executable.startswith("~/"):
            executable = host.absolute(executable, directory)
        paths = {name: host.absolute(path, directory) for name in _PATHS if (path := getattr(request, name))}
        return request._replace(
            directory=directory,
            executable=executable,
            name=request.name or request.executable or "script",
            dependencies=tuple((kind, self._scheduler.check_id(parent)) for kind, parent in request.dependencies),
            **paths,  # type: ignore[arg-type]
        )

    def _check_parents(self, positions: Sequence[int]) -> None:
        """Refuses an unknown parent, and spells out an id that stands for several."""
        children = [position for position in positions if self._plans[position].request.dependencies]
        asked = sorted({parent for child in children for _, parent in self._plans[child].request.dependencies})
        found = self._scheduler.lookup(asked, brief=True) if asked else {}
        for child in children:
            request, dependencies = self._plans[child].request, set()
            for kind, parent in request.dependencies:
                if parent not in found:
                    raise Refused(f"{kind}: the scheduler knows no job {parent}")
                dependencies |= {(kind, record.native_id) for record in found[parent]}
            self._plans[child] = self._plans[child]._replace(
                request=request._replace(dependencies=tuple(sorted(dependencies)))
            )

    def _parcels(self, positions: Sequence[int]) -> list[_Parcel]:
        self._check_parents(positions)
        groups: dict[Hashable, list[int]] = {}
        for position in positions:
            plan = self._plans[position]
            groups.setdefault((plan.group, plan.request.dependencies), []).append(position)
        limit = self._submitter.batch_limit
        return [self._parcel(list(some)) for group in groups.values() for some in chunks(group, limit)]

    def _batch(self, folder: str, positions: Sequence[int]) -> Batch:
        plans = []
        for member, position in enumerate(positions):
            request, group, options = self._plans[position]
            request = request._replace(
                stdout_path=request.stdout_path or f"{folder}/{member}.out",
                stderr_path=request.stderr_path or f"{folder}/{member}.err",
            )
            plans.append(Plan(request, group, options))
        return Batch(folder, plans)

    def _parcel(self, positions: list[int]) -> _Parcel:
        batch = self._batch(f"{self._store.batches}/{new_mark()}", positions)
        return _Parcel(positions, batch, self._submitter.files(batch))

    def render(self) -> str:
        pages = []
        for parcel in self._parcels(range(len(self._plans))):
            pages.append(f"# Command\n{quote_all(self._submitter.command(parcel.batch).argv)}\n")
            files = sorted(parcel.files.items(), key=lambda file: file[0].endswith(".sh"))
            pages += [f"# File {parcel.batch.folder}/{name}\n{text}" for name, text in files if text]
        return "\n".join(pages)

    def send(self, token: str | None = None) -> list[Record]:
        with open_ledger(self._scheduler, self._requests, token) as ledger:
            try:
                self._send_all(ledger)
            except Error as error:
                if any(ids := ledger.ids()):
                    error.submitted = ids
                if isinstance(error, Uncertain) and (ledger.keep() or token):
                    error.token = ledger.token
                raise
            except KeyboardInterrupt:
                if ledger.attempts and ledger.keep():
                    warn(f"the submit may have gone in: repeat it only with the token {ledger.token}")
                raise
        return [record for record in self.records if record]

    def _send_all(self, ledger: Ledger) -> None:
        for attempt in list(ledger.attempts):
            self._check_parents(attempt["positions"] if attempt["ids"] is None else ())
            batch = self._batch(attempt["folder"], attempt["positions"])
            if attempt["ids"] is not None:
                self._note(attempt, batch)
            elif ids := self._search(ledger, attempt, batch, "an earlier submit with this token was cut short"):
                self._accept(ledger, attempt, batch, ids, recovered=True)
        parcels = self._parcels([position for position, record in enumerate(self.records) if not record])
        while parcels:
            parcel = parcels.pop(0)
            try:
                self._send(ledger, parcel)
            except TooManyJobs:
                if len(parcel.positions) == 1:
                    raise
                half = (len(parcel.positions) + 1) // 2
                parcels[:0] = [self._parcel(list(some)) for some in chunks(parcel.positions, half)]

    def _send(self, ledger: Ledger, parcel: _Parcel) -> None:
        batch = parcel.batch
        attempt = Attempt(folder=batch.folder, positions=parcel.positions, ids=None)
        try:
            self._store.write(batch.folder, {**parcel.files, MANIFEST: _manifest(batch, ledger.token)})
            ledger.begin(attempt)
        except Error:
            self._abandon(ledger, attempt)
            raise
        try:
            result = self._host.run(self._submitter.command(batch)._replace(repeatable=False))
            ids, recovered = self._submitter.read_ids(batch, result), False
        except Interrupted as error:
            ids, recovered = self._search(ledger, attempt, batch, str(error)), True
            if not ids:
                raise error.otherwise(f"{error}; nothing was submitted") from None
        except Error:
            self._abandon(ledger, attempt)
            raise
        self._accept(ledger, attempt, batch, ids, recovered=recovered)

    def _search(self, ledger: Ledger, attempt: Attempt, batch: Batch, cause: str) -> list[str]:
        """Finds out whether a batch went in. If it did not, it never will."""
        deadline = time.monotonic() + self._scheduler.settings.command_timeout
        try:
            if os.path.dirname(batch.folder) != self._store.batches:
                raise Unreachable("it was made from another machine, or to another pool")
            while self._host.is_running(self._submitter.trace(batch.folder)):
                if time.monotonic() > deadline:
                    raise Unreachable("its command is still running")
                time.sleep(0.2)
            ids = self._submitter.find(batch.folder, batch.first.queue_name)
        except Unreachable as error:
            raise Uncertain(f"{cause}, and it may have gone in ({error})") from None
        if not ids:
            self._abandon(ledger, attempt)
        elif len(ids) != len(batch.plans):
            raise Uncertain(f"{cause}, and only {len(ids)} of {len(batch.plans)} jobs are found: {excerpt(ids)}")
        return ids

    def _abandon(self, ledger: Ledger, attempt: Attempt) -> None:
        # Without its wrapper, a job that turned up after all could not run the user's program.
        with suppress(Error):
            self._host.remove([attempt["folder"]])
        if attempt in ledger.attempts:
            ledger.conclude(attempt, None)

    def _accept(self, ledger: Ledger, attempt: Attempt, batch: Batch, ids: list[str], *, recovered: bool) -> None:
        try:
            self._submitter.settle(batch, ids, recovered=recovered)
        except Error as error:
            self._withdraw(ids, error)
            self._abandon(ledger, attempt)
            raise
        with suppress(Error):  # clean-up can find the ids again by the mark
            self._store.write(batch.folder, {RECEIPT: json.dumps(ids)})
        ledger.conclude(attempt, ids)
        self._note(attempt, batch)

    def _withdraw(self, ids: Sequence[str], cause: Error) -> None:
        """Takes back jobs that nothing would ever let run."""
        with suppress(Error):
            outcomes = self._scheduler.act("delete", [Record(native_id, State.QUEUED) for native_id in ids])
            if len(outcomes) == len(ids) and all(outcome.ok for outcome in outcomes.values()):
                return
        raise Uncertain(f"the jobs went in, but cannot start until the submit is repeated: {cause}")

    def _note(self, attempt: Attempt, batch: Batch) -> None:
        owner, now = self._host.identity.user, iso_time(time.time())
        for member, (position, native_id) in enumerate(zip(attempt["positions"], attempt["ids"] or ())):
            request = batch.plans[member].request
            self.records[position] = Record(
                native_id,
                State.HELD if request.hold else State.QUEUED,
                owner=owner,
                account=request.account,
                queue_name=request.queue_name,
                arguments=list(request.arguments),
                stdout_path=request.stdout_path,
                stderr_path=request.stderr_path,
                node_count=request.node_count,
                duration=request.duration,
                submission_time=now,
                native={"psij_batch": batch.folder, "psij_member": member},
                **label.describe(request).record_fields(),
            )


def _manifest_entries(plans: Sequence[Plan]) -> str:
    jobs = [
        {
            "label": label.encode(request),
            "arguments": request.arguments,
            "stdout_path": request.stdout_path,
            "stderr_path": request.stderr_path,
            "account": request.account,
            "duration": request.duration,
        }
        for request, _, _ in plans
    ]
    return json.dumps(jobs)[1:-1]


def _manifest(batch: Batch, token: str) -> str:
    # Some jobs at a time, which takes far less memory for a large batch.
    head = f'"token": "{token_file(token)}", "queue_name": {json.dumps(batch.first.queue_name)}'
    return f'{{{head}, "jobs": [{", ".join(map(_manifest_entries, chunks(batch.plans, 500)))}]}}'
