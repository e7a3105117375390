"""How oarsub's options are written. A job script may have them on any scheduler."""

from __future__ import annotations

LONG_NAMES = {
    **{"l": "resource", "p": "property", "t": "type", "q": "queue", "r": "reservation", "n": "name"},
    **{"a": "anterior", "d": "directory", "O": "stdout", "E": "stderr", "I": "interactive"},
    **{"C": "connect", "S": "scanscript", "J": "json", "X": "xml", "Y": "yaml", "D": "dumper"},
    **{"h": "help", "V": "version"},
}


def split_walltime(choice: str) -> tuple[str, str]:
    """Parts a value of `-l` into its size and its time. Either may be empty."""
    size, _, walltime = choice.partition("walltime=")
    return size.rstrip(", "), walltime.strip()


def walltime_seconds(length: str) -> int:
    """OAR reads `2` as hours, and `2:30` as hours and minutes."""
    return sum(int(part) * unit for part, unit in zip(length.split(":"), (3600, 60, 1)))
