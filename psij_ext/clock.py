"""Time and threads. Both are passed in, so that a test can run an hour of following in a millisecond."""

from __future__ import annotations

import threading
import time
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


SYSTEM_CLOCK = Clock()


def start_daemon_thread(run: Callable[[], None]) -> None:
    threading.Thread(target=run, name="psij-ext-tracker", daemon=True).start()
