"""The plain values that pass between the layers.

They are named tuples because `dataclasses` is too slow to import for the scripts.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from enum import Enum
from functools import lru_cache
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple


class Word(str, Enum):
    """It is printed and stored as its value. Compare with `==`, as the executors hand out plain strings."""

    __str__ = str.__str__
    __repr__ = str.__repr__
    __format__ = str.__format__  # type: ignore[assignment]


class State(Word):
    QUEUED = "QUEUED"
    HELD = "HELD"
    ACTIVE = "ACTIVE"
    SUSPENDED = "SUSPENDED"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELED = "CANCELED"
    UNKNOWN = "UNKNOWN"

    # Set below, where they do not become members.
    WAITING: ClassVar[tuple[State, ...]]
    STARTED: ClassVar[tuple[State, ...]]
    FINAL: ClassVar[tuple[State, ...]]


State.WAITING = (State.QUEUED, State.HELD)
State.STARTED = (State.ACTIVE, State.SUSPENDED)
State.FINAL = (State.COMPLETED, State.FAILED, State.CANCELED)


class Cause(Word):
    """Why a job did not complete. docs/troubleshooting.md explains each."""

    EXIT = "exit"
    SIGNAL = "signal"
    TIME = "time"
    MEMORY = "memory"
    HOLD = "hold"
    POLICY = "policy"
    PREEMPTED = "preempted"
    NODE = "node"
    START = "start"
    DEPENDENCY = "dependency"
    REMOVED = "removed"
    LOST = "lost"


class Action(Word):
    HOLD = "hold"
    RELEASE = "release"
    DELETE = "delete"


class Effect(Word):
    """Of an action on one job. docs/command.md explains each."""

    DONE = "done"
    ALREADY = "already"
    FINISHED = "finished"
    UNKNOWN = "unknown"
    DENIED = "denied"
    FAILED = "failed"
    PLANNED = "planned"


class Gate(Word):
    """What keeps a child from starting until its watcher lets it."""

    CLOSED = "closed"
    #: A watcher began to open it, and may have been cut short.
    OPENING = "opening"
    OPEN = "open"


#: In an output path, it stands for the job's id. People write `%jobid%`, which in a JSON spec is only text.
JOB_ID_IN_PATH = "%psij-job-id%"
#: In an output path, a `%a` that is only text.
PLAIN_PERCENT_A = "%psij-percent-a%"
#: In an output path, the `%jobname%` of a job that has no name.
NO_JOB_NAME = "%psij-no-job-name%"


class Submitted(NamedTuple):
    """A scheduler's answer to a submit."""

    ids: list[str]
    #: What the site had to say.
    notices: list[str]


class Origin(NamedTuple):
    """Where psij-ext put a job. Ids can come again, but an origin cannot."""

    #: The batch's folder in the work directory.
    batch: str
    #: The job's place in that batch. The rows of its packs are numbered on after the jobs.
    member: int

    def native_fields(self) -> dict[str, Any]:
        """Records carry it under `native`, where programs look for it."""
        return {"psij_batch": self.batch, "psij_member": self.member}


# Keys under a record's `native`, each there only when it applies.
#: The job has ended, and its output waits to be fetched.
OUTPUT_WAITS = "psij_output_waits"
#: Nothing tells just now whether its user holds it as well.
HOLD_IS_UNKNOWN = "psij_hold_is_unknown"
#: Its id has gone to another job.
ID_REUSED = "psij_id_reused"
#: The scheduler has yet to put it in the queue. The value counts the jobs of its submission that are so.
UNMADE = "psij_unmade"
#: The same as `resent_as`, but only in a selection that takes ended jobs, where a successor answers for the job.
RESENT_AS = "psij_resent_as"
#: That new job has been cleared. While a group lasts, this happens only to one that completed or was sent again.
SUCCESSOR_CLEARED = "psij_successor_cleared"
#: It is a row of a pack. The value is that job's place in the batch.
PACK = "psij_pack"


class Record(NamedTuple):
    """What is known of one job. docs/command.md describes each key."""

    native_id: str
    current_state: State
    native_state: str | None = None
    reason: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    name: str | None = None
    owner: str | None = None
    account: str | None = None
    queue_name: str | None = None
    submit_host: str | None = None
    executable: str | None = None
    arguments: list[str] | None = None
    directory: str | None = None
    stdout_path: str | None = None
    stderr_path: str | None = None
    node_count: int | None = None
    process_count: int | None = None
    cpu_cores: int | None = None
    gpus: int | None = None
    memory: int | None = None
    array_index: int | None = None
    start_count: int | None = None
    resourcelist: list[dict[str, Any]] | None = None
    wall_time: int | None = None
    duration: int | None = None
    cpu_time: int | None = None
    submission_time: str | None = None
    dispatch_time: str | None = None
    end_time: str | None = None
    native: Mapping[str, Any] = MappingProxyType({})
    cause: Cause | None = None
    max_memory: int | None = None
    group: str | None = None
    cells: Mapping[str, str] | None = None
    resent_as: str | None = None
    pack_size: int | None = None

    @property
    def is_pack(self) -> bool:
        return bool(self.pack_size) and PACK not in self.native

    @property
    def is_row_of_pack(self) -> bool:
        return PACK in self.native

    @property
    def key(self) -> str:
        """Tells apart the rows of a pack, which share their job's id. It stands for `%jobid%` and `{jobid}`."""
        return f"{self.native_id}_{self.array_index}" if PACK in self.native else self.native_id

    @property
    def ended(self) -> bool:
        """True too of a job that is over with a result that the scheduler did not keep."""
        return self.current_state in State.FINAL or self.end_time is not None

    @property
    def is_started(self) -> bool:
        return self.current_state in State.STARTED

    @property
    def batch(self) -> str | None:
        """The job's folder in the work directory, if psij-ext submitted it."""
        return self.native.get("psij_batch")

    @property
    def origin(self) -> Origin | None:
        return Origin(self.batch, self.native["psij_member"]) if self.batch else None

    @property
    def is_unanswered(self) -> bool:
        """The scheduler could not be asked about this job, and `reason` says why."""
        return self.current_state == State.UNKNOWN and self.native_state is None and self.end_time is None

    @property
    def is_identified(self) -> bool:
        """A brief record may say nothing that tells its job from another with the same id."""
        return bool(self.batch or self.submission_time)

    def is_same_job(self, other: Record) -> bool:
        """For identified records under one id. Another tool's job has no batch, so its time of submission serves."""
        if self.batch or other.batch:
            return self.batch == other.batch
        return self.submission_time == other.submission_time

    def with_paths(self, stdout: str | None, stderr: str | None) -> Record:
        """With the output paths of its request."""
        return self._replace(stdout_path=self._with_own_id(stdout), stderr_path=self._with_own_id(stderr))

    def _with_own_id(self, path: str | None) -> str | None:
        if not path or JOB_ID_IN_PATH not in path:
            return path
        latest_id: str = self.native.get("resubmitted_as", [self.native_id])[-1]
        return path.replace(JOB_ID_IN_PATH, latest_id.partition("@")[0] + self.key[len(self.native_id) :])

    def to_json(self) -> dict[str, Any]:
        return dict(zip(self._fields, self), native=dict(self.native))


class Status(NamedTuple):
    """The part of a record that says how the job stands."""

    current_state: State
    reason: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    cause: Cause | None = None


def id_of(job: str | Record) -> str:
    return job if isinstance(job, str) else job.native_id


def ids_of(jobs: Iterable[str | Record]) -> list[str]:
    """Each once."""
    return list(dict.fromkeys(map(id_of, jobs)))


def unanswered(native_id: str, why: object) -> Record:
    return Record(native_id, State.UNKNOWN, reason=str(why))


def present_memory(asked: int | None, recorded: int | None, nodes: int) -> int | None:
    """The scheduler's figure, unless it is only what was asked for, rounded up to a MiB on each node."""
    if recorded is None or (asked and 0 <= recorded - asked < nodes * 2**20):
        return asked
    return recorded


def lost(record: Record, reason: str) -> Record:
    return record._replace(current_state=State.FAILED, reason=reason, cause=Cause.LOST)


class Outcome(NamedTuple):
    """What a hold, release or delete did to one job."""

    native_id: str | None
    outcome: Effect
    message: str

    @property
    def ok(self) -> bool:
        return self.outcome in (Effect.DONE, Effect.ALREADY, Effect.FINISHED)


def already_ended(native_id: str | None, state: object) -> Outcome:
    return Outcome(native_id, Effect.FINISHED, f"It had already ended ({state}).")


DONE_MESSAGES = {Action.HOLD: "Held.", Action.RELEASE: "Released.", Action.DELETE: "Removed."}


@lru_cache(256)  # the jobs of a batch share their times
def iso_time(epoch: float | None) -> str | None:
    """Both schedulers write 0 for a time that has not come."""
    if not epoch or not 0 < epoch < 253402300800:
        return None
    return time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(epoch))


def epoch_of(iso: str | None) -> int:
    """Of a time in a record, or 0 if it has none."""
    from datetime import datetime

    return int(datetime.fromisoformat(iso).timestamp()) if iso else 0
