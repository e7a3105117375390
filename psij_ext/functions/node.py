"""Runs one job's calls on its node, where only the standard library and the caller's cloudpickle are at hand."""

from __future__ import annotations

import copyreg
import io
import os
import pickle
import signal
import struct
import sys
import traceback
from collections.abc import Iterator, Mapping
from functools import cache
from types import FunctionType
from typing import Any, Callable, NamedTuple

import cloudpickle

# In the job's directory. They are hidden, so that a function which lists its files does not meet them.
BUNDLE, OUTCOMES = ".psij-ext-calls-", ".psij-ext-outcomes"
#: Before each outcome: the call's number in its job, and the sizes of the next two fields.
_HEADER = struct.Struct("!3Q")


class Outcome(NamedTuple):
    number: int
    #: Empty unless the call raised.
    traceback: bytes
    #: The value or the exception.
    pickled: bytes

    def encoded(self) -> bytes:
        return _HEADER.pack(self.number, len(self.traceback), len(self.pickled)) + self.traceback + self.pickled


def outcomes_in(content: bytes) -> Iterator[Outcome]:
    """A job that was killed may have left the last one unfinished."""
    file = io.BytesIO(content)
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        number, traceback_size, size = _HEADER.unpack(header)
        if not size or file.tell() + traceback_size + size > len(content):
            return
        yield Outcome(number, file.read(traceback_size), file.read(size))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, class_names: Mapping[int, str]) -> None:
        super().__init__(file)
        self._class_names = class_names

    def persistent_id(self, thing: object) -> str | None:
        """A class that came with the calls goes back by name, so that the caller, and a later run, get their own."""
        return self._class_names.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        kind: Any = type(thing)
        # Pickle would call such an __init__ with the message, which it seldom takes.
        has_own_init = isinstance(thing, BaseException) and isinstance(kind.__init__, FunctionType)
        if has_own_init and kind.__reduce__ is BaseException.__reduce__:
            return copyreg.__newobj__, (kind, *thing.args), vars(thing)  # type: ignore[attr-defined]
        return super().reducer_override(thing)


def _outcome(number: int, call: Callable[[], object], class_names: Mapping[int, str]) -> Outcome:
    def pickled(thing: object) -> bytes:
        _Pickler(file := io.BytesIO(), class_names).dump(thing)
        return file.getvalue()

    try:
        value, trace = call(), ""
    except BaseException as error:
        value, trace = error, traceback.format_exc()
    try:
        content = pickled(value)
    except Exception as error:
        what = f"the exception {value!r}" if trace else "the result"
        content = pickled(pickle.PicklingError(f"{what} cannot be pickled: {error}"))
        trace = trace or traceback.format_exc()
    return Outcome(number, trace.encode(errors="backslashreplace"), content)


def _own_task() -> tuple[io.BytesIO, list[int]]:
    """Its pickles, and the numbers of the calls to make. bundles.py has the format."""

    @cache
    def content(name: str) -> Any:
        with open(name, "rb") as file:
            return pickle.load(file)

    (bundle,) = (name for name in os.listdir() if name.startswith(BUNDLE))
    pieces, numbers = content(bundle)[int(os.environ["PSIJ_ARRAY_INDEX"])]
    return io.BytesIO(b"".join(one if isinstance(one, bytes) else content(one[0])[one[1]] for one in pieces)), numbers


def _unpickled(file: io.BytesIO) -> list[Any]:
    with file:
        unpickler = pickle.Unpickler(file)
        try:
            return [unpickler.load() for _ in range(unpickler.load())]
        except ModuleNotFoundError as error:
            sys.exit(
                f"psij-ext: the node's {sys.executable} has no module {error.name!r}: add your own modules to send=, "
                "and install others there or set python=."
            )


def main(import_folders: list[str]) -> None:
    """Exits with 1 if a call raised."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # it stops the job, and is no call's outcome
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    sys.path[1:1] = map(os.path.abspath, import_folders)
    del sys.argv[1:]
    with open(OUTCOMES, "a+b") as file:
        # After an eviction, the job goes on where it was.
        file.seek(0)
        has_raised, size = {}, 0
        for outcome in outcomes_in(file.read()):
            has_raised[outcome.number], size = bool(outcome.traceback), size + len(outcome.encoded())
        file.truncate(size)

        pickles, numbers = _own_task()
        function, *_, calls, classes = _unpickled(pickles)
        class_names = {id(kind): name for name, kind in classes.items()}
        for number in (number for number in numbers if number not in has_raised):
            arguments, keywords = calls[number]
            outcome = _outcome(number, lambda: function(*arguments, **keywords), class_names)  # noqa: B023
            has_raised[number] = bool(outcome.traceback)
            file.write(outcome.encoded())
            file.flush()
    sys.exit(any(has_raised.values()))
