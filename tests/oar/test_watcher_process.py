"""The watcher on the front end, and OAR's own ways round it."""

import json
import os
import shlex
import signal
import time
from pathlib import Path

import pytest

from support import eventually, process_file
from support.cli import command_line


def states(records):
    return [record["current_state"] for record in records]


def test_a_reader_starts_a_watcher_that_is_gone(bed):
    parent = bed.submit(hold=True)
    child = bed.submit(anterior=parent)
    bed.kill_watcher()
    eventually(lambda: not bed.watcher_processes())
    bed.cli("release", "--id", parent)
    assert states(bed.wait(child)) == ["COMPLETED"]
    assert bed.cluster.jobs_from(bed.folder) == [parent, child]


@pytest.mark.full
def test_a_bare_oarresume_does_not_get_a_job_past_its_throttle(bed):
    script, go = bed.barrier()
    specs = [bed.spec(script), bed.spec("touch ran")]
    ids = bed.cli("submit", "--max-running", "1", stdin=specs).column("native_id")
    bed.reached()
    bed.cluster.run("oarresume", ids[1])
    bed.until(ids[1], "ACTIVE")
    time.sleep(5)
    assert not Path("ran").exists()
    go.touch()
    assert states(bed.wait(*ids)) == ["COMPLETED"] * 2


@pytest.mark.full
@pytest.mark.whole_cluster
def test_under_a_cap_the_token_sends_the_rest(bed):
    bed.cluster.fault("add-cap")
    parent = bed.submit(hold=True)
    command = ("submit", "--array", "1-8", "--token", "key")
    spec = bed.spec("echo ran >>runs", after_ok=parent, project="capped")
    error = bed.cli(*command, stdin=spec, code=1).error
    assert "more than 5 jobs" in error["message"] and "5 of the 8 jobs went in" in error["message"]
    bed.cli("release", "--id", parent)
    bed.wait(*error["submitted"][:5])
    assert states(bed.cli(*command, "--wait", stdin=spec).json) == ["COMPLETED"] * 8
    assert Path("runs").read_text() == "ran\n" * 8


def test_a_job_that_submits_its_own_successor(bed):
    """The test bed has no cpusets, so the test ends the processes that the job started."""
    submit = shlex.join(command_line("submit", "--executor", "oar"))
    Path("child.json").write_text(json.dumps(bed.spec("touch ran")))
    script, go = bed.barrier()
    parent = bed.submit(f'{submit} --after-ok "$OAR_JOB_ID" <child.json && {{ {script}; }}')
    bed.reached()
    for pid in bed.watcher_processes():
        if f"OAR_JOB_ID={parent}\0" in process_file(pid, "environ"):
            os.kill(pid, signal.SIGKILL)
    go.touch()
    eventually(Path("ran").exists, 150)  # with no call of ours
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder) and not bed.watcher_processes())
    listed = bed.cli("ls", "--since", bed.began, "--format", "json").json
    assert len([record for record in listed if str(bed.folder) in str(record)]) == 2
