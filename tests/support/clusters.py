"""A live HTCondor pool as the contract tests need it, driven with its own commands alone; and a login host."""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

from support import TESTBED, children_of, eventually, process_file


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Sshd:
    def __init__(self, folder, *options):
        self.folder, self._options = folder, options
        self.port = free_port()
        self.url = f"ssh://127.0.0.1:{self.port}"
        self.ssh = ["/usr/bin/ssh", "-F", f"{folder}/ssh_config"]
        self.start()

    def start(self):
        subprocess.run([TESTBED / "login-sshd", "up", self.folder, str(self.port), *self._options], check=True)
        eventually((self.folder / "pid").exists, pause=0.05)

    def drop_connections(self):
        self.signal_connections(signal.SIGKILL)

    def signal_connections(self, number):
        """The sessions of this sshd, which we started."""
        for session in children_of(int((self.folder / "pid").read_text())):
            with suppress(OSError):  # it may be leaving by itself
                for pid in (*children_of(session), session):
                    os.kill(pid, number)

    def stop(self):
        if (self.folder / "pid").exists():
            listener = int((self.folder / "pid").read_text())
            os.kill(listener, signal.SIGSTOP)  # or a client would be back in before it is down
            self.drop_connections()
            os.kill(listener, signal.SIGKILL)
            (self.folder / "pid").unlink()


class HTCondorPool:
    name = "htcondor"
    #: Tests that cannot run at this site, by name, each with the reason.
    left_out = {}
    variable = "TESTBED_HTCONDOR"
    #: What this site's ids end in.
    suffix = ""
    #: What a bare job needs here.
    usual_commands = "should_transfer_files = NO"
    submit_tool, query_tool, delete_tool = "condor_submit", "condor_q", "condor_rm"
    unknown_id, id_option = "999999.0", ""
    totals = {"total_nodes": 1, "total_processors": 16, "total_gpus": 4}
    outages = ("killed", "frozen")
    #: A minute, when all is quiet.
    quiet_queries = 2
    campaign = 1000
    #: Two sets of custom attributes that cannot share a batch.
    harmless_options = ({}, {"rank": "1"})
    traces_of_native_options = ('"RequestDisk": 1024', '"JobPrio": -5', '"Portal": 1')
    default_intervals = """
        NEGOTIATOR_INTERVAL = 60
        NEGOTIATOR_CYCLE_DELAY = 20
        NEGOTIATOR_MIN_INTERVAL = 5
        SCHEDD_INTERVAL = 300
        SCHEDD_MIN_INTERVAL = 5
        PERIODIC_EXPR_INTERVAL = 60
        UPDATE_INTERVAL = 300
    """

    def __init__(self, folder, extra_config=""):
        self.folder, prefix = folder, os.environ["TESTBED_HTCONDOR"]
        folder.mkdir(exist_ok=True)
        (folder / "condor_config.local").write_text(extra_config)
        self.bin = f"{prefix}/usr/bin"
        self.environment = {"CONDOR_CONFIG": str(folder / "condor_config")}
        self.start()

    def _control(self, verb):
        with open(self.folder / "start.log", "a") as log:
            environment = {**os.environ, "PREFIX": os.environ["TESTBED_HTCONDOR"]}
            command = [TESTBED / "htcondor-pool", verb, self.folder]
            subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True)

    def start(self):
        self._control("up")

    def stop(self):
        self._control("down")

    def settings(self):
        return {"bin": self.bin, "environment": self.environment}

    def run(self, tool, *arguments, stdin=None, check=True):
        environment = {**os.environ, **self.environment}
        command = [f"{self.bin}/{tool}", *arguments]
        options = {"capture_output": True, "text": True, "errors": "surrogateescape"}
        return subprocess.run(command, input=stdin, env=environment, check=check, **options).stdout

    def submit_natively(self, folder, script, *, hold=False, name="foreign", extra="", count=1):
        (folder / f"{name}.sh").write_text(script)
        description = (
            f"executable = /bin/bash\narguments = {name}.sh\ninitialdir = {folder}\ntransfer_executable = false\n"
            f"{self.usual_commands.format(name=name)}\n"
            f"output = {name}.out\nbatch_name = {name}\nhold = {hold}\n{extra}\n"
        )
        return self.run("condor_submit", "-terse", "-", stdin=f"{description}queue {count}\n").split()[0] + self.suffix

    def remove_natively(self, native_id):
        self.run("condor_rm", native_id.removesuffix(self.suffix))

    def raw(self, native_id):
        job = native_id.removesuffix(self.suffix)
        found = self.run("condor_q", "-json", job) or self.run("condor_history", "-json", job, "-match", "1")
        return json.loads(found)[0]

    def _ids(self, folder, tools):
        constraint = f'regexp("^{folder}/", Iwd) || regexp("^{folder}/", PsijBatch ?: "")'
        constraint = f"PsijWatcher =?= undefined && ({constraint})"
        found = [self.run(tool, "-constraint", constraint, "-af", 'strcat(ClusterId, ".", ProcId)') for tool in tools]
        jobs = sorted(set(" ".join(found).split()), key=lambda job: [int(part) for part in job.split(".")])
        return [job + self.suffix for job in jobs]

    def jobs_from(self, folder):
        """Every job but watchers that was ever submitted from this test's folder."""
        return self._ids(folder, ("condor_q", "condor_history"))

    def unfinished_from(self, folder):
        return self._ids(folder, ("condor_q",))

    def watcher_jobs(self):
        return self.run(
            "condor_q", "-constraint", "PsijWatcher && ProcId == 0 && JobStatus != 3", "-af", "ClusterId"
        ).split()

    def admit(self, folder):
        """Prepares a test's folder."""

    def clear(self, folder):
        self.run("condor_rm", "-all", check=False)

    def wait_until_idle(self):
        """A claim can outlast its job by a long lease, as when the schedd was killed. A restart ends it."""
        if self.run("condor_status", "-constraint", "DynamicSlot", "-af", "Name"):
            self.stop()
            self.start()

    def lose_last_job(self, native_id):
        """With the whole spool. The next job gets its id."""
        self.stop()
        shutil.rmtree(self.folder / "spool")
        with open(self.folder / "condor_config.local", "a") as config:
            config.write(f"\nSCHEDD_CLUSTER_INITIAL_VALUE = {native_id.partition('.')[0]}\n")
        self.start()

    def first_submissions_from(self, folder):
        return self.jobs_from(folder)

    def gave_up_on(self, native_id):
        return self.raw(native_id)["JobStatus"] != 4

    def busy(self):
        return self.outage("frozen")

    def revive_nodes(self):
        """HTCondor takes none out of service."""

    def daemon(self, name):
        master = int((self.folder / "run/master.pid").read_text())
        (pid,) = [pid for pid in children_of(master) if name in process_file(pid, "cmdline")]
        return pid

    @contextmanager
    def outage(self, kind):
        """The master is frozen too, or it would restart the schedd."""
        master, schedd = int((self.folder / "run/master.pid").read_text()), self.daemon("condor_schedd")
        os.kill(master, signal.SIGSTOP)
        os.kill(schedd, signal.SIGKILL if kind == "killed" else signal.SIGSTOP)
        try:
            yield
        finally:
            if kind == "frozen":
                os.kill(schedd, signal.SIGCONT)
            os.kill(master, signal.SIGCONT)
            eventually(lambda: self.run("condor_q", check=False))
