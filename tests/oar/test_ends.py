"""The ends that only OAR has, and its resubmissions."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from psij import Job, JobState

from support import DATA, eventually
from support.seams.oar import oar_usage

WHOLE = {"node_count": 2, "exclusive_node_use": True}
ON_SECOND_NODE = {"property": "network_address='127.0.0.3'"}


@pytest.mark.whole_cluster
def test_pre_emption_and_resubmission(bed):
    script, go = bed.barrier()
    plain = bed.start("touch started; sleep 200", custom={"type": "besteffort"})
    again = bed.start(f"echo step; echo >>starts; {script}; exit 5", custom={"type": ["besteffort", "idempotent"]})
    child = bed.submit(after_not_ok=again.native_id)
    bed.reached()
    eventually(Path("started").exists)
    script, leave = bed.barrier("leave")
    bed.start(script, resources=WHOLE)
    bed.reached("leave")
    assert bed.ends(plain) == [("FAILED", None)] and "pre-empted" in plain.status.message
    assert plain.current_info.cause == "preempted"

    record = bed.until(again.native_id, "QUEUED")
    (new_id,) = record["native"]["resubmitted_as"]
    listed = bed.executor().list()
    assert (again.status.state, again.native_id in listed, new_id in listed) == (JobState.ACTIVE, True, False)
    assert bed.cli("hold", "--id", again.native_id).json[0]["native_id"] == again.native_id
    assert bed.cluster.raw(new_id)["state"] == "Hold"
    bed.cli("release", "--id", again.native_id)
    leave.touch()
    eventually(lambda: Path("starts").read_text() == "\n\n")
    assert bed.info(child)["current_state"] == "QUEUED"
    go.touch()
    assert bed.ends(again) == [("FAILED", 5)] and bed.info(again.native_id)["start_count"] == 2
    assert Path(again.current_info.stdout_path).read_text() == "step\nstep\n"
    assert bed.wait(child)[0]["current_state"] == "COMPLETED"


@pytest.mark.full
def test_exit_99_of_an_idempotent_job_is_no_end(bed):
    # OAR wants over 60 s from a start time that it plans up to 2 s ahead.
    script = "echo step; [ -e second ] || { touch second; sleep 66; exit 99; }"
    job = bed.start(script, custom={"rerunnable": True})
    assert bed.output(job) == "step\nstep\n"


def test_a_bad_directory_of_a_job_that_we_did_not_submit(bed):
    native_id = re.search(r"ID=(\d+)", bed.cluster.run("oarsub", "-d", "/no/such", "true"))[1]
    bed.executor().attach(job := Job(), native_id)
    assert bed.ends(job) == [("FAILED", None)] and "directory" in job.status.message
    assert job.current_info.cause == "start"


@pytest.mark.whole_cluster
def test_node_failures(bed):
    def nodes(state):
        return bed.cli("nodes", "--state", state).column("name")

    try:
        job = bed.start(bed.barrier()[0], custom=ON_SECOND_NODE)
        bed.reached()
        bed.cluster.fault("node-dead")
        assert bed.ends(job) == [("FAILED", None)] and "node" in job.status.message
        assert (nodes("dead"), nodes("alive")) == (["127.0.0.3"], ["127.0.0.2"])
        bed.cluster.fault("node-absent")
        assert nodes("absent") == ["127.0.0.3"]
        bed.cluster.fault("node-standby")
        assert (nodes("standby"), nodes("absent")) == (["127.0.0.3"], [])
        bed.cluster.fault("node-alive")
        (record,) = bed.wait(re.search(r"ID=(\d+)", bed.cluster.fault("node-suspected"))[1])
        assert record["current_state"] == "FAILED" and "node failure" in record["reason"]
        assert record["cause"] == job.current_info.cause == "node"
        assert eventually(lambda: nodes("suspected")) == ["127.0.0.3"]
    finally:
        bed.cluster.fault("node-alive")
    assert bed.info(job.native_id)["reason"] == job.status.message


@pytest.mark.whole_cluster
def test_with_the_server_down_a_job_is_not_killed_though_oarsub_says_so(bed):
    doomed = bed.start("true", custom={"hold": True})
    with bed.cluster.outage("server"):
        job = bed.start("echo ran >>runs")
        assert bed.executor().cancel_many([doomed])[0].outcome == "failed"
        assert (job.status.state, doomed.status.state) == (JobState.QUEUED, JobState.QUEUED)
    assert bed.executor().cancel_many([doomed])[0].ok
    assert bed.ends(job, doomed) == [("COMPLETED", 0), ("CANCELED", None)]
    assert Path("runs").read_text() == "ran\n"


@pytest.mark.whole_cluster
def test_a_hold_or_release_is_done_only_when_a_busy_server_has_acted(bed):
    later = {"start_time": "2037-01-01"}
    hasty, patient = ([bed.submit(**later), bed.submit(hold=True, **later)] for _ in range(2))
    verbs, executor = ("hold", "release"), bed.executor()
    bed.configure(command_timeout=4)

    def act(verb, native_id):
        (job := Job())._native_id = native_id
        return getattr(executor, verb)(job).outcome

    with ThreadPoolExecutor(4) as threads:
        with bed.cluster.busy():
            waited_for = [threads.submit(act, verb, native_id) for verb, native_id in zip(verbs, patient)]
            for run in threads.map(lambda verb, native_id: bed.cli(verb, "--id", native_id, code=1), verbs, hasty):
                assert run.column("outcome") == ["failed"] and "not acted within 4 s" in run.stderr
            assert not any(call.done() for call in waited_for)
        assert [call.result() for call in waited_for] == ["done", "done"]
    assert [bed.cluster.raw(native_id)["state"] for native_id in (*patient, *hasty)] == ["Hold", "Waiting"] * 2


@pytest.mark.whole_cluster
def test_another_users_job(bed):
    native_id = re.search(r"ID=(\d+)", bed.cluster.fault("others-job"))[1]
    try:
        listing = bed.cli("get_info", env={**os.environ, "LC_ALL": "C"}).json
        assert [(r["name"], r["current_state"]) for r in listing if r["native_id"] == native_id] == [
            ("caf\ufffd", "HELD")
        ]
        assert native_id not in bed.executor().list()
        mine = bed.submit(hold=True)
        for verb in ("release", "delete"):
            assert bed.cli(verb, "--id", f"{native_id},{mine}", code=1).column("outcome")[0] == "denied"
    finally:
        bed.cluster.fault("others-jobs-gone")


def test_only_jobs_that_ended_are_asked_for_in_full(bed):
    calls = bed.record_calls("oarstat")
    held, short = bed.start("true", custom={"hold": True}), bed.start("sleep 2")
    bed.output(short)
    assert any(call.startswith("-s") and f"-j {held.native_id} -j {short.native_id}" in call for call in calls())
    # The short record, at a change of state, shows that the id still names the same job.
    others = {call for call in calls() if not call.startswith("-s")} - {f"-J -j {short.native_id}"}
    assert others == {f"-f -J -j {short.native_id}"}


def test_usage_pages_through_the_history_and_reads_saved_files(bed, monkeypatch):
    ids = bed.cli("submit", "--array", "1-7", stdin=bed.spec(hold=True)).column("native_id")
    bed.cli("delete", "--id", ",".join(ids))
    bed.wait(*ids)
    monkeypatch.setattr(oar_usage, "PAGE_SIZE", 3)
    exported = []
    for row in bed.executor().usage(since=bed.began):
        if row.ClusterId < int(ids[0]):
            break
        exported.append(str(row.ClusterId))
    assert [native_id for native_id in exported if native_id in ids] == ids[::-1]
    (saved,) = bed.executor().usage(files=[DATA / "oar-2.6/exit3.full.json"])
    assert (saved.ClusterId, saved.ExitCode, saved.RemoteWallClockTime, saved.MemoryUsage) == (7, 3, 1.0, None)
