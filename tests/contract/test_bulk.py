"""Many jobs for the price of few calls."""

import os
import pty
import re
import subprocess
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
from psij import InvalidJobException, Job, JobState, SubmitException

from support import eventually

LATER = {"start_time": "2037-01-01"}


def as_tools_take(native_id):
    return native_id.partition("@")[0]


def test_jobs_that_differ_share_a_call(bed):
    calls = bed.record_calls(bed.cluster.submit_tool)
    Path("sub dir").mkdir()
    Path("sub dir/here").write_text("second\n")
    jobs = [
        bed.job("echo $X", environment={"X": "first"}, name="one"),
        bed.job(executable="cat", arguments=["here"], directory="sub dir", name="two, too"),
        bed.job(executable="echo", arguments=["third"], stdout_path="o", inherit_environment=False),
    ]
    bed.executor().submit_many(jobs)
    assert [bed.output(job) for job in jobs] == ["first\n", "second\n", "third\n"]
    assert [bed.info(job.native_id)["name"] for job in jobs] == ["one", "two, too", "echo"]
    assert len(calls()) == 1


def test_each_job_of_a_mix_keeps_its_own_request(bed):
    jobs = [
        bed.job("true", custom={"hold": True}, resources={"process_count": 2}, attributes={"account": "a"}),
        bed.job("true", custom=LATER, resources={"gpu_cores_per_process": 1}),
        bed.job("true", custom={"hold": True}, attributes={"duration": timedelta(hours=1)}),
        bed.job("true", custom=LATER),
    ]
    bed.executor().submit_many(jobs)
    infos = [job.current_info for job in bed.executor().info(jobs)]
    assert [(i.current_state, i.cpu_cores, i.gpus, i.duration, i.account == "a") for i in infos] == [
        ("HELD", 2, 0, 600, True),
        ("QUEUED", 1, 1, 600, False),
        ("HELD", 1, 0, 3600, False),
        ("QUEUED", 1, 0, 600, False),
    ]


def test_a_large_batch_makes_few_files_and_any_member_starts(bed):
    specs = [{**bed.spec(hold=True), "script": None, "executable": "echo", "arguments": [n]} for n in range(250)]
    ids = bed.cli("submit", stdin=specs).column("native_id")
    files = [name for _, _, names in os.walk(bed.work) for name in names]
    files.remove("specs.json")  # the one file that resubmit needs, for all of them
    files.remove("retention")  # and the one that clean-up needs
    assert len(files) < 12
    bed.cli("release", "--id", f"{ids[99]},{ids[100]},{ids[249]}")
    ended = bed.wait(ids[99], ids[100], ids[249])
    assert [Path(record["stdout_path"]).read_text() for record in ended] == ["99\n", "100\n", "249\n"]


def test_all_are_checked_before_any_is_sent(bed):
    jobs = [bed.job("true"), bed.job("true", attributes={"account": "it's"})]
    with pytest.raises(InvalidJobException, match="job 1: attributes.account"):
        bed.executor().submit_many(jobs)
    assert bed.cluster.jobs_from(bed.folder) == []


def test_the_caller_learns_which_jobs_went_in(bed):
    refuse_second = 'echo >>$here/calls; (($(wc -l <$here/calls) % 2)) || { echo "ERROR: no" >&2; exit 1; }; real "$@"'
    bed.replace_tool(bed.cluster.submit_tool, refuse_second)
    usual, other = bed.cluster.harmless_options
    jobs = [bed.job("true", custom=custom) for custom in (usual, other, usual)]
    with pytest.raises(SubmitException) as raised:
        bed.executor().submit_many(jobs)
    assert raised.value.submitted == [jobs[0].native_id, None, jobs[2].native_id]
    assert bed.ends(jobs[0], jobs[2]) == [("COMPLETED", 0)] * 2
    assert (jobs[1].status.state, jobs[1].executor) == (JobState.NEW, None)

    specs = [bed.spec(**custom) for custom in (usual, other, usual)]
    partial = bed.cli("submit", "--token", "t", stdin=specs, code=1).error["submitted"]
    assert [bool(native_id) for native_id in partial] == [True, False, True]
    assert bed.cli("submit", "--token", "t", stdin=specs).column("native_id")[::2] == partial[::2]
    assert len(bed.cluster.jobs_from(bed.folder)) == 5


def test_cancel_many(bed):
    calls, executor = bed.record_calls(bed.cluster.delete_tool), bed.executor()
    running, waiting, ended = bed.start(bed.barrier()[0]), bed.start("true", custom=LATER), bed.start("true")
    bed.finish(ended)
    bed.reached()
    bed.until(running.native_id, "ACTIVE")
    (unknown := Job())._native_id = bed.cluster.unknown_id
    outcomes = executor.cancel_many([running, Job(), ended, unknown, waiting])
    assert [outcome.outcome for outcome in outcomes] == ["done", "unknown", "finished", "unknown", "done"]
    assert [call.split()[-1] for call in calls()] == [as_tools_take(job.native_id) for job in (waiting, running)]
    assert bed.ends(running, waiting, ended) == [("CANCELED", None), ("CANCELED", None), ("COMPLETED", 0)]
    executor.submit(again := Job(waiting.spec))
    assert again.native_id != waiting.native_id


def test_survivors_are_retried_then_saved(bed):
    ids = bed.cli("submit", "--array", "1-4", stdin=bed.spec(hold=True)).column("native_id")
    # The second job is passed over once, and the third always, while the exit code says that all is well.
    second, third = map(as_tools_take, ids[1:3])
    skipping = f"""
        for word; do
            [[ $word == {third} || ($word == {second} && ! -e $here/again) ]] || words+=("$word")
        done
        touch $here/again; real "${{words[@]}}"; exit 0"""
    bed.replace_tool(bed.cluster.delete_tool, skipping)
    run = bed.cli("delete", "--id", ",".join([*ids, bed.cluster.unknown_id]), code=1)
    assert run.column("outcome") == ["done", "done", "failed", "done", "unknown"]
    assert run.stderr.startswith("psij-ext: 5 asked for: 4 waiting, 0 running, 0 already ended, 1 unknown")
    assert "\x1b" not in run.stderr
    survivors = re.search(r"--ids-from (\S+)", run.stderr)[1]
    assert Path(survivors).read_text() == f"{ids[2]}\n"
    bed.replace_tool(bed.cluster.delete_tool, 'real "$@"')
    assert bed.cli("delete", "--ids-from", survivors).column("outcome") == ["done"]


def test_delete_by_owner_and_state_shows_progress_on_a_terminal(bed):
    held, queued = bed.submit(hold=True), bed.submit(**LATER)
    rows = bed.cli("delete", "--owner", bed.info(held)["owner"], "--state", "held", "--dry-run").json
    assert {row["native_id"]: row["outcome"] for row in rows if row["native_id"] in (held, queued)} == {held: "planned"}
    for options, bar in (((held,), True), ((queued, "--quiet"), False)):
        screen, terminal = pty.openpty()
        with bed.spawn("delete", "--id", *options, stderr=terminal, stdout=subprocess.DEVNULL) as process:
            assert process.wait() == 0
        os.write(terminal, b"end")
        assert (b"#] 1/1" in os.read(screen, 1000)) == bar
        os.close(screen), os.close(terminal)


@pytest.mark.full_on_oar
def test_many_executors_share_one_thread(bed):
    def trackers():
        return {thread for thread in threading.enumerate() if thread.name == "psij-ext-tracker"}

    ids, before = bed.cli("submit", "--array", "1-50", stdin=bed.spec(hold=True)).column("native_id"), trackers()
    calls, jobs = bed.record_calls(bed.cluster.query_tool), [Job() for _ in range(1000)]
    for number, job in enumerate(jobs):
        bed.executor().attach(job, ids[number % 50])
    eventually(lambda: all(job.status.state == JobState.QUEUED for job in jobs))
    assert len(trackers() - before) == 1 and len(calls()) < 25
    bed.cli("delete", "--id", ",".join(ids))
    assert bed.ends(*jobs) == [("CANCELED", None)] * 1000


@pytest.mark.full
def test_few_queries_when_all_is_quiet(bed):
    calls = bed.record_calls(bed.cluster.query_tool)
    bed.executor().submit_many([bed.job("true", custom={"hold": True}) for _ in range(50)])
    time.sleep(25)
    before = len(calls())
    time.sleep(60)
    assert 1 <= len(calls()) - before <= bed.cluster.quiet_queries


@pytest.mark.whole_cluster
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("scale", [0.02, pytest.param(1, marks=pytest.mark.full)])
def test_a_campaign_runs_to_its_end(bed, scale):
    executor, seen = bed.executor(), {}
    executor.set_job_status_callback(lambda job, status: seen.setdefault(job, []).append(str(status.state)))
    jobs = [bed.job(f"exit {number % 7}") for number in range(max(10, int(bed.cluster.campaign * scale)))]
    executor.submit_many(jobs)
    assert [job.wait().exit_code for job in jobs] == [number % 7 for number in range(len(jobs))]
    eventually(lambda: all(len(seen[job]) >= 3 for job in jobs))
    for number, job in enumerate(jobs):
        assert seen[job] == ["QUEUED", "ACTIVE", "FAILED" if number % 7 else "COMPLETED"]
