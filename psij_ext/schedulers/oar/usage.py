"""Streams the job history for the usage export."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from psij_ext.core.errors import BadInput, Error, Incomplete
from psij_ext.core.history import HistoryEntry, UsageRow
from psij_ext.core.log import warn
from psij_ext.core.scratch import sorted_on_disk
from psij_ext.host import Host
from psij_ext.schedulers import saved_files
from psij_ext.schedulers.oar.formats import parse
from psij_ext.schedulers.oar.formats.parse import Job
from psij_ext.schedulers.oar.query import hidden, records
from psij_ext.schedulers.oar.query.missing_fields import with_missing_fields
from psij_ext.schedulers.oar.tools import OarTools

PAGE_SIZE = 1000


def program_of(command: str) -> str | None:
    """The program that some shell text starts with. Whatever else it has may be a secret, so any doubt gives None."""
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split, words.commenters = True, ""
    with suppress(ValueError):  # a quote is left open
        for word in words:
            if re.search(r"`|\$[({]|\$$", word) or word.startswith(("<", ">", "-")):
                return None
            if word != "exec" and word.strip("();&|") and not re.match(r"[^/\s]*=", word):
                return _program_in(word, is_followed=not command.rstrip().endswith(("'", '"')))
            if word.endswith("="):
                return None  # an array's items would follow
    return None


def _program_in(word: str, *, is_followed: bool) -> str | None:
    """A whole command may be in quotes. So a space is part of a path only inside a folder's name, before arguments."""
    first, *rest = word.split() or [""]
    is_path = is_followed and len(rest) == 1 and re.fullmatch(r"\w[\w-]*/[\w./-]+", rest[0])
    return word if not rest or is_path else program_of(first.strip("'\""))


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
        State=record.current_state.value,
        RequestGpus=record.gpus,
    )
    corrections = {} if record.batch or not record.executable else {"Cmd": program_of(record.executable)}
    removed = job["state"] == "Error"
    return HistoryEntry(row, records.ended_at(job), record.duration, removed, f"{job_id} {submitted}", corrections)


def _is_exported(id_and_job: tuple[str, Job]) -> bool:
    return parse.is_over(id_and_job[1]) and not parse.is_watcher(id_and_job[1])


def _not_a_history(path: str) -> Error:
    return BadInput(f"{path} is not the output of `oarstat -f -J`, or is incomplete").advised(
        "Save the jobs with `oarstat -f -J`; the file may be compressed with gzip."
    )


def _saved_jobs(host: Host, path: str) -> Iterator[tuple[str, Job]]:
    """Of one output of oarstat, or of several in a row."""
    start = saved_files.start_of(host, path)
    if start.strip() and not re.search(r'(?m)^\s*\{\s*(\}|"[0-9]+"\s*:\s*\{)', start):
        raise _not_a_history(path)
    with saved_files.opened(host, path) as file:
        reader = saved_files.JsonReader(file, path)
        reader.pass_over_banner()
        while reader.next_character():
            for _ in reader.members("{}"):
                job_id = reader.value(str)
                reader.take(":")
                job = parse.uniform(reader.value(dict))
                if not (parse.integer(job_id) and isinstance(job.get("state"), str) and "submission_time" in job):
                    raise _not_a_history(path)
                yield job_id, job


def _saved(host: Host, files: Sequence[str]) -> Iterator[HistoryEntry]:
    """A file's damage is raised at the end, so that it costs no other job."""
    damage: list[Incomplete] = []

    def ranked() -> Iterator[tuple[int, HistoryEntry]]:
        """A job's brief record comes after all the files, so that a full one is met first."""
        paths = saved_files.paths_of(host, files)
        for number, path in enumerate(paths):
            try:
                for job_id, job in filter(_is_exported, _checked(_saved_jobs(host, path), path)):
                    yield number if "stop_time" in job else len(paths), entry(job_id, job)
            except Incomplete as error:
                damage.append(error)

    for _, found in sorted_on_disk(ranked(), lambda pair: (pair[0], -(pair[1].row.ClusterId or 0))):
        yield found
    if damage:
        raise damage[0]


def _checked(jobs: Iterable[tuple[str, Job]], path: str) -> Iterator[tuple[str, Job]]:
    """Warns of a file that is oarstat's, but cannot be what its reader wanted."""
    has_ended, is_brief = False, False
    for job_id, job in jobs:
        has_ended |= parse.is_over(job)
        is_brief |= "stop_time" not in job
        yield job_id, job
    if not has_ended:
        warn(f"{path} has no ended job in it")
    elif is_brief:
        warn(f"{path} was saved without oarstat's -f, so its jobs have no run times")


def _live(tools: OarTools, owner: str | None, since: int | None) -> Iterator[HistoryEntry]:
    if tools.hides_ended_jobs(owner, since):
        warn(f"the export is not whole: {hidden.WHY_LEFT_OUT}")
    for page in tools.history_pages(owner, since, PAGE_SIZE):
        newest_first = sorted(with_missing_fields(tools, page).items(), key=lambda pair: -int(pair[0]))
        yield from (entry(job_id, job) for job_id, job in filter(_is_exported, newest_first))


def entries(
    tools: OarTools, host: Host, files: Sequence[str], owner: str | None, since: int | None
) -> Iterator[HistoryEntry]:
    return _saved(host, files) if files else _live(tools, owner, since)
