"""The lines of a job script that speak to a scheduler. Each is honoured or refused, unless it can change no result."""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from psij_ext.core.errors import BadInput
from psij_ext.core.text import excerpt
from psij_ext.inputs import values
from psij_ext.inputs.files import check_count
from psij_ext.inputs.headers import foreign, oarsub

if TYPE_CHECKING:
    from psij_ext.inputs.settings import Settings

_PREFIX = "#OAR"
_MOST_LINES, _MOST_BYTES = 1000, 128 * 1024
#: With the lines that oarsub passes over although they were meant for it.
_ANY_OAR_LINE = r"(?im)^[^\S\n]*#OAR(?=\s|-).*"
_OAR_LINE = r"#OAR\s+(?:--([a-z][a-z0-9-]*)=?|-([A-Za-z]))(.*)"
HERE_DOCUMENT = re.compile(r"""(?m)^(?![ \t]*#).*(?<!<)<<-?[ \t]*["'\\]?([A-Za-z_]\w*)""")
_VARIABLES = "|".join(["OAR_[A-Z_]{4,30}", *foreign.ALL_INDEX_VARIABLES])
_LONG_NAMES = {
    **oarsub.LONG_NAMES,
    **{"k": "use-job-key", "s": "stagein", "i": "import-job-key-from-file", "e": "export-job-key-to-file"},
}
_SWITCHES = ("hold", "use-job-key")
_PORTABLE = {"name": "name", "directory": "directory", "stdout": "stdout_path", "stderr": "stderr_path"}
_BILLING = {"project": "account", "queue": "queue_name"}
_NATIVE = (
    *("property", "type", "reservation", "checkpoint", "signal", "notify", "stagein", "stagein-md5sum"),
    *("use-job-key", "import-job-key-inline-priv", "import-job-key-from-file", "export-job-key-to-file"),
)
_ARRAYS = ("array", "array-param-file")
#: Another scheduler cannot be given these, and they can change a result: the advice, and what settles each.
_ONLY_ON_OAR = {
    "anterior": ("give --after-any IDS", "dependencies"),
    "property": ("give --set requirements=EXPRESSION", "requirements"),
    "reservation": ("give --set start_time=TIME", "start_time"),
    "checkpoint": ("give --set kill_sig=SIGUSR2", "killsig"),
    **dict.fromkeys(("stagein", "type deploy", "type cosystem", "type noop"), ("delete it",)),
}


class Line(NamedTuple):
    number: int
    text: str


class Unmet(NamedTuple):
    line: Line
    advice: str
    #: A flag or a spec that sets any of these has said what it wants in the line's place.
    settled_by: tuple[str, ...]


def _size(hierarchy: str, *, is_exact: bool) -> dict[str, Any] | None:
    """The fields that ask for the same as `nodes=2/core=4`. Unless they must be exact, `core=4` means one node."""
    found = re.fullmatch(
        r"/?(?:(?:nodes|host|network_address)=([1-9]\d{0,5}))?/?(?:(core|gpu)=([1-9]\d{0,5}))?", hierarchy
    )
    if not found or (is_exact and not found[1] and found[3] != "1"):
        return None
    if not found[2]:
        return {"node_count": int(found[1] or 1), "exclusive_node_use": True}
    field = "cpu_cores_per_process" if found[2] == "core" else "gpu_cores_per_process"
    return {"node_count": int(found[1] or 1), field: int(found[3])}


def _walltime(written: str) -> int | None:
    if not re.fullmatch("[0-9]{1,5}(:[0-9]{1,6}){0,2}", written):
        return None
    return oarsub.walltime_seconds(written) or None


def _matches(pattern: str, script: str) -> list[tuple[re.Match[str], bool]]:
    """Each line, and whether it is in a here-document."""
    found = list(islice(re.finditer(pattern, script), _MOST_LINES + 1))
    check_count(len(found), "header lines", "the script", _MOST_LINES)
    check_count(sum(len(line[0]) for line in found), "characters of header lines", "the script", _MOST_BYTES)
    edges = list(_here_documents(script, found[-1].start())) if found else []
    return [(line, bisect(edges, line.start()) % 2 == 1) for line in found]


def _here_documents(script: str, until: int) -> Iterator[int]:
    """Where each starts and ends. One that never ends is none, as in `$((1 << n))`."""
    position = 0
    for opening in islice(HERE_DOCUMENT.finditer(script, 0, until), 100):
        if opening.start() >= position and (
            end := re.compile(rf"(?m)\n\t*{opening[1]}$").search(script, opening.end())
        ):
            position = end.end()
            yield from (opening.end(), position)


def _line(found: re.Match[str]) -> Line:
    return Line(found.string.count("\n", 0, found.start()) + 1, found[0].rstrip())


def header_lines(script: str) -> list[str]:
    """Those for any scheduler."""
    return [line[0].strip() for pattern in (_ANY_OAR_LINE, foreign.LINE) for line, _ in _matches(pattern, script)]


class Header:
    """What a script asks for, as fields of a request."""

    def __init__(self, script: str, settings: Settings, *, takes_arrays: bool = False) -> None:
        self._scheduler = settings.scheduler
        self._is_own_scheduler = settings.header_prefix == _PREFIX
        self._takes_arrays = takes_arrays
        self._native: dict[str, tuple[str, ...]] = {}
        self._resources: list[tuple[Line, str]] = []
        self._warnings: list[str] = []
        self._variables: set[str] = set()
        self.fields: dict[str, Any] = {}
        #: The values of `--array` and `--array-param-file`.
        self.array: dict[str, str] = {}
        self.unmet: list[Unmet] = []

        if lines := self._own_lines(script):
            if not self._is_own_scheduler:
                self._warnings.append(f"the script's {_PREFIX} lines are translated for {self._scheduler}")
            for line in lines:
                self._take_line(line)
            self._take_resources()
        else:
            self._take_foreign_lines(script)
        self._take_variables(script)
        if self._native:
            self.fields["native"] = self._native
        if self._warnings:
            self.fields["warnings"] = tuple(dict.fromkeys(self._warnings))

    def require_settled(self, given: Collection[str]) -> None:
        left = [unmet for unmet in self.unmet if not any(name in given for name in unmet.settled_by)]
        problems = [f"line {line.number}, {excerpt(line.text)}: {advice}" for line, advice, _ in left[:10]]
        if problems:
            raise BadInput(
                f"the script cannot be run as it is written on {self._scheduler}: {'; '.join(problems)}", field="script"
            )

    def _refuse(self, line: Line, advice: str, *settled_by: str) -> None:
        self.unmet.append(Unmet(line, advice, settled_by))

    def _pass_over(self, line: Line, why: str) -> None:
        self._warnings.append(f"the script's line {excerpt(line.text)} is passed over, as {why}")

    def _own_lines(self, script: str) -> list[Line]:
        """As in oarsub, they may follow commands."""
        lines = []
        for match, is_quoted in _matches(_ANY_OAR_LINE, script):
            if is_quoted:
                self._pass_over(_line(match), "it is in a here-document")
            elif not re.match(rf"{_PREFIX}\s+\S", match[0]):
                self._pass_over(_line(match), "oarsub would pass it over too")
            else:
                lines.append(_line(match))
        return lines

    def _take_foreign_lines(self, script: str) -> None:
        found = [match for match, is_quoted in _matches(foreign.LINE, script) if not is_quoted]
        for match in found:
            self._warnings.append(f"the script's {match[1]} lines are not read: flags and the spec say what it gets")
            for field, flag in foreign.flags_for(match[1], match[2]).items():
                self._refuse(_line(match), f"give {flag}", field)
            if shell := foreign.other_shell(match[1], match[2], script):
                self._refuse(_line(match), f"start the script with #!{shell}", "shell")
        for prefix in {match[1] for match in found}:  # a program that the script starts may be the one to read them
            self._variables.update(foreign.INDEX_VARIABLES.get(prefix, ()))
        for name, use in foreign.unset_variables(script).items() if found else ():
            self._refuse(
                _line(use), f"{name} is not set here, so give --env {name}=VALUE, or do without it", f"${name}"
            )

    def _take_variables(self, script: str) -> None:
        names = {found[0]: found for found in islice(re.finditer(_VARIABLES, script), 10 * _MOST_LINES)}
        # One that asks which scheduler runs it must not be misled.
        if not self._is_own_scheduler and "_CONDOR_" in script and re.search(r'-[nzv] +"?\$?\{?OAR_', script):
            names = {name: found for name, found in names.items() if not name.startswith("OAR_")}
        if variables := sorted({*names, *self._variables}):
            self.fields["scheduler_variables"] = tuple(variables)
        if not self._is_own_scheduler and (found := names.get("OAR_RESOURCE_PROPERTIES_FILE")):
            self._refuse(_line(found), f"only OAR has that file, so give --env {found[0]}=FILE", f"${found[0]}")

    def _take_line(self, line: Line) -> None:
        found = re.fullmatch(_OAR_LINE, line.text)
        option = (found[1] or _LONG_NAMES.get(found[2], "")) if found else ""
        value = re.split(r"\s#", found[3].strip(), maxsplit=1)[0].strip() if found else ""
        if quoted := re.fullmatch(r'"([^"]*)"' r"|'([^']*)'", value):
            value = quoted[1] or quoted[2] or ""
        if option in _SWITCHES and value.startswith("#"):
            value = ""
        is_known = option in (*_PORTABLE, *_BILLING, *_NATIVE, *_ARRAYS, "hold", "resource", "anterior")
        if not is_known or bool(value) == (option in _SWITCHES):
            self._refuse(line, "oarsub -S cannot read it either, so write one option and its value, or delete it")
        elif option in _PORTABLE:
            self.fields[_PORTABLE[option]] = values.short(value, option)
        elif option == "hold":
            self.fields["hold"] = True
        elif option == "resource":
            self._resources.append((line, value))
        elif option in _ARRAYS:
            self._take_array(line, option, value)
        elif self._is_own_scheduler:
            self._take_own(option, value)
        elif refusal := _ONLY_ON_OAR.get(option) or _ONLY_ON_OAR.get(f"{option} {value}"):
            self._refuse(line, *refusal)
        else:
            self._pass_over(line, f"{self._scheduler} has no such thing")

    def _take_array(self, line: Line, option: str, value: str) -> None:
        """A spec stands for one job, and its caller expects one id."""
        if option == "array" and not re.fullmatch("0*[1-9][0-9]{0,17}", value):
            self._refuse(line, "write the number of jobs, or give --array FIRST-LAST", "array")
        elif self._takes_arrays:
            self.array[option] = value
        elif option == "array":
            self._refuse(line, f"give --array 1-{value}", "array")
        else:
            self._refuse(line, "submit the script as a file, or give its parameters with --each TABLE", "each")

    def _take_own(self, option: str, value: str) -> None:
        if option in _BILLING:
            self.fields[_BILLING[option]] = value
        elif option == "anterior":
            self.fields["dependencies"] = (*self.fields.get("dependencies", ()), ("after_any", value))
        else:
            self._native[option] = (*(self._native.get(option, ()) if option == "type" else ()), value or "true")

    def _take_resources(self) -> None:
        """As far as can be, `-l` becomes fields, so that one flag can change one part of it."""
        hierarchies, walltimes = [], set()
        for line, choice in self._resources:
            hierarchy, walltime = oarsub.split_walltime(choice)
            hierarchies += [(line, hierarchy)] if hierarchy else []
            if seconds := _walltime(walltime):
                walltimes.add(seconds)
            elif re.search(r"[,\s]", walltime):
                self._refuse(line, "walltime=H:MM:SS must be last, so move what follows it")
            elif walltime:
                self._refuse(line, "write walltime=H:MM:SS, or give --time TIME", "duration")
        if walltimes:
            self.fields["duration"] = max(walltimes)
        size = _size(hierarchies[0][1], is_exact=self._is_own_scheduler) if len(hierarchies) == 1 else None
        if size:
            self.fields.update(size)
        elif hierarchies and not self._is_own_scheduler:
            self._refuse_size(*hierarchies[0])
        elif hierarchies:
            self._native["resource"] = tuple(
                text for _, text in (hierarchies if len(walltimes) < 2 else self._resources)
            )

    def _refuse_size(self, line: Line, hierarchy: str) -> None:
        """Each level needs its own flag, or it would be lost with the rest."""
        needed = {}
        for level, count in re.findall(r"(\w+)=(\w+)", re.sub(r"\{[^{}]*\}", "", hierarchy)):
            if level.startswith("gpu"):
                needed["gpu_cores_per_process"] = "--gpus N"
            elif level not in ("nodes", "host", "network_address", "cluster", "switch"):
                needed["cpu_cores_per_process"] = "--cores N"
            elif count != "1":
                needed["node_count"] = "--nodes N"
        for field, flag in (needed or {"cpu_cores_per_process": "--cores N"}).items():
            self._refuse(line, f"give {flag}", field)


@lru_cache(4)
def header_of(script: str, settings: Settings) -> Header:
    """Of a spec's script. The specs of a list often have the same."""
    return Header(script, settings)
