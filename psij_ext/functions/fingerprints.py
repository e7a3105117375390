"""Gives each call a key, which is the same in another run exactly if its function and inputs are.

A pickle will not do: it has random ids for classes, line numbers, and sets in an order that differs between runs. And
of a function that can be imported, it has only the name.
"""

from __future__ import annotations

import dis
import os
import re
import sysconfig
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

from psij_ext.core.lazy import once_for_each_object
from psij_ext.functions.pickles import Call, Pickler
from psij_ext.functions.start import PYTHON

_OF_CODE = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags"),
)
#: These follow from where a definition stands, or from what the program has done so far.
_INCIDENTAL = ("__firstlineno__", "__slotnames__", "_cloudpickle_submodules")
_IS_RANDOM_ID = re.compile("[0-9a-f]{32}").fullmatch


def _imports(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
    for inner in code.co_consts:
        yield from _imports(inner) if isinstance(inner, CodeType) else ()


class _Digest(Pickler):
    """Its pickle is never read, so anything may stand in for a part."""

    def __init__(self, thing: object, *, opens_sets: bool = True) -> None:
        self.total = sha256()
        super().__init__(self.total.update)
        #: Those that the node would import.
        self.modules: set[str] = set()
        self._opens_sets = opens_sets
        self._texts: dict[str, str] = {}
        self.dump(thing)

    def persistent_id(self, thing: Any) -> object:
        if type(thing) is str:  # equal ones may or may not be one object
            return self._texts.setdefault(thing, thing)
        if isinstance(thing, (set, frozenset)):
            # The members may lead back to the set, so their own sets have no say in their order.
            members = sorted(thing, key=_Digest.rank) if self._opens_sets else len(thing)
            return type(thing), members, getattr(thing, "__dict__", None)
        if isinstance(thing, CodeType):
            self.modules.update(_imports(thing))
            return [getattr(thing, name, None) for name in _OF_CODE]
        if isinstance(thing, ModuleType):
            self.modules.add(thing.__name__)
        return repr(thing) if isinstance(thing, TypeVar) else None

    @classmethod
    def rank(cls, member: object) -> bytes:
        return cls(member, opens_sets=False).total.digest()

    def reducer_override(self, thing: Any) -> Any:
        reduced = super().reducer_override(thing)
        if reduced is NotImplemented and callable(thing):
            self.modules.add(str(getattr(thing, "__module__", "")))
        if reduced is NotImplemented or len(reduced) < 3:
            return reduced
        make, arguments, states, *rest = reduced
        if isinstance(thing, FunctionType):  # the others have the path of its file
            arguments = (thing.__code__,)
        arguments = tuple(one for one in arguments if not (isinstance(one, str) and _IS_RANDOM_ID(one)))
        states = [{key: value for key, value in state.items() if key not in _INCIDENTAL} for state in states]
        if is_dataclass(thing) and (text := states[0].get("__doc__")):  # which shows the defaults, with their addresses
            states[0]["__doc__"] = re.sub(" at 0x[0-9a-f]+", "", text)
        return make, arguments, states, *rest


def _sources(package: str) -> tuple[bytes, set[str]]:
    """A digest of its files on this machine. If it is the user's own, also the modules that those import."""
    spec = None
    with suppress(ImportError, ValueError):
        spec = find_spec(package) if package != "__main__" else None
    places = spec and (spec.submodule_search_locations or [str(spec.origin)] * spec.has_location)
    total, imported = sha256(), set[str]()
    for place in map(Path, places or ()):
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(place.parts)
        if not is_installed and place.is_relative_to(sysconfig.get_path("stdlib")):
            continue
        files = [*place.rglob("*.py"), *(() if is_installed else place.rglob("*.so"))] if place.is_dir() else [place]
        for file in filter(os.path.isfile, sorted(files)):
            total.update(sha256(content := file.read_bytes()).digest())
            if file.suffix == ".py" and not is_installed:
                with suppress(SyntaxError, ValueError):
                    imported.update(_imports(compile(content, file, "exec", dont_inherit=True)))
    return total.digest(), imported


class Fingerprints:
    """Of the calls of one run."""

    def __init__(self) -> None:
        self._sources = cache(_sources)
        self._of_modules = cache(self._with_their_imports)
        self._counts: Counter[bytes] = Counter()

    def keys(self, function: object, calls: Sequence[Call]) -> list[str]:
        """A call that is made again, as to draw another sample, gets a key of its own."""
        of, keys = once_for_each_object(self._of), []
        for arguments, keywords in calls:
            parts = b"".join(map(of, (function, *arguments, *keywords.values())))
            call = sha256(ascii((PYTHON, *keywords)).encode() + parts).digest()
            self._counts[call] += 1
            keys.append(sha256(b"%s%d" % (call, self._counts[call])).hexdigest()[:32])
        return keys

    def _of(self, thing: object) -> bytes:
        digest = _Digest(thing)
        digest.total.update(self._of_modules(frozenset(digest.modules)))
        return digest.total.digest()

    def _with_their_imports(self, modules: Iterable[str]) -> bytes:
        digests, pending = {}, set(modules)
        while pending:
            if (package := pending.pop().partition(".")[0]) not in digests:
                digests[package], imported = self._sources(package)
                pending |= imported
        return b"".join(digest for _, digest in sorted(digests.items()))
