"""Streams the job history for the usage export."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from psij_ext.errors import BadInput, Unreachable
from psij_ext.model import HistoryEntry, UsageRow
from psij_ext.schedulers.oar import parse
from psij_ext.schedulers.oar.parse import Job

if TYPE_CHECKING:
    from psij_ext.schedulers.oar.client import Client

PAGE_SIZE = 1000


def entry(job_id: str, job: Job) -> HistoryEntry:
    record = parse.record(job_id, job)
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
    return HistoryEntry(row, parse.ended_at(job), record.duration, job["state"] == "Error")


def _pages(client: Client, owner: str | None, since: int | None) -> Iterator[dict[str, Job]]:
    if not client.version.startswith("2."):
        yield client.completed(client.jobs_since(since or 0, owner))
        return
    # A job that was removed before it started has no stop time, only events.
    lately = f"submission_time >= {since} OR job_id IN (SELECT job_id FROM event_logs WHERE date >= {since})"
    terms = [
        "state IN ('Terminated', 'Error')",
        *([f"job_user = '{owner}'"] if owner else []),
        *([f"(stop_time >= {since} OR (stop_time = 0 AND ({lately})))"] if since else []),
    ]
    below = 2**31
    while True:
        where = " AND ".join([*terms, f"job_id < {below}"])
        newest = f"SELECT job_id FROM jobs WHERE {where} ORDER BY job_id DESC LIMIT {PAGE_SIZE}"
        page = client.select("-f", "--sql", f"job_id IN (SELECT job_id FROM ({newest}) AS page)")
        yield client.completed(page)
        if len(page) < PAGE_SIZE:
            return
        below = min(map(int, page))


def _saved(client: Client, file: str) -> dict[str, Job]:
    path = client.host.absolute(file, client.host.current_directory())
    if (content := client.host.read(path)) is None:
        raise BadInput(f"cannot read the history file {path}")
    try:
        if (jobs := parse.jobs(content.decode("utf-8-sig", "replace"))) or content.strip() in (b"", b"{}"):
            return jobs
    except Unreachable:
        pass
    raise BadInput(f"{path} is not the whole output of `oarstat -f -J`")


def entries(client: Client, files: Sequence[str], owner: str | None, since: int | None) -> Iterator[HistoryEntry]:
    for page in (_saved(client, file) for file in files) if files else _pages(client, owner, since):
        for job_id in sorted(page, key=int, reverse=True):
            if page[job_id]["state"] in parse.FINAL_WORDS and not parse.is_watcher(page[job_id]):
                yield entry(job_id, page[job_id])
