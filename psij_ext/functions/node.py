"""Runs one job's calls on its node, where only the standard library and the caller's cloudpickle are at hand."""

from __future__ import annotations

import copy
import copyreg
import io
import os
import pickle
import select
import signal
import struct
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from types import FunctionType, MemberDescriptorType
from typing import Any, BinaryIO, Callable, NamedTuple, NoReturn

import cloudpickle

# In the job's directory. They are hidden, so that a function which lists its files does not meet them.
BUNDLE, OUTCOMES = ".psij-ext-calls-", ".psij-ext-outcomes"
#: The exit code of a job that has made all of its calls, unless it is 0.
SOME_CALL_RAISED = 70
#: Before each outcome: its first two fields, and the sizes of the others.
_HEADER = struct.Struct("!Q?QQ")
#: A scheduler kills a job's processes one by one, the newest first, and a call that loses a child still has an outcome.
#: So an outcome goes into the file only once the job has outlived it.
_SECONDS_TO_OUTLIVE = 0.5
#: Any signal may be meant for a call, but for those that cannot be caught and those that tell a process about itself.
_PASSED_ON = signal.valid_signals() - {
    *(signal.SIGKILL, signal.SIGSTOP),
    *(signal.SIGCHLD, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGXFSZ),
}


class Outcome(NamedTuple):
    #: Of the call, in its job.
    number: int
    #: It raised for want of a module or of memory, which a later run may have.
    blames_node: bool
    #: Empty unless the call raised.
    traceback: bytes
    #: The value or the exception.
    pickled: bytes

    def encoded(self) -> bytes:
        header = _HEADER.pack(self.number, self.blames_node, len(self.traceback), len(self.pickled))
        return header + self.traceback + self.pickled


def outcomes_in(content: bytes) -> Iterator[Outcome]:
    """A job that was killed may have left the last one unfinished."""
    file = io.BytesIO(content)
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        number, blames_node, traceback_size, size = _HEADER.unpack(header)
        if not size or file.tell() + traceback_size + size > len(content):
            return
        yield Outcome(number, blames_node, file.read(traceback_size), file.read(size))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, names: Mapping[int, str]) -> None:
        super().__init__(file)
        self._names = names

    def persistent_id(self, thing: object) -> str | None:
        """A definition that came with the calls goes back by name, so that any run of the caller gets its own."""
        return self._names.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        if not isinstance(thing, BaseException) or _survives_pickling(thing):
            return super().reducer_override(thing)
        kind = type(thing)
        slots = (name for name in dir(kind) if isinstance(getattr(kind, name, None), MemberDescriptorType))
        state = {name: value for name in slots if (value := getattr(thing, name, None)) is not None}
        return copyreg.__newobj__, (kind,), {**state, **vars(thing), "args": thing.args}  # type: ignore[attr-defined]


def _survives_pickling(error: BaseException) -> bool:
    """Pickle calls its class with its `args`, which often hold only the message that an __init__ has made."""
    kind = type(error)
    if isinstance(kind.__reduce__, FunctionType) or not isinstance(kind.__init__, FunctionType):
        return True
    try:
        return str(copy.copy(error)) == str(error)
    except Exception:
        return False


def _outcome(number: int, call: Callable[[], object], names: Mapping[int, str]) -> Outcome:
    def pickled(thing: object) -> bytes:
        _Pickler(file := io.BytesIO(), names).dump(thing)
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
    blames_node = bool(trace) and isinstance(value, (ImportError, MemoryError))
    return Outcome(number, blames_node, trace.encode(errors="backslashreplace"), content)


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


def _make_calls(has_raised: dict[int, bool], pipe: BinaryIO) -> NoReturn:
    """`has_raised` has those that were made before."""
    pickles, numbers = _own_task()
    function, *_, calls, definitions = _unpickled(pickles)
    names = {id(thing): name for name, thing in definitions.items()}
    # There multiprocessing looks for them.
    for name in (name for name in definitions if name.startswith("__main__.")):
        setattr(sys.modules["__main__"], name.removeprefix("__main__."), definitions[name])
    for number in (number for number in numbers if number not in has_raised):
        arguments, keywords = calls[number]
        outcome = _outcome(number, lambda: function(*arguments, **keywords), names)  # noqa: B023
        has_raised[number] = bool(outcome.traceback)
        pipe.write(outcome.encoded())
        pipe.flush()
    sys.exit(SOME_CALL_RAISED if any(has_raised.values()) else 0)


def _record(pipe: int, file: BinaryIO) -> None:
    held: deque[tuple[float, bytes]] = deque()
    sources = [pipe]
    while sources or held:
        if select.select(sources, [], [], max(0, held[0][0] - time.monotonic()) if held else None)[0]:
            if piece := os.read(pipe, 2**16):
                held.append((time.monotonic() + _SECONDS_TO_OUTLIVE, piece))
            else:
                sources.clear()
        while held and held[0][0] <= time.monotonic():
            file.write(held.popleft()[1])
            file.flush()


def _attend(worker: int, pipe: int, file: BinaryIO) -> NoReturn:
    """Passes signals on to the worker, keeps its outcomes, and ends as it did."""

    def pass_on(number: int, _: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(worker, number)

    for number in _PASSED_ON:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
    _record(pipe, file)
    code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    if code < 0:
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code)


def main(import_folders: list[str]) -> None:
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

        # The calls get a process of their own, so that one which crashes or blocks it costs no earlier outcome.
        reading, writing = os.pipe()
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)  # until they can be passed on
        if worker := os.fork():
            os.close(writing)
            _attend(worker, reading, file)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    os.close(reading)
    with open(writing, "wb") as pipe:
        os.register_at_fork(after_in_child=pipe.raw.close)  # or a call's own workers would hold it open
        _make_calls(has_raised, pipe)
