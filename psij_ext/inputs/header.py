"""The lines of a job script that speak to a scheduler. `#OAR` lines are read, and any others get a warning."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from psij_ext.inputs import oarsub, values
from psij_ext.text import excerpt

if TYPE_CHECKING:
    from psij_ext.inputs.settings import Settings

_PREFIX = "#OAR"
_FOREIGN = r"(?m)^[^\S\n]*(#(?:SBATCH|PBS|BSUB|COBALT|FLUX|MSUB|PJM|CONDOR|HTCONDOR)\b|#\$(?= +-))"
#: With the lines that oarsub passes over although they were meant for it.
_ANY_OAR_LINE = r"(?im)^[^\S\n]*#OAR(?=\s|-).*"
_OAR_LINE = r"#OAR\s+(?:--([a-z][a-z0-9-]*)=?|-([A-Za-z]))\s*(.*?)(?:\s+#.*)?\s*"
_HERE_DOCUMENT = r"""(?m)^[^#\n]*(?<!<)<<-? ?["'\\]?[A-Za-z_]"""
_LONG_NAMES = {
    **oarsub.LONG_NAMES,
    **{"k": "use-job-key", "s": "stagein", "i": "import-job-key-from-file", "e": "export-job-key-to-file"},
}
_SWITCHES = ("hold", "use-job-key")
_PORTABLE = {"name": "name", "directory": "directory", "stdout": "stdout_path", "stderr": "stderr_path"}
_BILLING = {"project": "account", "queue": "queue_name"}
_REPEATABLE = ("resource", "type")
_NATIVE = (
    *("property", "type", "reservation", "checkpoint", "signal", "notify", "stagein", "stagein-md5sum"),
    *("use-job-key", "import-job-key-inline-priv", "import-job-key-from-file", "export-job-key-to-file"),
)
_ARRAYS = ("array", "array-param-file")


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


class Header:
    """What a script asks for, as fields of a request."""

    def __init__(self, script: str, settings: Settings, *, takes_arrays: bool = False) -> None:
        self._is_own_scheduler = settings.header_prefix == _PREFIX
        self._takes_arrays = takes_arrays
        self._native: dict[str, tuple[str, ...]] = {}
        self._ignored: list[str] = []
        self.fields: dict[str, Any] = {}
        #: The values of `--array` and `--array-param-file`.
        self.array: dict[str, str] = {}

        lines = self._lines(script)
        self._ignored += [line for line in lines if not self._take_line(line)]
        self._take_resources()
        if self._native:
            self.fields["native"] = self._native

        warnings = [
            f"the script's {prefix} lines are ignored: ask for the same with flags or in the spec"
            for prefix in dict.fromkeys(re.findall(_FOREIGN, script))
        ]
        if len(lines) > len(self._ignored) and not self._is_own_scheduler:
            warnings.append(f"the script's {_PREFIX} lines are translated for {settings.scheduler}")
        warnings += [f"the script's line {excerpt(line)} cannot be honoured, and is ignored" for line in self._ignored]
        if warnings:
            self.fields["warnings"] = tuple(warnings)

    def _lines(self, script: str) -> list[str]:
        """As in oarsub, they may follow commands. Those after a here-document may belong to another script."""
        found = list(re.finditer(_ANY_OAR_LINE, script))
        quoted = re.search(_HERE_DOCUMENT, script) if found else None
        end = quoted.start() if quoted else len(script)
        self._ignored += [line[0].rstrip() for line in found if line.start() > end]
        return [line[0].rstrip() for line in found if line.start() <= end]

    def _take_line(self, line: str) -> bool:
        if not (found := re.fullmatch(_OAR_LINE, line)):
            return False
        option, value = found[1] or _LONG_NAMES.get(found[2], ""), found[3]
        if quoted := re.fullmatch(r'"([^"]*)"' r"|'([^']*)'", value):
            value = quoted[1] or quoted[2] or ""
        if bool(value) == (option in _SWITCHES):
            return False
        return self._take_portable(option, value) or (self._is_own_scheduler and self._take_own(option, value))

    def _take_portable(self, option: str, value: str) -> bool:
        if option in _PORTABLE:
            self.fields[_PORTABLE[option]] = values.short(value, option)
        elif option == "hold":
            self.fields["hold"] = True
        elif option == "resource":
            self._add_native(option, value)
        elif option in _ARRAYS and self._takes_arrays:
            self.array[option] = value
        else:
            return False
        return True

    def _take_own(self, option: str, value: str) -> bool:
        if option in _BILLING:
            self.fields[_BILLING[option]] = value
        elif option == "anterior":
            self.fields["dependencies"] = (*self.fields.get("dependencies", ()), ("after_any", value))
        elif option in _NATIVE:
            self._add_native(option, value or "true")
        else:
            return False
        return True

    def _add_native(self, option: str, value: str) -> None:
        self._native[option] = (*(self._native.get(option, ()) if option in _REPEATABLE else ()), value)

    def _take_resources(self) -> None:
        """As far as can be, `-l` becomes fields, so that one flag can change one part of it."""
        choices = self._native.pop("resource", ())
        parts = [oarsub.split_walltime(choice) for choice in choices]
        hierarchies = [hierarchy for hierarchy, _ in parts if hierarchy]
        walltimes = {seconds for _, walltime in parts if (seconds := _walltime(walltime))}
        self._ignored += [f"{_PREFIX} -l walltime={time}" for _, time in parts if time and not _walltime(time)]
        if walltimes:
            self.fields["duration"] = max(walltimes)
        size = _size(hierarchies[0], is_exact=self._is_own_scheduler) if len(hierarchies) == 1 else None
        if size:
            self.fields.update(size)
        elif not self._is_own_scheduler:
            self._ignored += [f"{_PREFIX} -l {hierarchy}" for hierarchy in hierarchies]
        elif hierarchies:
            self._native["resource"] = tuple(hierarchies) if len(walltimes) < 2 else choices
