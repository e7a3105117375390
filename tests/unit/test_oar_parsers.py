"""On the captured output of OAR 2.5, 2.6 and 3. Each folder's INDEX.md has the commands."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from psij_ext.errors import Error, Refused
from psij_ext.host import Result
from psij_ext.schedulers.oar import nodes, parse, replies
from psij_ext.schedulers.oar.client import Client
from psij_ext.schedulers.oar.settings import OARSettings
from support import DATA
from support.damage import damaged
from support.scripted.host import FakeClock, ScriptedHost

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


def replaying(version, name):
    """Answers `oarstat -f` with one capture, and `oarstat -e` with that version's events."""
    answers = {"-f": captured(version, name), "-e": captured(version, "events"), "-p": "{}"}
    clock = FakeClock()
    host = ScriptedHost(clock, {"oarstat": lambda arguments, _: answers[arguments[0]]})
    return Client(OARSettings(), host, clock)


def record_of(job_id, job):
    return parse.record(job_id, job, now=0)


def result(version, name, code=0):
    return Result("tool", code, captured(version, name).encode(), "")


def record(version, name):
    (job_id,) = re.findall(r'(?m)^ {2,3}"(\d+)" ?: \{', captured(version, name))
    return replaying(version, name).jobs.lookup_each([job_id])[job_id]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", STATES)
def test_states(version, name):
    if (version, name) == ("oar-3", "cancelled-waiting"):
        # Its events were not captured; 2.5's record of the same job has them.
        job = {
            **parse.jobs(captured(version, name))["57"],
            "events": parse.jobs(captured("oar-2.5", name))["57"]["events"],
        }
        found = record_of("57", job)
    else:
        found = record(version, name)
    assert (found.current_state, found.exit_code, found.owner) == (*STATES[name], "alice")
    assert found.ended == (STATES[name][0] in ("FAILED", "CANCELED"))


@pytest.mark.parametrize(
    ("version", "name"), [*((v, "terminated-exit3") for v in VERSIONS), ("oar-2.6", "terminated-exit3-format3")]
)
def test_fields_are_the_same_in_every_version(version, name):
    found = record(version, name)
    assert (found.name, found.queue_name, found.directory) == ("demo", "default", "/home/alice/w")
    assert (found.duration, found.wall_time, found.cpu_cores) == (7200, 6, 1)
    assert (found.dispatch_time, found.stdout_path) == ("2026-12-25T05:10:44+00:00", "/home/alice/w/OAR.demo.25.stdout")


def test_causes():
    assert all("time limit of 5 s" in record(version, "walltime-killed").reason for version in VERSIONS)
    for name, cause in (
        ("bad-directory", "directory"),
        ("node-error", "node failure"),
        ("besteffort-preempted", "pre-empted"),
    ):
        ((job_id, job),) = parse.jobs(captured("oar-2.5", name)).items()
        assert record_of(job_id, job).current_state == "FAILED" and cause in record_of(job_id, job).reason
    assert parse.successor(job) == "84"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *[("running", None), ("terminated-exit3", "exit"), ("walltime-killed", "time"), ("bad-directory", "start")],
        *[("node-error", "node"), ("besteffort-preempted", "preempted"), ("cancelled-waiting", "removed")],
    ],
)
def test_the_word_for_each_cause(name, cause):
    ((job_id, job),) = parse.jobs(captured("oar-2.5", name)).items()
    assert (record_of(job_id, job).cause, record_of(job_id, job).max_memory) == (cause, None)


@pytest.mark.parametrize("version", VERSIONS)
def test_other_answers(version):
    assert parse.jobs(captured(version, "empty-list")) == parse.jobs(captured(version, "unknown-id")) == {}
    assert parse.version(captured(version, "version")).startswith(version[4:])
    assert len(parse.by_id(captured(version, "states"), str)) == (3 if version == "oar-2.5" else 2)
    assert len(replies.printed_ids(captured(version, "array-submit"))) == 3
    assert [o.outcome for o in replies.action_outcomes("delete", result(version, "oardel")).values()] == ["done"]
    assert not replies.action_outcomes("delete", result(version, "oardel-unknown"))["999999"].ok
    hosts = parse.by_host(captured(version, "oarnodes"))
    assert [nodes.node(name, own, "gpu")[:4] for name, own in sorted(hosts.items())] == [
        ("127.0.0.2", "alive", "Alive", 1),
        ("127.0.0.3", "alive", "Alive", 1),
    ]


@pytest.mark.parametrize(("version", "code"), [("oar-2.5", 8), ("oar-3", 1)])
def test_a_refusal_is_no_job(version, code):
    with pytest.raises(Refused, match="not enough resources"):
        replies.submitted_jobs(result(version, "submit-refused", code), 1)


def test_drifting_output():
    assert replies.printed_ids("# INFO: x\nOAR_JOB_ID= 71\nOAR_JOB_ID=\n") == ["71"]
    with pytest.raises(Error, match="garbled") as raised:
        parse.by_id('{"71": "Waiting",}', str)
    assert raised.value.transient
    jobs = parse.jobs('{"1": {"state": "Pondering"}, "2": {"state": "Terminated", "exit_code": "768"}}')
    odd, plain = (record_of(*item) for item in jobs.items())
    assert (odd.current_state, odd.native_state, odd.ended) == ("UNKNOWN", "Pondering", False)
    assert (plain.exit_code, plain.resourcelist) == (3, [])


@given(st.data(), st.sampled_from(VERSIONS), st.sampled_from(list(STATES)))
def test_damaged_records_give_an_error_or_no_false_end(data, version, name):
    text = data.draw(damaged(captured(version, name).encode())).decode(errors="replace")
    try:
        records = [record_of(*item) for item in parse.jobs(text).items()]
    except Error:
        return
    for found in records:
        assert found.current_state != "COMPLETED"
        assert not found.ended or STATES[name][0] in ("FAILED", "CANCELED")
