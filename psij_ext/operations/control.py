"""Holds, releases and deletes in bulk, with each job's own result."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from typing import Callable, NamedTuple

from psij_ext.errors import UNKNOWN_ID, Error, Interrupted, Unreachable
from psij_ext.host.local import LocalHost
from psij_ext.model import Outcome, Record, State
from psij_ext.schedulers.base import Scheduler
from psij_ext.text import chunks
from psij_ext.workdir.layout import callers_root, new_mark

RETRY_PAUSE = 1.0

Progress = Callable[[int, int], None]


class Target(NamedTuple):
    #: None for a job that was never submitted.
    native_id: str | None
    #: None for a job that the scheduler does not know.
    record: Record | None


def survey(scheduler: Scheduler, ids: Sequence[str | None], *, brief: bool = True) -> list[Target]:
    asked = list(dict.fromkeys(native_id for native_id in ids if native_id))
    found = scheduler.lookup(asked, brief=brief) if asked else {}
    targets = []
    for native_id in ids:
        records = found.get(native_id or "")
        targets += [Target(r.native_id, r) for r in records] if records else [Target(native_id, None)]
    return targets


def summary(targets: Sequence[Target]) -> str:
    def kind(target: Target) -> str:
        if not target.record:
            return "unknown" if target.native_id else "never submitted"
        if target.record.ended:
            return "already ended"
        return "waiting" if target.record.current_state in State.WAITING else "running"

    counts = Counter(map(kind, targets))
    kinds = ("waiting", "running", "already ended", "unknown", "never submitted")
    return f"{len(targets)} asked for: " + ", ".join(f"{counts[name]} {name}" for name in kinds)


def _left_alone(verb: str, target: Target, force: bool) -> Outcome | None:
    native_id, record = target
    if record is None:
        return Outcome(native_id, "unknown", f"{UNKNOWN_ID}." if native_id else "It was never submitted.")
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


def preview(verb: str, targets: Sequence[Target], *, force: bool = False) -> list[Outcome]:
    return [
        _left_alone(verb, target, force) or Outcome(target.native_id, "planned", f"A real run would {verb} it.")
        for target in targets
    ]


class _Run:
    def __init__(self, scheduler: Scheduler, verb: str, force: bool, progress: Progress | None) -> None:
        self._scheduler, self._verb, self._force, self._progress = scheduler, verb, force, progress
        self.outcomes: dict[str | None, Outcome] = {}
        #: Whether some command may have had an effect.
        self.touched = False

    def failures(self) -> list[str | None]:
        return [native_id for native_id, outcome in self.outcomes.items() if outcome.outcome == "failed"]

    def attempt(self, targets: Sequence[Target]) -> None:
        waiting: list[Record] = []
        running: list[Record] = []
        for target in {target.native_id: target for target in targets}.values():
            if outcome := _left_alone(self._verb, target, self._force):
                self.outcomes[target.native_id] = outcome
            elif target.record:
                (waiting if target.record.current_state in State.WAITING else running).append(target.record)
        # Waiting jobs go first, or they would start in the slots that the running ones leave.
        size, done, outage = self._scheduler.ids_per_action, 0, None
        if self._progress:
            self._progress(0, len(waiting) + len(running))
        for records in (*chunks(waiting, size), *chunks(running, size)):
            answers: dict[str, Outcome] = {}
            try:
                answers = {} if outage else self._scheduler.act(self._verb, records)
            except Unreachable as error:
                outage = error
            self.touched |= isinstance(outage, Interrupted) or any(a.outcome == "done" for a in answers.values())
            silence = str(outage or "The scheduler did not take it.")
            for native_id in (record.native_id for record in records):
                self.outcomes[native_id] = answers.get(native_id) or Outcome(native_id, "failed", silence)
            done += len(records)
            if self._progress:
                self._progress(done, len(waiting) + len(running))


def apply(
    scheduler: Scheduler, verb: str, targets: Sequence[Target], *, force: bool = False, progress: Progress | None = None
) -> list[Outcome]:
    """One outcome for each target. Raises Unreachable only if nothing was changed."""
    run = _Run(scheduler, verb, force, progress)
    run.attempt(targets)
    if failures := run.failures():
        time.sleep(RETRY_PAUSE)
        try:
            run.attempt(survey(scheduler, failures))
        except Unreachable:
            if not run.touched:
                raise
    return [run.outcomes[target.native_id] for target in targets]


def save_survivors(scheduler: Scheduler, outcomes: Sequence[Outcome]) -> str | None:
    """Says which file lists the jobs that were not dealt with, if there are any."""
    ids = list(dict.fromkeys(o.native_id for o in outcomes if o.outcome in ("failed", "denied")))
    if not ids:
        return None
    folder, name = callers_root(scheduler.settings) + "/survivors", f"{new_mark()}.txt"
    try:
        LocalHost().write(folder, {name: "".join(f"{native_id}\n" for native_id in ids)})
    except Error as error:
        return f"{len(ids)} left as they were, and their ids could not be saved: {error}"
    return f"{len(ids)} left as they were; to try again, use --ids-from {folder}/{name}"
