"""Decides which children may run and which never will. It acts on nothing itself, and does work only on a change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice

from psij_ext.core.errors import Error
from psij_ext.core.model import Cause, Gate, Record, State
from psij_ext.core.reasons import never_met
from psij_ext.schedulers.base.gates import Child
from psij_ext.schedulers.base.scheduler import Scheduler
from psij_ext.store.layout import MET

_GROWTH = 1.5


class Retries:
    def __init__(self, first_pause: float, longest_pause: float) -> None:
        self._first_pause = first_pause
        self._longest_pause = longest_pause
        #: By id: when the next try is due, and the pause after it.
        self._plans: dict[str, tuple[float, float]] = {}

    def __bool__(self) -> bool:
        return bool(self._plans)

    def __contains__(self, native_id: str) -> bool:
        return native_id in self._plans

    def __iter__(self) -> Iterator[str]:
        return iter(self._plans)

    def add(self, native_id: str) -> None:
        """The first try is due at once."""
        self._plans[native_id] = (0, self._first_pause)

    def discard(self, ids: Iterable[str]) -> None:
        for native_id in ids:
            self._plans.pop(native_id, None)

    def take_due(self, now: float) -> list[str]:
        due = [native_id for native_id, (moment, _) in self._plans.items() if moment <= now]
        for native_id in due:
            pause = self._plans[native_id][1]
            self._plans[native_id] = (now + pause, min(pause * _GROWTH, self._longest_pause))
        return due


#: Between the clocks of two servers.
_MOST_SKEW = timedelta(minutes=5)


class _Followed:
    __slots__ = ("record", "has_started")

    def __init__(self, record: Record) -> None:
        self.record = record
        self.has_started = False


def _verdict(kind: str, parent: _Followed) -> bool | str:
    """True if the condition is met, False if it may yet be, or else why it cannot."""
    record = parent.record
    if record.cause == Cause.LOST and record.current_state == State.FAILED:
        return f"the scheduler no longer knows job {record.native_id}"
    completed = record.current_state == State.COMPLETED
    if kind == "after_start" and (parent.has_started or completed):
        return True
    if not record.ended:
        return False
    if kind in ("after_any", "after_ok" if completed else "after_not_ok"):
        return True
    end = "completed" if completed else "did not complete" if parent.has_started else "ended without starting"
    return f"job {record.native_id} {end}"


class _Wait:
    """The children of one batch that have the same conditions."""

    def __init__(self, first: Child, met: set[str]) -> None:
        self.record = first.record
        self.children: dict[str, None] = {}
        #: By parent: the conditions on it that are not met yet.
        self.unmet: dict[str, list[str]] = {}
        for kind, parent in first.conditions:
            if f"{kind}:{parent}" not in met:
                self.unmet.setdefault(parent, []).append(kind)


class _Throttle:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        #: In order: those that wait only for a place.
        self.ready: dict[str, None] = {}
        #: Those whose gates may be open. There are never more than `limit`, but for unread ones.
        self.placed: set[str] = set()


class WaitingRoom:
    def __init__(self, scheduler: Scheduler) -> None:
        self._jobs = scheduler.jobs
        self._workdir = scheduler.workdir
        #: The children and their parents, and the ids of those whose state has yet to be reviewed.
        self._followed: dict[str, _Followed] = {}
        self._changed: dict[str, None] = {}
        self.children: dict[str, Child] = {}
        #: How many of them each batch has.
        self.batches: Counter[str] = Counter()
        #: The ids of those whose gates are closed.
        self.gated: set[str] = set()
        self._wait_of: dict[str, _Wait] = {}
        self._waits_on: dict[str, set[_Wait]] = {}
        self._throttles: dict[str, _Throttle] = {}
        self._throttles_to_review: set[_Throttle] = set()
        self._newly_met: dict[str, list[str]] = {}
        # What the watcher is to do, until it says that it has.
        self.to_open, self.to_close, self.to_cancel = Retries(0.5, 30), Retries(2, 30), Retries(10, 60)
        self.reasons: dict[str, str] = {}
        self.to_follow: dict[str, Record | str] = {}
        self.to_forget: set[str] = set()

    @property
    def is_idle(self) -> bool:
        return not (self.gated or self.to_open or self.to_close or self.to_cancel)

    def yet_to_start(self) -> list[str]:
        """Those that still need the watcher to let them run."""
        opening = [native_id for native_id in self.to_open if not self._followed[native_id].has_started]
        return [*self.gated, *opening]

    def in_the_way(self, batches: Collection[str]) -> set[str]:
        """Those of these batches whose jobs have yet to start, and keep a place from a job of another."""
        own = {key: batch for key, child in self.children.items() if (batch := child.record.batch or "") in batches}
        stuck = own.keys() & self.yet_to_start()
        wanted = (throttle for throttle in self._throttles.values() if throttle.ready.keys() - own.keys())
        return {own[native_id] for throttle in wanted for native_id in throttle.placed & stuck}

    def admit(self, children: Iterable[Child]) -> None:
        waits: dict[object, _Wait] = {}
        met: dict[str | None, set[str]] = {}
        for child in children:
            native_id, batch = child.record.native_id, child.record.batch
            if native_id in self.children:
                continue
            self.children[native_id] = child
            self.batches[batch or ""] += 1
            self._follow(child.record)
            if child.throttle:
                throttle = self._throttles.setdefault(child.throttle, _Throttle(child.max_running))
                if child.gate != Gate.CLOSED or child.is_unread:
                    throttle.placed.add(native_id)
            if child.gate == Gate.OPENING:
                self.to_open.add(native_id)
            elif child.is_unread:
                self.gated.add(native_id)
            elif child.gate == Gate.CLOSED:
                if batch not in met:
                    met[batch] = self._stored_met(child)
                # Equal conditions are one object, which may be too long to compare for each child.
                if (key := (batch, id(child.conditions))) not in waits:
                    waits[key] = _Wait(child, met[batch])
                self.gated.add(native_id)
                self._wait_of[native_id] = waits[key]
                waits[key].children[native_id] = None
        for wait in waits.values():
            for parent in wait.unmet:
                self._waits_on.setdefault(parent, set()).add(wait)
                self._follow(Record(parent, State.UNKNOWN))
            if not wait.unmet:
                self._let_through(wait)

    def _follow(self, known: Record) -> None:
        native_id = known.native_id
        if native_id not in self._followed:
            self._followed[native_id] = _Followed(known)
            self.to_follow[native_id] = known if known.is_identified else native_id
        self._changed[native_id] = None

    def hear(self, record: Record) -> None:
        if job := self._followed.get(record.native_id):
            job.record = record._replace(native={})  # which is large
            job.has_started |= record.is_started or bool(record.start_count)
            self._changed[record.native_id] = None

    def _stored_met(self, child: Child) -> set[str]:
        with suppress(Error):  # the scheduler most likely still knows
            return set((self._workdir.read(f"{child.record.batch}/{MET}") or "").split("\n")[:-1])
        return set()

    def review(self) -> None:
        """Draws the conclusions from what it has heard."""
        changed, self._changed = self._changed, {}
        for native_id in changed:
            if job := self._followed.get(native_id):
                for wait in list(self._waits_on.get(native_id, ())):
                    self._review_wait(wait, job)
                if job.record.ended:
                    self._dismiss(native_id)
                elif throttle := self._throttle_of(native_id):
                    self._throttles_to_review.add(throttle)
        while self._throttles_to_review:
            self._fill(self._throttles_to_review.pop())
        for batch, lines in self._newly_met.items():
            with suppress(Error):
                self._workdir.host.append({f"{batch}/{MET}": "".join(dict.fromkeys(lines))})
        self._newly_met.clear()

    def _review_wait(self, wait: _Wait, parent: _Followed) -> None:
        parent_id = parent.record.native_id
        for kind in list(wait.unmet[parent_id]):
            is_impostor = self._came_later(parent.record, wait.record)
            verdict = f"the scheduler no longer knows job {parent_id}" if is_impostor else _verdict(kind, parent)
            if isinstance(verdict, str):
                self.cancel(list(wait.children), never_met(kind, verdict))
                return
            if verdict:
                wait.unmet[parent_id].remove(kind)
                self._newly_met.setdefault(wait.record.batch or "", []).append(f"{kind}:{parent_id}\n")
        if not wait.unmet[parent_id]:
            self._stop_waiting(wait, parent_id)
        if not wait.unmet:
            self._let_through(wait)

    def _came_later(self, parent: Record, child: Record) -> bool:
        """Another server can lose a parent, and give its id away, while the child lives on."""
        if self._jobs.server_of(parent.native_id) == self._jobs.server_of(child.native_id):
            return False
        if not (parent.submission_time and child.submission_time):
            return False
        return (
            datetime.fromisoformat(parent.submission_time) - datetime.fromisoformat(child.submission_time) > _MOST_SKEW
        )

    def _stop_waiting(self, wait: _Wait, parent_id: str) -> None:
        del wait.unmet[parent_id]
        self._waits_on[parent_id].remove(wait)
        if not self._waits_on[parent_id]:
            del self._waits_on[parent_id]
            self._forget_if_unwanted(parent_id)

    def _forget_if_unwanted(self, native_id: str) -> None:
        if native_id not in self.children and native_id not in self._waits_on:
            del self._followed[native_id]
            self.to_follow.pop(native_id, None)
            self.to_forget.add(native_id)

    def _let_through(self, wait: _Wait) -> None:
        for native_id in wait.children:
            del self._wait_of[native_id]
            if throttle := self._throttle_of(native_id):
                throttle.ready[native_id] = None
                self._throttles_to_review.add(throttle)
            else:
                self._open(native_id)

    def _open(self, native_id: str) -> None:
        self.gated.discard(native_id)
        self.to_open.add(native_id)

    def _throttle_of(self, native_id: str) -> _Throttle | None:
        child = self.children.get(native_id)
        return self._throttles.get(child.throttle) if child and child.throttle else None

    def _fill(self, throttle: _Throttle) -> None:
        """A held job gives up its place only once its gate is closed again, or its release would make one too many."""

        def state(native_id: str) -> str:
            return self._followed[native_id].record.current_state

        able = (native_id for native_id in throttle.ready if state(native_id) not in (State.HELD, State.UNKNOWN))
        for native_id in list(islice(able, max(0, throttle.limit - len(throttle.placed)))):
            del throttle.ready[native_id]
            throttle.placed.add(native_id)
            self._open(native_id)
        for native_id in throttle.placed:
            if native_id in self.to_close:
                if state(native_id) not in (State.HELD, State.UNKNOWN):
                    self.to_close.discard([native_id])
                    self.to_open.add(native_id)  # a try that seemed to fail may have closed it
            elif throttle.ready and state(native_id) == State.HELD and native_id not in self.to_open:
                self.to_close.add(native_id)

    def opened(self, ids: Iterable[str]) -> None:
        for native_id in ids:
            self.to_open.discard([native_id])
            if throttle := self._throttle_of(native_id):
                self._throttles_to_review.add(throttle)
            else:
                self._dismiss(native_id)

    def closed(self, ids: Iterable[str]) -> None:
        for native_id in ids:
            self.to_close.discard([native_id])
            self.gated.add(native_id)
            if throttle := self._throttle_of(native_id):
                throttle.placed.discard(native_id)
                throttle.ready[native_id] = None
                self._throttles_to_review.add(throttle)

    def cancel(self, ids: Iterable[str], reason: str) -> None:
        for native_id in ids:
            if native_id not in self.reasons:
                self._stop_queueing(native_id)
                self.reasons[native_id] = reason
                self.to_cancel.add(native_id)

    def _stop_queueing(self, native_id: str) -> None:
        self.to_open.discard([native_id])
        if throttle := self._throttle_of(native_id):
            throttle.ready.pop(native_id, None)
        if wait := self._wait_of.pop(native_id, None):
            del wait.children[native_id]
            for parent_id in () if wait.children else list(wait.unmet):
                self._stop_waiting(wait, parent_id)

    def _dismiss(self, native_id: str) -> None:
        """For a job that needs nothing more of the watcher."""
        if native_id not in self.children:
            return
        self._stop_queueing(native_id)
        if throttle := self._throttle_of(native_id):
            throttle.placed.discard(native_id)
            self._throttles_to_review.add(throttle)
        self.gated.discard(native_id)
        self.to_close.discard([native_id])
        self.to_cancel.discard([native_id])
        self.reasons.pop(native_id, None)
        self.batches[self.children.pop(native_id).record.batch or ""] -= 1
        self._forget_if_unwanted(native_id)
