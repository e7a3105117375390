"""Turns submitit's submissions into PSI/J jobs."""

from __future__ import annotations

import os
import sys
import uuid
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psij
from submitit.core import core
from submitit.core.utils import DelayedSubmission, FailedSubmissionError, JobPaths

from submitit_psij.job import PsijJob, executor_for
from submitit_psij.node import FEWEST_SECONDS_TO_SIGNAL, RUN_AGAIN, Ticket

_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("scheduler", "mem_gb", "cpus_per_task")),
    **{"name": "submitit", "timeout_min": 5, "nodes": 1, "tasks_per_node": 1, "gpus_per_node": 0},
    "stderr_to_stdout": False,
}
#: For each scheduler: what has it run a job again after RUN_AGAIN.
_REQUEUEING: dict[str, dict[str, object]] = {
    "htcondor": {"htcondor.on_exit_remove": f"ExitCode =!= {RUN_AGAIN}"},
    "oar": {"rerunnable": True},
}
_START = 'cd -- "$0" && [ -x "$1" ] && exec "$@"; echo "submitit needs a shared disk, with $0 and $1." >&2; exit 1'
#: As submitit has them on Slurm.
_SECONDS_TO_CHECKPOINT, _MOST_TIMEOUTS = 90, 3


class PsijExecutor(core.Executor):
    job_class = PsijJob

    def __init__(self, folder: str | Path, **parameters: Any) -> None:
        super().__init__(folder, {**_DEFAULTS, "scheduler": os.environ.get("PSIJ_EXT_EXECUTOR")})
        self._internal_update_parameters(**parameters)

    @classmethod
    def affinity(cls) -> int:
        return 0  # only when it is asked for

    @classmethod
    def _valid_parameters(cls) -> set[str]:
        return set(_DEFAULTS)

    def _internal_update_parameters(self, **kwargs: Any) -> None:
        if others := sorted(kwargs.keys() - _DEFAULTS.keys()):
            raise ValueError(f"the cluster psij cannot honour {', '.join(others)}: it takes {', '.join(_DEFAULTS)}")
        self.parameters.update((name, value) for name, value in kwargs.items() if value is not None)

    @property
    def _seconds_to_signal(self) -> int:
        return max(int(self.parameters["timeout_min"] * 60) - _SECONDS_TO_CHECKPOINT, FEWEST_SECONDS_TO_SIGNAL)

    @property
    def _tasks(self) -> range:
        return range(self.parameters["nodes"] * self.parameters["tasks_per_node"])

    def _check(self, *, has_checkpoints: bool) -> None:
        given = self.parameters
        if given["scheduler"] not in _REQUEUEING:
            raise ValueError(f"psij_scheduler must be {' or '.join(_REQUEUEING)}, and is {given['scheduler']!r}")
        if given["gpus_per_node"] % given["tasks_per_node"]:
            raise ValueError("the cluster psij needs a gpus_per_node that is a multiple of tasks_per_node")
        if has_checkpoints and len(self._tasks) > 1:
            raise ValueError("the cluster psij cannot requeue a checkpoint with nodes or tasks_per_node above 1")

    def _job(self, ticket: Path, position: int, *, has_checkpoints: bool) -> psij.Job:
        given = self.parameters
        nodes, per_node = given["nodes"], given["tasks_per_node"]
        resources = psij.ResourceSpecV1(
            node_count=nodes,
            processes_per_node=per_node,
            cpu_cores_per_process=given["cpus_per_task"],
            gpu_cores_per_process=given["gpus_per_node"] // per_node,
            memory=int(given["mem_gb"] * nodes * 2**30) if given["mem_gb"] else None,
        )
        attributes = psij.JobAttributes(
            duration=timedelta(seconds=self._seconds_to_signal + _SECONDS_TO_CHECKPOINT),
            custom_attributes=_REQUEUEING[given["scheduler"]] if has_checkpoints else None,
        )
        # Where HTCondor transfers files, it would take Python along and start the job in a scratch directory.
        start = ["-c", _START, os.getcwd(), sys.executable, "-u", "-m", "submitit_psij"]
        launcher = "multiple" if len(self._tasks) > 1 else "single"
        spec = psij.JobSpec(
            "/bin/sh",
            [*start, *map(str, (ticket, position, nodes, per_node))],
            name=given["name"],
            resources=resources,
            attributes=attributes,
            launcher=launcher,
        )
        return psij.Job(spec)

    def _internal_process_submissions(self, delayed_submissions: list[DelayedSubmission]) -> list[core.Job[Any]]:
        checkpoints = [hasattr(one.function, "checkpoint") for one in delayed_submissions]
        self._check(has_checkpoints=any(checkpoints))
        home = JobPaths.get_first_id_independent_folder(self.folder) / ".psij"
        home.mkdir(parents=True, exist_ok=True)
        ticket = home / f"{uuid.uuid4().hex}.json"
        jobs = [self._job(ticket, position, has_checkpoints=has) for position, has in enumerate(checkpoints)]
        executor = executor_for(self.parameters["scheduler"])
        with TemporaryDirectory(dir=home) as drafts:
            pickles = [Path(drafts, str(position)) for position in range(len(jobs))]
            for delayed, path in zip(delayed_submissions, pickles):
                delayed.set_timeout(self.parameters["timeout_min"], _MOST_TIMEOUTS)
                delayed.dump(path)
            try:
                executor.submit_many(jobs)
                return self._hand_over(jobs, pickles, ticket)
            except BaseException as error:
                with suppress(psij.SubmitException):  # with no ticket, they cannot run the function anyway
                    executor.cancel_many(job for job in jobs if job.native_id)
                if isinstance(error, (psij.SubmitException, psij.InvalidJobException)):
                    raise FailedSubmissionError(str(error)) from error
                raise

    def _hand_over(self, jobs: list[psij.Job], pickles: list[Path], ticket: Path) -> list[core.Job[Any]]:
        """Puts each function where submitit looks for it, which depends on the job's id, and lets the jobs begin."""
        first = str(jobs[0].native_id).replace("_", "-")  # to submitit, that sign starts an array's index
        ids = [f"{first}_{position}" for position in range(len(jobs))] if len(jobs) > 1 else [first]
        for job_id, pickle in zip(ids, pickles):
            for paths in (JobPaths(self.folder, job_id, task) for task in self._tasks):
                for old in (paths.result_pickle, paths.stdout, paths.stderr):
                    with suppress(FileNotFoundError):  # another pool's job may have had this id
                        old.rename(f"{old}.{ticket.stem}")
            JobPaths(self.folder, job_id).move_temporary_file(pickle, "submitted_pickle")
        Ticket(str(self.folder), ids, self._seconds_to_signal, self.parameters["stderr_to_stdout"]).write(ticket)
        scheduler = self.parameters["scheduler"]
        return [PsijJob(self.folder, job_id, self._tasks, scheduler, job) for job_id, job in zip(ids, jobs)]
