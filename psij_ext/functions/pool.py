"""The thread that sends tasks, hears of their jobs, and settles their futures.

It lives only while there is work. It is no daemon, so a program waits for its calls before it ends, as it does with the
standard library's executors.
"""

from __future__ import annotations

import atexit
import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice

from psij_ext.bridge.exceptions import psij_exception
from psij_ext.core import forks
from psij_ext.core.errors import Code, Error, Refused
from psij_ext.core.log import call_back, report_own_fault, warn
from psij_ext.core.model import Record, State
from psij_ext.core.request import Request
from psij_ext.functions import pickles
from psij_ext.functions.courier import Courier, Job
from psij_ext.functions.fingerprints import Fingerprints
from psij_ext.functions.task import Task
from psij_ext.jobs.follow.background import follow
from psij_ext.jobs.follow.query_pace import pause_after_failure
from psij_ext.session import Session

#: Seconds. Tasks go in once no more have come for the first of these, or the oldest has waited for the second.
_QUIET, _LONGEST_GATHERING = 0.05, 30
_SHORTEST_PAUSE = 1
#: So long a cancel waits for a submit that is under way. It may be blocking an event loop.
_SECONDS_TO_AWAIT_SUBMIT = 2


class Pool:
    def __init__(self, session: Session, template: Request, token: str | None) -> None:
        self._session = session
        self._courier = Courier(session, template, token)
        self._fingerprints = None if token is None else Fingerprints(session.host.environment)
        #: No task begins while a cancel holds this. It is taken before the next lock.
        self._turn = threading.RLock()
        #: Guards all of the next block.
        self._changed = threading.Condition()

        self._thread: threading.Thread | None = None
        self._is_shut_down = False
        self._rows = 0
        self._unfinished: dict[Task, None] = {}
        #: Those that have calls to send, and one copy of each piece of them.
        self._waiting: dict[Task, None] = {}
        self._pieces: dict[bytes, bytes] = {}
        self._being_sent: set[Task] = set()
        self._to_cancel: list[Task] = []
        self._callers_at_work = 0
        self._first_came = self._last_came = 0.0
        self._news: list[tuple[Job, Record]] = []

        # The thread's own.
        self._ended: dict[Job, None] = {}
        self._paused_until, self._pause = 0.0, 0.0
        self._has_had_jobs = False
        #: How many of its jobs the site took at once, while others wait for room.
        self._most_jobs: int | None = None
        self._told: set[Code] = set()

    # For callers

    def add(self, function: object, chunks: Iterable[Sequence[pickles.Call]]) -> list[Task]:
        """The calls are pickled at once, so later changes to their arguments do not reach them."""
        name = str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))
        tasks, errors = [], {}
        with self._holding_back():
            for calls in chunks:
                try:
                    pickled = pickles.pickled(function, calls, self._pieces)
                    keys = self._fingerprints.keys(function, calls) if self._fingerprints else []
                    tasks.append(Task(name, len(calls), pickled, keys, self.cancel))
                except Exception as error:
                    tasks.append(Task(name, len(calls), pickles.Pickled([], {}), [], self.cancel))
                    errors[tasks[-1]] = error
            self._queue([task for task in tasks if task not in errors])
        for task, failure in errors.items():
            task.set_exception(failure)
        return tasks

    @contextmanager
    def _holding_back(self) -> Iterator[None]:
        """However long the pickling takes, the calls before it wait to go in with these."""
        with self._changed:
            self._callers_at_work += 1
        try:
            yield
        finally:
            with self._changed:
                self._callers_at_work -= 1
                self._last_came = time.monotonic()

    def _queue(self, tasks: Sequence[Task]) -> None:
        with self._changed:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not self._waiting:
                self._first_came = time.monotonic()
                self._changed.notify_all()
            for task in tasks:
                task.row = self._rows = self._rows + 1
                self._unfinished[task] = self._waiting[task] = None
            if not self._thread:
                thread = threading.Thread(target=self._work, name="psij-ext-functions", daemon=False)
                thread.start()
                self._thread = thread
                _at_work.add(self)

    def cancel(self, tasks: Sequence[Task]) -> None:
        """Those that have not started, with one call to the scheduler."""
        self._cancel_unsent(tasks)
        with self._changed:
            self._changed.wait_for(lambda: self._being_sent.isdisjoint(tasks), _SECONDS_TO_AWAIT_SUBMIT)
        self._cancel_unsent(tasks)  # that submit may have failed
        with self._changed:
            wanted = {task for task in tasks if task.is_pending and task not in self._being_sent}
        if wanted:
            with self._turn:
                withdrawn = self._withdraw(self._courier.delete_waiting({task for task in wanted if task.is_pending}))
            for task in withdrawn:
                task.end_as_cancelled()

    def cancel_soon(self, tasks: Sequence[Task]) -> None:
        """It waits for nothing, and so also reaches those whose submit is slow."""
        self._cancel_unsent(tasks)
        with self._changed:
            self._to_cancel += (task for task in tasks if task.is_pending)
            self._changed.notify_all()

    def _cancel_unsent(self, tasks: Sequence[Task]) -> None:
        for task in self._withdraw(task for task in tasks if task in self._waiting and not task.waits_for_a_job):
            task.end_as_cancelled()

    def _withdraw(self, tasks: Iterable[Task]) -> list[Task]:
        """Their callbacks are left to the caller, who must hold no lock then."""
        with self._changed:
            withdrawn = [task for task in tasks if task.is_pending]
            for task in withdrawn:
                task.is_withdrawn, task.pieces = True, []
                self._waiting.pop(task, None)
                del self._unfinished[task]
            self._changed.notify_all()
        return withdrawn

    def shutdown(self, *, wait: bool, cancel_futures: bool) -> None:
        with self._changed:
            self._is_shut_down = True
            unfinished = list(self._unfinished)
        if cancel_futures:
            self.cancel(unfinished)
            self.cancel_soon(unfinished)
        with self._changed:
            self._last_came = -math.inf
            self._changed.notify_all()
            if wait and self._thread is not threading.current_thread():
                # Not `join`, after whose interruption the program would take the thread for ended.
                self._changed.wait_for(lambda: not self._thread)

    def abandon(self) -> None:
        with self._changed:
            self._waiting.clear()
            self._changed.wait_for(lambda: not self._being_sent)
        self._courier.abandon()

    # The thread

    def _work(self) -> None:
        while self._await_work():
            try:
                self._hear()
                if time.monotonic() >= self._paused_until:
                    self._collect()
                    self._send()
            except BaseException as error:  # no future may be left waiting for ever
                report_own_fault(f"calls are no longer followed: {error!r}")
                self._give_up(error)

    def _await_work(self) -> bool:
        """False once there will be none."""
        with self._changed:
            while self._waiting or self._courier.jobs:
                due = max(self._paused_until, 0 if self._ended else self._time_to_send())
                if self._news or self._to_cancel or (pause := due - time.monotonic()) <= 0:
                    return True
                self._changed.wait(min(pause, _QUIET if self._callers_at_work else threading.TIMEOUT_MAX))
            self._thread, self._pieces, self._to_cancel = None, {}, []
            _at_work.discard(self)
            self._changed.notify_all()
            return False

    def _room(self) -> int:
        """How many tasks can go in now."""
        if self._most_jobs is None:
            return len(self._waiting)
        return max(0, min(len(self._waiting), self._most_jobs - len(self._courier.jobs)))

    def _time_to_send(self) -> float:
        if not self._room():
            return math.inf
        return min(
            self._first_came + _LONGEST_GATHERING, math.inf if self._callers_at_work else self._last_came + _QUIET
        )

    def _send(self) -> None:
        with self._changed:
            if time.monotonic() < max(self._time_to_send(), self._paused_until):
                return
            tasks = list(islice(self._waiting, self._room()))
            for task in tasks:
                del self._waiting[task]
            self._being_sent, self._pieces = set(tasks), {}
        try:
            self._courier.send(tasks)
            self._pause, self._most_jobs = 0, self._most_jobs if self._waiting else None
        except Error as error:
            self._keep_or_fail([task for task in tasks if task.unsent], error)
        finally:
            with self._changed:
                self._being_sent = set()
                self._changed.notify_all()
        self._follow_new_jobs()
        for task in (task for task in tasks if not task.unsent):
            task.pieces = []
        self._finish(tasks)

    def _keep_or_fail(self, tasks: Sequence[Task], error: Error) -> None:
        """Before any job has gone in, an outage or a limit is likelier to be a mistake in the set-up."""
        is_at_cap = isinstance(error, Refused) and error.code is Code.OVER_LIMIT
        if not ((self._has_had_jobs or self._courier.jobs) and (is_at_cap or _is_outage(error))):
            failure = psij_exception(error)
            for task in tasks:
                task.fail_the_unsent(failure)
            return
        if is_at_cap:
            self._most_jobs = max(len(self._courier.jobs), self._most_jobs or 1)
        self._sit_out(error)
        with self._changed:
            self._waiting = {**dict.fromkeys(tasks), **self._waiting}

    def _sit_out(self, error: Error) -> None:
        if not self._pause:  # each outage is told, but a cap, which is met again and again, only once
            self._told &= {Code.OVER_LIMIT}
        if error.code not in self._told:
            self._told.add(error.code)
            warn(f"calls wait until this is over: {error}")
        self._pause = pause_after_failure(self._pause, _SHORTEST_PAUSE)
        self._paused_until = time.monotonic() + self._pause

    def _follow_new_jobs(self) -> None:
        new = [job for job in self._courier.jobs.values() if not job.is_followed]
        for job in new:
            job.is_followed = self._has_had_jobs = True
        follow(self._session, ((job.record, partial(self._tell, job)) for job in new))

    def _tell(self, job: Job, record: Record) -> None:
        with self._changed:
            self._news.append((job, record))
            self._changed.notify_all()

    def _hear(self) -> None:
        with self._changed:
            news, to_cancel, self._news, self._to_cancel = self._news, self._to_cancel, [], []
        with self._turn:
            for job, record in news:
                is_newly_held = record.current_state == State.HELD and job.record.current_state != State.HELD
                if is_newly_held and record.reason:
                    warn(f"job {record.native_id}: {record.reason}")
                job.record = record
                if record.ended:
                    self._ended[job] = None
                for task in job.calls if record.is_started or record.ended else ():
                    task.begin()
        if to_cancel:
            self.cancel(to_cancel)

    def _collect(self) -> None:
        if not (ended := list(self._ended)):
            return
        try:
            done = collected = self._courier.collect(ended)
            self._pause = 0
        except Error as error:
            if _is_outage(error):
                self._sit_out(error)
                return
            done, collected, failure = ended, [], psij_exception(error)
            for task, numbers in (pair for job in ended for pair in job.calls.items()):
                task.outcomes.update(dict.fromkeys(numbers, failure))
        if len(done) < len(ended):
            self._paused_until = time.monotonic() + _SHORTEST_PAUSE
        with self._turn:
            for job in done:
                del self._ended[job], self._courier.jobs[job.record.origin]
            tasks = [task for job in done for task in job.calls]
            for job in done:
                job.calls = {}  # the courier may keep the job, and must not keep its results
        self._finish(tasks)
        self._courier.clear(collected)

    def _finish(self, tasks: Iterable[Task]) -> None:
        """Those that have all of their outcomes. Their callbacks run here, with no lock held."""
        for task in tasks:
            with self._turn, self._changed:
                if task not in self._unfinished or len(task.outcomes) < task.size:
                    continue
                del self._unfinished[task]
                task.begin()
            # `Future` lets a callback's sys.exit through.
            if (error := call_back(task.native_id, task.end)) is not None and not task.done():
                task.set_exception(error)

    def _give_up(self, error: BaseException) -> None:
        with self._turn, self._changed:
            tasks = list(self._unfinished)
            for task in tasks:
                task.outcomes = dict.fromkeys(range(task.size), error)
            for collection in (self._waiting, self._courier.jobs, self._ended):
                collection.clear()
        self._finish(tasks)


def _is_outage(error: Error) -> bool:
    return error.transient or error.code is Code.LOGIN_NEEDED


_at_work: set[Pool] = set()
forks.in_each_child(_at_work.clear)


@atexit.register
def _abandon_all() -> None:
    """Any is left only if Ctrl-C has cut short the program's last wait."""
    for pool in list(_at_work):
        pool.abandon()
