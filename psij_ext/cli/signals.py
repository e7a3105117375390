"""Lets a verb tidy up when it is told to end."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class Signalled(KeyboardInterrupt):
    """Its argument is the signal's number."""


def _raise_signalled(number: int, _: object) -> NoReturn:
    raise Signalled(number)


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """SIGTERM and SIGHUP then act as Ctrl-C does."""
    endings = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    caught = [number for number in endings if signal.getsignal(number) == signal.SIG_DFL]
    for number in caught:
        signal.signal(number, _raise_signalled)
    try:
        yield
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)
