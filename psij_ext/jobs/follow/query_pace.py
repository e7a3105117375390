"""When the tracker next asks the scheduler, and what it says when it cannot."""

from __future__ import annotations

import math

from psij_ext.core.errors import Code, Error
from psij_ext.core.log import warn

_SLOWDOWN = 1.5
_LONGEST_RETRY_PAUSE = 20
#: With nobody there: the least pause for each job asked about, its limit, and the pause where no file tells of a job.
_PAUSE_PER_JOB, _LONGEST_PAUSE, _BLIND_PAUSE = 0.2, 300, 15


def pause_after_failure(last_pause: float, first_pause: float) -> float:
    return min(max(2 * last_pause, first_pause), _LONGEST_RETRY_PAUSE)


class Outage:
    """It is told once; and once more if it turns out to last until the user logs in."""

    def __init__(self) -> None:
        self._told: set[bool] = set()

    def tell(self, error: Error) -> None:
        needs_login = error.code is Code.LOGIN_NEEDED
        if not self._told or (needs_login and True not in self._told):
            warn(f"cannot ask the scheduler; jobs keep their state until it answers: {error}")
        self._told.add(needs_login)


class QueryPace:
    """Soon after a change, then less and less often up to the poll interval; and with a back-off in an outage."""

    FIRST_PAUSE = 0.5

    def __init__(self, poll_interval: float, *, is_unattended: bool = False) -> None:
        """An unattended follower runs for days on a machine that others use, so it seldom asks about many jobs."""
        self._slowest = poll_interval
        self._is_unattended = is_unattended
        self.reset()

    def reset(self) -> None:
        """There is nothing to ask about."""
        self.next_query = math.inf
        self._pause = self._slowest
        self._retry_pause = 0.0
        self._earliest = -math.inf

    @property
    def is_failing(self) -> bool:
        return self._retry_pause > 0

    def start(self, now: float) -> None:
        if self.next_query == math.inf:
            self.next_query = now + self._slowest

    def hurry(self, latest: float) -> None:
        self._pause = min(self.FIRST_PAUSE, self._slowest)
        if not self.is_failing:
            self.next_query = min(self.next_query, max(latest, self._earliest))

    def note_answer(self, now: float, cost: float, *, changed: bool, eager: bool) -> None:
        """`cost` is the seconds that the query took. `eager` says that some job can only be followed by asking."""
        self._retry_pause = 0
        self._pause = min(self.FIRST_PAUSE if changed else self._pause * _SLOWDOWN, self._slowest)
        pause = max(self._pause, 2 * cost) if eager else self._slowest
        self.next_query = now + min(pause, self._slowest)

    def note_load(self, now: float, count: int, *, is_blind: bool) -> None:
        """After an answer about so many jobs. `is_blind` says that some of them have no progress file."""
        if self._is_unattended:
            self._earliest = now + min(_LONGEST_PAUSE, _PAUSE_PER_JOB * count)
            self.next_query = max(self._earliest, min(self.next_query, now + _BLIND_PAUSE if is_blind else math.inf))

    def note_failure(self, now: float) -> None:
        self._retry_pause = pause_after_failure(self._retry_pause, min(1, self._slowest))
        self.next_query = now + self._retry_pause
