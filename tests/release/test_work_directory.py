"""Today's code reads the work directory that the first release wrote: tests/data/release-1."""

import json
import subprocess
import sys
from datetime import timedelta
from hashlib import sha256

import pytest
from psij import Job, JobExecutor

only_htcondor = pytest.mark.parametrize("old", ["htcondor"], indirect=True)
only_oar = pytest.mark.parametrize("old", ["oar"], indirect=True)
ENDED = ("completed", "failed", "array", "child that ran", "cancelled child", "uncertain")
SETTLED_TOKENS = ("completed", "held", "array", "child that ran", "waiting child", "every field")
REPEAT_FROM_PYTHON = """
import datetime, json, sys, psij
attributes = psij.JobAttributes(datetime.timedelta(minutes=5), custom_attributes={sys.argv[1] + ".hold": True})
job = psij.Job(psij.JobSpec(**json.loads(sys.argv[2]), attributes=attributes))
psij.JobExecutor.get_instance(sys.argv[1]).submit(job, token="python token")
print(job.native_id)
"""


def pick(record, *keys):
    return tuple(record[key] for key in keys)


def token_file(old, case):
    return old.root / "tokens" / f"{sha256(old.cases[case]['token'].encode()).hexdigest()}.json"


def check_ends(old):
    completed, failed, first, second, child, cancelled, uncertain = records = old.records(*ENDED)
    assert [pick(record, "current_state", "exit_code") for record in records] == [
        ("COMPLETED", 0),
        ("FAILED", 1),
        *[("COMPLETED", 0)] * 3,
        ("CANCELED", None),
        ("COMPLETED", 0),
    ]
    batch = old.batch("completed")
    assert pick(completed, "executable", "arguments") == ("/bin/echo", ["two words", "it's"])
    assert pick(completed, "owner", "directory") == (old.user, str(old.folder))
    assert pick(completed, "stdout_path", "stderr_path") == (f"{batch}/0.out", f"{batch}/0.err")
    assert completed["native"]["psij_batch"] == str(batch)
    assert [pick(member, "array_index", "stdout_path", "stderr_path") for member in (first, second)] == [
        (2, f"{old.folder}/part-2.txt", f"{old.batch('array')}/0.err"),
        (4, f"{old.folder}/part-4.txt", f"{old.batch('array')}/1.err"),
    ]
    assert (child["arguments"], uncertain["arguments"]) == (["after"], ["in doubt"])
    assert f"{old.folder}/missing.txt" in failed["reason"]
    assert f"after_ok can never be met: job {old.id('failed')} did not complete" in cancelled["reason"]


def test_ended_jobs_have_their_arguments_paths_and_notes(old):
    check_ends(old)


@only_htcondor
def test_ends_come_from_the_event_log_once_the_history_has_forgotten_them(old):
    (old.folder / "answers/history.json").write_text("")
    # An open attempt is not in the index of clusters until its submit is repeated.
    assert old.repeat("uncertain").column("native_id") == old.cases["uncertain"]["ids"]
    check_ends(old)


def test_a_job_with_every_field_reads_back(old):
    (record,) = old.records("every field")
    expected = {
        "current_state": "HELD",
        "name": "caf\u00e9 run",
        "executable": "./simulate",
        "arguments": ["--steps", "100", ""],
        "directory": "/tmp",
        "stdout_path": "/tmp/out.txt",
        "stderr_path": "/tmp/logs/err.txt",
        "account": "physics",
        "duration": 150,
        "node_count": 2,
        "process_count": 4,
        "memory": 2**30,
    }
    assert {key: record[key] for key in expected} == expected
    assert record["native"]["comment"] == "na\u00efve: 100%"


def test_logs(old):
    assert pick(old.cli("logs", "--id", old.id("completed")).json, "stdout", "stderr") == ("two words it's\n", "")
    assert old.cli("logs", "--id", old.cases["array"]["ids"][1]).json["stdout"] == "part 4\n"
    assert old.cli("logs", "--id", old.id("held")).json["stdout"] is None


def test_the_listing_has_the_unfinished_jobs_and_no_watcher(old):
    expected = {old.id(case).partition("@")[0]: "HELD" for case in old.cases if case not in ENDED}
    expected[old.id("waiting child")] = "QUEUED"
    listed = {record["native_id"]: record for record in old.cli("get_info").json}
    assert {native_id: record["current_state"] for native_id, record in listed.items()} == expected
    assert "dependencies" in listed[old.id("waiting child")]["reason"]


def test_an_executor_attaches_to_old_jobs(old):
    executor, jobs = JobExecutor.get_instance(old.name), [Job(), Job(), Job()]
    for job, case in zip(jobs, ("completed", "failed", "cancelled child")):
        executor.attach(job, old.id(case))
    ends = [job.wait(timedelta(seconds=60)) for job in jobs]
    assert [(str(end.state), end.exit_code) for end in ends] == [("COMPLETED", 0), ("FAILED", 1), ("CANCELED", None)]
    assert "missing.txt" in ends[1].message


@only_oar
def test_holds_on_waiting_children_stay_where_the_old_watcher_looks(old):
    def states():
        return [pick(record, "current_state", "native_state") for record in old.records("waiting child", "held child")]

    assert states() == [("QUEUED", "Hold"), ("HELD", "Hold")]
    assert old.cli("hold", "--id", old.id("waiting child")).column("outcome") == ["done"]
    assert old.cli("release", "--id", old.id("held child")).column("outcome") == ["done"]
    assert states() == [("HELD", "Hold"), ("QUEUED", "Hold")]
    assert (old.batch("waiting child") / "held" / old.id("waiting child")).exists()
    assert not (old.batch("held child") / "held" / old.id("held child")).exists()
    assert old.changes() == []


@pytest.mark.parametrize("case", SETTLED_TOKENS)
def test_a_stored_token_gives_its_ids(old, case):
    assert old.repeat(case).column("native_id") == old.cases[case]["ids"]
    assert old.changes() == []


def test_a_token_stored_by_the_executor_gives_its_id(old):
    # In a process of its own, as the executor would follow this held job for as long as the tests run.
    command = [sys.executable, "-c", REPEAT_FROM_PYTHON, old.name, json.dumps(old.cases["python"]["spec"])]
    assert subprocess.check_output(command, text=True).split() == old.cases["python"]["ids"]
    assert old.changes() == []


@pytest.mark.parametrize("case", ["completed", "uncertain"])
def test_another_spec_under_a_stored_token_is_refused(old, case):
    before = token_file(old, case).read_bytes()
    error = old.repeat(case, {**old.cases[case]["spec"], "arguments": ["other"]}, code=2).error
    assert error["kind"] == "bad_input" and "token" in error["message"]
    assert token_file(old, case).read_bytes() == before
    assert old.changes() == []


def test_an_open_attempt_is_recovered(old):
    assert [attempt["ids"] for attempt in json.loads(token_file(old, "uncertain").read_text())["attempts"]] == [None]
    for _ in range(2):
        assert old.repeat("uncertain").column("native_id") == old.cases["uncertain"]["ids"]
    assert old.changes() == []


def test_clean_up_keeps_unfinished_batches_and_results(old):
    with_token = [case for case in old.cases if "token" in old.cases[case]]
    old.repeat("held")
    assert all(old.batch(case).is_dir() for case in old.cases)
    assert all(token_file(old, case).exists() for case in with_token)

    (old.site / "cleaned").unlink()
    old.configure(keep_days=30)
    old.repeat("held")
    assert [case for case in old.cases if (old.batch(case) / "job-0.sh").exists()] == [
        case for case in old.cases if case not in ENDED
    ]
    # These left nothing in the work directory, and the other ended jobs' output is a result.
    kept = [case for case in old.cases if case not in ("array", "cancelled child")]
    assert [case for case in old.cases if old.batch(case).exists()] == kept
    assert [case for case in with_token if token_file(old, case).exists()] == [c for c in with_token if c in kept]
    assert old.cli("logs", "--id", old.id("completed")).json["stdout"] == "two words it's\n"
    if old.name == "htcondor":
        indexed = {path.read_text() for path in (old.site / "clusters").iterdir()}
        assert indexed == {str(old.batch(case)) for case in kept if case != "uncertain"}
    assert old.changes() == []
