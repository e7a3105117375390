"""A delete of many ids asks the scheduler little beforehand, and still keeps every promise of a small one."""

import json
from functools import cache

import pytest

from support.scripted.world import World, job, spec
from support.seams.features import ask
from support.seams.values import Interrupted, Unreachable


@pytest.fixture
def pool(folder):
    return World("htcondor")


@pytest.fixture
def delete(pool, capsys):
    def run(*words, code=0):
        pool.host.calls.clear()
        assert pool.command("delete", *words) == code
        printed = capsys.readouterr()
        return json.loads(printed.out), printed.err

    return run


def words(rows):
    return [row["outcome"] for row in rows]


def test_waiting_jobs_take_one_call_and_no_query(pool, delete):
    *ids, spared = pool.submit(*[spec()] * 600, *[spec(hold=True)] * 601)
    rows, said = delete(*ids)
    assert words(rows) == ["done"] * 1200 and "1200 asked for: 1200 waiting" in said
    assert len(pool.host.commands("condor_rm")) == 1 and not pool.host.commands("condor_q")
    assert pool.states(*ids, spared) == ["CANCELED"] * 1200 + ["HELD"]


def test_every_other_job_has_its_own_outcome_in_its_own_place(pool, delete):
    running, ended, foreign, *waiting = pool.submit(*[spec()] * 1003)
    pool.cluster.start(running)
    pool.cluster.run(ended)
    pool.cluster.jobs[foreign].owner = "bob"
    ids = [waiting[0], running, pool.cluster.unknown_id, ended, foreign, *waiting]
    rows, said = delete(*ids, code=1)
    assert [row["native_id"] for row in rows] == ids
    assert words(rows) == ["done", "done", "unknown", "finished", "denied", *["done"] * 1000]
    assert "1005 asked for: 1002 waiting, 1 running, 1 already ended, 1 unknown" in said
    assert pool.host.commands("condor_rm")[-1][-1] == running


@pytest.mark.parametrize("narrowing", [["--dry-run"], ["--state", "held"], ["--name", "x"], ["--owner", "bob"]])
def test_nothing_goes_that_the_call_does_not_select(pool, delete, narrowing):
    ids = pool.submit(*[spec()] * 1000)
    delete(*ids, *narrowing)
    assert pool.states(*ids) == ["QUEUED"] * 1000


def test_scattered_ids_make_no_long_constraint(pool, delete):
    ids = pool.submit(*[spec()] * 2000)
    assert words(delete(*ids[::2])[0]) == ["done"] * 1000
    assert "-constraint" not in pool.host.commands("condor_rm")[0]
    assert pool.states(*ids) == ["CANCELED", "QUEUED"] * 1000


def test_an_outage_from_the_start_changes_nothing(pool, delete):
    ids = pool.submit(*[spec()] * 1000)
    pool.cluster.is_down = True
    assert delete(*ids, code=3)[0]["error"]["kind"] == "unreachable"


@pytest.mark.parametrize(
    ("fault", "expected", "code"),
    [
        ("down after it", ["failed", *["done"] * 999], 1),
        ("reply lost and down", ["failed"] * 1000, 1),
        ("unconfirmed and down", ["failed"] * 1000, 1),
        ("reply lost", ["done", *["finished"] * 999], 0),
        ("cut short", ["done"] * 1000, 0),
    ],
)
def test_a_fault_at_the_first_call_hides_no_effect(pool, delete, fault, expected, code):
    ids = pool.submit(*[spec()] * 1000)
    pool.cluster.start(ids[0])

    def strike(call, effect):
        if call[0] != "condor_rm" or "-constraint" not in call:
            return effect()
        answer = None if fault == "cut short" else effect()
        pool.cluster.is_down = "down" in fault
        if fault == "unconfirmed and down":
            return 1, "", "DCSchedd::actOnJobs:6004:Can't read confirmation"
        if fault != "down after it":
            raise Interrupted("timed out")
        return answer

    with pool.host.intercepting(strike):
        assert words(delete(*ids, code=code)[0]) == expected


def test_the_host_is_not_needed_for_the_report(pool, delete):
    ids = [f"{native_id}@far" for native_id in pool.submit(*[spec()] * 1000)]

    @cache
    def environment():
        if pool.host.commands("condor_rm"):
            raise Unreachable("the link is down")
        return {}

    pool.settings.schedd, pool.host.environment = "far", environment
    pool.host.calls.clear()
    assert words(delete(*ids)[0]) == ["done"] * 1000


def test_oar_is_asked_for_few_records_and_each_job_is_still_told_apart(folder):
    world = World("oar")
    (parent,) = world.submit()
    held, children = world.submit(*[spec(hold=True)] * 400), world.submit(*[spec(after_ok=parent)] * 400)
    (alone,) = world.submit(spec(after_ok=parent))
    assert world.act("hold", children[7]) == ["done"]
    world.host.calls.clear()
    records = ask(world.scheduler().jobs, [*held, *children, alone], brief=True).by_id
    assert {key for key, record in records.items() if record.current_state == "HELD"} == {*held, children[7]}
    assert sum(call.count("-j") for call in world.host.commands("oarstat") if "-s" not in call) < 30


def test_cancel_many_takes_the_same_one_call(pool):
    executor, jobs = pool.executor(), [job() for _ in range(1000)]
    executor.submit_many(jobs)
    pool.host.calls.clear()
    assert [outcome.outcome for outcome in executor.cancel_many(jobs)] == ["done"] * 1000
    assert len(pool.host.commands("condor_rm")) == 1 and not pool.host.commands("condor_q")
    pool.run_threads()
    assert {str(one.status.state) for one in jobs} == {"CANCELED"}


@pytest.mark.parametrize("with_the_new_ones", [False, True])
def test_cancel_many_spares_later_jobs_that_have_the_same_ids(pool, with_the_new_ones):
    executor, lost, later = pool.executor(), [job() for _ in range(1000)], [job() for _ in range(1000)]
    executor.submit_many(lost)
    pool.cluster.lose_everything()
    executor.submit_many(later)
    ids = [one.native_id for one in later]
    assert ids == [one.native_id for one in lost]
    outcomes = executor.cancel_many(lost + later[:1] * with_the_new_ones)
    assert [outcome.outcome for outcome in outcomes] == ["finished"] * 1000 + ["done"] * with_the_new_ones
    assert pool.states(*ids) == ["CANCELED" if with_the_new_ones else "QUEUED", *["QUEUED"] * 999]
