"""Has condor_history evaluate and print some attributes, and reads what it prints."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from psij_ext.errors import Refused

#: Of the texts and then of the numbers, in order.
Values = Sequence[Any]
_WORDS = {"undefined": None, "error": None, "true": True, "false": False}


@lru_cache(1024)  # most values repeat
def _number(word: str) -> Any:
    if word in _WORDS:
        return _WORDS[word]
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
        # No quoting of condor_history's is sound for all that users can set, so a random mark starts each field.
        self._mark = mark or os.urandom(4).hex() + "~"
        self._end = f"{self._mark[::-1]}\n"

    def formats(self) -> dict[str, str]:
        """`%s` prints nothing at all for what is undefined, so texts go with their names."""
        formats = {name: f"{self._mark}{name}=%s" for name in self.texts}
        formats.update(dict.fromkeys(self.numbers, f"{self._mark}%v"))
        formats[self.numbers[-1]] += self._end
        return formats

    def parse(self, output: Iterable[bytes]) -> Iterator[Values]:
        end, rest = self._end.encode(), b""
        for piece in output:
            *rows, rest = (rest + piece).split(end)
            for row in rows:
                yield self._values(row.decode(errors="surrogateescape"))
        if self._mark.encode() in rest or (rest and not rest.endswith(b"\n")):
            raise Refused("the export is incomplete: condor_history stopped in the middle of a record")

    def _values(self, row: str) -> Values:
        _banner, *fields = row.split(self._mark)
        texts = dict(field.partition("=")[::2] for field in fields[: -len(self.numbers)])
        if len(fields) != len(self.numbers) + len(texts) or not texts.keys() <= set(self.texts):
            raise Refused("the export is incomplete: the history holds a record that cannot be read")
        return [*map(texts.get, self.texts), *map(_number, fields[len(texts) :])]
