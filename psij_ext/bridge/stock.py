"""PSI/J's own executors, through its standard calls alone, and without passing on their guesses as facts."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from datetime import timedelta

from psij import (
    InvalidJobException,
    Job,
    JobAttributes,
    JobExecutor,
    JobSpec,
    JobState,
    ResourceSpecV1,
    SubmitException,
)
from psij.executors.batch.batch_scheduler_executor import BatchSchedulerExecutorConfig

from psij_ext.core.errors import UNKNOWN_ID, BadInput, Error, Refused, Unreachable, Unsupported
from psij_ext.core.model import JOB_ID_IN_PATH, Cause, Effect, Outcome, Record, State, already_ended
from psij_ext.core.request import Request
from psij_ext.core.text import unknown

_PATIENCE = 60
_NOT_IN_PSIJ = (
    *("script", "hold", "dependencies", "start_time", "priority", "rerunnable", "email", "comment"),
    *("send", "send_exclude", "files", "create_directory"),
)
_STATES = {"QUEUED": State.QUEUED, "COMPLETED": State.COMPLETED, "FAILED": State.FAILED, "CANCELED": State.CANCELED}


def _spec(request: Request, executor: str) -> JobSpec:
    for field in _NOT_IN_PSIJ:
        if getattr(request, field) != Request._field_defaults[field]:
            raise Unsupported(f"{field} is not supported by the {executor} executor")
    if JOB_ID_IN_PATH in f"{request.stdout_path} {request.stderr_path}":
        raise Unsupported(f"%jobid% in a path is not supported by the {executor} executor")
    attributes = JobAttributes(
        queue_name=request.queue_name, account=request.account, reservation_id=request.reservation_id
    )
    # To these executors, the attribute `group` is one of their scheduler's own.
    for key, items in {**request.native, **({"group": (request.group,)} if request.group else {})}.items():
        if len(items) > 1:
            raise Unsupported(f"a list for the custom attribute {key} is not supported by the {executor} executor")
        attributes.set_custom_attribute(f"{executor}.{key}", items[0])
    if request.duration:
        attributes.duration = timedelta(seconds=request.duration)
    return JobSpec(
        executable=request.executable,
        arguments=list(request.arguments),
        directory=request.directory,
        name=request.name,
        inherit_environment=request.inherit_environment,
        environment=dict(request.environment) or None,
        stdin_path=request.stdin_path,
        stdout_path=request.stdout_path,
        stderr_path=request.stderr_path,
        pre_launch=request.pre_launch,
        post_launch=request.post_launch,
        launcher=request.launcher,
        attributes=attributes,
        resources=ResourceSpecV1(
            node_count=request.node_count,
            processes_per_node=request.processes_per_node,
            cpu_cores_per_process=request.cpu_cores_per_process,
            gpu_cores_per_process=request.gpu_cores_per_process or None,
            exclusive_node_use=request.exclusive_node_use,
            memory=request.memory,
        ),
    )


def _cause(error: BaseException) -> str:
    inner = getattr(error, "exception", None)
    return f"{getattr(error, 'message', None) or error}" + (f": {inner}" if inner else "")


class StockExecutor:
    def __init__(self, name: str) -> None:
        if name not in JobExecutor.get_executor_names():
            raise unknown("executor", name, JobExecutor.get_executor_names())
        logging.getLogger("psij").setLevel(logging.CRITICAL)  # its messages repeat our errors, with tracebacks
        self._name = name
        try:
            config = JobExecutor.get_instance(name).config
        except Exception as error:
            raise Unsupported(f"the {name} executor cannot be used here: {_cause(error)}") from None
        self._is_batch = isinstance(config, BatchSchedulerExecutorConfig)
        if isinstance(config, BatchSchedulerExecutorConfig):
            # Without keep_files, the first reader deletes the exit code, and the next one sees a success.
            config.keep_files, config.queue_polling_error_threshold = True, 0
            config.initial_queue_polling_delay, config.queue_polling_interval = 0, 1
        self._executor = JobExecutor.get_instance(name, config=config)

    def _record(self, native_id: str, job: Job, *, code_is_real: bool) -> Record:
        status = job.status
        if status.state == JobState.NEW or (status.message or "").startswith(("Failed to poll", "Error updating")):
            said = (status.message or "no answer").strip().rpartition("\n")[2]
            raise Unreachable(f"the {self._name} executor cannot tell the state of job {native_id}: {said}")
        state, code = _STATES.get(str(status.state), State.ACTIVE), status.exit_code if code_is_real else None
        if state in (State.COMPLETED, State.FAILED) and code is None:
            reason = "It has ended, or never existed: the executor has no exit code for it."
            return Record(native_id, State.UNKNOWN, str(status.state), reason)
        cause = {State.CANCELED: Cause.REMOVED, State.FAILED: Cause.EXIT}.get(state)
        code = None if state == State.CANCELED else code
        return Record(native_id, state, str(status.state), status.message, code, cause=cause)

    def submit(self, requests: Sequence[Request], *, wait: bool) -> list[Record]:
        jobs = [Job(_spec(request, self._name)) for request in requests]
        for job in jobs:
            try:
                self._executor.submit(job)
            except (InvalidJobException, SubmitException, OSError, ValueError) as cause:
                error: Error = (BadInput if isinstance(cause, InvalidJobException) else Refused)(_cause(cause))
                if jobs[0].native_id:
                    error.submitted = [job.native_id for job in jobs]
                raise error from None
        if not wait:
            return [Record(str(job.native_id), State.QUEUED) for job in jobs]
        for job in jobs:
            job.wait()
        return [self._record(str(job.native_id), job, code_is_real=True) for job in jobs]

    def list_ids(self) -> list[str]:
        try:
            return self._executor.list()
        except Exception as error:
            raise Unreachable(f"the {self._name} executor cannot list jobs: {_cause(error)}") from None

    def _attached(self, ids: Sequence[str]) -> dict[str, Job]:
        jobs = {native_id: Job() for native_id in ids}
        for native_id, job in list(jobs.items()):
            try:
                self._executor.attach(job, native_id)
            except NotImplementedError:
                raise Unsupported(f"looking at a job is not supported by the {self._name} executor") from None
            except Exception:  # each executor has its own way to say that there is no such job
                del jobs[native_id]
        for job in jobs.values():
            job.wait(timedelta(seconds=_PATIENCE), JobState.QUEUED)
        time.sleep(0.2 if jobs else 0)  # PSI/J passes through the earlier states on its way to the present one
        return jobs

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        # Only the batch executors keep exit codes; `local` makes up a 0 for a job that it did not start.
        return {i: self._record(i, job, code_is_real=self._is_batch) for i, job in self._attached(ids).items()}

    def delete(self, ids: Sequence[str]) -> list[Outcome]:
        jobs, outcomes = self._attached(ids), {}
        states = {i: self._record(i, job, code_is_real=self._is_batch).current_state for i, job in jobs.items()}
        for native_id, state in states.items():
            if state in State.FINAL:
                outcomes[native_id] = already_ended(native_id, state)
            elif state != State.UNKNOWN:
                try:
                    self._executor.cancel(jobs[native_id])
                except Exception as error:
                    outcomes[native_id] = Outcome(native_id, Effect.FAILED, _cause(error))
        # Some executors mark a job CANCELED without knowing, so look again.
        pending = [i for i, state in states.items() if i not in outcomes and state != State.UNKNOWN]
        outcomes.update((native_id, Outcome(native_id, Effect.DONE, "Removed.")) for native_id in pending)
        deadline = time.monotonic() + 15
        while pending and time.monotonic() < deadline:
            pending = [native_id for native_id, job in self._attached(pending).items() if not job.status.final]
        outcomes.update((i, Outcome(i, Effect.FAILED, "It was asked to stop, but is still there.")) for i in pending)
        return [outcomes.get(native_id) or Outcome(native_id, Effect.UNKNOWN, f"{UNKNOWN_ID}.") for native_id in ids]
