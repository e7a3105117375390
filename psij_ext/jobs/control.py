"""Holds, releases and deletes in bulk, with each job's own result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Callable, NamedTuple

from psij_ext.core.errors import UNKNOWN_ID, Error, Interrupted, Unreachable
from psij_ext.core.model import HOLD_IS_UNKNOWN, UNMADE, Outcome, Record, State, unanswered
from psij_ext.core.text import chunks
from psij_ext.jobs.query.find import find
from psij_ext.jobs.query.identity import ask_again, require_answers
from psij_ext.jobs.query.selection import Selection, visible
from psij_ext.jobs.query.spooled import output_waits, with_output_fetched
from psij_ext.session import Session
from psij_ext.store.layout import new_mark, survivors_folder

RETRY_PAUSE = 1.0

#: Told how many jobs have been dealt with, and of how many.
Progress = Callable[[int, int], None]


class Target(NamedTuple):
    native_id: str
    #: None for a job that the scheduler does not know.
    record: Record | None


def find_targets(session: Session, selection: Selection) -> list[Target]:
    if selection.needs_full_records:
        records, unknown_ids = find(session, selection, to_follow=True, from_logs=True)
        return [*(Target(record.native_id, record) for record in records), *(Target(key, None) for key in unknown_ids)]
    jobs = session.scheduler.jobs
    if selection.ids is None:
        targets = [Target(record.native_id, record) for record in jobs.unfinished_or_unmade(selection.owner)]
    else:
        found = visible(jobs.lookup(list(dict.fromkeys(selection.ids)), brief=not selection.owner), selection)
        targets = []
        for native_id in selection.ids:
            if native_id in found:
                targets += [Target(record.native_id, record) for record in found[native_id]]
            else:
                targets.append(Target(native_id, None))
    _require_some_answer(targets)
    return [target for target in targets if not target.record or selection.admits(target.record)]


def known_targets(session: Session, known: Sequence[Record]) -> list[Target]:
    """These very jobs, and never others that have their ids now."""
    records = ask_again(session.scheduler.jobs, known, brief=True)
    targets = [Target(before.native_id, record) for before, record in zip(known, records)]
    _require_some_answer(targets)
    return targets


def _require_some_answer(targets: Sequence[Target]) -> None:
    if all(target.record and target.record.is_unanswered for target in targets):
        require_answers(target.record for target in targets if target.record)


def summary(targets: Sequence[Target], never_submitted: int = 0) -> str:
    counts = Counter(map(_kind, targets))
    parts = [f"{counts[kind]} {kind}" for kind in ("waiting", "running", "already ended", "unknown")]
    return f"{len(targets) + never_submitted} asked for: {', '.join(parts)}, {never_submitted} never submitted"


def _kind(target: Target) -> str:
    record = target.record
    if not record or record.is_unanswered:
        return "unknown"
    if record.ended:
        return "already ended"
    return "waiting" if record.current_state in State.WAITING else "running"


def _left_alone(verb: str, target: Target, force: bool) -> Outcome | None:
    native_id, record = target
    if record is None:
        return Outcome(native_id, "unknown", f"{UNKNOWN_ID}.")
    if record.is_unanswered or (HOLD_IS_UNKNOWN in record.native and verb != "delete"):
        return Outcome(native_id, "failed", str(record.reason))
    state = record.current_state
    if record.ended:
        return Outcome(native_id, "finished", f"It had already ended ({state}).")
    if verb == "hold" and state in (State.HELD, State.SUSPENDED):
        return Outcome(native_id, "already", f"It is already {state.lower()}.")
    if verb == "hold" and state == State.ACTIVE and not force:
        return Outcome(native_id, "denied", "It is running, and a hold could lose its work: use force.")
    if verb == "release" and state not in (State.HELD, State.SUSPENDED):
        return Outcome(native_id, "already", "It is not held.")
    return None


def _output_waits(target: Target) -> bool:
    return bool(target.record and output_waits(target.record))


def _in_order(records: Sequence[Record], size: int) -> list[Sequence[Record]]:
    """Each kind goes before those whose places it would take: unmade jobs, then waiting ones, then running ones."""
    unmade = [record for record in records if UNMADE in record.native]
    made = [record for record in records if UNMADE not in record.native] if unmade else records
    waiting = [record for record in made if record.current_state in State.WAITING]
    running = [record for record in made if record.current_state not in State.WAITING]
    return [*([unmade] if unmade else []), *chunks(waiting, size), *chunks(running, size)]


def preview(verb: str, targets: Sequence[Target], *, force: bool = False) -> list[Outcome]:
    return [
        _left_alone(verb, target, force) or Outcome(target.native_id, "planned", f"A real run would {verb} it.")
        for target in targets
    ]


class BulkAction:
    """One hold, release or delete."""

    def __init__(self, session: Session, verb: str, *, force: bool = False) -> None:
        self._session = session
        self._jobs = session.scheduler.jobs
        self._actions = session.scheduler.actions()
        self._verb = verb
        self._force = force
        self._progress: Progress = lambda done, total: None
        #: Of the jobs that `begin_delete` removed.
        self._removed: dict[str, Outcome] = {}
        #: Of the jobs that were acted on. Two targets can share an id, but only one of them can be live.
        self._outcomes: dict[str, Outcome] = {}
        self._may_have_had_effect = False

    def begin_delete(self, ids: Sequence[str]) -> list[Target]:
        """Gives the targets for `apply`, which must follow: the waiting jobs among them may be removed already.

        The scheduler's answer to that removal says which they were, so only the rest are looked up.
        """
        distinct = list(dict.fromkeys(ids))
        if all(map(self._jobs.names_one_job, distinct)):
            self._remove_waiting(distinct)
        if not self._may_have_had_effect:
            return find_targets(self._session, Selection(ids))
        rest = [native_id for native_id in distinct if native_id not in self._removed]
        try:
            found = self._jobs.lookup_each(rest, brief=True)
        except Unreachable as error:  # raised, it would say that nothing has changed
            found = {native_id: unanswered(native_id, error) for native_id in rest}
        found.update((native_id, Record(native_id, State.QUEUED)) for native_id in self._removed)
        return [Target(native_id, found.get(native_id)) for native_id in ids]

    def _remove_waiting(self, ids: Sequence[str]) -> None:
        try:
            for some in chunks(ids, self._actions.ids_per_call):
                self._removed.update(self._actions.delete_waiting(some))
                self._may_have_had_effect = bool(self._removed)
        except Interrupted:
            self._may_have_had_effect = True
        except Unreachable:
            if not self._may_have_had_effect:
                raise

    def apply(self, targets: Sequence[Target], progress: Progress | None = None) -> list[Outcome]:
        """One outcome for each target. Raises Unreachable only if nothing was changed."""
        self._progress = progress or self._progress
        settled: list[Outcome | None] = []
        records: dict[str, Record] = {}
        for target in targets:
            outcome = self._removed.get(target.native_id)
            if not (outcome or _output_waits(target)):
                outcome = _left_alone(self._verb, target, self._force)
            settled.append(outcome)
            if target.record and not outcome:
                records[target.native_id] = target.record
        if self._verb == "hold":
            self._actions.keep_held([one for _, one in targets if one and one.current_state == State.HELD])
        self._attempt([record for record in records.values() if not output_waits(record)])
        failed = [records[native_id] for native_id, outcome in self._outcomes.items() if outcome.outcome == "failed"]
        # Last, as it can be slow. A delete would throw the output away.
        unfetched = [record for record in records.values() if output_waits(record)]
        self._note(unfetched, {}, None)
        try:
            if failed:
                self._session.clock.sleep(RETRY_PAUSE)
                again = known_targets(self._session, failed)
                unfetched += [target.record for target in again if target.record and _output_waits(target)]
                self._settle([target for target in again if not _output_waits(target)])
            if unfetched:
                fetched = with_output_fetched(self._jobs, unfetched, self._session.settings.command_timeout)
                self._settle([Target(record.native_id, record) for record in fetched])
        except Unreachable:
            if not self._may_have_had_effect:
                raise
        return [done or self._outcomes[target.native_id] for target, done in zip(targets, settled)]

    def _settle(self, targets: Sequence[Target]) -> None:
        records = []
        for target in targets:
            if outcome := _left_alone(self._verb, target, self._force):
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
                        answers = self._actions.apply(self._verb, some)
                    except Unreachable as error:
                        outage = error
                self._note(some, answers, outage)
                done += len(some)
                self._progress(done, len(records))

    def _note(self, records: Sequence[Record], answers: dict[str, Outcome], outage: Unreachable | None) -> None:
        if isinstance(outage, Interrupted) or any(answer.outcome == "done" for answer in answers.values()):
            self._may_have_had_effect = True
        why_not = str(outage or "The scheduler did not take it.")
        for record in records:
            native_id = record.native_id
            self._outcomes[native_id] = answers.get(native_id) or Outcome(native_id, "failed", why_not)


def act(session: Session, verb: str, targets: Sequence[Target], *, force: bool = False) -> list[Outcome]:
    """A bulk action, of which this process's followers of the jobs hear at once."""
    from psij_ext.jobs.follow.background import shared_tracker

    # Before any change, as the first call may need the host, and no error may hide the outcomes.
    servers = {session.scheduler.jobs.server_of(target.native_id) for target in targets}
    trackers = [shared_tracker(session, server) for server in servers]
    outcomes = BulkAction(session, verb, force=force).apply(targets)
    for tracker in trackers:
        tracker.nudge()
    return outcomes


def save_survivors(session: Session, outcomes: Sequence[Outcome]) -> str | None:
    """Says which file lists the jobs that were not dealt with, if there are any."""
    ids = dict.fromkeys(outcome.native_id for outcome in outcomes if outcome.outcome in ("failed", "denied"))
    if not ids:
        return None
    folder, name = survivors_folder(session.own_host, session.settings), f"{new_mark(session.own_clock.epoch())}.txt"
    try:
        session.own_host.write(folder, {name: "".join(f"{native_id}\n" for native_id in ids)})
    except Error as error:
        return f"{len(ids)} left as they were, and their ids could not be saved: {error}"
    return f"{len(ids)} left as they were; to try again, use --ids-from {folder}/{name}"
