"""Snakemake's executor interface, over a psij-ext executor."""

import os
import secrets
import shlex
import time
from collections.abc import AsyncIterator
from pathlib import Path

from psij import Job, JobSpec, JobState
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.jobs import JobExecutorInterface

import psij_ext
from snakemake_executor_plugin_psij.failures import failure_message
from snakemake_executor_plugin_psij.forwarding import WarningForwarder
from snakemake_executor_plugin_psij.long_waits import LongWaits
from snakemake_executor_plugin_psij.resources import job_attributes, resource_spec
from snakemake_executor_plugin_psij.settings import ExecutorSettings
from snakemake_executor_plugin_psij.submitter import Submitter

#: A check only reads memory. The pause lets jobs that end together free their successors together.
_SECONDS_BETWEEN_CHECKS = 1
#: Linux passes no argument of 128 KiB, and a character may take four bytes.
_LONGEST_ARGUMENT = 30_000


def bash_command(text: str) -> list[str]:
    """The command of a large group names each of its jobs, so it goes in pieces."""
    if len(text) <= _LONGEST_ARGUMENT:
        return ["/bin/bash", "-c", text]
    pieces = [text[start : start + _LONGEST_ARGUMENT] for start in range(0, len(text), _LONGEST_ARGUMENT)]
    return ["/bin/bash", "-c", 'eval "$(printf %s "$@")"', "bash", *pieces]


def _open_executor(settings: ExecutorSettings) -> psij_ext.HTCondorExecutor | psij_ext.OARExecutor:
    scheduler = (settings.scheduler or os.environ.get("PSIJ_EXT_EXECUTOR", "")).lower()
    try:
        if scheduler == "htcondor":
            return psij_ext.HTCondorExecutor(config=psij_ext.HTCondorConfig(config_file=settings.config))
        if scheduler == "oar":
            return psij_ext.OARExecutor(config=psij_ext.OARConfig(config_file=settings.config))
    except ValueError as error:
        raise WorkflowError(f"The settings of psij-ext are wrong: {error}") from None
    mistake = f"There is no scheduler {scheduler!r}. " if scheduler else ""
    raise WorkflowError(f"{mistake}Give --psij-scheduler htcondor or --psij-scheduler oar.")


class Executor(RemoteExecutor):
    def __post_init__(self) -> None:
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("The psij executor does not support --immediate-submit. Leave that flag out.")
        executor = _open_executor(self.executor_settings)
        self._scheduler = executor.name
        self._submitter = Submitter(executor, self._warn)
        self._long_waits = LongWaits(executor, self.logger.info)
        self._forwarder = WarningForwarder(self._warn)
        self._forwarder.start()
        self._group = f"snakemake-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        self._logs = Path(".snakemake/psij_logs", self._group).absolute()
        self.logger.info(f"To list this run's jobs: {self._command('ls')}")

    def _warn(self, message: str) -> None:
        # The plugin interface promises no level between info and error.
        self.logger.info(f"Warning: {message}")

    def _command(self, verb: str) -> str:
        config = self.executor_settings.config
        words = ["psij-ext", verb, "--executor", self._scheduler, "--group", self._group]
        return shlex.join([*words, "--config", config] if config else words)

    def get_job_exec_prefix(self, job: JobExecutorInterface) -> str:
        if self.workflow.storage_settings.assume_common_workdir:
            # With HTCondor's file transfer, a job starts in a scratch directory.
            return f"cd {shlex.quote(str(self.workflow.workdir_init))}"
        # The job unpacks the workflow's sources, which must not land on the originals.
        return """scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT && cd "$scratch\""""

    def _log_of(self, job: JobExecutorInterface) -> Path:
        return self._logs / f"{'group' if job.is_group() else job.name}.{job.jobid}.{job.attempt}.log"

    def _command_of(self, job: JobExecutorInterface) -> list[str]:
        if self.is_default_jobscript:
            return bash_command(self.format_job_exec(job))
        script = self.get_jobscript(job)
        self.write_jobscript(job, script)
        return [script]

    def _spec_of(self, job: JobExecutorInterface) -> JobSpec:
        executable, *arguments = self._command_of(job)
        return JobSpec(
            executable,
            arguments,
            name=self.get_jobname(job),
            environment={name: psij_ext.literal(value) for name, value in self.envvars().items()},
            stdout_path=self._log_of(job),
            stderr_path=self._log_of(job),
            resources=resource_spec(job.threads, job.resources, self._scheduler),
            attributes=job_attributes(job.resources, self._scheduler, self._group),
        )

    def run_job(self, job: JobExecutorInterface) -> None:
        self.run_jobs([job])

    def run_jobs(self, jobs: list[JobExecutorInterface]) -> None:
        self._logs.mkdir(parents=True, exist_ok=True)
        ready = {}
        for job in jobs:
            self.run_job_pre(job)
            try:
                ready[Job(self._spec_of(job))] = job
            except ValueError as error:
                self._report_refusal(job, str(error))
        refused = self._submitter.submit(list(ready)) if ready else {}
        for psij_job, job in ready.items():
            if psij_job in refused:
                self._report_refusal(job, refused[psij_job])
            else:
                self.report_job_submission(SubmittedJobInfo(job, psij_job.native_id, {"psij_job": psij_job}))

    def _report_refusal(self, job: JobExecutorInterface, reason: str) -> None:
        self._report_failure(SubmittedJobInfo(job), f"The job was not submitted: {reason}", [])

    def _report_failure(self, info: SubmittedJobInfo, message: str, logs: list[str]) -> None:
        if info.job.is_group():
            # Snakemake drops the message and the logs of a group.
            self.logger.error("\n".join([f"Group job {info.job.name}: {message}", *logs]))
        self.report_job_error(info, msg=f"{message}\n    ", aux_logs=logs)

    async def check_active_jobs(  # type: ignore[override]  # the interface calls this generator a coroutine
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        """psij-ext follows all the jobs on one thread, and changes no state while the scheduler is down."""
        self.next_seconds_between_status_checks = _SECONDS_BETWEEN_CHECKS
        for info in active_jobs:
            assert info.aux
            psij_job = info.aux["psij_job"]
            if not psij_job.status.final:
                self._long_waits.look_at(psij_job, info.job.name)
                yield info
            elif psij_job.status.state == JobState.COMPLETED:
                self.report_job_success(info)
            else:
                log = self._log_of(info.job)
                self._report_failure(info, failure_message(psij_job, log), [str(log)])

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """Snakemake's list is not used: it lacks the jobs that are being checked or submitted just now."""
        if not self._submitter.cancel_all():
            self.logger.error(f"Some jobs may still run. To remove them: {self._command('delete')}")

    def shutdown(self) -> None:
        super().shutdown()  # type: ignore[no-untyped-call]
        self._forwarder.stop()
