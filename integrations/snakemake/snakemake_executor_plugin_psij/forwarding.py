"""Puts psij-ext's warnings in Snakemake's log."""

import logging
from collections.abc import Callable


class WarningForwarder(logging.Handler):
    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._warn = warn
        self._last = ""

    def emit(self, record: logging.LogRecord) -> None:
        # A warning about a resource comes again with each submit.
        if (message := record.getMessage()) != self._last:
            self._last = message
            self._warn(f"psij-ext: {message}")

    def start(self) -> None:
        logging.getLogger("psij_ext").addHandler(self)

    def stop(self) -> None:
        logging.getLogger("psij_ext").removeHandler(self)
