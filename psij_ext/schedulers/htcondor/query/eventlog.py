"""Reads the job event log of one batch."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from functools import lru_cache

from psij_ext.core.model import Record, State, Status, iso_time
from psij_ext.core.reasons import exited
from psij_ext.schedulers.base.jobs import Hint, ProgressReader
from psij_ext.schedulers.htcondor.formats import ads, ids, states

TERMINATOR = b"\n...\n"

_ATTRIBUTE = re.compile(rf"(?m)^({'|'.join(ads.LOGGED)}) = ([0-9]{{1,12}}|true)(?:\.[0-9]+)?$").findall
_RESIDENT_SIZE = re.compile(r"\t([0-9]{1,15}) +- +ResidentSetSize").search
_HEADER = re.compile(
    r"([0-9]{3}) \(([0-9]{1,10})\.([0-9]{1,10})\.[0-9]+\) (?:([0-9]{4})-)?([0-9]{2})[-/]([0-9]{2})[ T]"
    r"([0-9]{2}):([0-9]{2}):([0-9]{2})\S* (.*)"
).fullmatch
_END = re.compile(
    r"\t(?:\(1\) Normal termination \(return value ([0-9]{1,3})\)|\(0\) Abnormal termination \(signal ([0-9]{1,3})\))"
).fullmatch
_SUBMITTED, _EXECUTING, _EVICTED, _TERMINATED, _SHADOW_FAILED, _ABORTED = 0, 1, 4, 5, 7, 9
_SUSPENDED, _CONTINUED, _HELD, _RELEASED, _NODE_EXECUTING, _NOT_RECONNECTED = 10, 11, 12, 13, 14, 24
_SIZE, _REMOTE_ERROR, _AD = 6, 21, 28

#: Year (0 if the log has none), month, day, hour, minute and second, in the daemons' unknown time zone.
Stamp = tuple[int, ...]


@lru_cache(16)  # the jobs of a batch share their times
def _stamp(*parts: str | None) -> Stamp:
    return tuple(int(part or 0) for part in parts)


def _moment(year: int, stamp: Stamp) -> datetime:
    _, month, day, hour, minute, second = stamp
    return datetime(year, month, day, hour, minute, second)


class JobEvents:
    """One job's events, added up."""

    __slots__ = (
        *("code", "status", "hold", "removal", "failed_start"),
        *("starts", "submitted", "started", "ended", "memory", "ad", "lags"),
    )

    def __init__(self) -> None:
        #: None until an event says more than that the job exists: one that is submitted held has no event for it.
        self.code: int | None = None
        self.status = Status(State.UNKNOWN)
        self.hold: states.Hold | None = None
        self.removal: str | None = None
        self.failed_start: str | None = None
        self.starts = 0
        self.submitted: Stamp | None = None
        self.started: Stamp | None = None
        self.ended: Stamp | None = None
        self.memory: int | None = None
        #: The latest attributes that the log gave, and whether the last event's are still to come.
        self.ad: dict[str, int] | None = None
        self.lags = False

    def _become(self, code: int, state: State) -> None:
        self.code, self.status, self.hold = code, Status(state, self.failed_start), None

    def add_event(self, event: int, stamp: Stamp, title: str, body: list[str]) -> None:
        running = self.code in (states.RUNNING, states.SUSPENDED)
        detail = body[0].strip() if body else None
        if event == _AD:
            self._add_attributes("\n".join(body))
        if self.ended or event == _AD:
            return
        self.lags = True
        if event == _SUBMITTED:
            self.submitted = stamp
        elif event == _SIZE and (size := _RESIDENT_SIZE("\n".join(body))):
            self.memory = int(size[1]) * 1024 or None
        elif event in (_EXECUTING, _NODE_EXECUTING) and not running:
            self.starts, self.started = self.starts + 1, stamp
            self._become(states.RUNNING, State.ACTIVE)
        elif event == _RELEASED or (running and event in (_EVICTED, _SHADOW_FAILED, _NOT_RECONNECTED)):
            self._become(states.IDLE, State.QUEUED)
        elif event == _REMOTE_ERROR and title.startswith("Error") and detail and not self.memory:
            self.failed_start = states.after_failed_start(detail)
        elif event == _SUSPENDED:
            self._become(states.SUSPENDED, State.SUSPENDED)
        elif event == _CONTINUED:
            self._become(states.RUNNING, State.ACTIVE)
        elif event == _HELD:
            code = re.match(r"\tCode ([0-9]{1,10}) ", body[1]) if len(body) > 1 else None
            self.hold = (int(code[1]) if code else None, detail)
            self.code, self.status = states.HELD, states.held(*self.hold)
        # An end needs its exact words: a cut event may have the start of another glued on.
        elif event == _TERMINATED and title == "Job terminated." and body and (end := _END(body[0])):
            self.code, self.ended = states.COMPLETED, stamp
            self.status = exited(int(end[1])) if end[1] else exited(None, int(end[2]))
        elif event == _ABORTED and title.startswith("Job was aborted") and title.endswith("."):
            self.code, self.ended, self.removal = states.REMOVED, stamp, detail

    def _add_attributes(self, text: str) -> None:
        ad = {name: 1 if value == "true" else int(value) for name, value in _ATTRIBUTE(text)}
        if self.lags and "PsijNow" in ad:
            self.ad, self.lags = ad, False

    @property
    def _exit_before_hold(self) -> Status | None:
        if not (self.ad and self.hold):
            return None
        ad = self.ad
        last_end = exited(ad.get("ExitCode"), ad.get("ExitSignal") if ad.get("ExitBySignal") else None)
        return states.exit_before_hold(self.hold[0], last_end, ad.get("LastVacateTime"), ad.get("JobCurrentStartDate"))

    @property
    def doubtful(self) -> bool:
        """The log has an end or a hold, but the schedd may know more of it."""
        if (self.ended or self.code == states.HELD) and self.lags and self.ad:
            return True
        came_at_exit = self.hold and (self.hold[0] == states.OUTPUT_NOT_SENT or "OnExitHold" in (self.hold[1] or ""))
        if self.code == states.REMOVED and came_at_exit and not self.ad:
            return True
        # A policy removed the job with no hold before it, unless that hold's event was lost.
        unexplained = not self.hold or self.hold[0] in states.HARMLESS_HOLDS
        return self.code == states.REMOVED and unexplained and not states.by_a_person(self.removal)

    def _when(self, stamp: Stamp | None, submitted: str | None) -> datetime | None:
        """For a log without attributes. Counted from the submission, as the log has no zone and maybe no year."""
        if not (stamp and self.submitted and submitted):
            return None
        anchor = datetime.fromisoformat(submitted)
        try:
            # Around New Year, the daemons may be in another year than UTC.
            years_apart = {11: 1, -11: -1}.get(anchor.month - self.submitted[1], 0)
            year = self.submitted[0] or anchor.year + years_apart
            later_year = stamp[0] or year + (stamp[1] < self.submitted[1])
            return anchor + (_moment(later_year, stamp) - _moment(year, self.submitted))
        except (ValueError, OverflowError):
            return None

    def apply_to(self, record: Record) -> Record:
        """The record, brought up to date."""
        if self.code is None:
            return record
        status, duration = self.status, record.duration
        if self.code == states.HELD and self.hold and self.ad:
            status = states.with_exit(status, self._exit_before_hold)
            if states.STAYS_HELD in self.ad:
                status = states.with_way_out(self.hold, status, record.native_id)
        elif self.code == states.REMOVED:
            status = states.removed(self.removal, self.hold, duration, self._exit_before_hold)
            duration = (self.hold and states.enforced_limit(self.hold)) or duration
        record = record._replace(
            **status._asdict(),
            native_state=states.WORDS[self.code],
            start_count=self.starts,
            duration=duration,
            max_memory=self.memory or record.max_memory,
        )
        return self._with_logged_times(record, self.ad) if self.ad and not self.lags else self._with_stamps(record)

    def _with_logged_times(self, record: Record, ad: dict[str, int]) -> Record:
        started, wall_time, ended = ad.get("JobCurrentStartDate"), record.wall_time, None
        if self.code == states.REMOVED:
            ended, wall_time = ad.get("EnteredCurrentStatus", ad["PsijNow"]), ad.get("RemoteWallClockTime")
        elif self.ended:
            # The schedd has yet to add this run to the earlier ones.
            ended = ad["PsijNow"]
            wall_time = ad.get("RemoteWallClockTime", 0) + max(0, ended - (started or ended))
        return record._replace(
            submission_time=iso_time(ad.get("QDate")) or record.submission_time,
            dispatch_time=iso_time(started),
            end_time=iso_time(ended),
            wall_time=wall_time,
        )

    def _with_stamps(self, record: Record) -> Record:
        started, ended = (self._when(stamp, record.submission_time) for stamp in (self.started, self.ended))
        return record._replace(
            dispatch_time=started.isoformat() if started else record.dispatch_time,
            end_time=ended.isoformat() if ended else None,
            wall_time=max(0, (ended - started) // timedelta(seconds=1)) if started and ended else record.wall_time,
        )


def read(content: bytes, jobs: dict[str, JobEvents]) -> set[str]:
    """Adds closed events to their jobs, which go by `CLUSTER.PROC`, and names the jobs that had one."""
    changed = set()
    for entry in content.split(TERMINATOR)[:-1]:
        first, *body = entry.decode(errors="replace").split("\n", 3)
        if header := _HEADER(first):
            event, cluster, proc, *stamp, title = header.groups()
            job = f"{int(cluster)}.{int(proc)}"
            if job not in jobs:
                jobs[job] = JobEvents()
            jobs[job].add_event(int(event), _stamp(*stamp), title, body)
            changed.add(job)
    return changed


class EventLogReader(ProgressReader):
    terminator = TERMINATOR

    def __init__(self) -> None:
        self._events: dict[str, JobEvents] = {}

    def add_entries(self, content: bytes) -> list[int]:
        return [ids.proc_of(job) for job in read(content, self._events)]

    def report(self, member: int, record: Record) -> Record | Hint | None:
        events = self._events.get(ids.without_schedd(record.native_id))
        if events is None:
            return None
        return Hint.CHANGED if events.doubtful else events.apply_to(record)
