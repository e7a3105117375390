"""Streams the job history for the usage export."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from psij_ext.errors import BadInput, Unreachable, Unreadable
from psij_ext.host import Host
from psij_ext.model import HistoryEntry, UsageRow
from psij_ext.schedulers.oar import parse, records
from psij_ext.schedulers.oar.missing_fields import with_missing_fields
from psij_ext.schedulers.oar.parse import Job
from psij_ext.schedulers.oar.tools import OarTools

PAGE_SIZE = 1000


def entry(job_id: str, job: Job) -> HistoryEntry:
    record = records.record_of(job_id, job, now=0)  # an ended job's times do not depend on it
    started = parse.integer(job.get("start_time")) if record.dispatch_time else None
    stopped, submitted = parse.integer(job.get("stop_time")) or None, parse.integer(job.get("submission_time"))
    row = UsageRow(
        Owner=record.owner,
        AcctGroup=record.account,
        ClusterId=int(job_id),
        QDate=submitted,
        JobStartDate=started,
        CompletionDate=stopped,
        RequestCpus=record.cpu_cores,
        RequestMemory=record.memory and -(-record.memory // 2**20),
        ExitCode=None if record.signal else record.exit_code,
        ExitBySignal=None if record.exit_code is None else bool(record.signal),
        ExitSignal=record.signal,
        RequestWalltime=record.duration,
        RemoteWallClockTime=None if record.wall_time is None else float(record.wall_time),
        Cmd=record.executable,
        Iwd=record.directory,
        State=record.current_state,
        RequestGpus=record.gpus,
    )
    return HistoryEntry(row, records.ended_at(job), record.duration, job["state"] == "Error")


def _saved(host: Host, file: str) -> dict[str, Job]:
    path = host.resolve(file)
    try:
        content = host.read(path)
    except Unreadable as error:
        raise BadInput(str(error)) from None
    if content is None:
        raise BadInput(f"cannot read the history file {path}")
    try:
        if (jobs := parse.jobs(content.decode("utf-8-sig", "replace"))) or content.strip() in (b"", b"{}"):
            return jobs
    except Unreachable:
        pass
    raise BadInput(f"{path} is not the whole output of `oarstat -f -J`")


def entries(
    tools: OarTools, host: Host, files: Sequence[str], owner: str | None, since: int | None
) -> Iterator[HistoryEntry]:
    if files:
        pages = (_saved(host, file) for file in files)
    else:
        pages = (with_missing_fields(tools, page) for page in tools.history_pages(owner, since, PAGE_SIZE))
    for page in pages:
        for job_id in sorted(page, key=int, reverse=True):
            if parse.is_over(page[job_id]) and not parse.is_watcher(page[job_id]):
                yield entry(job_id, page[job_id])
