"""Nothing is lost, repeated or misreported, whatever fails."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from psij import Job, JobState, SubmitException

from support import eventually, process_file, processes_with

COUNT_RUNS = "echo ran >>$TEST_FOLDER/runs"


@pytest.mark.whole_cluster
@pytest.mark.timeout(400)
@pytest.mark.parametrize("seconds", [3, pytest.param(60, marks=pytest.mark.full)])
@pytest.mark.parametrize("which", [0, 1])
def test_an_outage_changes_no_state(bed, which, seconds, caplog):
    kind = bed.cluster.outages[which]
    bed.configure(command_timeout=4, poll_interval=1)
    script, go = bed.barrier()
    running, held = bed.start(f"{script}; exit 6"), bed.start("true", custom={"hold": True})
    bed.reached()
    eventually(lambda: running.status.state == JobState.ACTIVE)
    with bed.cluster.outage(kind):
        started = time.monotonic()
        if kind != "server":  # without its server, OAR still answers from the database
            for call in (("get_info",), ("get_info", "--id", held.native_id), ("delete", "--id", held.native_id)):
                assert bed.cli(*call, code=3).error["kind"] == "unreachable"
            with pytest.raises(SubmitException) as raised:
                bed.start(COUNT_RUNS)
            assert (raised.value.kind, raised.value.transient) in (("unreachable", True), ("uncertain", False))
            assert processes_with(f"{bed.work}/psij-ext") == processes_with(f"{running.current_info.batch}/")
        time.sleep(max(0, started + seconds - time.monotonic()))
        assert (running.status.state, held.status.state) == (JobState.ACTIVE, JobState.QUEUED)
        assert sum("cannot ask" in message for message in caplog.messages) == (kind != "server")
    go.touch()
    bed.executor().release(held)
    assert bed.ends(running, held) == [("FAILED", 6), ("COMPLETED", 0)]
    assert not Path("runs").exists()
    bed.cluster.wait_until_idle()


def test_a_command_that_hangs_leaves_no_child(bed):
    bed.configure(command_timeout=1)
    for tool in (bed.cluster.query_tool, bed.cluster.submit_tool):
        bed.replace_tool(tool, "bash -c 'sleep 500; : $0' $here/hung & wait")
    assert "within 1 s" in bed.cli("get_info", code=3).error["message"]
    assert bed.cli("submit", "--", "true", code=4).error["token"]
    eventually(lambda: not processes_with(f"{bed.folder}/hung"), 3)

    bed.configure(command_timeout=100)
    attach = (
        f"import psij, time; psij.JobExecutor.get_instance('{bed.name}').attach(psij.Job(), '{bed.cluster.unknown_id}')"
    )
    subprocess.run([sys.executable, "-c", f"{attach}; time.sleep(2)"], check=True, timeout=30)
    eventually(lambda: not processes_with(f"{bed.folder}/hung"), 3)


def test_a_submit_that_timed_out_is_looked_for(bed):
    bed.configure(command_timeout=5)
    bed.replace_tool(bed.cluster.submit_tool, "sleep 100")
    assert "nothing was submitted" in bed.cli("submit", stdin=bed.spec(COUNT_RUNS), code=3).error["message"]
    bed.replace_tool(bed.cluster.submit_tool, 'real "$@" >/dev/null; sleep 100')
    ids = bed.cli("submit", "--array", "1-2", stdin=bed.spec(COUNT_RUNS)).column("native_id")
    assert [record["array_index"] for record in bed.wait(*ids)] == [1, 2]
    assert (bed.cluster.jobs_from(bed.folder), Path("runs").read_text()) == (ids, "ran\n" * 2)


def test_an_uncertain_submit_is_repeated_safely(bed):
    bed.replace_tool(bed.cluster.submit_tool, 'real "$@" >/dev/null; touch $here/down; kill -9 $$')
    bed.replace_tool(bed.cluster.query_tool, '[ ! -e $here/down ] && real "$@"')
    spec, job = bed.spec(COUNT_RUNS), bed.job(COUNT_RUNS)
    error = bed.cli("submit", stdin=spec, code=4).error
    assert bed.cli("submit", "--token", error["token"], stdin=spec, code=4).error["kind"] == "uncertain"
    with pytest.raises(SubmitException) as raised:
        bed.executor().submit(job)
    assert raised.value.token and not raised.value.transient

    Path("down").unlink()
    bed.executor().submit(job)
    (record,) = bed.cli("submit", "--token", error["token"], "--wait", stdin=spec).json
    assert bed.ends(job) == [("COMPLETED", 0)]
    assert bed.cluster.jobs_from(bed.folder) == [record["native_id"], job.native_id]
    assert Path("runs").read_text() == "ran\n" * 2


def test_fifty_scripts_at_once(bed):
    """Five for each of ten tokens."""
    spec = bed.spec(hold=True)
    with ThreadPoolExecutor(50) as pool:
        runs = list(pool.map(lambda n: bed.cli("submit", "--token", f"key/{n % 10}", stdin=spec), range(50)))
    ids = [run.column("native_id")[0] for run in runs]
    assert ids == ids[:10] * 5 and sorted(set(ids)) == sorted(bed.cluster.jobs_from(bed.folder))
    assert bed.cli("get_info", "--id", ",".join(ids)).column("arguments") == [[]] * 10
    other = bed.cli("submit", "--token", "key/1", stdin=bed.spec("false", hold=True), code=2)
    assert "another spec" in other.error["message"]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("count", [8, pytest.param(100, marks=pytest.mark.full)])
def test_submits_that_are_killed_at_any_point(bed, count):
    started = time.monotonic()
    bed.submit("true", "--token", "how long it takes")
    length, chance, ids = time.monotonic() - started, random.Random(1), []
    for number in range(count):
        call = ("submit", "--token", f"t{number}", "--", "sh", "-c", f"echo {number} >>$TEST_FOLDER/runs")
        with bed.spawn(*call) as victim:
            time.sleep(length * chance.uniform(0.3, 1))
            victim.kill()
            # Half the time, the scheduler's own command dies too, where we may kill it.
            for pid in processes_with(f"{bed.work}/psij-ext/v1/{bed.name}/") if number % 2 else ():
                program = process_file(pid, "cmdline").partition("\0")[0]
                with suppress(FileNotFoundError, ProcessLookupError):  # it may have ended by itself
                    if bed.cluster.submit_tool in program and os.stat(f"/proc/{pid}").st_uid == os.getuid():
                        os.kill(pid, signal.SIGKILL)
        ids += bed.cli(*call).column("native_id")
    assert {record["current_state"] for record in bed.wait(*ids)} == {"COMPLETED"}
    assert sorted(map(int, Path("runs").read_text().split())) == list(range(count))
    assert len(bed.cluster.jobs_from(bed.folder)) == count + 1


def test_a_killed_workflow_attaches_again(bed):
    script, go = bed.barrier()
    workflow = f"""
import os, psij
jobs = [psij.Job(psij.JobSpec("bash", ["-c", {script!r} + f"; exit {{code}}"])) for code in (0, 8)]
psij.JobExecutor.get_instance({bed.name!r}).submit_many(jobs)
print(*(job.native_id for job in jobs), flush=True)
os.kill(os.getpid(), 9)
"""
    jobs = {i: Job() for i in subprocess.run([sys.executable, "-c", workflow], capture_output=True).stdout.split()}
    for native_id, job in jobs.items():
        bed.executor().attach(job, native_id.decode())
    go.touch()
    assert bed.ends(*jobs.values()) == [("COMPLETED", 0), ("FAILED", 8)]


@pytest.mark.full_on_oar
def test_a_bad_callback_stops_no_other_job(bed):
    def misbehave(job, status):
        if status.state == JobState.ACTIVE:
            raise ValueError("from a callback")
        if status.final:
            sys.exit(1)

    jobs = [bed.job("true"), bed.job("sleep 2; exit 1")]
    jobs[0].set_job_status_callback(misbehave)
    bed.executor().submit_many(jobs)
    assert bed.ends(*jobs) == [("COMPLETED", 0), ("FAILED", 1)]


@pytest.mark.full_on_oar
def test_threads_and_fork(bed):
    program = f"""
import multiprocessing, psij
from concurrent.futures import ThreadPoolExecutor
executor = psij.JobExecutor.get_instance({bed.name!r})
def run(code):
    executor.submit(job := psij.Job(psij.JobSpec("sh", ["-c", f"exit {{code}}"])))
    return job.wait().exit_code
with ThreadPoolExecutor(4) as threads:
    in_threads = threads.map(run, range(4))
    with multiprocessing.get_context("fork").Pool(2) as children:
        print([*in_threads, *children.map(run, [4, 5])])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=150)
    assert json.loads(done.stdout) == [0, 1, 2, 3, 4, 5]


def test_the_work_directory_is_private_and_secrets_stay_in_it(bed, monkeypatch):
    calls = bed.record_calls(bed.cluster.submit_tool)
    monkeypatch.setenv("INHERITED", "secret-1")
    spec = {"script": "touch own # secret-2", "arguments": ["secret-3"], "environment": {"KEY": "secret-4"}}
    spec["attributes"] = {"custom_attributes": {"after_any": bed.submit()}}
    (record,) = bed.cli("submit", "--token", "secret-5", "--wait", stdin=spec, preexec_fn=lambda: os.umask(0)).json
    assert "secret" not in f"{bed.cluster.raw(record['native_id'])} {calls()}"
    modes = {path: path.stat().st_mode & 0o777 for path in [bed.work, *bed.work.rglob("*")]}
    if not bed.shares_disk:  # HTCondor writes the streams then, inside the private folder
        modes = {path: mode for path, mode in modes.items() if path.suffix not in (".out", ".err")}
    assert {path: mode for path, mode in modes.items() if mode != (0o700 if path.is_dir() else 0o600)} == {}
    assert os.listdir(bed.work / "psij-ext") == ["v1"]
    assert Path("own").stat().st_mode & 0o044


def test_a_full_disk_submits_nothing(bed, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # or Python leaves cut-off files in the checkout for all tests

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    error = bed.cli("submit", "--", "true", preexec_fn=little_room, code=1).error
    assert "cannot write" in error["message"] and str(bed.work) in error["message"]
    assert (bed.cluster.jobs_from(bed.folder), list(bed.work.glob("**/batches/*"))) == ([], [])


@pytest.mark.parametrize("through", ["script", pytest.param("python", marks=pytest.mark.full_on_oar)])
def test_old_files_are_cleared_but_never_a_live_jobs(bed, through):
    def folder_of(native_id):
        return Path(bed.info(native_id)["native"]["psij_batch"])

    lasting = bed.submit("true")
    bed.configure(keep_days=2 / 86400)
    live, ended = bed.submit("echo alive", hold=True), bed.submit("true", "--token", "old")
    bed.wait(lasting, ended)
    time.sleep(3)
    bed.submit(hold=True) if through == "script" else bed.start("true")
    assert not folder_of(ended).exists() and list(bed.work.glob("**/tokens/*")) == []
    assert bed.info(ended)["current_state"] == "COMPLETED" and folder_of(lasting).exists()
    bed.cli("release", "--id", live)
    bed.wait(live)
    assert bed.logs(live)["stdout"] == "alive\n"
