"""Time and threads. Both are passed in, so that a test can run an hour of following in a millisecond."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from typing import Callable

#: Runs a function in the background.
ThreadStarter = Callable[[Callable[[], None]], None]


class Clock:
    def epoch(self) -> float:
        """For times that are stored, or compared with the scheduler's."""
        return time.time()

    def monotonic(self) -> float:
        """For deadlines."""
        return time.monotonic()

    def cpu_seconds(self) -> float:
        """Of the calling thread."""
        return time.thread_time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait(self, event: threading.Event, seconds: float) -> None:
        """A sleep that the event cuts short."""
        event.wait(seconds)

    def rounds(self, seconds: float, first_pause: float = 0.1, longest_pause: float = 2) -> Iterator[None]:
        """For a loop that waits for something: it runs at once, ever less often, and a last time when time is up."""
        started = self.monotonic()
        yield
        while (waited := self.monotonic() - started) < seconds:
            self.sleep(min(first_pause + waited / 10, longest_pause, seconds - waited + first_pause))
            yield


class HostClock(Clock):
    """Tells the time as another machine does, since that is the time in the scheduler's records."""

    def __init__(self, clock: Clock, offset: Callable[[], float]) -> None:
        self._clock = clock
        self._offset = offset

    def epoch(self) -> float:
        return self._clock.epoch() + self._offset()

    def monotonic(self) -> float:
        return self._clock.monotonic()

    def cpu_seconds(self) -> float:
        return self._clock.cpu_seconds()

    def sleep(self, seconds: float) -> None:
        self._clock.sleep(seconds)

    def wait(self, event: threading.Event, seconds: float) -> None:
        self._clock.wait(event, seconds)


SYSTEM_CLOCK = Clock()


def start_daemon_thread(run: Callable[[], None]) -> None:
    threading.Thread(target=run, name="psij-ext-tracker", daemon=True).start()
