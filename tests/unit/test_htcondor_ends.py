"""Causes, times and stops, on captured output; tests/data/htcondor-23.9-summer-time/INDEX.md says what each job did."""

import json

import pytest

from support import DATA
from support.scripted.world import World, spec
from support.seams.htcondor import ads, eventlog, states
from support.seams.values import Record

CAPTURES = DATA / "htcondor-23.9-summer-time"
LOG = (CAPTURES / "events.log").read_bytes()
#: State, exit code, cause, end, seconds of running and KiB of memory, read from `condor_history -af`.
ENDS = {
    "1.0": ("COMPLETED", 0, None, "07:25:51", 20, 4308),
    "2.0": ("FAILED", 9, "exit", "07:25:31", 0, 4604),
    "3.0": ("CANCELED", None, "removed", "07:25:46", 15, 4296),
    "4.0": ("FAILED", None, "time", "07:25:43", 12, 4252),
}


def captured(name):
    return ads.parse((CAPTURES / name).read_text())


def both_records(job):
    eventlog.read(LOG, logged := {})
    assert not logged[job].doubtful
    submitted = Record(job, "QUEUED", submission_time="2026-12-26T07:25:29+00:00", duration=600)
    return logged[job].apply_to(submitted), ads.record(
        job, None, ads.from_history(captured("history.json"))[job], now=0
    )


@pytest.mark.parametrize("job", ENDS)
def test_the_log_and_the_history_agree_across_a_change_of_clocks(job):
    state, code, cause, end, seconds, kibibytes = ENDS[job]
    for record in both_records(job):
        assert (record.current_state, record.exit_code, record.cause) == (state, code, cause)
        times = (record.submission_time, record.dispatch_time, record.end_time)
        assert times == tuple(f"2026-12-26T{clock}+00:00" for clock in ("07:25:30", "07:25:31", end))
        assert (record.wall_time, record.max_memory) == (seconds, kibibytes * 1024)


def test_both_the_exit_and_the_hold_are_in_the_reason():
    assert all("code 9" in record.reason and "/result" in record.reason for record in both_records("2.0"))


def test_the_limit_is_the_one_that_was_enforced():
    assert all(record.duration == 10 and "of 10 s" in record.reason for record in both_records("4.0"))
    assert states.enforced_limit((46, "The job exceeded allowed job duration of 2+03:04:05")) == 183845


def test_an_end_waits_for_its_attributes():
    eventlog.read(LOG[: LOG.rindex(b"028 (001.")], logged := {})
    assert logged["1.0"].ended and logged["1.0"].doubtful


@pytest.mark.parametrize(
    ("removal", "hold", "cause"),
    [
        (None, None, "removed"),
        ("out of memory (by user alice)", None, "removed"),
        ("The system macro SYSTEM_PERIODIC_REMOVE expression 'NumJobStarts > 10' evaluated to TRUE", None, "policy"),
        ("The system macro SYSTEM_PERIODIC_REMOVE expression 'MemoryUsage > 9' evaluated to TRUE", None, "memory"),
        (
            "The system macro SYSTEM_PERIODIC_REMOVE expression 'MemoryUsage > 9 || Old' evaluated to TRUE",
            None,
            "policy",
        ),
        ("policy", (34, "Job has gone over cgroup memory limit of 128 megabytes."), "memory"),
        ("policy", (21, "disk usage exceeded request_disk"), "policy"),
        ("policy", (6, "Failed to execute '/bin/bash'"), "start"),
        ("policy", (4, "The proxy has expired"), "hold"),
    ],
)
def test_causes_of_removals(removal, hold, cause):
    assert states.removed(removal, hold, None, None).cause == cause


@pytest.fixture
def replayed(folder):
    """A pool whose queue, factories and history are lists of captured ads, which a test may change."""
    world = World("htcondor")
    world.queue, world.factories, world.history = captured("queue.json"), captured("factory.json"), []

    def printed(listed):
        return json.dumps(listed, indent=0) if listed else ""

    world.host.programs.update(
        condor_q=lambda words, _: printed(world.factories if "-factory" in words else world.queue),
        condor_history=lambda *_: printed(world.history),
        condor_qedit=lambda *_: "",
        condor_rm=lambda words, _: "".join(f"job_{job.replace('.', '_')} = 1\n" for job in words[1:]),
    )
    return world


def test_a_removed_job_is_active_until_it_has_stopped(replayed):
    (record,) = replayed.records("3.0")
    assert (record.current_state, record.end_time, record.cause) == ("ACTIVE", None, None)
    assert (replayed.act("delete", "3.0"), replayed.host.commands("condor_rm")) == (["already"], [])
    replayed.queue, replayed.history = [], captured("history.json")
    assert replayed.states("3.0") == ["CANCELED"]


def test_a_cluster_number_means_the_unmade_jobs_too(replayed):
    assert replayed.states("5") == ["QUEUED"] * 6 and replayed.states("5.5", "5.6") == ["QUEUED"]
    assert (replayed.act("delete", "5.5"), replayed.host.commands("condor_qedit")) == (["denied"], [])
    assert replayed.act("delete", "5") == ["done"] * 6
    changes = [words for words in replayed.host.calls if words[0] in ("condor_qedit", "condor_rm")]
    assert changes == [["condor_qedit", "5", "JobMaterializePaused", "3"], ["condor_rm", "-long", "5.0", "5.1"]]
    replayed.queue, replayed.factories, replayed.history = [], [], captured("history.json")
    assert [(record.current_state, record.cause) for record in replayed.records("5")] == [("CANCELED", "removed")] * 6


def test_unmade_jobs_are_not_taken_for_earlier_holders_of_their_ids(replayed):
    earlier = {"ClusterId": 5, "JobStatus": 4, "ExitCode": 0, "QDate": 1000, "CompletionDate": 2000}
    replayed.history = [{**earlier, "ProcId": proc} for proc in range(8)]
    assert replayed.states("5") == ["QUEUED"] * 6


def test_an_edited_request_replaces_the_one_that_was_submitted(folder):
    world = World("htcondor")
    (native_id,) = world.submit({**spec(), "resources": {"memory": 5 * 2**20 + 1}})
    assert world.records(native_id)[0].memory == 5 * 2**20 + 1
    world.cluster.jobs[native_id].own["ad"]["RequestMemory"] = 7
    assert world.records(native_id)[0].memory == 7 * 2**20
