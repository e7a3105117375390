"""On the captured output of OAR 2.5, and on the short answers of 2.6 and 3. Each folder's INDEX.md has the commands."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import DATA
from support.damage import damaged
from support.seams.hosts import Result
from support.seams.oar import job_command, nodes, parse, records, replies
from support.seams.values import Error, Refused, TooManyJobs

VERSIONS = ["oar-2.5", "oar-2.6", "oar-3"]
STATES = {
    "held": ("HELD", None),
    "waiting": ("QUEUED", None),
    "running": ("ACTIVE", None),
    "terminated-exit3": ("FAILED", 3),
    "walltime-killed": ("FAILED", None),
    "cancelled-running": ("CANCELED", None),
    "cancelled-waiting": ("CANCELED", None),
}


def captured(version, name):
    return "".join(path.read_text() for path in sorted((DATA / version).glob(f"{name}.*"), reverse=True))


def record_of(job_id, job):
    return records.record_of(job_id, job, now=0)


def result(version, name, code=0):
    return Result("tool", code, captured(version, name).encode(), "")


def record(name):
    ((job_id, job),) = parse.jobs(captured("oar-2.5", name)).items()
    return record_of(job_id, job)


@pytest.mark.parametrize("name", STATES)
def test_states(name):
    found = record(name)
    assert (found.current_state, found.exit_code, found.owner) == (*STATES[name], "alice")
    assert found.ended == (STATES[name][0] in ("FAILED", "CANCELED"))


def test_fields():
    found = record("terminated-exit3")
    assert (found.name, found.queue_name, found.directory) == ("demo", "default", "/home/alice/w")
    assert (found.duration, found.wall_time, found.cpu_cores) == (7200, 6, 1)
    assert (found.dispatch_time, found.stdout_path) == ("2026-12-25T05:10:44+00:00", "/home/alice/w/OAR.demo.25.stdout")


def test_a_site_may_make_format_3_the_default():
    usual, other = (record_of(*parse.jobs(captured("oar-2.6", name)).popitem()) for name in ("held", "held-format3"))
    assert other._replace(native={}) == usual._replace(native={})
    assert (other.current_state, other.owner, other.directory, other.duration) == ("HELD", "psijtest", "/tmp", 7200)


def test_causes():
    assert "time limit of 5 s" in record("walltime-killed").reason
    for name, cause in (
        ("bad-directory", "directory"),
        ("node-error", "node failure"),
        ("besteffort-preempted", "pre-empted"),
    ):
        assert record(name).current_state == "FAILED" and cause in record(name).reason
    assert parse.successor(parse.jobs(captured("oar-2.5", "besteffort-preempted")).popitem()[1]) == "84"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *[("running", None), ("terminated-exit3", "exit"), ("walltime-killed", "time"), ("bad-directory", "start")],
        *[("node-error", "node"), ("besteffort-preempted", "preempted"), ("cancelled-waiting", "removed")],
    ],
)
def test_the_word_for_each_cause(name, cause):
    assert (record(name).cause, record(name).max_memory) == (cause, None)


@pytest.mark.parametrize("version", VERSIONS)
def test_other_answers(version):
    assert parse.jobs(captured(version, "empty-list")) == parse.jobs(captured(version, "unknown-id")) == {}
    assert parse.version(captured(version, "version")).startswith(version[4:])
    assert len(parse.by_id(captured(version, "states"), str)) == (3 if version == "oar-2.5" else 2)
    assert len(replies.printed_ids(captured(version, "array-submit"))) == 3
    assert [o.outcome for o in replies.action_outcomes("delete", result(version, "oardel")).values()] == ["done"]
    assert not replies.action_outcomes("delete", result(version, "oardel-unknown"))["999999"].ok


def test_nodes():
    hosts = parse.by_host(captured("oar-2.5", "oarnodes"))
    assert [nodes.node(name, own, "gpu", now=0)[:4] for name, own in sorted(hosts.items())] == [
        ("127.0.0.2", "alive", "Alive", 1),
        ("127.0.0.3", "alive", "Alive", 1),
    ]


@pytest.mark.parametrize(("version", "code"), [("oar-2.5", 8), ("oar-2.6", 8), ("oar-3", 1)])
def test_a_refusal_is_no_job(version, code):
    with pytest.raises(Refused, match="not enough resources"):
        replies.submitted_jobs(result(version, "submit-refused", code), 1)


def test_an_array_that_crashes_oar_3_is_tried_in_smaller_parts_which_give_the_cause():
    crash = [(DATA / f"oar-3/array-refused.{stream}").read_text() for stream in ("txt", "stderr")]
    with pytest.raises(TooManyJobs, match="TypeError: 'NoneType'") as raised:
        replies.submitted_jobs(Result("oarsub", 1, crash[0].encode(), crash[1]), 2)
    assert "click" not in str(raised.value)


def test_ids_that_are_printed_out_of_order_go_to_the_right_members():
    printed = b"OAR_JOB_ID=10\nOAR_JOB_ID=11\nOAR_JOB_ID=9\nOAR_ARRAY_ID=9\n"
    assert replies.submitted_jobs(Result("oarsub", 0, printed, ""), 3) == ["9", "10", "11"]


def test_a_quote_in_the_work_directory_needs_no_backslash_and_the_released_form_is_read():
    now, released = job_command("/it's/job-0.sh"), r"exec /bin/bash '/it'\''s/job-0.sh'"
    assert "\\" not in now and shlex.split(now) == shlex.split(released)
    for command in (now, released):
        assert parse.origin_and_label({"command": f"{command} 4 psij1:n:e:d::1:1:0::"})[0] == ("/it's", 4)


def test_drifting_output():
    assert replies.printed_ids("# INFO: x\nOAR_JOB_ID= 71\nOAR_JOB_ID=\n") == ["71"]
    with pytest.raises(Error, match="garbled") as raised:
        parse.by_id('{"71": "Waiting",}', str)
    assert raised.value.transient
    jobs = parse.jobs('{"1": {"state": "Pondering"}, "2": {"state": "Terminated", "exit_code": "768"}}')
    odd, plain = (record_of(*item) for item in jobs.items())
    assert (odd.current_state, odd.native_state, odd.ended) == ("UNKNOWN", "Pondering", False)
    assert (plain.exit_code, plain.resourcelist) == (3, [])


@given(st.data(), st.sampled_from(VERSIONS), st.sampled_from([name for name in STATES if name != "held"]))
def test_damaged_records_give_an_error_or_no_false_end(data, version, name):
    scenario = {"terminated-exit3": "exit3", "walltime-killed": "walltime"}.get(name, name)
    text = captured(version, name) if version == "oar-2.5" else (DATA / version / f"{scenario}.full.json").read_text()
    text = data.draw(damaged(text.encode())).decode(errors="replace")
    try:
        read = [record_of(*item) for item in parse.jobs(text).items()]
    except Error:
        return
    for found in read:
        assert found.current_state != "COMPLETED"
        assert not found.ended or STATES[name][0] in ("FAILED", "CANCELED")
