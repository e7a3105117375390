"""Has condor_history evaluate and print some attributes, and reads what it prints."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from psij_ext.core.errors import INCOMPLETE, Refused

#: Of the texts and then of the numbers, in order.
Values = Sequence[Any]
#: condor_history prints this among its data.
SKIPPED_RECORD = "\t*** Warning: Bad history file; skipping malformed ad(s)"
_WORDS = {"undefined": None, "error": None, "true": True, "false": False}


@lru_cache(1024)  # most values repeat
def _number(word: str | None) -> Any:
    if word is None or word in _WORDS:
        return word and _WORDS[word]
    try:
        return int(word)
    except ValueError:
        try:
            return number if math.isfinite(number := float(word)) else None
        except ValueError:
            return None


class Printout:
    def __init__(self, texts: Sequence[str], numbers: Sequence[str], mark: str | None = None) -> None:
        self.texts, self.numbers = texts, numbers
        self._names = {*texts, *numbers}
        #: How many records the tool said that it could not parse.
        self.skipped = 0
        # No quoting of condor_history's is sound for all that users can set, so a random mark starts each field.
        self._mark = mark or os.urandom(4).hex() + "~"
        self._end = f"{self._mark[::-1]}\n"

    def formats(self) -> dict[str, str]:
        """Each value goes with its name, as nothing at all is printed for an unset text or a circular expression."""
        formats = {name: f"{self._mark}{name}=%s" for name in self.texts}
        formats.update({name: f"{self._mark}{name}=%v" for name in self.numbers})
        return {**formats, "true": self._end}

    def parse(self, output: Iterable[bytes]) -> Iterator[Values]:
        end, rest = self._end.encode(), b""
        for piece in output:
            *rows, rest = (rest + piece).split(end)
            for row in rows:
                yield self._values(row.decode(errors="surrogateescape"))
        self.skipped += rest.count(SKIPPED_RECORD.encode())
        if self._mark.encode() in rest or (rest and not rest.endswith(b"\n")):
            raise Refused(f"{INCOMPLETE}condor_history stopped in the middle of a record")

    def _values(self, row: str) -> Values:
        banner, *fields = row.split(self._mark)
        self.skipped += banner.count(SKIPPED_RECORD)
        found = dict(field.partition("=")[::2] for field in fields)
        if not 0 < len(found) == len(fields) or not found.keys() <= self._names:
            raise Refused(f"{INCOMPLETE}the history holds a record that cannot be read")
        return [*map(found.get, self.texts), *map(_number, map(found.get, self.numbers))]
