"""One job's trouble is that job's alone."""

import json

import pytest
from psij import Job, JobState

from support.scripted.following import Following, states
from support.scripted.world import World, job, spec
from support.seams.values import Interrupted

DAY = 86400


@pytest.fixture
def pool(folder):
    return World("htcondor")


def without_schedd(name):
    return lambda words, effect: (1, "", f"Error: unknown host {name}") if name in words else effect()


def test_each_schedd_has_its_own_thread(pool):
    executor, good = pool.executor(), job()
    executor.attach(Job(), "1.0@typo")
    executor.submit(good)
    pool.clock.after(5, pool.cluster.run_all)
    with pool.host.intercepting(without_schedd("typo")):
        _, for_the_local_schedd = pool.threads
        for_the_local_schedd()
    assert good.status.state == JobState.COMPLETED


def test_a_bad_schedd_fails_only_its_own_ids(pool, capsys):
    (native_id,) = pool.submit()
    with pool.host.intercepting(without_schedd("typo")):
        assert pool.command("get_info", "--id", f"1.0@typo,{native_id}", "--state", "queued") == 0
        bad, good = json.loads(capsys.readouterr().out)
        assert (bad["current_state"], bad["end_time"], good["current_state"]) == ("UNKNOWN", None, "QUEUED")
        assert "unknown host typo" in bad["reason"]
        assert pool.act("delete", "1.0@typo", native_id) == ["failed", "done"]
        assert [pool.command(verb, "--id", "1.0@typo") for verb in ("get_info", "delete", "logs")] == [3, 3, 3]


def test_a_schedd_that_dies_during_an_action_stops_no_other(pool):
    ids = [*pool.submit({**spec(), "attributes": {"queue_name": "second"}}), *pool.submit()]

    def intercept(words, effect):
        return without_schedd("second")(words, effect) if words[0] == "condor_rm" else effect()

    with pool.host.intercepting(intercept):
        assert pool.act("delete", *ids) == ["failed", "done"]


def test_a_retired_schedd_keeps_only_its_own_batches(pool):
    (kept,) = pool.submit_records({**spec(), "attributes": {"queue_name": "retired"}})
    pool.submit()
    pool.cluster.run_all()
    pool.clock.sleep(31 * DAY)
    with pool.host.intercepting(without_schedd("retired")):
        pool.clean_up()
    assert pool.paths("manifest.json") == [f"{kept.batch}/manifest.json"]


@pytest.fixture
def spooled(pool):
    """Two jobs whose output waits in the spool. The first one's takes two minutes to fetch."""
    ids = pool.submit(*[spec(file_transfer="spool")] * 2)
    for native_id in ids:
        pool.cluster.jobs[native_id].own["ad"].update(JobStatus=4, ExitCode=0)
    real = pool.host._execute

    def execute(command):
        if command.tool == "condor_transfer_data" and ids[0] in command.argv and command.timeout < 120:
            raise Interrupted("no answer in time")
        return real(command)

    pool.host.programs["condor_transfer_data"] = lambda *_: ""
    pool.host._execute = execute
    return ids


def test_a_slow_transfer_fails_no_query(pool, spooled):
    slow, quick = pool.records(*spooled)
    assert (slow.current_state, slow.exit_code, quick.current_state) == ("ACTIVE", None, "COMPLETED")
    assert "could not be fetched" in slow.reason


def test_output_is_awaited_though_the_schedd_has_not_told_the_users_name(pool, spooled):
    pool.host.remove(pool.paths("pool.json"))
    pool.host.programs["condor_ping"] = lambda *_: (1, "", "ERROR: failed to make connection")
    pool.host.identity = pool.host.identity._replace(user="not-the-owner")
    assert pool.states(*spooled) == ["ACTIVE", "COMPLETED"]


def test_a_delete_fetches_output_last_and_before_it_could_be_lost(pool, spooled):
    (other,) = pool.submit()
    assert pool.act("delete", spooled[1], other) == ["finished", "done"]
    assert [words[0] for words in pool.host.calls if words[0] in ("condor_rm", "condor_transfer_data")] == [
        *("condor_rm", "condor_transfer_data")
    ]


@pytest.mark.parametrize("others", [0, 1000])
def test_a_job_that_ends_while_its_delete_fails_keeps_its_output(pool, spooled, others, capsys):
    ids, ad = pool.submit(*[spec()] * others) if others else [], pool.cluster.jobs[spooled[1]].own["ad"]
    ad["JobStatus"] = 2

    def end_meanwhile(words, effect):
        if words[0] == "condor_rm" and ad["JobStatus"] == 2:
            ad["JobStatus"] = 4
            raise Interrupted("timed out")
        return effect()

    with pool.host.intercepting(end_meanwhile):
        assert pool.command("delete", spooled[1], *ids) == 0
    assert [row["outcome"] for row in json.loads(capsys.readouterr().out)] == ["finished", *["done"] * others]
    assert len(pool.host.commands("condor_transfer_data")) == 1


def test_the_tracker_goes_on_during_a_transfer_of_any_length(pool, spooled):
    following = Following(pool)
    heard = [following.add(native_id) for native_id in spooled]
    other_id, other = following.submit()
    pool.clock.after(100, lambda: pool.cluster.run(other_id))
    following.run_for(101)
    assert [states(records)[-1] for records in (*heard, other)] == ["ACTIVE", "ACTIVE", "COMPLETED"]
    pool.run_threads()
    following.run_for(0.2)
    assert [states(records) for records in heard] == [["ACTIVE", "COMPLETED"]] * 2


def test_a_fault_of_our_own_is_not_logged_as_an_outage(world, following, caplog):
    following.submit()
    world.host.programs[world.cluster.query_tool] = lambda *_: {}["slip"]
    following.run_for(100)
    (entry,) = caplog.records
    assert "psij-ext itself" in entry.message and entry.exc_info[0] is KeyError
