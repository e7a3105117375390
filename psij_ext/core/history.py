"""What a scheduler's history says of an ended job, for the usage export."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class UsageRow(NamedTuple):
    """One ended job. docs/usage.md gives each column's unit and source."""

    Owner: str | None = None
    AcctGroup: str | None = None
    JobUniverse: int | None = None
    ClusterId: int | None = None
    ProcId: int | None = None
    QDate: int | None = None
    JobStartDate: int | None = None
    CompletionDate: int | None = None
    RequestCpus: int | None = None
    RequestMemory: int | None = None
    MemoryUsage: int | None = None
    RequestDisk: int | None = None
    DiskUsage_RAW: int | None = None
    ExitCode: int | None = None
    ExitBySignal: bool | None = None
    ExitSignal: int | None = None
    RequestWalltime: int | None = None
    RemoteWallClockTime: float | None = None
    RemoteSysCpu: float | None = None
    RemoteUserCpu: float | None = None
    Cmd: str | None = None
    TransferOutput: str | None = None
    Iwd: str | None = None
    State: str | None = None
    RequestGpus: int | None = None


class HistoryEntry(NamedTuple):
    """A row with the record's own values, and what the export needs besides."""

    row: UsageRow
    ended_at: int | None
    time_limit: int | None
    #: The scheduler ended the job, so an exit code in its record is not the job's result.
    removed: bool
    #: The same in every copy of the job's record, and in no other job's.
    identity: str
    #: By column: a truer value than the record's own. The legacy format does without them.
    corrections: Mapping[str, Any]
    #: How many times over the job got its RequestCpus and RequestGpus.
    nodes: int = 1
