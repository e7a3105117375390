"""Pickles calls in such a way that what they share comes out as the same bytes, and unpickles their outcomes."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import FunctionType
from typing import Any, Callable, NamedTuple

import cloudpickle

from psij_ext.functions.node import Outcome

#: Its arguments and its keywords.
Call = tuple[Sequence[object], Mapping[str, object]]
#: Anything smaller is not worth sharing between jobs.
LARGE_BYTES = 4096
_CACHED_FUNCTION = type(lru_cache(print))


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It hands `write` its output in pieces, of which each large string or buffer is one."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        super().__init__(_File(write))
        #: The classes that no node can import, and the script's functions, by names that any run would give them.
        self.definitions: dict[str, object] = {}

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, _CACHED_FUNCTION) and thing.__module__ == "__main__":  # cloudpickle would only name it
            return lru_cache(**thing.cache_parameters()), (thing.__wrapped__,)
        reduced = super().reducer_override(thing)
        is_scripts = isinstance(thing, FunctionType) and vars(sys.modules["__main__"]).get(thing.__qualname__) is thing
        if reduced is not NotImplemented and (isinstance(thing, type) or is_scripts):
            name = f"{thing.__module__}.{thing.__qualname__}"
            while self.definitions.setdefault(name, thing) is not thing:
                name += "'"
        return reduced


class _File(NamedTuple):
    take: Callable[[bytes], object]

    def write(self, piece: bytes | pickle.PickleBuffer) -> None:
        self.take(bytes(piece.raw() if isinstance(piece, pickle.PickleBuffer) else piece))


class Pickled(NamedTuple):
    #: Together they are a count, and so many pickles: the function first, and the calls and their definitions last.
    pieces: list[bytes]
    definitions: dict[str, object]


def pickled(function: object, calls: Sequence[Call], known: dict[bytes, bytes]) -> Pickled:
    """`known` has one copy of each piece so far.

    The pickles share a memo, so what is one object here is one on the node. That also makes the bytes of each depend
    on those before it, so the large arguments go ahead of the small ones, which are likelier to differ between calls.
    """

    def attempt(ahead: Sequence[object]) -> tuple[Pickled, list[bool]]:
        pieces: list[bytes] = []
        pickler, is_small = Pickler(pieces.append), []
        for thing in (len(ahead) + 3, function, *ahead, calls, pickler.definitions):
            start = len(pieces)
            pickler.dump(thing)
            is_small.append(sum(map(len, pieces[start:])) < LARGE_BYTES)
        return Pickled(pieces, pickler.definitions), is_small[2:-2]

    arguments = [*calls[0][0], *calls[0][1].values()]
    (pieces, definitions), is_small = attempt(arguments)
    if is_small != sorted(is_small):
        (pieces, definitions), _ = attempt([one for one, small in zip(arguments, is_small) if not small])
    return Pickled([known.setdefault(piece, piece) for piece in pieces], definitions)


class RemoteTraceback(Exception):
    """Its text is the traceback on the node."""


class _Unpickler(pickle.Unpickler):
    definitions: Mapping[str, object]

    def persistent_load(self, name: str) -> object:
        return self.definitions[name]


def value_of(outcome: Outcome, definitions: Mapping[str, object]) -> tuple[Any, BaseException | None]:
    """What the call returned, or else what it raised."""
    unpickler = _Unpickler(io.BytesIO(outcome.pickled))
    unpickler.definitions = definitions
    try:
        value = unpickler.load()
    except Exception as error:  # as for a class that only the node can import
        value = error
    else:
        if not outcome.traceback:
            return value, None
    if outcome.traceback:
        value.__cause__ = RemoteTraceback("\n" + outcome.traceback.decode())
    return None, value
