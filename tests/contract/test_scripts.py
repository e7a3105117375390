"""The verbs, their selectors and their exit codes."""

import getpass
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import CHECKOUT, eventually
from support.cli import validator


@pytest.mark.full_on_oar
def test_selectors_intersect(bed):
    held, queued, ended = bed.submit(hold=True), bed.submit(start_time="2037-01-01"), bed.submit()
    bed.wait(ended)
    me, all_ids = getpass.getuser(), f"{held},{queued},{ended},{bed.cluster.unknown_id}"

    def ids(*selectors, **options):
        return bed.cli("get_info", *selectors, **options).column("native_id")

    assert ids("--id", all_ids) == [held, queued, ended]
    assert ids("--id", ended, "--id", held) == [ended, held]
    assert ids("--id", all_ids, "--state", "held,Completed", "--owner", me) == [held, ended]
    assert ids("--id", all_ids, "--owner", "nobody") == ids("--owner", "nobody") == []
    assert ids("--ids-from", "-", stdin=f"{queued}\r\n\r\n {held} \r\n".encode("utf-16")) == [queued, held]
    assert ids("--ids-from", "-") == []
    for listing in (ids(), ids("--id="), ids("--owner", me)):
        assert {held, queued, ended} & set(listing) == {held, queued}

    assert bed.cli("delete", "--id=", "--owner", me).json == []
    assert bed.cli("delete", "--id", held, "--owner", "nobody").json == []
    assert bed.cli("delete", code=2).error["kind"] == "bad_input"
    assert bed.cli("release", "--id", all_ids, "--dry-run", code=1).column("outcome") == [
        *("planned", "already", "finished", "unknown")
    ]
    assert bed.info(held)["current_state"] == "HELD"
    run = bed.cli("delete", "--id", all_ids, code=1)
    assert run.column("outcome") == ["done", "done", "finished", "unknown"]
    assert "Invalid job id specified" in run.stderr


def test_bad_ids_reach_no_command(bed):
    calls = [bed.record_calls(tool) for tool in (bed.cluster.query_tool, bed.cluster.delete_tool)]
    for text in (getpass.getuser(), "-all", "1.x", "12.", "1;2", "١٢", "0", "1" * 30, "1.0@-x"):
        run = bed.cli("delete", f"--id={bed.cluster.unknown_id},{text}", code=2)
        assert run.error["kind"] == "bad_input" and len(run.stderr.splitlines()) == 1
    assert bed.cli("get_info", "--owner", "x' OR '1", code=2).error["kind"] == "bad_input"
    assert [called() for called in calls] == [[], []]


def test_wait(bed):
    script, go = bed.barrier()
    native_id = bed.submit(f"{script}; exit 2", hold=True)
    assert bed.cli("wait", "--id", native_id, "--timeout", "0.5", code=5).error["kind"] == "timeout"
    assert "Invalid job id" in bed.cli("wait", "--id", bed.cluster.unknown_id, code=1).stderr
    with bed.spawn("wait", "--id", native_id, "--follow") as follower:
        states = []
        for line in follower.stdout:
            validator("record").validate(record := json.loads(line))
            states.append(record["current_state"])
            if states[-1] == "HELD":
                bed.cli("release", "--id", native_id)
            if states[-1] == "ACTIVE":
                go.touch()
    assert [state for state in states if state != "QUEUED"] == ["HELD", "ACTIVE", "FAILED"]
    assert (follower.returncode, record["exit_code"]) == (1, 2)


def test_follow_tells_of_the_start_of_a_short_job(bed):
    native_id = bed.submit(hold=True)
    with bed.spawn("wait", "--id", native_id, "--follow") as follower:
        follower.stdout.readline()
        bed.cli("release", "--id", native_id)
        assert [json.loads(line)["current_state"] for line in follower.stdout][-2:] == ["ACTIVE", "COMPLETED"]


def test_ctrl_c_prints_no_traceback(bed):
    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with bed.spawn("wait", "--id", bed.submit(hold=True), "--follow", preexec_fn=as_in_a_terminal) as follower:
        follower.stdout.readline()
        follower.send_signal(signal.SIGINT)
        assert follower.stderr.read() == "psij-ext: interrupted\n"
    assert follower.returncode == 130


@pytest.mark.full_on_oar
def test_logs_reads_only_the_end(bed):
    native_id = bed.submit("echo oops >&2", hold=True)
    assert bed.logs(native_id)["stdout"] is None
    bed.cli("release", "--id", native_id)
    with open(bed.wait(native_id)[0]["stdout_path"], "wb") as file:
        file.seek(2**40)  # far more than could be read in the test's time
        file.write(b"\none\ntwo\nthr\xe9e\x1b[2J\n")
    logs = bed.cli("logs", "--id", native_id, "--tail", "2").json
    assert (logs["stdout"], logs["stderr"]) == ("two\nthr\ufffde\x1b[2J\n", "oops\n")
    assert "\x1b" not in bed.cli("logs", "--id", native_id, "--tail", "2", "--format", "table").stdout
    assert "Invalid job id" in bed.cli("logs", "--id", bed.cluster.unknown_id, code=1).stderr


def test_table_keeps_control_characters_off_the_terminal(bed):
    native_id = bed.submit(hold=True, **{"job-name": "red\x1b[31m\x9b\nline"})
    header, row = bed.cli("get_info", "--id", native_id, "--format", "table").stdout.splitlines()
    assert header.split()[:4] == ["ID", "OWNER", "NAME", "STATE"]
    assert row.isprintable() and row[header.index("STATE") :].startswith("HELD")


def test_reason_says_why_a_job_waits(bed):
    native_id = bed.submit(start_time="2037-01-01T00:00:00Z")
    # OAR is asked for a start two seconds later, as it plans that far ahead.
    expected = {"htcondor": "2037-01-01T00:00:00", "oar": "2037-01-01T00:00:02"}[bed.cluster.name]
    assert expected in eventually(lambda: bed.info(native_id)["reason"])


def test_site_settings(bed):
    bed.replace_tool(bed.cluster.submit_tool, 'echo "$SITE_WORD" >$here/word; real "$@"')
    environment = {**bed.cluster.environment, "SITE_WORD": "it's set"}
    bed.give_every_job(hold="true")
    bed.configure(environment=environment, default_duration="1:30:00", cluster="a")
    record = bed.info(bed.submit())
    assert (record["current_state"], record["duration"], Path("word").read_text()) == ("HELD", 5400, "it's set\n")
    assert bed.wait(bed.submit(hold=False))[0]["current_state"] == "COMPLETED"
    assert set(bed.cli("queues").column("cluster")) == {"a"}
    bed.configure(comand_timeout=3)
    assert "did you mean 'command_timeout'" in bed.cli("get_info", code=2).error["message"]


@pytest.mark.whole_cluster
def test_cluster_info_counts_what_is_in_use(bed):
    idle = {**bed.cluster.totals, "active_nodes": 0, "active_processors": 0, "active_gpus": 0}
    eventually(lambda: bed.cli("cluster_info").json == idle)
    bed.start(bed.barrier()[0], resources={"cpu_cores_per_process": 3, "gpu_cores_per_process": 1})
    busy = {**idle, "active_nodes": 1, "active_processors": 3, "active_gpus": 1}
    eventually(lambda: bed.executor().cluster_info() == busy)
    assert bed.cli("nodes").json == bed.executor().nodes("alive")


def test_doctor(bed):
    checks = ["settings", "ssh", "work directory", "tools", "version", "scheduler"]
    assert bed.cli("doctor").column("check")[: len(checks)] == checks

    def failures():
        return {row["check"]: row["remedy"] for row in bed.cli("doctor", code=1).json if not row["ok"]}

    bed.replace_tool(bed.cluster.query_tool, "exit 1")
    assert "scheduler" in failures()
    bed.configure(bin="/no/such", work_directory="/proc/none")
    assert "bin_overrides" in failures()["tools"] and "work_directory" in failures()["work directory"]
    bed.configure(submit_host="127.0.0.1", ssh_command="false")
    assert list(failures()) == ["ssh"]
    bed.configure(nonsense=1)
    assert list(failures()) == ["settings"]


def test_doctors_job_leaves_nothing_in_the_queue(bed):
    assert "came back" in bed.cli("doctor", "--test-job").json[-1]["detail"]
    bed.give_every_job(hold=True)
    last = bed.cli("doctor", "--test-job", "--timeout", "1", code=1).json[-1]
    assert (last["check"], last["ok"]) == ("test job", False) and "still HELD after 1 s" in last["detail"]
    queries = bed.record_calls(bed.cluster.query_tool)
    with bed.spawn("doctor", "--test-job") as stopped:
        eventually(lambda: len(list(bed.work.rglob("ids.json"))) == 3)
        before = len(queries())
        eventually(lambda: len(queries()) > before)
        stopped.terminate()
    assert len(bed.cluster.jobs_from(bed.folder)) == 3
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))


def test_a_plain_copy_needs_nothing_installed(bed):
    for part in ("scripts", "psij_ext"):
        shutil.copytree(CHECKOUT / part, bed.folder / "copy" / part)

    def run(verb, *arguments):
        # -S leaves out site-packages, and with it psij and typeguard.
        command = [sys.executable, "-S", f"copy/scripts/{verb}.py", "--executor", bed.name, *arguments]
        return json.loads(subprocess.run(command, capture_output=True).stdout)

    (record,) = run("submit", "--wait", "--", "true")
    assert record["current_state"] == "COMPLETED"
    assert run("delete", "--id", record["native_id"])[0]["outcome"] == "finished"
    assert run("submit", "--token", "t", "--", "true") == run("submit", "--token", "t", "--", "true") != []
    assert "pip install matplotlib" in run("usage", "--plot", "p.png")["error"]["message"]
    assert "pip install psij-python" in run("get_info", "--executor", "slurm")["error"]["message"]


def test_the_scripts_import_nothing_heavy(bed):
    native_id, profiled = bed.submit(hold=True), {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    for call in (("submit", "--", "true"), *((verb, "--id", native_id) for verb in ("get_info", "hold", "delete"))):
        imported = set(re.findall(r"\| +(\w+)", bed.cli(*call, env=profiled).stderr))
        assert "psij_ext" in imported
        assert not imported & {"psij", "typeguard", "dataclasses", "logging"}
