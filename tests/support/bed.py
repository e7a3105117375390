"""One test's view of a live scheduler: its own folder, settings and work directory."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime, timedelta

from psij import Job, JobAttributes, JobExecutor, JobSpec, ResourceSpecV1

from support import eventually, processes_with, write_program
from support.cli import command_line, run_script

PATIENCE = timedelta(seconds=150)


def lasting(record):
    """Without the one field that changes after the end: OAR clears scheduled_start at its next pass."""
    return {**record, "native": {**record["native"], "scheduled_start": None}}


class Bed:
    def __init__(self, cluster, folder):
        self.cluster, self.name, self.folder = cluster, cluster.name, folder
        self.shares_disk = getattr(cluster, "shares_disk", True)
        self.began = (datetime.now() - timedelta(seconds=1)).isoformat()
        self.ini, self.work = folder / "settings.ini", folder / "work"
        self._settings = {**cluster.settings(), "work_directory": self.work}
        self.configure()

    def configure(self, **settings):
        """Writes the INI file that both the executors and the scripts read."""
        self._settings.update(settings)
        lines = [f"{k} = {json.dumps(v) if isinstance(v, dict) else v}\n" for k, v in self._settings.items()]
        self.ini.write_text(f"[{self.name}]\n" + "".join(lines))

    def give_every_job(self, **custom):
        """On top of what the site demands."""
        self.configure(additional_attributes={**self.cluster.settings().get("additional_attributes", {}), **custom})

    def replace_tool(self, tool, script):
        """Puts bash in front of a tool; in it, `real` runs the real one and $here is the test's folder."""
        text = f'#!/bin/bash\nreal() {{ {self.cluster.bin}/{tool} "$@"; }}\nhere={self.folder}\n{script}\n'
        program = write_program(self.folder / f"{tool}.wrapper", text)
        self.configure(bin_overrides={**self._settings.get("bin_overrides", {}), tool: str(program)})

    def record_calls(self, tool):
        """A function that gives the arguments of each call so far."""
        log = self.folder / f"{tool}.calls"
        log.touch()
        self.replace_tool(tool, f'echo "$*" >>{log}; real "$@"')
        return lambda: log.read_text().splitlines()

    def executor(self, **options):
        return JobExecutor.get_instance(self.name, **options)

    def job(self, script=None, *, custom=None, resources=None, attributes=None, **fields):
        if script is not None:
            fields = {"executable": "/bin/bash", "arguments": ["-c", script], **fields}
        custom = {f"{self.name}.{key}": value for key, value in (custom or {}).items()}
        job_attributes = JobAttributes(custom_attributes=custom, **(attributes or {}))
        return Job(JobSpec(resources=resources and ResourceSpecV1(**resources), attributes=job_attributes, **fields))

    def start(self, script=None, **fields):
        job = self.job(script, **fields)
        self.executor().submit(job)
        return job

    def finish(self, job):
        status = job.wait(PATIENCE)
        assert status, f"job {job.native_id} is still {job.status}"
        return status

    def ends(self, *jobs):
        return [(str(status.state), status.exit_code) for status in map(self.finish, jobs)]

    def output(self, job):
        """Of a job that must complete."""
        status = self.finish(job)
        assert str(status.state) == "COMPLETED", (status, self.logs(job.native_id))
        with open(job.current_info.stdout_path, "rb") as file:
            return file.read().decode(errors="surrogateescape")

    def cli(self, verb, *arguments, **options):
        return run_script(verb, "--executor", self.name, *arguments, **options)

    def spawn(self, verb, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command_line(verb, "--executor", self.name, *arguments), **{**pipes, **options})

    def spec(self, script="true", **custom):
        return {"script": script, "attributes": {"custom_attributes": custom}}

    def submit(self, script="true", *options, **custom):
        """Through the script; returns the first id."""
        return self.cli("submit", *options, stdin=self.spec(script, **custom)).json[0]["native_id"]

    def info(self, native_id, *arguments, **options):
        (record,) = self.cli("get_info", "--id", native_id, *arguments, **options).json
        return record

    def logs(self, native_id):
        return self.cli("logs", "--id", native_id).json

    def until(self, native_id, state):
        return eventually(lambda: (record := self.info(native_id))["current_state"] == state and record, pause=0.7)

    def wait(self, *ids):
        return self.cli("wait", "--id", ",".join(ids), "--timeout", "150", code=None).json

    def watcher_processes(self):
        """The ids of those that serve this test's work directory. HTCondor runs them from its spool."""
        place = self.cluster.folder if self.name == "htcondor" else self.folder
        return sorted({*processes_with(f"{place}/")} & {*processes_with("watcher.sh")})

    def kill_watcher(self, *, only_python=False):
        """A shell beside it would start it again."""
        found = set(self.watcher_processes())
        self._signal(found & set(processes_with("runpy")) if only_python else found, signal.SIGKILL)

    @contextmanager
    def watcher_frozen(self):
        self._signal(pids := self.watcher_processes(), signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(pids, signal.SIGCONT)

    def watcher_stalled(self):
        """On HTCondor it is held, and left so. On OAR it is frozen meanwhile."""
        if self.name == "oar":
            return self.watcher_frozen()
        with suppress(subprocess.TimeoutExpired):  # the schedd may be frozen
            hold = [f"{self.cluster.bin}/condor_hold", "-constraint", "PsijWatcher"]
            subprocess.run(hold, env=self.cluster.environment, capture_output=True, timeout=10)
        return nullcontext()

    def _signal(self, pids, number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    @contextmanager
    def work_directory_away(self):
        """As a disk that is not mounted: nothing is there, and nothing can be made there."""
        self.work.rename(away := self.folder / "away")
        self.work.symlink_to("nowhere")
        try:
            yield
        finally:
            self.work.unlink()
            away.rename(self.work)

    @contextmanager
    def read_only(self, folder):
        subprocess.run(["chmod", "-R", "u-w", folder], check=False)  # a draft may go meanwhile
        try:
            yield
        finally:
            subprocess.run(["chmod", "-R", "u+w", folder], check=False)

    def reason_with(self, native_id, words):
        return eventually(lambda: words in (reason := self.info(native_id)["reason"] or "") and reason, pause=2)

    def barrier(self, name="go"):
        """Bash that waits until the returned path is touched; it says that it got there in NAME.reached."""
        path = self.folder / name
        return f"touch {path}.reached; until [ -e {path} ]; do sleep 0.2; done", path

    def reached(self, name="go"):
        eventually((self.folder / f"{name}.reached").exists, pause=0.1)
