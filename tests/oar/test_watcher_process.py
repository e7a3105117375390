"""The watcher on the front end, and OAR's own ways round it."""

import time
from pathlib import Path

import pytest

from support import eventually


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
