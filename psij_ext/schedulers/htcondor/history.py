"""Streams the job history for the usage export."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from psij_ext.errors import BadInput, Refused, Unreadable
from psij_ext.host import Host
from psij_ext.model import HistoryEntry, UsageRow
from psij_ext.schedulers.htcondor import ads, states
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.workdir import label

_VALUES = (
    *UsageRow._fields[2:20],
    *("RequestGPUs", "JobStatus", "LastJobStatus", "LastHoldReasonCode", "EnteredCurrentStatus", "PsijWatcher"),
    *("AllowedJobDuration", "AllowedExecuteDuration"),
)
_ENDING = ("JobStatus", "ExitCode", "ExitBySignal", "ExitSignal", "LastJobStatus", "LastHoldReasonCode", "RemoveReason")
_EXIT_FIELDS = slice(_VALUES.index("ExitCode"), _VALUES.index("ExitSignal") + 1)
_TEXTS = ("Owner", "AcctGroup", "Cmd", "TransferOutput", "Iwd", "PsijLabel", "RemoveReason")
_WORDS = {"undefined": None, "error": None, "true": True, "false": False}
#: The defaults of HISTORY_HELPER_MAX_HISTORY, old and new, for a schedd that will not tell its own.
_USUAL_CAPS = (10_000, 50_000)


def _row_end(mark: str) -> str:
    return f"{mark[::-1]}\n"


def _formats(mark: str) -> dict[str, str]:
    """No quoting of condor_history's is sound for all that users can set, so a random mark starts each field.

    `%s` prints nothing at all for what is undefined, so texts go with their names. Expressions would be slower.
    """
    formats = {name: f"{mark}{name}=%s" for name in _TEXTS} | dict.fromkeys(_VALUES, f"{mark}%v")
    formats[_VALUES[-1]] += _row_end(mark)
    return formats


@lru_cache(1024)  # most values repeat
def _value(word: str) -> Any:
    if word in _WORDS:
        return _WORDS[word]
    try:
        return int(word)
    except ValueError:
        try:
            return number if math.isfinite(number := float(word)) else None
        except ValueError:
            return None


@lru_cache(256)
def _state(*ending: object) -> str:
    return ads.status(dict(zip(_ENDING, ending)), now=0).current_state


def _entry(line: str, mark: str) -> HistoryEntry | None:
    """None for what is no user's job."""
    _banner, *fields = line.split(mark)
    texts = dict(field.partition("=")[::2] for field in fields[: -len(_VALUES)])
    if len(fields) != len(_VALUES) + len(texts) or not texts.keys() <= set(_TEXTS):
        raise Refused("the export is incomplete: the history holds a record that cannot be read")
    *numbers, gpus, status, before, hold, changed, watcher, limit, run_limit = map(_value, fields[len(texts) :])
    if watcher or status not in (states.COMPLETED, states.REMOVED):
        return None
    owner, group, command, outputs, directory, label_text, removal = map(texts.get, _TEXTS)
    if described := label.decode(label_text):
        command, directory = described.executable, described.directory
    state = _state(status, *numbers[_EXIT_FIELDS], before, hold, removal)
    row = UsageRow._make((owner, group, *numbers, command, outputs, directory, state, gpus))
    return HistoryEntry(row, row.CompletionDate or changed, limit or run_limit, status == states.REMOVED)


def parse(output: Iterable[bytes], mark: str) -> Iterator[HistoryEntry | None]:
    end, rest = _row_end(mark).encode(), b""
    for piece in output:
        *lines, rest = (rest + piece).split(end)
        for line in lines:
            yield _entry(line.decode(errors="surrogateescape"), mark)
    if rest.strip():
        raise Refused("the export is incomplete: condor_history stopped in the middle of a record")


def _caps(tools: CondorTools, schedd: str | None) -> Sequence[int]:
    """A schedd stops at its cap without a word. The tool reads the files itself unless a schedd is named."""
    if not schedd and not tools.default_schedd_is_named():
        return ()
    cap = tools.history_cap(schedd)
    return _USUAL_CAPS if cap is None else [cap]


def _checked_path(host: Host, file: str) -> str:
    path = host.resolve(file)
    try:
        start = host.read(path, 0, 4096)
    except Unreadable as error:
        raise BadInput(str(error)) from None
    if start is None:
        raise BadInput(f"cannot read the history file {path}")
    if start and (b"\0" in start or b"=" not in start):
        raise BadInput(f"{path} is not an HTCondor history file; unpack it if it is compressed")
    return path


def entries(tools: CondorTools, host: Host, schedd: str | None, files: Sequence[str]) -> Iterator[HistoryEntry]:
    mark = os.urandom(4).hex() + "~"
    sources: list[str | None] = [_checked_path(host, file) for file in files]
    caps = () if files else _caps(tools, schedd)
    for path in sources or [None]:
        count = 0
        for entry in parse(tools.stream_history(schedd, path, _formats(mark)), mark):
            count += 1
            if entry:
                yield entry
        if count in caps:
            raise Refused(
                f"the export is incomplete: the schedd sends at most {count} records (HISTORY_HELPER_MAX_HISTORY); "
                "run it on the schedd's machine without the schedd setting, or use --file"
            )
