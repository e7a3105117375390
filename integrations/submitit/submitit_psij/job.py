"""A submitit job whose state comes from one of psij-ext's executors."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, Union, cast

import psij
from submitit.core import core
from submitit.core.utils import UncompletedJobError

from psij_ext import HTCondorExecutor, OARExecutor

R = TypeVar("R")
SchedulerExecutor = Union[HTCondorExecutor, OARExecutor]

#: submitit's programs know Slurm's words.
_STATES = {"NEW": "UNKNOWN", "QUEUED": "PENDING", "ACTIVE": "RUNNING", "CANCELED": "CANCELLED"}
_FAILURES = {"time": "TIMEOUT", "memory": "OUT_OF_MEMORY", "node": "NODE_FAIL"}


@cache
def executor_for(scheduler: str) -> SchedulerExecutor:
    return cast(SchedulerExecutor, psij.JobExecutor.get_instance(scheduler))


class _Watcher(core.InfoWatcher):
    """Of one job. It asks nothing, since psij-ext follows all jobs together."""

    def __init__(self, job: psij.Job) -> None:
        super().__init__()
        self.job = job

    def get_state(self, job_id: str, mode: str = "standard") -> str:
        state = str(self.job.status.state)
        cause = getattr(getattr(self.job, "current_info", None), "cause", "")
        return _FAILURES.get(cause, state) if state == "FAILED" else _STATES.get(state, state)

    def get_info(self, job_id: str, mode: str = "standard") -> dict[str, str]:
        return {"JobID": job_id, "State": self.get_state(job_id), "Reason": self.job.status.message or ""}


class PsijJob(core.Job[R]):
    watcher: _Watcher

    def __init__(self, folder: Path, job_id: str, tasks: Sequence[int], scheduler: str, job: psij.Job) -> None:
        self.watcher, self._scheduler = _Watcher(job), scheduler
        #: The scheduler's own id.
        self.native_id = str(job.native_id)
        super().__init__(folder, job_id, tasks[:1])
        if len(tasks) > 1:
            self._tasks = tuple(tasks)
            self._sub_jobs = [PsijJob(folder, job_id, [task], scheduler, job) for task in tasks]

    def cancel(self, check: bool = True) -> None:
        with suppress(*() if check else (psij.SubmitException,)):
            executor_for(self._scheduler).cancel(self.watcher.job)

    def _get_outcome_and_result(self) -> tuple[str, Any]:
        try:
            return super()._get_outcome_and_result()
        except UncompletedJobError as error:
            words = [str(error), self.watcher.job.status.message]
            with suppress(psij.SubmitException):  # what was said before submitit's own log was open
                words.append(executor_for(self._scheduler).logs(self.watcher.job, tail=10)["stderr"])
            raise UncompletedJobError("\n".join(filter(None, words))) from None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "watcher"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.watcher = _Watcher(executor_for(state["_scheduler"]).job(state["native_id"]))
        super().__setstate__(state)
