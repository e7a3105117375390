"""Gives each call a key, which another run gives it too unless its function or inputs have changed.

A pickle will not do: it has random ids for classes, line numbers, and sets in an order that differs between runs. And
of a function that can be imported, it has only the name.
"""

from __future__ import annotations

import dis
import os
import re
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Callable, NamedTuple, TypeVar

from psij_ext.core.lazy import once_for_each_object
from psij_ext.functions.pickles import Call, Pickler
from psij_ext.functions.start import PYTHON
from psij_ext.wrapper.inheritance import is_input

_OF_CODE = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags"),
)
#: These follow from where a definition stands, or from what the program has done so far.
_INCIDENTAL = ("__firstlineno__", "__slotnames__", "_cloudpickle_submodules")
_IS_RANDOM_ID = re.compile("[0-9a-f]{32}").fullmatch
_UNINDENTED_IMPORTS = re.compile(rb"(?m)^(?:from|import) +(\w+)").findall


class _Needs(NamedTuple):
    """What code takes from its surroundings."""

    modules: set[str]
    #: The names of variables, among other strings.
    words: set[str]

    def add_those_of(self, code: CodeType) -> None:
        self.modules.update(step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
        reads_variables = not {"environ", "getenv"}.isdisjoint(code.co_names)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self.add_those_of(constant)
            elif reads_variables and isinstance(constant, str):
                self.words.add(constant)


def _is_plain(thing: object) -> bool:
    if isinstance(thing, (tuple, set, frozenset)):
        return all(map(_is_plain, thing))
    return thing is None or isinstance(thing, (str, bytes, int, float, Enum))


class _Digest(Pickler):
    """Its pickle is never read, so anything may stand in for a part."""

    def __init__(self, thing: object, *, opens_sets: bool = True) -> None:
        self.total = sha256()
        super().__init__(self.total.update)
        self.needs = _Needs(set(), set())
        self._opens_sets = opens_sets
        self._texts: dict[str, str] = {}
        self.dump(thing)

    def persistent_id(self, thing: Any) -> object:
        if type(thing) is str:  # equal ones may or may not be one object
            return self._texts.setdefault(thing, thing)
        if isinstance(thing, (set, frozenset)):
            # A member may lead back to the set, so only its plain sets have a say in its rank.
            members = sorted(thing, key=_Digest.rank) if self._opens_sets or _is_plain(thing) else len(thing)
            return type(thing), members, getattr(thing, "__dict__", None)
        if isinstance(thing, CodeType):
            self.needs.add_those_of(thing)
            return [getattr(thing, name, None) for name in _OF_CODE]
        if isinstance(thing, ModuleType):
            self.needs.modules.add(thing.__name__)
        return repr(thing) if isinstance(thing, TypeVar) else None

    @classmethod
    def rank(cls, member: object) -> bytes:
        return cls(member, opens_sets=False).total.digest()

    def reducer_override(self, thing: Any) -> Any:
        reduced = super().reducer_override(thing)
        if reduced is NotImplemented and callable(thing):
            self.needs.modules.add(str(getattr(thing, "__module__", "")))
        if reduced is NotImplemented or len(reduced) < 3:
            return reduced
        make, arguments, states, *rest = reduced
        if isinstance(thing, FunctionType):  # the others have the path of its file
            arguments = (thing.__code__,)
        arguments = tuple(one for one in arguments if not (isinstance(one, str) and _IS_RANDOM_ID(one)))
        states = [{key: value for key, value in state.items() if key not in _INCIDENTAL} for state in states]
        if is_dataclass(thing) and str(thing.__doc__).startswith(f"{getattr(thing, '__name__', '')}("):
            states[0].pop("__doc__", None)  # it is made of the defaults' reprs, which may have addresses
        return make, arguments, states, *rest


def _places(package: str) -> list[Path]:
    """Its file or its folders on this machine. The standard library goes by Python's version."""
    if package == "__main__" or not (spec := find_spec(package)):
        raise ModuleNotFoundError(package)
    places = map(Path, spec.submodule_search_locations or [str(spec.origin)] * spec.has_location)
    return [one for one in places if _is_installed(one) or not one.is_relative_to(sysconfig.get_path("stdlib"))]


def _is_installed(place: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(place.parts)


def _files(place: Path, *patterns: str) -> list[Path]:
    found = [file for pattern in patterns for file in place.rglob(pattern)] if place.is_dir() else [place]
    return [file for file in sorted(found) if os.path.isfile(file)]


def _installed_source(place: Path, changed_at: int) -> tuple[bytes, _Needs]:
    """It needs what it imports unconditionally. To compile all of it would take minutes, and find every option."""
    total, needs = sha256(), _Needs(set(), set())
    for file in _files(place, "*.py"):
        total.update(sha256(content := file.read_bytes()).digest())
        if {"tests", "testing", "conftest.py"}.isdisjoint(file.relative_to(place).parts):
            needs.modules.update(name.decode() for name in _UNINDENTED_IMPORTS(content))
    return total.digest(), needs


def _own_source(file: Path, changed_at: int) -> tuple[bytes, _Needs]:
    content, needs = file.read_bytes(), _Needs(set(), set())
    with suppress(SyntaxError, ValueError):
        needs.add_those_of(compile(content if file.suffix == ".py" else "", file, "exec", dont_inherit=True))
    return sha256(content).digest(), needs


class Fingerprints:
    def __init__(self, environment: Callable[[], Mapping[str, str]]) -> None:
        """`environment` gives the variables that a job inherits."""
        self._environment = environment
        self._places = cache(_places)  # which keeps no failure, as the module may yet be written
        # Each takes the time of the last change, as a module may be edited while a notebook runs.
        self._installed_source, self._own_source = cache(_installed_source), cache(_own_source)

    def keys(self, function: object, calls: Sequence[Call]) -> list[str]:
        surroundings = cache(self._surroundings)

        @once_for_each_object
        def digest_of(thing: object) -> bytes:
            digest = _Digest(thing)
            digest.total.update(surroundings(*map(frozenset, digest.needs)))
            return digest.total.digest()

        keys = []
        for arguments, keywords in calls:
            parts = b"".join(map(digest_of, (function, *arguments, *keywords.values())))
            keys.append(sha256(ascii((PYTHON, *keywords)).encode() + parts).hexdigest()[:32])
        return keys

    def _surroundings(self, modules: frozenset[str], words: frozenset[str]) -> bytes:
        """The source of these modules and of what they import in turn, and the variables that they read."""
        sources: dict[str, list[bytes]] = {}
        pending = set(modules)
        while pending:
            if (package := pending.pop().partition(".")[0]) in sources:
                continue
            sources[package] = []
            for digest, needs in self._sources(package):
                sources[package].append(digest)
                pending, words = pending | needs.modules, words | needs.words
        variables = self._environment() if words else {}
        read = [(name, variables[name]) for name in sorted(words & variables.keys()) if is_input(name, variables[name])]
        return ascii((sorted(pair for pair in sources.items() if pair[1]), read)).encode()

    def _sources(self, package: str) -> Iterator[tuple[bytes, _Needs]]:
        try:
            places = self._places(package)
        except (ImportError, ValueError):
            return
        for place in places:
            if _is_installed(place) and place.exists():
                yield self._installed_source(place, place.stat().st_ctime_ns)
            else:
                yield from (self._own_source(file, file.stat().st_ctime_ns) for file in _files(place, "*.py", "*.so"))
