"""Faults that random runs do not find, where the real scheduler, disk or process matters."""

import json
import os
import signal
import subprocess
import sys
import time
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from psij import JobState

from support import eventually, processes_with
from support.seams import imports
from support.seams.command import main


@pytest.mark.whole_cluster
def test_an_id_that_comes_again(bed):
    bed.configure(poll_interval=1)
    executor, spec = bed.executor(), bed.spec(hold=True)
    bed.cli("submit", "--token", "key", stdin=spec)
    bed.cluster.lose_last_job(native_id := bed.cli("submit", "--token", "key", stdin=spec).column("native_id")[0])
    executor.submit(old := bed.job("true", custom={"hold": True}))
    assert old.native_id == native_id
    assert "names another job" in bed.cli("submit", "--token", "key", stdin=spec, code=1).error["message"]

    bed.cluster.lose_last_job(native_id)
    script, go = bed.barrier()
    assert bed.cluster.submit_natively(bed.folder, script) == native_id
    assert executor.cancel_many([old])[0].outcome in ("finished", "unknown")
    bed.reached()
    go.touch()
    assert bed.wait(native_id)[0]["current_state"] == "COMPLETED"
    assert bed.ends(old) == [("FAILED", None)] and old.current_info.cause == "lost"


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_after_the_scheduler_took_the_job(bed, number, code):
    pause_once = 'real "$@"; ! mkdir $here/taken 2>/dev/null || sleep 60'
    bed.replace_tool(bed.cluster.submit_tool, pause_once)
    spec = bed.spec(hold=True)

    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with bed.spawn("submit", stdin=subprocess.PIPE, preexec_fn=as_in_a_terminal) as first:
        first.stdin.write(json.dumps(spec))
        first.stdin.close()
        eventually(Path("taken").exists, pause=0.05)
        first.send_signal(number)
        error = json.load(first.stdout)["error"]
    assert (first.returncode, error["kind"]) == (code, "uncertain")
    ids = bed.cli("submit", "--token", error["token"], stdin=spec).column("native_id")
    assert ids == bed.cluster.jobs_from(bed.folder)


def test_ctrl_c_in_python_and_the_same_job_again(bed):
    bed.replace_tool(bed.cluster.submit_tool, 'real "$@"; ! mkdir $here/taken || { kill -INT $PPID; sleep 60; }')
    program = f"""
import psij, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
executor = psij.JobExecutor.get_instance({bed.name!r})
job = psij.Job(psij.JobSpec("true", attributes=psij.JobAttributes(custom_attributes={{"hold": True}})))
try:
    executor.submit(job)
except KeyboardInterrupt:
    executor.submit(job)
    print(job.native_id)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.split() == bed.cluster.jobs_from(bed.folder) != []


def test_a_link_that_stays_down_still_gives_a_token(bed, own_sshd):
    server, spec = own_sshd(), bed.spec(hold=True)
    bed.configure(ssh_command=" ".join(server.ssh), submit_host=server.url)
    bed.replace_tool(bed.cluster.submit_tool, 'real "$@" >/dev/null; touch $here/taken; sleep 1')
    with bed.spawn("submit", stdin=subprocess.PIPE) as first:
        first.stdin.write(json.dumps(spec))
        first.stdin.close()
        eventually(Path("taken").exists, pause=0.05)
        server.stop()
        error = json.load(first.stdout)["error"]
    server.start()
    ids = bed.cli("submit", "--token", error["token"], stdin=spec).column("native_id")
    assert (first.returncode, ids) == (4, bed.cluster.jobs_from(bed.folder))


@pytest.mark.parametrize("remote", [False, True])
def test_what_cannot_be_read_is_not_absent(bed, sshd, remote):
    bed.configure(ssh_command=" ".join(sshd.ssh), submit_host=sshd.url if remote else "")
    call = ("submit", "--token", "key")
    spec = {**bed.spec(hold=True), "stdout_path": str(bed.folder / "out")}
    ids = bed.cli(*call, stdin=spec).column("native_id")
    (ledger,) = bed.work.glob("**/tokens/*")
    for path, mode in ((ledger, 0o600), (ledger.parent, 0o700)):
        path.chmod(0)
        assert "Permission denied" in bed.cli(*call, stdin=spec, code=3).error["message"]
        path.chmod(mode)
    assert bed.cli(*call, stdin=spec).column("native_id") == ids == bed.cluster.jobs_from(bed.folder)
    assert bed.logs(ids[0])["stdout"] is None
    Path("out").touch(0)
    assert "Permission denied" in bed.cli("logs", "--id", ids[0], code=1).error["message"]


def test_a_sentence_in_place_of_data(bed):
    native_id = bed.submit(hold=True)
    for script in ("echo Closed for maintenance", '[[ $* == *-json* || $* == *-J* ]] && echo Closed || real "$@"'):
        bed.replace_tool(bed.cluster.query_tool, script)
        for selection in ((), ("--id", native_id)):
            assert "Closed" in bed.cli("get_info", *selection, code=3).error["message"]


def test_a_client_whose_clock_is_a_month_fast(bed, sshd):
    bed.configure(ssh_command=" ".join(sshd.ssh))
    spec = bed.spec(hold=True)
    ids = bed.cli("submit", "--token", "key", stdin=spec).column("native_id")
    bed.cli("delete", "--id", ids[0])
    bed.wait(*ids)
    fast = "import sys, time; real = time.time; time.time = lambda: real() + 31 * 86400; " + imports(main)
    for way in (["--url", sshd.url], []):
        next(bed.work.glob("**/cleaned")).unlink()
        command = [sys.executable, "-c", f"{fast}; sys.exit(main.main())", "submit", "--executor", bed.name, *way]
        subprocess.run(command, input=json.dumps(spec), text=True, capture_output=True, check=True)
        marks = [int(path.name.partition("-")[0]) for path in bed.work.glob("**/batches/*")]
        assert not way or max(marks) < time.time() + 3600
    assert bed.cli("submit", "--token", "key", stdin=spec).column("native_id") == ids


def test_a_follower_leaves_with_its_ssh_client(bed, own_sshd):
    server, native_id = own_sshd(), bed.submit(hold=True)
    follow = f"{sys.executable} -m psij_ext wait --follow --config {bed.ini} --id {native_id}"
    with subprocess.Popen([*server.ssh, "login", follow], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as client:
        assert json.loads(client.stdout.readline())["current_state"] == "HELD"
        client.kill()
    eventually(lambda: not processes_with(bed.ini))


@pytest.mark.full_on_oar
def test_a_callback_that_submits_and_waits(bed):
    executor, first, second, ends = bed.executor(), bed.job("true"), bed.job("exit 2"), []

    def go_on(job, status):
        if status.final:
            executor.submit(second)
            ends.append(second.wait(timedelta(seconds=150)))

    first.set_job_status_callback(go_on)
    executor.submit(first)
    assert (eventually(lambda: ends, 200)[0].exit_code, first.status.state) == (2, JobState.COMPLETED)


def test_every_reader_gives_the_same_times(bed):
    keys = ("submission_time", "dispatch_time", "end_time")
    job = bed.job("sleep 1")
    bed.executor().submit(job, token="key")
    bed.finish(job)
    followed, asked = job.current_info.to_json(), bed.info(job.native_id, env={**os.environ, "TZ": "JST-9"})
    bed.executor().submit(again := bed.job("sleep 1"), token="key")
    bed.finish(again)
    assert [followed[key] for key in keys] == [again.current_info.to_json()[key] for key in keys]
    assert [followed[key] for key in keys[:2]] == [asked[key] for key in keys[:2]]
    # HTCondor's schedd notes the end a moment after the log has it.
    lag = datetime.fromisoformat(asked["end_time"]) - datetime.fromisoformat(followed["end_time"])
    assert timedelta(0) <= lag <= timedelta(seconds=0 if bed.name == "oar" else 20)
