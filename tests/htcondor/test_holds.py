"""Holds by the pool, evictions, and what the event log is for."""

import os
import time
from datetime import timedelta
from pathlib import Path

from psij import Job, JobState

from psij_ext import HTCondorConfig
from support import eventually

RAN_A_WHILE = "JobStatus == 2 && time() - EnteredCurrentStatus > 2"
HOLD_ONCE = {"periodic_hold": f"{RAN_A_WHILE} && NumHolds =?= undefined", "periodic_hold_reason": '"caf\udce9 policy"'}


def test_a_pools_hold_ends_the_job_with_no_client(bed):
    bed.configure(hold_grace=2)
    native_id = bed.submit("sleep 100", **HOLD_ONCE)
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))
    (record,) = bed.cli("get_info", "--id", native_id, env={**os.environ, "LC_ALL": "C"}).json
    assert (record["current_state"], record["exit_code"]) == ("FAILED", None)
    assert "policy" in record["reason"] and record["cause"] == "policy"


def test_holds_inside_and_outside_the_grace(bed):
    brief, patient = (bed.executor(config=HTCondorConfig(hold_grace=grace)) for grace in (1, 100))
    failing, mine = bed.job("sleep 100", custom=HOLD_ONCE), bed.job("true", custom={"hold": True})
    release = {"periodic_release": "time() - EnteredCurrentStatus > 3"}
    released = bed.job("[ -e again ] || { touch again; sleep 100; }", custom={**HOLD_ONCE, **release})
    removed = bed.job("sleep 100", custom=HOLD_ONCE)
    brief.submit_many([failing, mine])
    patient.submit_many([released, removed])
    eventually(lambda: released.current_info.current_state == "HELD", pause=0.05)
    assert released.status.state == JobState.ACTIVE and "policy" in released.status.message
    eventually(lambda: removed.current_info.current_state == "HELD")
    removed.cancel()
    assert bed.ends(failing, released, removed) == [("FAILED", None), ("COMPLETED", 0), ("CANCELED", None)]
    assert "policy" in failing.status.message and bed.info(removed.native_id)["current_state"] == "CANCELED"
    assert bed.info(mine.native_id)["current_state"] == "HELD"
    brief.release(mine)
    assert bed.ends(mine) == [("COMPLETED", 0)]


def test_an_end_that_the_log_leaves_in_doubt_is_asked_about(bed):
    calls = bed.record_calls("condor_q")
    job = bed.start("sleep 100", custom={"periodic_remove": RAN_A_WHILE})
    assert job.wait(timedelta(seconds=30)).state == JobState.FAILED
    assert "PeriodicRemove" in job.status.message and calls() and job.current_info.cause == "policy"


def test_a_forced_hold_starts_the_job_again(bed):
    job = bed.start("echo >>starts; [ $(wc -l <starts) = 2 ] || sleep 100")
    eventually(Path("starts").exists)
    assert bed.executor().hold(job, force=True).outcome == "done"
    eventually(lambda: job.current_info.current_state == "HELD")
    bed.executor().release(job)
    assert bed.ends(job) == [("COMPLETED", 0)] and job.current_info.start_count == 2


def test_a_job_that_starts_just_before_its_hold_is_left_running(bed):
    script, _ = bed.barrier()
    native_id = bed.submit(script, requirements="MY.Go =?= true")
    start_first = f"{bed.cluster.bin}/condor_qedit {native_id} Go true >/dev/null"
    bed.replace_tool("condor_hold", f'{start_first}; until [ -e $here/go.reached ]; do sleep .1; done; real "$@"')
    assert bed.cli("hold", "--id", native_id, code=1).column("outcome") == ["denied"]
    assert bed.info(native_id)["current_state"] == "ACTIVE"


def test_rerunnable(bed):
    script = "echo >>{0}; [ $(wc -l <{0}) = 2 ] || sleep 100"
    again, once = (bed.start(script.format(flag), custom={"rerunnable": flag}) for flag in (True, False))
    eventually(lambda: Path("True").exists() and Path("False").exists())
    time.sleep(2)
    bed.cluster.run("condor_vacate_job", again.native_id, once.native_id)
    assert [state for state, _ in bed.ends(again, once)] == ["COMPLETED", "FAILED"]
    assert "not rerunnable" in once.status.message and Path("False").read_text() == "\n"
    assert once.current_info.cause == bed.info(once.native_id)["cause"] == "preempted"


def test_suspension(bed):
    script, go = bed.barrier()
    job = bed.start(script)
    bed.reached()
    bed.cluster.run("condor_suspend", job.native_id)
    bed.until(job.native_id, "SUSPENDED")
    assert bed.executor().release(job).outcome == "done"
    go.touch()
    assert bed.ends(job) == [("COMPLETED", 0)]


def test_the_log_spares_the_schedd(bed):
    calls = [bed.record_calls(tool) for tool in ("condor_q", "condor_history")]
    assert bed.ends(bed.start("sleep 3; exit 2")) == [("FAILED", 2)]
    assert [called() for called in calls] == [[], []]


def test_a_log_that_falls_silent_or_is_foreign(bed):
    bed.configure(poll_interval=2)
    job = bed.start("exit 2", custom={"hold": True})
    log = Path(job.current_info.batch, "events.log")
    log.unlink()
    log.mkdir()
    bed.executor().release(job)
    assert bed.ends(job) == [("FAILED", 2)]

    other = bed.start("exit 3", custom={"hold": True})
    with open(Path(other.current_info.batch, "events.log"), "a") as file:
        file.write(
            "005 (99999.000.000) 2030-01-01 00:00:00 Job terminated.\n\t(1) Normal termination (return value 0)\n...\n"
        )
    assert other.wait(timedelta(seconds=1)) is None


def test_ends_outlive_the_history(own_pool):
    bed = own_pool("")  # its schedd goes on writing to the deleted file
    ids = [bed.submit("sleep 2; exit 7"), bed.submit(hold=True)]
    bed.cli("delete", "--id", ids[1])
    before = bed.wait(*ids)
    eventually(lambda: bed.cluster.jobs_from(bed.folder) == sorted(ids) and not bed.cluster.unfinished_from(bed.folder))
    for file in (bed.cluster.folder / "spool").glob("history*"):
        file.unlink()
    assert bed.cluster.jobs_from(bed.folder) == []
    keys = ("current_state", "exit_code", "reason", "name", "stdout_path")
    assert [[r[key] for key in keys] for r in bed.wait(*ids)] == [[r[key] for key in keys] for r in before]
    bed.executor().attach(job := Job(), ids[0])
    assert bed.ends(job) == [("FAILED", 7)] and job.current_info.wall_time in range(2, 10)
    assert bed.wait(bed.submit(after_not_ok=ids[0]))[0]["current_state"] == "COMPLETED"
    bed.configure(file_transfer="spool")
    (spooled,) = bed.wait(bed.submit())
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))
    assert bed.wait(bed.submit(after_ok=spooled["native_id"]))[0]["current_state"] == "COMPLETED"
