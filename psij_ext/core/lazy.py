"""Two caches that functools lacks."""

from __future__ import annotations

from typing import Any, Callable, Generic, TypeVar

T = TypeVar("T")


class cached_property(Generic[T]):
    """Safe across `fork`, as it holds no lock, unlike the one in functools before Python 3.12.

    Two threads may both work the value out; both get the first result.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


def once_for_each_object(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """A cache by identity, for long tuples that many jobs share. To hash one costs as much as to read it."""
    results: dict[int, tuple[object, T]] = {}

    def cached(argument: object) -> T:
        if id(argument) not in results:
            results[id(argument)] = (argument, function(argument))  # kept, so that its id stays its own
        return results[id(argument)][1]

    return cached
