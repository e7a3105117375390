"""The line that tells of one command, under PSIJ_EXT_DEBUG or the logger's DEBUG."""

from __future__ import annotations

import time
from collections.abc import Sequence

from psij_ext.core.errors import Error
from psij_ext.core.log import is_tracing, trace
from psij_ext.core.text import one_line, quote_all

#: A command can name 10,000 jobs.
_LONGEST_LINE = 2000


class Trace:
    """Made when a command starts. It is given words only, never variables, files or output."""

    def __init__(self, words: Sequence[str], machine: str | None = None) -> None:
        self._words, self._machine = words, machine
        self._started = time.monotonic()

    def ended(self, how: str) -> None:
        if not is_tracing():
            return
        seconds = time.monotonic() - self._started
        line = one_line(quote_all(self._words))
        if len(line) > _LONGEST_LINE:
            line = f"{line[:_LONGEST_LINE]}... ({len(self._words)} words in all)"
        where = f" on {self._machine}" if self._machine else ""
        trace(f"{how} after {seconds:.3f} s{where}: {line}")

    def failed(self, error: BaseException) -> None:
        self.ended(f"no exit code ({one_line(str(error))})" if isinstance(error, Error) else "stopped")
