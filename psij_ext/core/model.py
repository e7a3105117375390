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

_EMPTY: Mapping[str, Any] = MappingProxyType({})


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
    """Why a job did not complete. docs/scripts.md explains each."""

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
    """Of an action on one job. docs/scripts.md explains each."""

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


#: The fields of a request whose relative paths start in the job's directory.
PATH_FIELDS = ("stdin_path", "stdout_path", "stderr_path", "pre_launch", "post_launch")


class Request(NamedTuple):
    """One job to submit, checked, in no scheduler's terms."""

    executable: str | None = None
    script: str | None = None
    shell: str | None = None
    #: Of the file that the script was read from: absolute, or relative with no `..` in it.
    script_path: str | None = None
    #: Where a relative one starts. None if the file is on another machine than the job.
    script_start: str | None = None
    #: The files and folders beside it that the script names, spelt as its own path is.
    neighbours: tuple[str, ...] = ()
    #: The variables of OAR, Slurm and the like that the script names.
    scheduler_variables: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    #: Follows the arguments, and is read by a shell on the node, as a line of OAR's `--array-param-file` is.
    parameter_line: str | None = None
    name: str | None = None
    directory: str | None = None
    environment: Mapping[str, str] = _EMPTY
    #: The names in it whose values were taken from the caller's own variables.
    passed_on: tuple[str, ...] = ()
    inherit_environment: bool = True
    stdin_path: str | None = None
    stdout_path: str | None = None
    stderr_path: str | None = None
    #: Those of the two that other jobs write to as well.
    shared_outputs: tuple[str, ...] = ()
    #: Nobody reads its output as it runs, so a stream with no path is kept as a result.
    output_is_result: bool = True
    pre_launch: str | None = None
    post_launch: str | None = None
    launcher: str = "single"
    #: The command line of one of PSI/J's own launchers, which then starts the program.
    launch_command: tuple[str, ...] = ()

    node_count: int = 1
    processes_per_node: int = 1
    cpu_cores_per_process: int | None = None
    gpu_cores_per_process: int = 0
    exclusive_node_use: bool = False
    #: Bytes, for the whole job.
    memory: int | None = None

    duration: int | None = None
    queue_name: str | None = None
    account: str | None = None
    reservation_id: str | None = None
    hold: bool = False
    #: Pairs of a condition, such as `after_ok`, and a parent: its id, or `#POSITION` for a job of the same submit.
    dependencies: tuple[tuple[str, str], ...] = ()
    #: Of all the jobs of its submit.
    max_running: int | None = None
    start_time: int | None = None
    priority: int | None = None
    rerunnable: bool | None = None
    email: str | None = None
    email_on: tuple[str, ...] = ()
    comment: str | None = None
    array_index: int | None = None
    group: str | None = None
    #: Paths on the caller's machine, to put in the job's directory.
    send: tuple[str, ...] = ()
    #: The same with the content at hand: each file's name, its bytes in base64, and whether it is executable.
    files: tuple[tuple[str, str, bool], ...] = ()
    create_directory: bool = False
    #: Once those two are delivered: their names, and a folder on the scheduler's host that keeps them.
    delivered: tuple[str, ...] = ()
    kept_in: str | None = None
    #: For a job that runs away from its directory: folders of that directory which it expects to find.
    folders: tuple[str, ...] = ()
    #: The variables to inherit, if they are not the submitter's present ones.
    inherited: tuple[tuple[str, str], ...] | None = None
    #: The names of the secrets that were left out of those.
    unstored: tuple[str, ...] = ()
    #: Custom attributes that only the scheduler understands.
    native: Mapping[str, tuple[str, ...]] = _EMPTY
    #: What the user must be told of the spec, such as a part that has no effect.
    warnings: tuple[str, ...] = ()

    @property
    def is_gated(self) -> bool:
        """It goes in unable to start, and a watcher lets it run."""
        return bool(self.dependencies or self.max_running)

    @property
    def needs_delivery(self) -> bool:
        return bool(self.send or self.files or self.delivered or self.create_directory)

    @property
    def has_private_folder(self) -> bool:
        """Its directory is made for it, and holds nothing but its files."""
        home, _, name = (self.directory or "").rpartition("/")
        return name.isdecimal() and (self.kept_in or "").startswith(f"{home}/sent-")

    @property
    def cores_per_node(self) -> int:
        return self.processes_per_node * (self.cpu_cores_per_process or 1)

    @property
    def gpus_per_node(self) -> int:
        return self.processes_per_node * self.gpu_cores_per_process

    @property
    def mebibytes_per_node(self) -> int | None:
        return None if self.memory is None else -(-self.memory // (self.node_count * 2**20))


class Submitted(NamedTuple):
    """A scheduler's answer to a submit."""

    ids: list[str]
    #: What the site had to say.
    notices: list[str]


class Origin(NamedTuple):
    """Where psij-ext put a job. Ids can come again, but an origin cannot."""

    #: The batch's folder in the work directory.
    batch: str
    #: The job's place in that batch.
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
#: It has been sent again. The value is the new job's id.
RESENT_AS = "psij_resent_as"
#: That new job has been cleared. While a group lasts, this happens only to one that completed or was sent again.
SUCCESSOR_CLEARED = "psij_successor_cleared"


class Record(NamedTuple):
    """What is known of one job. docs/scripts.md describes each key."""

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
    native: Mapping[str, Any] = _EMPTY
    cause: Cause | None = None
    max_memory: int | None = None
    group: str | None = None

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
        return path.replace(JOB_ID_IN_PATH, latest_id.partition("@")[0])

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
