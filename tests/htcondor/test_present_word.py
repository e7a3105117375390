"""What the schedd says now: of removals, edited requests, failed transfers, and jobs that it has yet to make."""

import time
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from psij import Job, JobState, SubmitException

from support import eventually

MEBIBYTE = 2**20


def states(records):
    return [record["current_state"] for record in records]


def test_a_removed_job_is_final_only_once_it_has_stopped(bed):
    (script, go), calls = bed.barrier(), bed.record_calls("condor_q")
    job = bed.start(f"trap '' TERM; {script}; echo last >>order", custom={"job_max_vacate_time": 600})
    child = bed.submit("echo child >>order", after_any=job.native_id)
    bed.reached()
    bed.until(job.native_id, "ACTIVE")
    bed.executor().attach(attached := Job(), job.native_id)
    job.cancel()
    calls_so_far = len(calls())
    eventually(lambda: sum("QDate" in call for call in calls()[calls_so_far:]) >= 2)  # the watcher has looked

    record = bed.info(job.native_id)
    assert (record["current_state"], record["native_state"], record["end_time"]) == ("ACTIVE", "Removed", None)
    assert job.native_id in bed.executor().list() and not job.status.final and not attached.status.final
    assert bed.cli("delete", "--id", job.native_id).column("outcome") == ["already"]
    go.touch()
    assert bed.wait(child)[0]["current_state"] == "COMPLETED" and Path("order").read_text() == "last\nchild\n"
    assert all(bed.finish(one).final for one in (job, attached)) and job.status.state == attached.status.state


def test_a_cluster_number_means_the_jobs_that_are_not_made_yet_too(bed):
    def factory(script, requirements="true"):
        extra = f"max_materialize = 2\nrequirements = {requirements}"
        first = bed.cluster.submit_natively(bed.folder, script, extra=extra, count=6)
        eventually(lambda: bed.cluster.run("condor_q", first, "-af", "ProcId"))
        return first.partition(".")[0]

    def outcomes(verb, selector, value, code=0):
        return bed.cli(verb, selector, value, code=code).column("outcome")

    doomed = factory("true", requirements="false")
    assert states(bed.cli("get_info", "--id", doomed).json) == ["QUEUED"] * 6
    assert outcomes("delete", "--id", f"{doomed}.4", code=1) == ["denied"]
    with bed.spawn("wait", "--id", doomed, "--follow") as follower:
        follower.stdout.readline()
        assert outcomes("delete", "--id", doomed) == ["done"] * 6
        assert follower.stdout.read().count('"CANCELED"') == 6
    assert states(bed.wait(doomed)) == ["CANCELED"] * 6

    factory("true", requirements="false")
    assert outcomes("delete", "--owner", bed.cluster.raw(f"{doomed}.0")["Owner"]) == ["done"] * 6
    eventually(lambda: not bed.cluster.run("condor_q", "-factory", "-af", "ClusterId"))

    script, go = bed.barrier()
    cluster = factory(f"{script}; echo >>runs")
    child = bed.submit("wc -l <runs >seen", after_ok=cluster)
    eventually(lambda: states(bed.cli("get_info", "--id", cluster).json)[:2] == ["ACTIVE"] * 2)
    assert outcomes("hold", "--id", cluster, code=1) == ["denied"] * 2 + ["done"] * 4
    go.touch()
    eventually(lambda: states(bed.cli("get_info", "--id", cluster).json) == ["COMPLETED"] * 2 + ["HELD"] * 4)
    assert outcomes("release", "--id", cluster) == ["finished"] * 2 + ["done"] * 4
    assert states(bed.wait(cluster, child)) == ["COMPLETED"] * 7 and Path("seen").read_text() == "6\n"


def test_an_exit_code_is_not_hidden_by_the_hold_that_it_led_to(bed):
    bed.configure(hold_grace=1)
    jobs = [bed.start(script, custom={"transfer_output_files": "result"}) for script in ("exit 9", "true")]
    no_input = bed.start("true", custom={"transfer_input_files": "absent"})
    assert bed.ends(*jobs, no_input) == [("FAILED", 9), ("FAILED", None), ("FAILED", None)]
    for job, cause in zip((*jobs, no_input), ("exit", "hold", "start")):
        record = bed.info(job.native_id)
        assert (record["exit_code"], record["reason"]) == (job.status.exit_code, job.status.message)
        assert record["cause"] == job.current_info.cause == cause
    assert "code 9" in jobs[0].status.message and "result" in jobs[0].status.message


def test_edited_requests(bed):
    bed.configure(poll_interval=1)
    asked = {"resources": {"memory": 100 * MEBIBYTE + 1}, "attributes": {"duration": timedelta(seconds=6)}}
    waiting, running = bed.start("true", custom={"hold": True}, **asked), bed.start("sleep 200", **asked)
    assert bed.info(waiting.native_id)["memory"] == 100 * MEBIBYTE + 1
    bed.cluster.run("condor_qedit", waiting.native_id, "RequestMemory=300", "RequestCpus=2", "AllowedJobDuration=70")
    present = (300 * MEBIBYTE, 2, 70)
    record = bed.info(waiting.native_id)
    assert (record["memory"], record["cpu_cores"], record["duration"]) == present
    eventually(
        lambda: (waiting.current_info.memory, waiting.current_info.cpu_cores, waiting.current_info.duration) == present
    )

    running.wait(timedelta(seconds=90), JobState.ACTIVE)
    bed.cluster.run("condor_qedit", running.native_id, "AllowedJobDuration=20", check=False)
    bed.finish(running)
    # Which of the two holds depends on the version, and HTCondor's own words for the hold tell.
    enforced = int(bed.cluster.raw(running.native_id)["LastHoldReason"][-2:])
    for record in (running.current_info.to_json(), bed.info(running.native_id)):
        assert (record["cause"], record["duration"]) == ("time", enforced) and f"of {enforced} s" in record["reason"]


def test_memory_is_measured_and_a_hold_for_it_is_named(own_pool):
    bed = own_pool("""
        STARTER_UPDATE_INTERVAL = 1
        STARTER_INITIAL_UPDATE_INTERVAL = 1
        SHADOW_QUEUE_UPDATE_INTERVAL = 1
        PROCD_MAX_SNAPSHOT_INTERVAL = 1
        POLLING_INTERVAL = 1
        use POLICY : Hold_If_Memory_Exceeded
    """)
    bed.configure(hold_grace=1)
    greedy = ["-c", "import time; kept = b'x' * 300 * 2**20; time.sleep(200)"]
    job = bed.start(executable="python3", arguments=greedy, resources={"memory": 128 * MEBIBYTE})
    assert bed.ends(job) == [("FAILED", None)]
    for record in (job.current_info.to_json(), bed.info(job.native_id)):
        assert record["cause"] == "memory" and 128 * MEBIBYTE < record["max_memory"] < 400 * MEBIBYTE


def test_summer_time_starts_while_a_job_runs(own_pool, monkeypatch):
    change = int(time.time()) + 20
    moment = time.gmtime(change)
    rule = f"{moment.tm_yday - 1}/{time.strftime('%H:%M:%S', moment)},{(moment.tm_yday + 90) % 360}"
    with monkeypatch.context() as patched:
        patched.setenv("TZ", f"AAA0BBB,{rule}")
        bed = own_pool("")
    monkeypatch.setenv("PSIJ_EXT_CONFIG", str(bed.ini))
    job = bed.start(f"until ((EPOCHSECONDS > {change} + 1)); do sleep 0.5; done")
    bed.finish(job)
    asked = bed.info(job.native_id)
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))
    for file in (bed.cluster.folder / "spool").glob("history*"):
        file.unlink()
    for record in (job.current_info.to_json(), bed.info(job.native_id)):
        assert (record["submission_time"], record["dispatch_time"]) == (
            asked["submission_time"],
            asked["dispatch_time"],
        )
        assert abs(datetime.fromisoformat(record["end_time"]).timestamp() - change) < 900 > record["wall_time"]


def test_refusals_are_not_outages(own_pool):
    bed = own_pool("""
        SUBMIT_REQUIREMENT_NAMES = Group
        SUBMIT_REQUIREMENT_Group = AcctGroup =!= undefined
        SUBMIT_REQUIREMENT_Group_REASON = "Your connection to a group has timed out"
    """)
    assert "has timed out" in bed.cli("submit", "--token", "key", "--", "true", code=1).error["message"]
    custom = {"file_transfer": "spool", "transfer_input_files": "absent"}
    with pytest.raises(SubmitException, match="absent") as raised:
        bed.start("true", custom=custom, attributes={"account": "physics"})
    assert (raised.value.kind, raised.value.transient) == ("refused", False)
    eventually(lambda: not bed.cluster.run("condor_q", "-af", "ClusterId"))
    assert [path for path in bed.work.rglob("*") if path.is_file() and path.parent.name != "locks"] == []


def test_a_bad_schedd_and_a_slow_transfer_delay_no_other_job(bed):
    script, go = bed.barrier("fetch")
    bed.replace_tool("condor_transfer_data", f'{script}; real "$@"')
    bed.configure(command_timeout=8)
    executor = bed.executor()
    executor.attach(stray := Job(), "1.0@typo@127.0.0.1")
    slow = bed.start("echo out", custom={"file_transfer": "spool"})
    bed.reached("fetch")
    executor.attach(other := Job(), bed.cluster.submit_natively(bed.folder, "exit 3"))
    assert bed.ends(other) == [("FAILED", 3)]
    assert states(bed.cli("get_info", "--id", f"{slow.native_id},{other.native_id}").json) == ["ACTIVE", "FAILED"]
    held = bed.submit(hold=True)
    assert bed.cli("delete", "--id", f"1.0@typo@127.0.0.1,{held}", code=1).column("outcome") == ["failed", "done"]
    assert (stray.status.state, slow.status.final) == (JobState.NEW, False)
    go.touch()
    assert bed.output(slow) == "out\n"


def test_a_parent_whose_id_went_to_another_job_frees_no_child(bed):
    """The watcher is told that the job with its parent's id, on another schedd, came long after the child."""
    name = bed.cli("queues").column("name")[0]
    bed.configure(pool=(bed.cluster.folder / "log/.collector_address").read_text().split()[0])
    parent = bed.submit(hold=True)
    later = f's/"QDate": [0-9]+/"QDate": {int(time.time()) + 3600}/'
    bed.replace_tool("condor_q", f'[[ $* == *-name* ]] || {{ real "$@"; exit; }}; real "$@" | sed -E \'{later}\'')
    child = bed.submit(after_any=f"{parent}@{name}")
    (record,) = bed.wait(child)
    assert (record["current_state"], record["cause"]) == ("CANCELED", "dependency")
