"""Jobs for which something is tried again and again, less and less often."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

_GROWTH = 1.5


class Retries:
    def __init__(self, first_pause: float, longest_pause: float) -> None:
        self._first_pause = first_pause
        self._longest_pause = longest_pause
        #: By id: when the next try is due, and the pause after it.
        self._plans: dict[str, tuple[float, float]] = {}

    def __bool__(self) -> bool:
        return bool(self._plans)

    def __contains__(self, native_id: str) -> bool:
        return native_id in self._plans

    def __iter__(self) -> Iterator[str]:
        return iter(self._plans)

    def add(self, native_id: str) -> None:
        """The first try is due at once."""
        self._plans[native_id] = (0, self._first_pause)

    def discard(self, ids: Iterable[str]) -> None:
        for native_id in ids:
            self._plans.pop(native_id, None)

    def take_due(self, now: float) -> list[str]:
        due = [native_id for native_id, (moment, _) in self._plans.items() if moment <= now]
        for native_id in due:
            pause = self._plans[native_id][1]
            self._plans[native_id] = (now + pause, min(pause * _GROWTH, self._longest_pause))
        return due
