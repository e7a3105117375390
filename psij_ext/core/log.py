"""Warnings, and the trace of commands. `logging` is slow to import, so a script loads it only to warn."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Callable

from psij_ext.core import forks

LOGGER = "psij_ext"
_DEBUG, _INFO, _WARNING, _ERROR = 10, 20, 30, 40

_speaking = threading.RLock()
#: Set at exit, to the one thread that may still speak.
_exiting_thread: int | None = None


def _after_fork() -> None:
    global _speaking
    _speaking = threading.RLock()


forks.in_each_child(_after_fork)


def mute_other_threads() -> None:
    """Python aborts if it shuts down while a daemon thread writes to stderr."""
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    if _speaking.acquire(timeout=2):  # a message that is under way, unless its reader is stuck
        _speaking.release()


@contextmanager
def _turn_to_speak() -> Iterator[bool]:
    with _speaking:
        yield _exiting_thread in (None, threading.get_ident())


def warn(message: str) -> None:
    _log(_WARNING, message)


def call_back(native_id: str | None, callback: Callable[..., object], *arguments: object) -> BaseException | None:
    """For our own threads, where even a user's sys.exit must not cost any job its end. Gives what was raised."""
    try:
        callback(*arguments)
    except BaseException as error:
        warn(f"a callback for job {native_id} raised {error!r}")
        return error
    return None


def report_own_fault(message: str) -> None:
    """For an `except` block, whose traceback is logged too."""
    _log(_ERROR, f"a fault in psij-ext itself, please report it: {message}", with_traceback=True)


def inform(message: str) -> None:
    if _logger_takes(_INFO):
        _log(_INFO, message)


def debug_variable_is_set() -> bool:
    return os.environ.get("PSIJ_EXT_DEBUG", "") not in ("", "0")


def is_tracing() -> bool:
    return debug_variable_is_set() or _logger_takes(_DEBUG)


def trace(message: str) -> None:
    if _logger_takes(_DEBUG):
        _log(_DEBUG, message)
    if debug_variable_is_set() and sys.stderr:
        # A closed stderr must not fail the command that was traced.
        with _turn_to_speak() as may_speak, suppress(OSError, ValueError):
            if may_speak:
                sys.stderr.write(f"psij-ext: debug: {message}\n")
                sys.stderr.flush()


def _logger_takes(level: int) -> bool:
    """Nobody can have asked for more than warnings without importing logging."""
    if "logging" not in sys.modules:
        return False
    import logging

    return logging.getLogger(LOGGER).isEnabledFor(level)


def _log(level: int, message: str, *, with_traceback: bool = False) -> None:
    import logging

    with _turn_to_speak() as may_speak:
        if may_speak:
            logging.getLogger(LOGGER).log(level, "%s", message, exc_info=with_traceback or None)
