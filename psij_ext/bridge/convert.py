"""Between PSI/J's objects and our plain values."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from datetime import datetime, timedelta
from typing import Any

from psij import Job, JobAttributes, JobExecutorConfig, JobSpec, JobState, JobStatus, Launcher, ResourceSpecV1

from psij_ext.core.errors import BadInput, Unsupported
from psij_ext.core.model import Record, State
from psij_ext.core.request import Request
from psij_ext.inputs.reading import Reading
from psij_ext.inputs.specs.attributes import CONDITIONS
from psij_ext.inputs.specs.spec import STAGING_FIELDS, read_spec
from psij_ext.session import Session
from psij_ext.wrapper import jobscript

_SPEC = (
    *("executable", "arguments", "name", "directory", "environment", "inherit_environment", "launcher"),
    *("stdin_path", "stdout_path", "stderr_path", "pre_launch", "post_launch"),
)
_RESOURCES = (
    *("node_count", "process_count", "processes_per_node", "cpu_cores_per_process", "gpu_cores_per_process"),
    *("exclusive_node_use", "memory"),
)
_ATTRIBUTES = ("duration", "queue_name", "account", "reservation_id", "custom_attributes")


#: Every JobAttributes that was given no duration has this very object.
_DURATION_NOT_SET = JobAttributes().duration


class _NoLimit(timedelta):
    """The zero duration in the spec of a job that has no time limit. PSI/J's default would claim ten minutes."""


def _given(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(source, name, None)) is not None}


def _with_parents_named(key: object, value: object, scheduler: str, positions: Mapping[Job, int]) -> object:
    def name(parent: Job) -> str:
        if parent in positions:
            return f"#{positions[parent]}"
        if not parent.native_id:
            raise BadInput(f"{key} names a Job that was never submitted: submit it first, or in the same list")
        if parent.executor and parent.executor.name != scheduler:
            raise BadInput(f"{key} names a Job of the executor {parent.executor.name}")
        return parent.native_id

    if str(key).lower().removeprefix(f"{scheduler}.") not in CONDITIONS:
        return value
    if isinstance(value, (list, tuple)):
        return [name(item) if isinstance(item, Job) else item for item in value]
    return name(value) if isinstance(value, Job) else value


def request_of(
    spec: JobSpec | None,
    session: Session,
    config: JobExecutorConfig,
    positions: Mapping[Job, int],
    reading: Reading,
) -> Request:
    """`positions` has the jobs that are submitted together."""
    if spec is None:
        raise BadInput("the job has no spec")
    if not spec.executable:
        raise BadInput("the spec has no executable")
    document = _given(spec, _SPEC + STAGING_FIELDS)
    document["resources"] = _given(spec.resources, _RESOURCES)
    document["attributes"] = _given(spec.attributes, _ATTRIBUTES)
    duration = document["attributes"].get("duration")
    is_left_to_settings = (
        duration is _DURATION_NOT_SET and session.settings.default_duration and reading.uses_default_duration
    )
    if isinstance(duration, _NoLimit) or is_left_to_settings:
        del document["attributes"]["duration"]
    if custom := document["attributes"].get("custom_attributes"):
        document["attributes"]["custom_attributes"] = {
            key: _with_parents_named(key, value, session.settings.scheduler, positions)
            for key, value in custom.items()
            if reading.takes_psij_attribute(key)
        }
    request = read_spec(document, session.settings, native_needs_prefix=True)._replace(output_is_result=False)
    if request.launcher in jobscript.LAUNCHERS:
        return request
    if session.host.remote:
        raise Unsupported(f"launcher {request.launcher} is a script on this machine, so it cannot run over ssh")
    return request._replace(launch_command=_launch_command(spec, request.launcher, config))


def _launch_command(spec: JobSpec, name: str, config: JobExecutorConfig) -> tuple[str, ...]:
    try:
        launcher = Launcher.get_instance(name, config=config)
    except ValueError as error:
        raise BadInput(f"launcher: {error}") from None
    # The wrapper opens the streams, as these launchers cannot take every path.
    spec = copy(spec)
    spec.stdin_path, spec.stdout_path, spec.stderr_path = "/dev/stdin", "/dev/fd/7", "/dev/stderr"
    spec.resources = spec.resources or ResourceSpecV1()
    return tuple(map(str, launcher.get_launch_command(Job(spec))))


def statuses(record: Record) -> list[JobStatus]:
    """What a job goes through to reach this record. PSI/J drops the steps that it has made already."""
    state = record.current_state
    if state == State.UNKNOWN and not record.ended:
        return []
    ran = state in State.STARTED or bool(record.start_count) or record.exit_code is not None
    steps = [JobStatus(JobState.QUEUED)] if ran or record.native_state or not record.ended else []
    if ran:
        steps.append(JobStatus(JobState.ACTIVE))
    if record.ended:
        final = {State.COMPLETED: JobState.COMPLETED, State.CANCELED: JobState.CANCELED}.get(state, JobState.FAILED)
        steps.append(JobStatus(final, message=record.reason, exit_code=record.exit_code))
    return steps


def _per_process(total: int | None, processes: int | None) -> int | None:
    return total // processes if total and processes and total >= processes else None


def spec_of(record: Record) -> JobSpec:
    """As much of the spec as the record tells."""
    job_attributes = JobAttributes(queue_name=record.queue_name, account=record.account)
    job_attributes.duration = timedelta(seconds=record.duration) if record.duration else _NoLimit()
    nodes, processes = record.node_count or 1, record.process_count
    return JobSpec(
        record.executable,
        record.arguments,
        record.directory,
        record.name,
        stdout_path=record.stdout_path,
        stderr_path=record.stderr_path,
        attributes=job_attributes,
        resources=ResourceSpecV1(
            node_count=nodes,
            process_count=processes if processes and not processes % nodes else None,
            cpu_cores_per_process=_per_process(record.cpu_cores, processes),
            gpu_cores_per_process=_per_process(record.gpus, processes),
            memory=record.memory,
        ),
    )


_TIMES = ("submission_time", "dispatch_time", "end_time")
_CODED = ("current_state", "cause", "reason")


class IsoTime(str):
    """ISO text that can also be formatted."""

    __slots__ = ()

    def strftime(self, format: str) -> str:
        """In this machine's zone: the script prints no offset, and the portal then assumes its own."""
        return datetime.fromisoformat(self).astimezone().strftime(format)


class JobInfo(Record):
    """Only `__dict__` is adapted. The attributes stay plain, since YAML and others refuse a subclass of str."""

    __slots__ = ()

    @classmethod
    def of(cls, record: Record) -> JobInfo:
        plain: dict[str, Any] = {name: str(word) for name in _CODED if (word := getattr(record, name))}
        return cls._make(record._replace(**plain))

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        fields = self.to_json()
        fields.update({name: IsoTime(fields[name]) for name in _TIMES if fields[name]})
        fields["wall_time"] = self.wall_time or 0
        return fields

    def __getstate__(self) -> None:
        """Before Python 3.11, copy and pickle would take `__dict__` for state to restore."""
