"""Sends each job exactly once: note the attempt, send it under a mark, and search for the mark when in doubt."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Callable

from psij_ext.clock import Clock
from psij_ext.errors import CannotStart, Error, Interrupted, Refused, StorageError, TooManyJobs, Uncertain, Unreachable
from psij_ext.host import OwnHost
from psij_ext.inputs import values
from psij_ext.inputs.settings import Settings
from psij_ext.log import warn
from psij_ext.model import Origin, Record, Request, State, iso_time
from psij_ext.operations.plan import Planner, RenderedBatch
from psij_ext.schedulers.base import Batch, Scheduler
from psij_ext.text import chunks, excerpt
from psij_ext.workdir import label, ledger, manifest
from psij_ext.workdir.layout import MANIFEST, locks_folder, new_mark
from psij_ext.workdir.ledger import Attempt, Ledger

#: Told of each job that is in, with its position in the caller's list; also when a later batch fails.
OnAccepted = Callable[[int, Record], None]


@contextmanager
def token_lock(own_host: OwnHost, settings: Settings, token: str | None) -> Iterator[None]:
    with ExitStack() as held:
        if token is not None:
            values.short(token, "token")
            # Tokens share 256 lock files, because a lock file cannot be removed safely.
            path = f"{locks_folder(own_host, settings)}/{ledger.file_name(token)[:2]}"
            try:
                held.enter_context(own_host.lock(path, timeout=max(60, 3 * settings.command_timeout)))
            except TimeoutError:
                busy = Uncertain("another process is still submitting with this token")
                busy.token = token
                raise busy from None
        yield


class Submission:
    """One call of submit. Making it checks the requests."""

    def __init__(
        self,
        scheduler: Scheduler,
        settings: Settings,
        clock: Clock,
        requests: Sequence[Request],
        token: str | None,
        on_accepted: OnAccepted | None,
    ) -> None:
        self._scheduler = scheduler
        self._workdir = scheduler.workdir
        self._patience = settings.command_timeout
        self._clock = clock
        self._planner = Planner(scheduler, clock, requests)
        self._submitter = self._planner.submitter
        self._has_callers_token = token is not None
        self._ledger = Ledger(self._workdir, requests, token or new_mark(clock.epoch()))
        self._on_accepted = on_accepted
        self._records: list[Record | None] = [None] * len(requests)

    def send(self) -> list[Record]:
        """With a caller's token, its lock must be held."""
        if self._has_callers_token:
            self._ledger.load()
        try:
            for attempt in list(self._ledger.attempts):
                self._resume(attempt)
            self._send_the_rest()
        except Error as error:
            if any(ids := self._ledger.ids()):
                error.submitted = ids
            if isinstance(error, Uncertain) and self._ledger.keep():
                error.token = self._ledger.token
            raise
        except KeyboardInterrupt:
            if self._ledger.attempts and self._ledger.keep():
                warn(f"the submit may have gone in: repeat it only with the token {self._ledger.token}")
            raise
        return [record for record in self._records if record]

    def _resume(self, attempt: Attempt) -> None:
        """Takes up a batch that an earlier call sent, or began to send, under this token."""
        if attempt.ids is not None:
            self._make_records(attempt, self._planner.batch(attempt.folder, attempt.positions))
            return
        self._planner.resolve_parents(attempt.positions)
        batch = self._planner.batch(attempt.folder, attempt.positions)
        cause = "an earlier submit with this token was cut short"
        ids = self._search(attempt, batch, cause)
        if not ids:
            self._abandon(attempt)
        elif attempt.withdrawn:
            self._withdraw(attempt, ids, cause)
        else:
            with suppress(CannotStart):  # it has been withdrawn, and goes again with the rest
                self._accept(attempt, batch, ids, recovered=True)

    def _send_the_rest(self) -> None:
        unsent = [position for position, record in enumerate(self._records) if not record]
        queue = self._planner.render_all(unsent)
        while queue:
            rendered = queue.pop(0)
            try:
                self._send(rendered)
            except TooManyJobs:
                if len(rendered.positions) == 1:
                    raise
                half = (len(rendered.positions) + 1) // 2
                queue[:0] = [self._planner.render(some) for some in chunks(rendered.positions, half)]

    def _send(self, rendered: RenderedBatch) -> None:
        batch = rendered.batch
        attempt = Attempt(batch.folder, rendered.positions)
        try:
            files = {**rendered.files, MANIFEST: manifest.encode(batch.requests, self._ledger.file_name)}
            self._workdir.write(batch.folder, files)
            self._ledger.begin(attempt)
        except Error:
            self._abandon(attempt)
            raise
        try:
            ids, recovered = self._submitter.send(batch), False
        except Interrupted as error:
            ids, recovered = self._search(attempt, batch, str(error)), True
            if not ids:
                self._abandon(attempt)
                raise error.otherwise(f"{error}; nothing was submitted") from None
        except Error:
            self._abandon(attempt)
            raise
        self._accept(attempt, batch, ids, recovered=recovered)

    def _search(self, attempt: Attempt, batch: Batch[Any], cause: str) -> list[str]:
        """Finds out whether a batch went in. If it did not, it never will."""
        try:
            if os.path.dirname(batch.folder) != self._workdir.batches:
                raise Unreachable("it was made from another machine, or to another pool")
            self._await_senders(batch)
            ids = self._submitter.find(batch.folder, batch.first.queue_name)
        except Unreachable as error:
            raise Uncertain(f"{cause}, and it may have gone in ({error})") from None
        if ids and len(ids) != len(batch.requests) and not attempt.withdrawn:
            raise Uncertain(f"{cause}, and only {len(ids)} of {len(batch.requests)} jobs are found: {excerpt(ids)}")
        return ids

    def _await_senders(self, batch: Batch[Any]) -> None:
        deadline = self._clock.monotonic() + self._patience
        while self._submitter.is_sending(batch.folder):
            if self._clock.monotonic() > deadline:
                raise Unreachable("its command is still running")
            self._clock.sleep(0.2)

    def _accept(self, attempt: Attempt, batch: Batch[Any], ids: list[str], *, recovered: bool) -> None:
        try:
            self._finish(batch, ids, recovered)
        except (Refused, StorageError, CannotStart) as error:
            self._withdraw(attempt, ids, str(error))
            raise
        except Unreachable as error:
            # Their watcher may be in, so they may be running: taken back and sent again, they would run twice.
            raise _unfinished(str(error)) from None
        with suppress(Error):  # clean-up can find the ids again by the mark
            self._workdir.write_receipt(batch.folder, ids)
        self._ledger.accept(attempt, ids)
        self._make_records(attempt, batch)

    def _finish(self, batch: Batch[Any], ids: list[str], recovered: bool) -> None:
        """A second try sees how far the first one got."""
        try:
            self._submitter.finish(batch, ids, recovered=recovered)
        except CannotStart:
            raise
        except (Unreachable, StorageError):
            self._await_senders(batch)
            self._submitter.finish(batch, ids, recovered=True)

    def _withdraw(self, attempt: Attempt, ids: Sequence[str], cause: str) -> None:
        """Takes back jobs that nothing would ever let run."""
        try:
            self._ledger.withdraw(attempt)  # first, or a repeat would take the deleted jobs for its own
            left = self._delete_unfinished(ids)
        except Error:
            raise _unfinished(cause) from None
        if left:
            raise _unfinished(cause)
        self._abandon(attempt)

    def _delete_unfinished(self, ids: Sequence[str]) -> list[str]:
        """Gives the ids that are left."""
        records = [record for record in self._scheduler.jobs.lookup_each(ids, brief=True).values() if not record.ended]
        outcomes = self._scheduler.actions().apply("delete", records)
        deleted = {native_id for native_id, outcome in outcomes.items() if outcome.ok}
        return [record.native_id for record in records if record.native_id not in deleted]

    def _abandon(self, attempt: Attempt) -> None:
        # Without its wrapper, a job that turned up after all could not run the user's program.
        with suppress(Error):
            self._workdir.host.remove([attempt.folder])
        self._ledger.discard(attempt)

    def _make_records(self, attempt: Attempt, batch: Batch[Any]) -> None:
        owner, now = self._workdir.host.identity.user, iso_time(self._clock.epoch())
        for member, (position, native_id) in enumerate(zip(attempt.positions, attempt.ids or ())):
            request = batch.requests[member]
            record = self._records[position] = Record(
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
                native=Origin(batch.folder, member).native_fields(),
                **label.describe(request).record_fields(),
            )
            if self._on_accepted:
                self._on_accepted(position, record)


def _unfinished(cause: str) -> Uncertain:
    return Uncertain(f"the jobs went in, but may not start until the submit is repeated: {cause}")
