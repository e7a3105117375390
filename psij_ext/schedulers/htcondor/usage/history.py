"""Streams the job history for the usage export."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from psij_ext.core.errors import INCOMPLETE, Error, Incomplete, Refused
from psij_ext.core.history import HistoryEntry, UsageRow
from psij_ext.core.log import warn
from psij_ext.core.text import some_of
from psij_ext.host import Host
from psij_ext.schedulers import saved_files
from psij_ext.schedulers.htcondor.formats import ads, states
from psij_ext.schedulers.htcondor.submit.transfer import RESULTS
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.schedulers.htcondor.usage import history_files
from psij_ext.schedulers.htcondor.usage.evaluator import Evaluator
from psij_ext.schedulers.htcondor.usage.history_files import Form, HistoryFile
from psij_ext.schedulers.htcondor.usage.printout import Printout, Values
from psij_ext.schedulers.htcondor.usage.record_block import RecordBlock
from psij_ext.store import label

TEXTS = (
    *("Owner", "AcctGroup", "Cmd", "TransferOutput", "Iwd", "PsijLabel", "RemoveReason"),
    *("AccountingGroup", "AcctGroupUser", "GlobalJobId"),
)
_COLUMNS = UsageRow._fields[2:20]
NUMBERS = (
    *_COLUMNS,
    *("RequestGPUs", "JobStatus", "LastJobStatus", "LastHoldReasonCode", "EnteredCurrentStatus", "PsijWatcher"),
    *("AllowedJobDuration", "AllowedExecuteDuration", "MaxHosts", "CumulativeRemoteSysCpu", "CumulativeRemoteUserCpu"),
)
_ENDING = ("JobStatus", "ExitCode", "ExitBySignal", "ExitSignal", "LastJobStatus", "LastHoldReasonCode", "RemoveReason")
_EXIT_FIELDS = slice(_COLUMNS.index("ExitCode"), _COLUMNS.index("ExitSignal") + 1)
_COLUMN_PART = slice(len(TEXTS), len(TEXTS) + len(_COLUMNS))
_TEXT_PART, _LAST_PART = slice(_COLUMN_PART.start), slice(_COLUMN_PART.stop, None)
_CLUSTER, _PROC, _STATUS = map((*TEXTS, *NUMBERS).index, ("ClusterId", "ProcId", "JobStatus"))
#: A removed job leaves the queue only once its node has answered or been given up.
_LATE_LEAVING_SECONDS = 86400


@lru_cache(256)
def _state(*ending: object) -> str:
    return str(ads.status(dict(zip(_ENDING, ending)), now=0).current_state)


def entry_of(values: Values) -> HistoryEntry | None:
    """None for what is no user's ended job."""
    owner, group, command, outputs, directory, label_text, removal, charged, charged_user, global_id = values[
        _TEXT_PART
    ]
    gpus, status, before, hold, changed, watcher, limit, run_limit, nodes, all_sys_cpu, all_user_cpu = values[
        _LAST_PART
    ]
    numbers = values[_COLUMN_PART]
    if watcher or status not in (states.COMPLETED, states.REMOVED):
        return None
    if label_text and (described := label.decode(label_text)):
        command, directory = described.executable, described.directory
        outputs = None if outputs == RESULTS else outputs
    state = _state(status, *numbers[_EXIT_FIELDS], before, hold, removal)
    row = UsageRow._make((owner, group, *numbers, command, outputs, directory, state, gpus))
    corrections: dict[str, Any] = {}
    if charged and not group:
        corrections["AcctGroup"] = ads.accounting_group(charged, charged_user, owner)
    # The wall time covers all of a job's runs, and the plain CPU times only the last.
    if all_sys_cpu and all_sys_cpu > (row.RemoteSysCpu or 0):
        corrections["RemoteSysCpu"] = all_sys_cpu
    if all_user_cpu and all_user_cpu > (row.RemoteUserCpu or 0):
        corrections["RemoteUserCpu"] = all_user_cpu
    schedd = (global_id or "").partition("#")[0]
    identity = f"{row.ClusterId}.{row.ProcId} {row.QDate} {schedd}" if row.ProcId is not None else repr(row)
    removed = status == states.REMOVED
    return HistoryEntry(
        row, row.CompletionDate or changed, limit or run_limit, removed, identity, corrections, nodes or 1
    )


def _from_tool(tools: CondorTools, schedd: str | None, since: int | None, *, is_named: bool) -> Iterator[Values]:
    """A schedd stops at its cap without a word. The tool reads the files itself unless a schedd is named."""
    printout, caps, count = Printout(TEXTS, NUMBERS), tools.history_caps(schedd) if is_named else (), 0
    for values in printout.parse(
        tools.stream_history(schedd, since and since - _LATE_LEAVING_SECONDS, printout.formats())
    ):
        count += 1
        yield values
    if printout.skipped:
        warn(f"condor_history left out {printout.skipped} damaged records")
    if count in caps:
        raise Refused(
            f"{INCOMPLETE}the schedd sends at most {count} records (HISTORY_HELPER_MAX_HISTORY); "
            "run it on the schedd's machine without the schedd setting, or use --file"
        )


def _from_files(
    tools: CondorTools, host: Host, forms: Iterable[tuple[str, Form]], since: int | None, *, is_live: bool = False
) -> Iterator[Values]:
    """A file's damage is raised at the end, so that it costs no other record."""
    damage: list[Error] = []
    evaluator = Evaluator(TEXTS, NUMBERS, tools.print_history)

    def blocks() -> Iterator[tuple[str, RecordBlock]]:
        for path, form in forms:
            try:
                with saved_files.opened(host, path) as file:
                    for block in HistoryFile(file, path, evaluator.needed, since).blocks(form, is_live=is_live):
                        yield path, block
            except Incomplete as error:
                damage.append(error)

    damaged_near: dict[str, list[str]] = {}
    for path, values, is_damaged in evaluator.evaluate(blocks()):
        if not is_damaged and values[_CLUSTER] is not None and values[_STATUS] is not None:
            yield values
        elif any(values):  # or it is a site's banner, or one more empty line
            damaged_near.setdefault(path, []).append(f"{values[_CLUSTER] or '?'}.{values[_PROC] or 0}")
    for path, jobs in damaged_near.items():
        what = f"has records that are damaged or run into the next, at the jobs {some_of(jobs)}"
        if is_live:
            warn(f"{path} {what}; they are left out")  # nobody can mend that file, and it must not stop every export
        else:
            damage.append(Incomplete(path, what).advised("Take those records out of the file to go on."))
    if damage:
        raise damage[0]


def _rotated(host: Host, current: str) -> list[str]:
    """The newest first."""
    folder, name = os.path.split(current)
    names = [other for other in host.names(folder) if re.fullmatch(rf"{re.escape(name)}\.\d{{8}}T\d{{6}}", other)]
    return [f"{folder}/{other}" for other in sorted(names, reverse=True)]


def _live_files(host: Host, current: str) -> Iterator[tuple[str, Form]]:
    yield current, Form.HISTORY
    # Listed only now, as the current file may have been rotated just before it was opened.
    yield from ((path, Form.HISTORY) for path in _rotated(host, current))


def _from_schedd(tools: CondorTools, host: Host, schedd: str | None, since: int | None) -> Iterator[Values]:
    """Reads the files that condor_history would, if they are on this machine."""
    is_named = bool(schedd) or tools.default_schedd_is_named()
    current = None if is_named or host.remote else tools.history_file()
    if current and all(os.access(path, os.R_OK) for path in (current, os.path.dirname(current))):
        return _from_files(tools, host, _live_files(host, current), since, is_live=True)
    return _from_tool(tools, schedd, since, is_named=is_named)


def entries(
    tools: CondorTools, host: Host, schedd: str | None, files: Sequence[str], since: int | None
) -> Iterator[HistoryEntry]:
    if files:
        paths = saved_files.paths_of(host, files, "history")
        forms = [(path, history_files.form_of(saved_files.start_of(host, path), path)) for path in paths]
        found = _from_files(tools, host, forms, since)
    else:
        found = _from_schedd(tools, host, schedd, since)
    return filter(None, map(entry_of, found))
