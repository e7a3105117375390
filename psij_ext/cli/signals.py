"""Lets a verb tidy up when it is told to end."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class Signalled(KeyboardInterrupt):
    """Its argument is the signal's number."""


def signal_of(interrupt: BaseException) -> int:
    return int(interrupt.args[0] if isinstance(interrupt, Signalled) else signal.SIGINT)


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


@contextmanager
def repeat_lost_interrupts() -> Iterator[None]:
    """Python drops an interrupt that lands in a finaliser, and each import and each child process runs one."""
    usual = sys.unraisablehook

    def hook(lost: sys.UnraisableHookArgs) -> None:
        if isinstance(lost.exc_value, KeyboardInterrupt):
            # A little later, or it would land in this hook.
            threading.Timer(0.05, os.kill, (os.getpid(), signal_of(lost.exc_value))).start()
        else:
            usual(lost)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = usual
