"""The calls that one job is to make, and their future."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any, Callable, TypeVar

from psij_ext.functions.node import Outcome
from psij_ext.functions.pickles import Pickled, value_of

T = TypeVar("T")


class CallFuture(Future[T]):
    #: Of its job, once that is in.
    native_id: str | None = None


class Task(CallFuture[Any]):
    """One call of `submit`, or one chunk of `map`. Its calls are numbered from 0."""

    def __init__(
        self, name: str, size: int, pickled: Pickled, keys: list[str], cancel: Callable[[list[Task]], None]
    ) -> None:
        super().__init__()
        #: Up to the first call that failed, whose error is then the future's.
        self.values: list[Any] = []
        self.name, self.size, self.keys = name, size, keys
        self.pieces, self._definitions = pickled
        #: Its place among the tasks of its pool, from 1.
        self.row = 0
        #: By number: the calls that are in no job yet, and what has come of the others.
        self.unsent = dict.fromkeys(range(size))
        self.outcomes: dict[int, Outcome | BaseException] = {}
        #: It is as good as cancelled.
        self.is_withdrawn = False
        self._cancel = cancel

    def cancel(self) -> bool:
        self._cancel([self])
        return self.is_withdrawn

    @property
    def is_pending(self) -> bool:
        return not (self.is_withdrawn or self.running() or self.done())

    @property
    def waits_for_a_job(self) -> bool:
        return len(self.unsent) + len(self.outcomes) < self.size

    def begin(self) -> None:
        if self.is_pending:
            self.set_running_or_notify_cancel()

    def end_as_cancelled(self) -> None:
        super().cancel()
        self.set_running_or_notify_cancel()

    def fail_the_unsent(self, error: BaseException) -> None:
        self.outcomes.update(dict.fromkeys(self.unsent, error))
        self.unsent = {}

    def end(self) -> None:
        """Once each call has its outcome."""
        outcomes, self.outcomes, self.pieces = self.outcomes, {}, []
        for outcome in (outcomes.pop(number) for number in range(self.size)):
            value, error = value_of(outcome, self._definitions) if isinstance(outcome, Outcome) else (None, outcome)
            if error is not None:
                self.set_exception(error)
                return
            self.values.append(value)
        self.set_result(self.values[0])
