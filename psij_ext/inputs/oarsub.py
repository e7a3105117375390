"""How oarsub's options are written. A job script may have them on any scheduler."""

from __future__ import annotations

from psij_ext.model import JOB_ID_IN_PATH

LONG_NAMES = {
    **{"l": "resource", "p": "property", "t": "type", "q": "queue", "r": "reservation", "n": "name"},
    **{"a": "anterior", "d": "directory", "O": "stdout", "E": "stderr", "I": "interactive"},
    **{"C": "connect", "S": "scanscript", "J": "json", "X": "xml", "Y": "yaml", "D": "dumper"},
    **{"h": "help", "V": "version"},
}


def output_path(written: str) -> str:
    """Of a flag or a header, where `%jobid%` stands for the job's id."""
    return written.replace("%jobid%", JOB_ID_IN_PATH)


def split_walltime(choice: str) -> tuple[str, str]:
    """Parts a value of `-l` into its size and its time. Either may be empty."""
    size, _, walltime = choice.partition("walltime=")
    return size.rstrip(", "), walltime.strip()


def walltime_seconds(length: str) -> int:
    """OAR reads `2` as hours, and `2:30` as hours and minutes."""
    return sum(int(part) * unit for part, unit in zip(length.split(":"), (3600, 60, 1)))
