"""The live OAR clusters as the contract tests need them, driven with their own commands alone."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

from support import eventually


class OarCluster:
    name = "oar"
    #: The variable that tells where this cluster is.
    variable = "TESTBED_OAR"
    #: Tests that cannot run at this site, by name, each with the reason.
    left_out = {}
    submit_tool, query_tool, delete_tool = "oarsub", "oarstat", "oardel"
    unknown_id, id_option = "99999999", "-j"
    totals = {"total_nodes": 2, "total_processors": 16, "total_gpus": 4}
    outages = ("database", "server")
    quiet_queries = 12
    campaign = 100
    harmless_options = ({}, {"property": "core>0"})
    traces_of_native_options = ('"queue": "besteffort"', "--checkpoint=1", "core>0")
    bin = "/usr/bin"
    environment = {}

    def __init__(self, sshd):
        self._sshd = sshd

    def settings(self):
        return {"remote_shell": " ".join(self._sshd.ssh)}

    def run(self, tool, *arguments, check=True):
        options = {"capture_output": True, "text": True, "errors": "replace"}
        return subprocess.run([tool, *arguments], check=check, **options).stdout

    def submit_natively(self, folder, script, *, hold=False, name="foreign", extra=""):
        (folder / f"{name}.sh").write_text(script)
        options = ["-d", str(folder), "-O", f"{name}.out", "-n", name, *(["--hold"] if hold else []), *extra.split()]
        return re.search(r"OAR_JOB_ID=(\d+)", self.run("oarsub", *options, f"bash {folder}/{name}.sh"))[1]

    def remove_natively(self, native_id):
        self.run("oardel", native_id)

    def raw(self, native_id):
        return json.loads(self.run("oarstat", "-f", "-J", "-j", native_id))[native_id]

    def jobs_from(self, folder, also="true"):
        found = self.run("oarstat", "-J", "--sql", f"command LIKE '%{folder}/%' AND {also}")
        return sorted(json.loads(found or "{}"), key=int)

    def unfinished_from(self, folder):
        return self.jobs_from(folder, "state NOT IN ('Terminated', 'Error')")

    def clear(self, folder):
        self.run("oardel", "--sql", f"command LIKE '%{folder}/%' AND state NOT IN ('Terminated', 'Error')", check=False)

    def lose_last_job(self, native_id):
        self.fault("forget-last-job")

    def first_submissions_from(self, folder):
        """Without the copies that OAR itself makes after a failed launch."""
        return self.jobs_from(folder, "resubmit_job_id = 0")

    def gave_up_on(self, native_id):
        return self.raw(native_id)["state"] != "Terminated"

    def revive_nodes(self):
        """OAR suspects the node of a job whose end it has missed."""
        self.fault("all-nodes-alive")

    def fault(self, name):
        """Asks the root process of `oar-cluster serve`."""
        pipes = Path(os.environ["TESTBED_OAR"])
        (pipes / "request").write_text(f"{name}\n")
        with open(pipes / "reply") as reply:
            assert reply.readline() == "ok\n", (pipes / "output").read_text()
        return (pipes / "output").read_text(errors="replace")

    def wait_until_idle(self):
        eventually(lambda: '"jobs"' not in self.run("oarnodes", "-J"))

    @contextmanager
    def busy(self):
        """As in a long scheduling pass: the server takes requests, and acts on none."""
        self.fault("server-freeze")
        try:
            yield
        finally:
            self.fault("server-thaw")

    @contextmanager
    def outage(self, kind):
        self.fault(f"{kind}-stop")
        try:
            yield
        finally:
            self.fault(f"{kind}-start")
            eventually(lambda: self.run("oarnodes", "-l", check=False))


SITES = {"oar": OarCluster}
