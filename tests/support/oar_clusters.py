"""The live OAR clusters as the contract tests need them, driven with their own commands alone."""

import json
import os
import pwd
import re
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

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
    is_oar_3 = False
    environment = {}

    def __init__(self, sshd):
        self._sshd = sshd

    def settings(self):
        return {"remote_shell": " ".join(self._sshd.ssh)}

    def run(self, tool, *arguments, check=True):
        options = {"capture_output": True, "text": True, "errors": "replace"}
        return subprocess.run([f"{self.bin}/{tool}", *arguments], check=check, **options).stdout

    def submit_natively(self, folder, script, *, hold=False, name="foreign", extra=""):
        (folder / f"{name}.sh").write_text(script)
        options = [
            "-d",
            str(folder),
            "-O",
            f"{name}.out",
            "--name",
            name,
            *(["--hold"] if hold else []),
            *extra.split(),
        ]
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
        """Without the copies that OAR itself makes after a failed launch, and what an oarsub left half written."""
        whole = "SELECT job_id FROM job_state_logs WHERE job_state IN ('Hold', 'Waiting', 'Running')"
        return self.jobs_from(folder, f"resubmit_job_id = 0 AND jobs.job_id IN ({whole})")

    def gave_up_on(self, native_id):
        return self.raw(native_id)["state"] != "Terminated"

    def revive_nodes(self):
        """OAR suspects the node of a job whose end it has missed."""
        self.fault("all-nodes-alive")

    def fault(self, name):
        """Asks the root process that serves the faults of testbed/oar-common.sh."""
        pipes = Path(os.environ[self.variable])
        (pipes / "request").write_text(f"{name}\n")
        with open(pipes / "reply") as reply:
            assert reply.readline() == "ok\n", (pipes / "output").read_text()
        return (pipes / "output").read_text(errors="replace")

    def run_where_root_is_squashed(self, script):
        """Runs bash as this user. No program that it starts can read the user's private files by becoming root."""
        (Path(os.environ[self.variable]) / "script").write_text(script)
        return self.fault("run-with-root-squashed")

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


class Oar26Cluster(OarCluster):
    """Its jobs reach their other nodes with the real oarsh."""

    variable = "TESTBED_OAR26"
    bin = "/usr/lib/o26/bin"

    def settings(self):
        return {"bin": self.bin}


@cache
def _is_version_2(folder):
    printed = subprocess.run([f"{folder}/oarstat", "-V"], capture_output=True, text=True, check=True).stdout
    return bool(re.search(r"version ?: 2\.", printed))


#: Most of them only to keep a job waiting.
_USE_START_TIME = (
    "test_start_time",
    "test_a_member_that_is_held_in_its_turn_gives_it_up",
    "test_a_repeat_leaves_the_users_hold",
    "test_a_users_hold_lasts",
    "test_cancel_many",
    "test_delete_by_owner_and_state_shows_progress_on_a_terminal",
    "test_each_job_of_a_mix_keeps_its_own_request",
    "test_explain_gives_the_start_that_oar_predicts",
    "test_hold_release_and_delete",
    "test_it_shows_a_job_from_elsewhere_that_came_and_went_between_two_looks",
    "test_reason_says_why_a_job_waits",
    "test_selectors_intersect",
)


class OthersOarCluster(OarCluster):
    """One that somebody else started, of any version. The tests have only its commands, as an ordinary user."""

    variable = "TESTBED_OAR_BIN"
    bin = os.environ.get(variable)
    is_oar_3 = bool(bin) and not _is_version_2(bin)
    left_out = dict.fromkeys(_USE_START_TIME, "OAR 3 has no start_time") if is_oar_3 else {}
    _NO_ROOT = "it needs root on OAR's server, and TESTBED_OAR_BIN gives only the commands"

    def settings(self):
        return {"bin": self.bin}

    def fault(self, name):
        pytest.skip(self._NO_ROOT)

    def run_where_root_is_squashed(self, script):
        pytest.skip(self._NO_ROOT)

    def raw(self, native_id):
        found = super().raw(native_id)
        return {"queue": found.get("queue_name"), **found}

    def _own_jobs(self, *options):
        found = self.run("oarstat", "-f", "-J", "-u", pwd.getpwuid(os.getuid()).pw_name, *options)
        return json.loads(found or "{}")

    def jobs_from(self, folder, also="true"):
        if not self.is_oar_3:
            return super().jobs_from(folder, also)
        # OAR 3 gives ended jobs only within a span of time.
        sql = f"command LIKE '%{folder}/%' AND {also}"
        return sorted(self._own_jobs("-g", "2000-01-01 00:00:00, 2037-12-31 00:00:00", "--sql", sql), key=int)

    def clear(self, folder):
        if ids := [job_id for job_id, job in self._own_jobs().items() if f"{folder}/" in job["command"]]:
            self.run("oardel", *ids, check=False)

    def wait_until_idle(self):
        """As far as the tests have a say in it."""
        eventually(lambda: all(job["state"] in ("Waiting", "Hold") for job in self._own_jobs().values()))


SITES = {"oar": OthersOarCluster if OthersOarCluster.bin else OarCluster, "oar-2.6": Oar26Cluster}
