"""A job's end is always the true one, for every reader."""

import os
import shutil
import time
from datetime import timedelta
from pathlib import Path

import pytest
from psij import InvalidJobException, Job, JobState

from support import eventually
from support.bed import lasting


def attached(bed, native_id):
    bed.executor().attach(job := Job(), native_id)
    return job


def test_each_bad_end_has_its_cause(bed):
    Path("plain").write_text("")
    cases = [
        (bed.job("exit 3"), 3, None, "code 3"),
        (bed.job("kill -9 $$"), 137, 9, "SIGKILL"),
        (bed.job("exit 137"), 137, None, "code 137"),
        (bed.job(executable="no-such-program"), 127, None, "no-such-program was not found"),
        (bed.job(executable="./plain"), 126, None, "not executable"),
        (bed.job("true", directory="/no/such", custom={"hold": True}), 1, None, "directory /no/such"),
        (bed.job("true", stdout_path="/no/such"), 1, None, "output file /no/such"),
        (bed.job("true", stdin_path="/no/such"), 1, None, "input file /no/such"),
        (bed.job("sleep 100", attributes={"duration": timedelta(seconds=2)}), None, None, "time limit of 2 s: raise"),
    ]
    causes = ["exit", "signal", "exit", *["start"] * 5, "time"]
    if not bed.shares_disk:  # a program that is sent is made executable, and HTCondor looks for the paths itself
        del cases[4:8], causes[4:8]
    bed.executor().submit_many(job for job, *_ in cases)
    if bed.shares_disk:  # only a held job gets in with no directory
        bed.executor().release(cases[5][0])
    assert [record["cause"] for record in bed.wait(*(job.native_id for job, *_ in cases))] == causes
    for job, code, signal, cause in cases:
        for status in (bed.finish(job), bed.finish(attached(bed, job.native_id))):
            assert (status.state, status.exit_code, status.metadata) == (JobState.FAILED, code, None)
            assert cause in status.message
        record = bed.info(job.native_id)
        assert (record["current_state"], record["exit_code"], record["signal"]) == ("FAILED", code, signal)
        assert (record["reason"], record["cause"]) == (job.status.message, job.current_info.cause)


def test_removal_by_anyone_is_canceled(bed):
    script, _ = bed.barrier()
    running, waiting = bed.start(script), bed.start("true", custom={"hold": True})
    assert running.wait(timedelta(seconds=90), JobState.ACTIVE).state == JobState.ACTIVE
    bed.reached()
    running.cancel()
    bed.cluster.remove_natively(waiting.native_id)
    assert bed.ends(running, waiting) == [("CANCELED", None)] * 2
    assert [(r["current_state"], r["exit_code"]) for r in bed.wait(running.native_id, waiting.native_id)] == [
        ("CANCELED", None)
    ] * 2
    assert [running.current_info.cause, bed.info(waiting.native_id)["cause"]] == ["removed"] * 2
    bed.executor().cancel(running)
    assert running.status.state == JobState.CANCELED


def test_an_unknown_job_is_never_completed(bed):
    status = bed.finish(attached(bed, bed.cluster.unknown_id))
    assert (status.state, status.exit_code) == (JobState.FAILED, None)
    assert "does not know" in status.message
    with pytest.raises(InvalidJobException, match="job id"):
        attached(bed, "alice")


def test_jobs_that_we_did_not_submit(bed):
    script, go = bed.barrier()
    native_id = bed.cluster.submit_natively(bed.folder, f"echo pear; {script}; exit 4", hold=True)
    record = bed.info(native_id)
    assert (record["current_state"], record["name"], record["directory"]) == ("HELD", "foreign", str(bed.folder))
    jobs = [attached(bed, native_id), attached(bed, native_id)]
    assert bed.cli("release", "--id", native_id).column("outcome") == ["done"]
    bed.reached()
    go.touch()
    assert bed.ends(*jobs) == [("FAILED", 4)] * 2
    assert bed.logs(native_id)["stdout"] == "pear\n"


def test_a_users_hold_lasts(bed):
    executor = bed.executor()
    job = bed.start("true", custom={"start_time": "2037-01-01T00:00:00Z"})
    (bare := Job())._native_id = job.native_id
    assert executor.hold(bare).outcome == "done"
    assert executor.info([job])[0].current_info.current_state == "HELD"
    assert executor.hold(job).outcome == "already"
    assert job.status.state == JobState.QUEUED
    assert executor.release(bare).outcome == "done"
    assert bed.info(job.native_id)["current_state"] == "QUEUED"
    assert executor.release(job).outcome == "already"
    executor.cancel(bare)
    assert bed.ends(job, bare) == [("CANCELED", None)] * 2


def test_a_running_job_is_not_held_without_force(bed):
    script, go = bed.barrier()
    native_id = bed.submit(script)
    bed.reached()
    bed.until(native_id, "ACTIVE")
    run = bed.cli("hold", "--id", native_id, code=1)
    assert run.column("outcome") == ["denied"] and "force" in run.stderr
    go.touch()
    assert [(record["current_state"], record["start_count"]) for record in bed.wait(native_id)] == [("COMPLETED", 1)]


def test_the_job_runs_what_was_submitted_after_its_sender_is_gone(bed):
    native_id = bed.submit("echo first", hold=True)
    bed.submit("echo second")
    bed.cli("release", "--id", native_id)
    assert bed.wait(native_id)[0]["current_state"] == "COMPLETED"
    assert bed.logs(native_id)["stdout"] == "first\n"


def test_the_end_does_not_depend_on_the_jobs_files(bed):
    """As on a shared disk that shows them late."""
    bed.configure(poll_interval=1, **({} if bed.shares_disk else {"hold_grace": 1}))
    script, go = bed.barrier()
    job = bed.start(f"{script}; exit 5")
    bed.reached()
    shutil.move(bed.work, bed.folder / "not there yet")
    go.touch()
    assert bed.ends(job) == [("FAILED", 5)]
    assert bed.info(job.native_id)["exit_code"] == 5


def test_times_are_the_same_instants_in_every_zone(bed):
    native_id = bed.submit("sleep 1")
    bed.wait(native_id)
    records = [
        bed.cli("get_info", "--id", native_id, env={**os.environ, "TZ": zone}).json for zone in ("JST-9", "PST8")
    ]
    assert lasting(records[0][0]) == lasting(records[1][0])
    assert records[0][0]["end_time"][:13] in {
        time.strftime("%Y-%m-%dT%H", time.gmtime(time.time() - s)) for s in (0, 200)
    }


def test_failing_and_odd_queries_change_no_state(bed, caplog):
    tool = bed.cluster.query_tool
    bed.configure(poll_interval=0.01)
    other = bed.cluster.submit_natively(bed.folder, "true", hold=True, name="other")
    native_id = bed.cluster.submit_natively(bed.folder, "true", hold=True)
    bed.replace_tool(tool, 'if [ -e $here/broken ]; then echo x >>$here/failures; exit 1; fi; real "$@"')
    job = attached(bed, native_id)
    job.wait(timedelta(seconds=30), JobState.QUEUED)
    Path("broken").touch()
    assert bed.cli("get_info", code=3).error["kind"] == "unreachable"
    eventually(lambda: len(Path("failures").read_text()) > 2 * 10)
    assert (job.status.state, job.current_info.current_state) == (JobState.QUEUED, "HELD")
    assert sum("cannot ask" in message for message in caplog.messages) == 1
    bed.replace_tool(tool, f'real "$@" {bed.cluster.id_option} {other}')
    bed.cluster.remove_natively(other)
    assert bed.cli("get_info", "--id", native_id).column("current_state") == ["HELD"]
    Path("broken").unlink()
    bed.executor().release(job)
    assert bed.ends(job) == [("COMPLETED", 0)]

    for answer in ("", "\\n\\n"):
        bed.replace_tool(tool, f"printf '{answer}'")
        assert bed.cli("get_info").json == []
    bed.replace_tool(tool, """printf '[\\n{\\n"71": "Waiting",}'""")
    assert "garbled" in bed.cli("get_info", code=3).error["message"]


def test_banners_before_the_answers(bed):
    for tool in (bed.cluster.submit_tool, bed.cluster.query_tool, bed.cluster.delete_tool):
        bed.replace_tool(tool, 'echo "Quota 97.5 % used"; echo "[notice] Maintenance on 12.05"; real "$@"')
    native_id = bed.submit(hold=True)
    assert [native_id] == bed.cluster.jobs_from(bed.folder)
    assert bed.info(native_id)["current_state"] == "HELD"
    assert bed.cli("get_info", "--id", bed.cluster.unknown_id).json == []
    assert bed.cli("delete", "--id", native_id).column("outcome") == ["done"]
