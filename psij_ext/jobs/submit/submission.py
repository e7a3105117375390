"""Sends each job exactly once: note the attempt, send it under a mark, and search for the mark when in doubt."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Callable

from psij_ext.core.errors import (
    BadInput,
    CannotStart,
    Error,
    Interrupted,
    Refused,
    StorageError,
    TooManyJobs,
    Uncertain,
    Unreachable,
)
from psij_ext.core.log import warn
from psij_ext.core.model import ID_REUSED, Action, Effect, Origin, Record, State, iso_time
from psij_ext.core.request import Request
from psij_ext.core.text import chunks, excerpt
from psij_ext.inputs import values
from psij_ext.inputs.reading import Reading
from psij_ext.jobs import control
from psij_ext.jobs.query.answers import ask
from psij_ext.jobs.query.selection import Selection
from psij_ext.jobs.submit.plan import Planner, RenderedBatch
from psij_ext.jobs.submit.shared_outputs import SharedOutputs
from psij_ext.schedulers.base.submitter import Batch
from psij_ext.session import Session
from psij_ext.store import label, specs
from psij_ext.store.batch import StoredBatch, add_to_groups, encode_manifest
from psij_ext.store.layout import MANIFEST, RETENTION, SPECS, marked_at, new_mark, submit_name
from psij_ext.store.ledger import Attempt, Ledger, Work, reading_of, spare_place
from psij_ext.store.retention import Retention

if TYPE_CHECKING:
    from psij_ext.jobs.files.delivery import Delivery


def _delivery_for(session: Session, requests: Sequence[Request], name: str) -> Delivery | None:
    """None for most submits, which then load none of that code."""
    if not any(request.needs_delivery for request in requests):
        return None
    from psij_ext.jobs.files.delivery import Delivery

    return Delivery(session.scheduler, session.own_host, requests, name)


def preview(session: Session, requests: Sequence[Request]) -> tuple[int, str]:
    """How many jobs a submit would make, and what it would send."""
    delivery = _delivery_for(session, requests, "NAME")
    planner = Planner(session.scheduler, session.clock, delivery.requests if delivery else requests)
    return planner.job_count, (delivery.preview() if delivery else "") + planner.preview()


def reading_for(session: Session, token: str | None) -> Reading:
    workdir = session.workdir
    return reading_of(workdir, token, spare_place(workdir, session.own_host, session.settings)) if token else Reading()


class Submission:
    """One call of submit. Making it checks the requests."""

    def __init__(
        self, session: Session, requests: Sequence[Request], token: str | None = None, throttle: str | None = None
    ) -> None:
        """With `throttle`, the jobs share their places with those of an earlier submit, which had that name."""
        self._session = session
        self._scheduler = session.scheduler
        self._workdir = session.workdir
        self._settings = session.settings
        self._clock = session.clock
        self._has_callers_token = token is not None
        self._was_locked_out = False
        self._may_send = True
        self._notices: set[str] = set()
        #: As it was asked for. The planner drops a limit that these jobs are too few to reach.
        self._max_running = requests[0].max_running if requests else None
        token = new_mark(self._clock.epoch()) if token is None else values.short(token, "token")
        spare = spare_place(self._workdir, session.own_host, self._settings)
        self._ledger = Ledger(self._workdir, Work(requests, self._directories, self._checksums), token, spare)
        self.name = name = submit_name(self._ledger.file_name)
        self._delivery = _delivery_for(session, requests, name)
        self._planner = Planner(
            self._scheduler, self._clock, self._delivery.requests if self._delivery else requests, name, throttle
        )
        self._submitter = self._planner.submitter
        self._shared_outputs = SharedOutputs(self._workdir.host, self._planner.requests)
        #: Jobs that are sent again add to the output of the others.
        self.empties_shared_outputs = True
        #: Told how many bytes of the jobs' files have gone, and of how many.
        self.progress: Callable[[int, int], None] | None = None
        #: Raises if the caller has lost a lock of its own. Whoever takes that afterwards finds the batch in the ledger.
        self.require_turn: Callable[[], None] = lambda: None
        #: For each request, once its job is in; also when a later batch fails. The rows of a pack share its record.
        self.records: list[Record | None] = [None] * len(requests)

    def _directories(self) -> list[str | None]:
        requests = self._planner.requests
        return [None if one.has_private_folder else os.path.normpath(one.directory or "") for one in requests]

    def _checksums(self) -> Mapping[str, str]:
        return self._delivery.checksums() if self._delivery and self._may_send else {}

    @property
    def token(self) -> str:
        return self._ledger.token

    @property
    def has_begun(self) -> bool:
        """Some of the jobs are in, or may be."""
        return bool(self._ledger.attempts) or self._was_locked_out

    @property
    def is_in_doubt(self) -> bool:
        """Some jobs may be in although they have no record."""
        return self._was_locked_out or not all(self.records[attempt.positions[-1]] for attempt in self._ledger.attempts)

    @property
    def knows_earlier_tries(self) -> bool:
        return self._ledger.is_stored

    def send(self, earlier: Submission | None = None, already_in: Mapping[int, str] | None = None) -> list[Record]:
        """Gives each job. `earlier` is the last try in this process. `already_in` has ids that the token must know."""
        with self._ledger_at_hand(earlier):
            self._check_already_in(already_in or {})
            try:
                resumed = list(self._ledger.attempts)
                for attempt in resumed:
                    self._resume(attempt)
                self._check_already_in(already_in or {})  # an attempt may have been given up
                self._send_the_rest()
                # Last, as the rest may itself have been given those ids.
                self._check_resumed([attempt for attempt in resumed if attempt.ids])
            except Error as error:
                if self._delivery and not self.has_begun:
                    self._delivery.take_back()
                self.explain(error)
                raise
        return list({id(record): record for record in self.records if record}.values())

    def of_each_request(self) -> list[Record | None]:
        """As `records`, but that each row of a pack has its own origin."""
        records = list(self.records)
        jobs = [job for attempt in self._ledger.attempts for job in attempt.positions]
        stored = cache(partial(StoredBatch, self._workdir))
        for job in jobs:
            if (pack := records[job]) and pack.pack_size and (origin := pack.origin):
                for position, row in zip(self._planner.positions_of(job), stored(origin.batch).rows_of(origin.member)):
                    records[position] = pack._replace(native=Origin(origin.batch, row).native_fields())
        return records

    def check_files(self) -> None:
        """For a dry run."""
        if self._delivery:
            self._delivery.preview()

    def settle(self) -> list[Record | None]:
        """Finds out which jobs went in before the submit was cut short, and sends no more."""
        self._may_send = False  # so it is no conflict if a file has changed
        with self._ledger_at_hand(None):
            for attempt in list(self._ledger.attempts):
                self._resume(attempt)
        return self.records

    def explain(self, error: Error) -> None:
        """Tells the error what a repeat must know, however the submit was cut short."""
        if any(ids := self._ledger.ids()):
            for job, native_id in [pair for pair in enumerate(ids) if pair[1]]:
                for position in self._planner.positions_of(job):
                    ids[position] = native_id
            error.submitted = ids
            if (count := sum(map(bool, ids))) < len(ids):
                error.args = (f"{error}; {count} of the {len(ids)} jobs went in before that",)
        if self.has_begun and (self._has_callers_token or self._ledger.keep()):
            error.token = self.token
        elif self.has_begun:
            error.args = (f"{error}; no token could be stored, so look for the jobs before you submit any again",)

    @contextmanager
    def _ledger_at_hand(self, earlier: Submission | None) -> Iterator[None]:
        with ExitStack() as held:
            if self._has_callers_token:
                patience = max(60, 3 * self._settings.command_timeout)
                busy = Uncertain("another process is still submitting with this token")
                try:
                    lock = held.enter_context(self._workdir.lock(self._ledger.file_name, patience, busy))
                except Uncertain:
                    self._was_locked_out, busy.token = True, self.token
                    raise
                self._ledger.load(earlier._ledger if earlier else None, lock)
            yield

    def _check_already_in(self, already_in: Mapping[int, str]) -> None:
        stored = {position: attempt for attempt in self._ledger.attempts for position in attempt.positions}
        ids = self._ledger.ids()
        for position, native_id in already_in.items():
            # An attempt can be open in the file although its jobs are in, if the last write failed.
            if position not in stored or ids[position] not in (None, native_id):
                raise BadInput(f"job {native_id} was submitted already, and not under this token: make a new Job")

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

    def _check_resumed(self, attempts: Sequence[Attempt]) -> None:
        """Stored ids may have gone to other jobs since. A batch's first id would be the first to go."""
        firsts = [record for attempt in attempts if (record := self.records[attempt.positions[0]])]
        jobs = self._scheduler.jobs
        # In an outage the ids are given as they were stored, since nobody can act on them then.
        with suppress(Unreachable):
            for attempt, (_, first) in zip(attempts, ask(jobs, firsts)):
                known = [record for position in attempt.positions if (record := self.records[position])]
                if first and ID_REUSED in first.native:
                    answers = (answer.record for answer in ask(jobs, known))
                    known = [new if new and ID_REUSED in new.native else old for old, new in zip(known, answers)]
                elif first and first.submission_time:
                    known = [record._replace(submission_time=first.submission_time) for record in known]
                for position, record in zip(attempt.positions, known):
                    self._note_record(position, record)

    def _send_the_rest(self) -> None:
        unsent = [position for position, record in enumerate(self.records) if not record]
        queue = deque(self._planner.sort_into_batches(unsent))
        # If some jobs are in, all files were delivered before them, and those jobs may be using them.
        delivery = None if self._ledger.attempts else self._delivery
        with delivery.carried_out(self.progress) if delivery else nullcontext():
            try:
                self._send_all(queue)
            except Error:
                self._submitter.wind_up()
                raise
            self._submitter.wind_up()

    def _send_all(self, queue: deque[Sequence[int]]) -> None:
        while queue:
            positions = queue.popleft()
            try:
                self._send(self._planner.render(positions, self.records))
            except TooManyJobs:
                if len(positions) == 1:
                    raise
                queue.extendleft(reversed(list(chunks(positions, (len(positions) + 1) // 2))))
            else:
                if left := [position for position in positions if not self.records[position]]:
                    queue.appendleft(left)

    def _send(self, rendered: RenderedBatch) -> None:
        batch = rendered.batch
        attempt = Attempt(batch.folder, rendered.positions)
        members = [*batch.requests, *batch.rows]
        try:
            files = {
                **rendered.files,
                MANIFEST: encode_manifest(members, self._ledger.file_name),
                SPECS: specs.encode_batch(batch.folder, members, batch.inherited, self._max_running),
                RETENTION: Retention.of(batch.folder, self._settings, batch.requests, self._ledger.file_name).line(),
            }
            self._workdir.write(batch.folder, files)
            add_to_groups(self._workdir, batch.folder, (request.group for request in batch.requests))
            self._ledger.begin(attempt)
            if self._delivery:  # only now, or a repeat would find a batch there that the token does not know
                self._delivery.note_batch(batch.folder)
            self._ledger.require_no_rival()
            self.require_turn()
            if self.empties_shared_outputs and not any(self.records):
                self._shared_outputs.empty(batch.folder)
        except Error:
            self._abandon(attempt)
            raise
        try:
            ids, notices = self._submitter.send(batch)
        except Interrupted as error:
            self._recover(attempt, batch, error)
        except Error:
            self._abandon(attempt)
            raise
        else:
            self._tell_once(notices)
            self._accept(attempt, batch, ids, recovered=False)

    def _tell_once(self, notices: Sequence[str]) -> None:
        for notice in notices:
            if notice not in self._notices:
                self._notices.add(notice)
                warn(f"the site says: {notice}")

    def _recover(self, attempt: Attempt, batch: Batch[Any], interruption: Interrupted) -> None:
        if ids := self._search(attempt, batch, str(interruption), was_refused=interruption.otherwise is Refused):
            with suppress(CannotStart):  # it has been withdrawn
                self._accept(attempt, batch, ids, recovered=True)
                return
        self._abandon(attempt)
        raise interruption.otherwise(f"{interruption}; nothing was submitted") from None

    def _search(self, attempt: Attempt, batch: Batch[Any], cause: str, *, was_refused: bool = False) -> list[str]:
        """Finds out whether a batch went in. If it did not, it never will."""
        try:
            if os.path.dirname(batch.folder) != self._workdir.batches:
                raise Unreachable("it was made from another machine, or to another pool")
            self._await_senders(batch)
            ids = self._submitter.find(batch.folder, batch.first.queue_name)
            if len(ids) < len(batch.requests):
                self._submitter.settle(batch, ids, was_refused=was_refused)
            is_partial = 0 < len(ids) < len(batch.requests) and not attempt.withdrawn
            stopped_half_way = is_partial and not self._submitter.is_atomic and self._are_first_members(ids)
        except Unreachable as error:
            raise Uncertain(f"{cause}, and it may have gone in ({error})") from None
        if stopped_half_way:  # the others never went in, and go with the rest
            attempt.positions = attempt.positions[: len(ids)]
            batch.requests, batch.options = batch.requests[: len(ids)], batch.options[: len(ids)]
        elif is_partial:
            raise Uncertain(f"{cause}, and only {len(ids)} of {len(batch.requests)} jobs are found: {excerpt(ids)}")
        return ids

    def _are_first_members(self, ids: Sequence[str]) -> bool:
        last = ask(self._scheduler.jobs, ids[-1:])[0].record
        return bool(last and last.origin and last.origin.member == len(ids) - 1)

    def _await_senders(self, batch: Batch[Any]) -> None:
        if all(self._submitter.is_sending(batch.folder) for _ in self._clock.rounds(self._settings.command_timeout)):
            raise Unreachable("its command is still running")

    def _accept(self, attempt: Attempt, batch: Batch[Any], ids: list[str], *, recovered: bool) -> None:
        try:
            self._finish(batch, ids, recovered)
        except CannotStart as error:
            self._withdraw(attempt, ids, str(error))
            raise
        except (Unreachable, Refused, StorageError) as error:
            # They may be running: taken back and sent again, they would run twice.
            raise _unfinished(str(error)) from None
        with suppress(Error):  # clean-up can find the ids again by the mark
            StoredBatch(self._workdir, batch.folder).write_receipt(ids)
            self._shared_outputs.forget(batch.folder)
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
            own = [Record(key, State.UNKNOWN, native=Origin(attempt.folder, 0).native_fields()) for key in ids]
            outcomes = control.act(self._session, Action.DELETE, Selection(own))
        except Error:
            raise _unfinished(cause) from None
        if not all(outcome.ok or outcome.outcome == Effect.UNKNOWN for outcome in outcomes):
            raise _unfinished(cause)
        self._abandon(attempt)

    def _abandon(self, attempt: Attempt) -> None:
        with suppress(Error):
            self._shared_outputs.restore(attempt.folder)
        # Without its wrapper, a job that turned up after all could not run the user's program.
        with suppress(Error):
            self._workdir.host.remove([attempt.folder])
        self._ledger.discard(attempt)

    def _make_records(self, attempt: Attempt, batch: Batch[Any]) -> None:
        owner, submitted = self._workdir.owner_at((attempt.ids or [""])[0]), iso_time(marked_at(batch.folder))
        # The members of an array share one list, which may be long.
        arguments = {words: list(words) for words in {request.arguments for request in batch.requests}}
        for member, (position, native_id) in enumerate(zip(attempt.positions, attempt.ids or ())):
            request = batch.requests[member]
            record = Record(
                native_id,
                State.HELD if request.hold else State.QUEUED,
                owner=owner,
                account=request.account,
                queue_name=request.queue_name,
                arguments=arguments[request.arguments],
                node_count=request.node_count,
                duration=request.duration,
                submission_time=submitted,
                native=Origin(batch.folder, member).native_fields(),
                **label.describe(request).record_fields(),
            ).with_paths(request.stdout_path, request.stderr_path)
            self._note_record(position, record)

    def _note_record(self, job: int, record: Record) -> None:
        for position in self._planner.positions_of(job):
            self.records[position] = record


def _unfinished(cause: str) -> Uncertain:
    return Uncertain(f"the jobs went in, but may not start until the submit is repeated: {cause}")
