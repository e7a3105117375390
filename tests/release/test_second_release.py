"""Today's code reads the work directory that the second release wrote: tests/data/release-2."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support import processes_with

pytestmark = pytest.mark.parametrize("old", ["htcondor-2", "oar-2"], indirect=True)

REPEAT_FROM_PYTHON = """
import psij, sys
job = psij.Job(psij.JobSpec("/bin/true", attributes=psij.JobAttributes(custom_attributes={"hold": True})))
psij.JobExecutor.get_instance(sys.argv[1]).submit(job, token="python token")
print(job.native_id)
"""


@pytest.fixture(autouse=True)
def as_it_was_set(old):
    old.configure(default_duration="20m")
    yield
    # On OAR, a reader of the throttle's jobs starts their watcher again.
    for pid in processes_with(f"{old.site}/watchers/"):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def repeat(old, case):
    return old.cli("submit", *old.cases[case]["words"]).column("native_id")


def test_groups_and_their_verdicts(old):
    listed = old.cli("ls", "--group", "sweep", "--all-attempts", "--format", "json").json
    assert [(record["native_id"], record["current_state"]) for record in listed] == [
        (old.id("private"), "COMPLETED"),
        (old.id("mended"), "FAILED"),
        (old.id("successor"), "COMPLETED"),
    ]
    latest = old.cli("ls", "--group", "sweep", "--format", "ids").stdout.split()
    assert latest == [old.id("private"), old.id("successor")] and listed[1]["resent_as"] == latest[1]
    assert [old.cli("wait", "--group", group, code=None).code for group in ("sweep", "other")] == [0, 1]


def test_the_throttle_is_still_in_flight(old):
    running, *waiting = old.records("throttle")
    assert running["current_state"] == "ACTIVE" and running["array_index"] == 1
    assert [(r["current_state"], "at most 1 run" in r["reason"]) for r in waiting] == [("QUEUED", True)] * 2


def test_every_token_gives_its_ids(old):
    Path("in.txt").write_text("changed since, which that release did not note")
    for case in ("private", "mended", "failed", "given", "silent", "throttle"):
        assert repeat(old, case) == old.cases[case]["ids"]
    from_python = subprocess.check_output([sys.executable, "-c", REPEAT_FROM_PYTHON, old.name], text=True)
    assert from_python.split() == old.cases["python"]["ids"] and old.changes() == []


def test_a_stored_spec_is_sent_again_with_its_files_and_without_its_secret(old):
    tool = {"htcondor": "condor_submit", "oar": "oarsub"}[old.name]
    old.replace_tool(tool, "echo 99.0 - 99.0" if old.name == "htcondor" else "echo OAR_JOB_ID=99999")
    old.replace_tool("condor_config_val", "exit 0")
    before = {*old.site.glob("batches/*"), *old.root.glob("directories/*")}
    assert old.cli("resubmit", old.id("mended")).column("native_id") == [old.id("successor")]
    old.cli("resubmit", old.id("failed"))
    directory, batch = sorted({*old.site.glob("batches/*"), *old.root.glob("directories/*")} - before)
    wrapper = (batch / "job-0.sh").read_text()
    assert (directory / "0/in.txt").read_text() == "pear\n" and "green" in wrapper and "made-up" not in wrapper


def test_its_results_are_safe_from_clean_up_until_they_are_cleaned(old):
    (old.site / "cleaned").unlink()
    old.configure(keep_days=30)
    repeat(old, "throttle")
    assert [case for case in old.cases if (old.batch(case) / "specs.json").exists()] == ["throttle", "python"]
    assert [case for case in old.cases if not old.batch(case).exists()] == ["given", "silent"]
    assert old.cli("fetch", old.id("private"), "res/out.txt", "--to", "-").stdout == "PEAR\n"
    assert (old.cli("logs", old.id("private")).json["stdout"], Path("given/out.txt").read_text()) == (
        "made\n",
        "pear\n",
    )
    assert old.cli("logs", old.id("failed")).json["stderr"] == "broken\n"
    assert [old.cli("wait", "--group", group, code=None).code for group in ("sweep", "other")] == [0, 1]

    assert len(old.cli("clean", "--until", "30d").json) >= 4
    assert [case for case in old.cases if old.batch(case).exists()] == ["throttle", "python"]
    assert not list(old.root.glob("directories/*")) and old.changes() == []
