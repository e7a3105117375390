"""Holds, releases and deletes in bulk, with each job's own result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Callable

from psij_ext.core.errors import UNKNOWN_ID, Error, Interrupted, Unreachable
from psij_ext.core.model import (
    HOLD_IS_UNKNOWN,
    UNMADE,
    Action,
    Effect,
    Outcome,
    Record,
    State,
    already_ended,
    id_of,
    ids_of,
    unanswered,
)
from psij_ext.core.text import chunks
from psij_ext.jobs.query.answers import Answer, Found, ask
from psij_ext.jobs.query.find import Purpose, find
from psij_ext.jobs.query.selection import Selection
from psij_ext.jobs.query.spooled import output_waits, with_output_fetched
from psij_ext.session import Session
from psij_ext.store.layout import new_mark, survivors_folder

RETRY_PAUSE = 1.0

#: Told how many jobs have been dealt with, and of how many.
Progress = Callable[[int, int], None]


def act(
    session: Session,
    action: Action,
    selection: Selection,
    *,
    force: bool = False,
    dry_run: bool = False,
    announce: Callable[[Found], None] = lambda targets: None,
    progress: Progress = lambda done, total: None,
) -> list[Outcome]:
    """One outcome for each job, and for each id that is unknown. Raises Unreachable only if nothing was changed."""
    bulk = _BulkAction(session, action, force, progress)
    if action == Action.DELETE and not dry_run and selection.ids and selection.is_by_id_alone:
        targets = bulk.begin_delete(selection.ids)
    else:
        targets = find(session, selection, Purpose.ACT)
    announce(targets)
    if not dry_run:
        return bulk.apply(targets)
    planned = f"A real run would {action} it."
    return [_left_alone(action, one, force) or Outcome(one.native_id, Effect.PLANNED, planned) for one in targets]


def summary(targets: Sequence[Answer], never_submitted: int = 0) -> str:
    counts = Counter(map(_kind, targets))
    parts = [f"{counts[kind]} {kind}" for kind in ("waiting", "running", "already ended", "unknown")]
    return f"{len(targets) + never_submitted} asked for: {', '.join(parts)}, {never_submitted} never submitted"


def _kind(target: Answer) -> str:
    record = target.record
    if not record or record.is_unanswered:
        return "unknown"
    if record.ended:
        return "already ended"
    return "waiting" if record.current_state in State.WAITING else "running"


def _left_alone(action: Action, target: Answer, force: bool) -> Outcome | None:
    native_id, record = target
    if record is None:
        return Outcome(native_id, Effect.UNKNOWN, f"{UNKNOWN_ID}.")
    if record.is_unanswered or (HOLD_IS_UNKNOWN in record.native and action != Action.DELETE):
        return Outcome(native_id, Effect.FAILED, str(record.reason))
    state = record.current_state
    if record.ended:
        return already_ended(native_id, state)
    if action == Action.HOLD and state in (State.HELD, State.SUSPENDED):
        return Outcome(native_id, Effect.ALREADY, f"It is already {state.lower()}.")
    if action == Action.HOLD and state == State.ACTIVE and not force:
        return Outcome(native_id, Effect.DENIED, "It is running, and a hold could lose its work: use force.")
    if action == Action.RELEASE and state not in (State.HELD, State.SUSPENDED):
        return Outcome(native_id, Effect.ALREADY, "It is not held.")
    return None


def _output_waits(target: Answer) -> bool:
    return bool(target.record and output_waits(target.record))


def _in_order(records: Sequence[Record], size: int) -> list[Sequence[Record]]:
    """Each kind goes before those whose places it would take: unmade jobs, then waiting ones, then running ones."""
    unmade = [record for record in records if UNMADE in record.native]
    made = [record for record in records if UNMADE not in record.native] if unmade else records
    waiting = [record for record in made if record.current_state in State.WAITING]
    running = [record for record in made if record.current_state not in State.WAITING]
    return [*([unmade] if unmade else []), *chunks(waiting, size), *chunks(running, size)]


class _BulkAction:
    def __init__(self, session: Session, action: Action, force: bool, progress: Progress) -> None:
        self._session = session
        self._jobs = session.scheduler.jobs
        self._actions = session.scheduler.actions()
        self._action = action
        self._force = force
        self._progress = progress
        #: Of the jobs that `begin_delete` removed.
        self._removed: dict[str, Outcome] = {}
        #: Of the jobs that were acted on. Two targets can share an id, but only one of them can be live.
        self._outcomes: dict[str, Outcome] = {}
        self._may_have_had_effect = False

    def begin_delete(self, wanted: Sequence[str | Record]) -> Found:
        """Gives the targets for `apply`, which must follow: the waiting jobs among them may be removed already.

        The scheduler's answer to that removal says which they were, so only the rest are looked up.
        """
        ids = list(map(id_of, wanted))
        distinct = dict(zip(ids, wanted))
        shares_an_id = len(distinct) < len(ids) and any(job != distinct[key] for key, job in zip(ids, wanted))
        if not shares_an_id and all(map(self._jobs.names_one_job, distinct)):
            self._remove_waiting(list(distinct.values()))
        if not self._may_have_had_effect:
            return find(self._session, Selection(wanted), Purpose.ACT)
        rest = [job for native_id, job in distinct.items() if native_id not in self._removed]
        try:
            found = ask(self._jobs, rest, brief=True).by_id
        except Unreachable as error:  # raised, it would say that nothing has changed
            found = {native_id: unanswered(native_id, error) for native_id in ids_of(rest)}
        found.update(dict.fromkeys(self._removed, Record("", State.QUEUED)))  # only the summary reads it
        return Found(Answer(native_id, found.get(native_id)) for native_id in ids)

    def _remove_waiting(self, wanted: Sequence[str | Record]) -> None:
        try:
            for some in chunks(wanted, self._actions.ids_per_call):
                self._removed.update(self._actions.delete_waiting(some))
                self._may_have_had_effect = bool(self._removed)
        except Interrupted:
            self._may_have_had_effect = True
        except Unreachable:
            if not self._may_have_had_effect:
                raise

    def apply(self, targets: Sequence[Answer]) -> list[Outcome]:
        settled: list[Outcome | None] = []
        records: dict[str, Record] = {}
        for target in targets:
            outcome = self._removed.get(target.native_id)
            if not (outcome or _output_waits(target)):
                outcome = _left_alone(self._action, target, self._force)
            settled.append(outcome)
            if target.record and not outcome:
                records[target.native_id] = target.record
        if self._action == Action.HOLD:
            self._actions.keep_held([one for _, one in targets if one and one.current_state == State.HELD])
        self._attempt([record for record in records.values() if not output_waits(record)])
        failed = [
            records[native_id] for native_id, outcome in self._outcomes.items() if outcome.outcome == Effect.FAILED
        ]
        # Last, as it can be slow. A delete would throw the output away.
        unfetched = [record for record in records.values() if output_waits(record)]
        self._note(unfetched, {}, None)
        try:
            if failed:
                self._session.clock.sleep(RETRY_PAUSE)
                again = find(self._session, Selection(failed), Purpose.ACT)
                unfetched += [target.record for target in again if target.record and _output_waits(target)]
                self._settle([target for target in again if not _output_waits(target)])
            if unfetched:
                fetched = with_output_fetched(self._jobs, unfetched, self._session.settings.command_timeout)
                self._settle([Answer(record.native_id, record) for record in fetched])
        except Unreachable:
            if not self._may_have_had_effect:
                raise
        return [done or self._outcomes[target.native_id] for target, done in zip(targets, settled)]

    def _settle(self, targets: Sequence[Answer]) -> None:
        records = []
        for target in targets:
            if outcome := _left_alone(self._action, target, self._force):
                self._outcomes[target.native_id] = outcome
            elif target.record:
                records.append(target.record)
        self._attempt(records)

    def _attempt(self, records: Sequence[Record]) -> None:
        by_server: dict[Hashable, list[Record]] = {}
        for record in records:
            by_server.setdefault(self._jobs.server_of(record.native_id), []).append(record)
        size, done = self._actions.ids_per_call, 0
        self._progress(done, len(records))
        for own in by_server.values():
            outage: Unreachable | None = None
            for some in _in_order(own, size):
                answers: dict[str, Outcome] = {}
                if not outage:
                    try:
                        answers = self._actions.apply(self._action, some)
                    except Unreachable as error:
                        outage = error
                self._note(some, answers, outage)
                done += len(some)
                self._progress(done, len(records))

    def _note(self, records: Sequence[Record], answers: dict[str, Outcome], outage: Unreachable | None) -> None:
        if isinstance(outage, Interrupted) or any(answer.outcome == Effect.DONE for answer in answers.values()):
            self._may_have_had_effect = True
        why_not = str(outage or "The scheduler did not take it.")
        for record in records:
            native_id = record.native_id
            self._outcomes[native_id] = answers.get(native_id) or Outcome(native_id, Effect.FAILED, why_not)


def save_survivors(session: Session, outcomes: Sequence[Outcome]) -> str | None:
    """Says which file lists the jobs that were not dealt with, if there are any."""
    ids = dict.fromkeys(outcome.native_id for outcome in outcomes if outcome.outcome in (Effect.FAILED, Effect.DENIED))
    if not ids:
        return None
    folder, name = survivors_folder(session.own_host, session.settings), f"{new_mark(session.own_clock.epoch())}.txt"
    try:
        session.own_host.write(folder, {name: "".join(f"{native_id}\n" for native_id in ids)})
    except Error as error:
        return f"{len(ids)} left as they were, and their ids could not be saved: {error}"
    return f"{len(ids)} left as they were; to try again, use --ids-from {folder}/{name}"
