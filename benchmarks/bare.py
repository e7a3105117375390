"""The baselines: each scheduler's own commands, with nothing of ours."""

import re
import subprocess

from support import eventually


def run(*command, stdin=None):
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout


class Bare:
    def __init__(self, cluster):
        self.cluster = cluster

    def submit_held(self, folder, count):
        command, text = self.held_submit(folder, count)
        return run(*command, stdin=text)


class BareHTCondor(Bare):
    many, delete_tool = 10_000, "condor_rm"
    listing = ("condor_q", "-json")

    def held_submit(self, folder, count):
        """The command, and its input."""
        description = f"executable = /bin/true\ninitialdir = {folder}\nhold = true\nqueue {count}\n"
        return ["condor_submit", "-terse", "-"], description

    def run_trivial(self, folder, count):
        run("condor_submit", "-", stdin=f"executable = /bin/true\nlog = {folder}/trivial.log\nqueue {count}\n")
        run("condor_wait", f"{folder}/trivial.log")

    def ids(self, printed):
        cluster, last = re.fullmatch(r"(\d+)\.0 - \d+\.(\d+)\n", printed).groups()
        return [f"{cluster}.{proc}" for proc in range(int(last) + 1)]

    def one_record(self, native_id):
        return ["condor_q", "-json", native_id]

    def run_to_end(self, folder, script):
        log = folder / "bare.log"
        native_id = self.cluster.submit_natively(folder, script, extra=f"log = {log}")
        run("condor_wait", log, native_id)

    def empty(self, folder):
        self.cluster.clear(folder)
        self.cluster.run("condor_rm", "-forcex", "-constraint", "LeaveJobInQueue", check=False)  # Parsl's jobs
        eventually(lambda: not run("condor_q", "-af", "ProcId"), 600, 1)

    def forget(self, folder):
        """The history stays, as it is rotated and goes with the pool."""
        self.empty(folder)


class BareOar(Bare):
    many, delete_tool = 2000, "oardel"
    listing = ("oarstat", "-f", "-J")

    def held_submit(self, folder, count):
        return ["oarsub", "--hold", *(["--array", str(count)] if count > 1 else []), f"{folder}/true"], None

    def run_trivial(self, folder, count):
        run("oarsub", "--array", str(count), "-l", "core=1,walltime=0:5", f"/bin/true {folder}/")
        eventually(lambda: not self.cluster.unfinished_from(folder), 3000, 2)

    def ids(self, printed):
        return re.findall(r"OAR_JOB_ID=(\d+)", printed)

    def one_record(self, native_id):
        return ["oarstat", "-f", "-J", "-j", native_id]

    def run_to_end(self, folder, script):
        native_id = self.cluster.submit_natively(folder, script)
        while "Terminated" not in run("oarstat", "-s", "-j", native_id):
            pass

    def empty(self, folder):
        self.cluster.clear(folder)
        dask_jobs = f"launching_directory = '{folder}' AND command LIKE '%dask_worker%' AND state = 'Hold'"
        self.cluster.run("oardel", "--sql", dask_jobs, check=False)
        eventually(lambda: not run("oarstat"), 900, 1)

    def forget(self, folder):
        """Ended jobs would slow down the next row, and the tests."""
        self.empty(folder)
        self.cluster.fault("forget-all-jobs")
