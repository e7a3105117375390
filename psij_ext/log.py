"""Warnings, and the trace of commands. `logging` is slow to import, so a script loads it only to warn."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

LOGGER = "psij_ext"
_DEBUG, _INFO = 10, 20


def warn(message: str) -> None:
    import logging

    logging.getLogger(LOGGER).warning("%s", message)


def report_own_fault(message: str) -> None:
    """For an `except` block, whose traceback is logged too."""
    import logging

    logging.getLogger(LOGGER).exception("a fault in psij-ext itself, please report it: %s", message)


def inform(message: str) -> None:
    _log(_INFO, message)


def debug_variable_is_set() -> bool:
    return os.environ.get("PSIJ_EXT_DEBUG", "") not in ("", "0")


def is_tracing() -> bool:
    return debug_variable_is_set() or _logger_takes(_DEBUG)


def trace(message: str) -> None:
    _log(_DEBUG, message)
    if debug_variable_is_set() and sys.stderr:
        with suppress(OSError, ValueError):  # a closed stderr must not fail the command that was traced
            sys.stderr.write(f"psij-ext: debug: {message}\n")
            sys.stderr.flush()


def _logger_takes(level: int) -> bool:
    """Nobody can have asked for more than warnings without importing logging."""
    if "logging" not in sys.modules:
        return False
    import logging

    return logging.getLogger(LOGGER).isEnabledFor(level)


def _log(level: int, message: str) -> None:
    if _logger_takes(level):
        import logging

        logging.getLogger(LOGGER).log(level, "%s", message)
