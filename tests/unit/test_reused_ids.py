"""The scheduler loses its records, and gives the same ids out again."""

import json

import pytest
from psij import Job, JobState

from support.scripted.following import Following, states
from support.scripted.world import World, job, spec
from support.seams.values import Refused

DAY = 86400


def reuse(world, **custom):
    """Gives the id of the newcomer."""
    world.clock.sleep(5)
    world.cluster.lose_everything()
    return world.submit(spec("new", **custom))[0]


@pytest.mark.parametrize("newcomer", ["held", "running", "ended"])
def test_a_followed_job_is_lost_whatever_its_successor_does(world, following, newcomer):
    native_id, heard = following.submit(hold=True)
    following.run_for(60)
    assert reuse(world, hold=newcomer == "held") == native_id
    if newcomer != "held":
        (world.cluster.start if newcomer == "running" else world.cluster.run)(native_id)
    following.run_for(1900 if (world.name, newcomer) == ("oar", "held") else 40)
    assert (heard[-1].current_state, heard[-1].cause, heard[-1].exit_code) == ("FAILED", "lost", None)
    assert set(states(heard)) <= {"HELD", "FAILED"}


def test_both_holders_of_an_id_are_followed_apart(world, following):
    native_id, old = following.submit(hold=True)
    following.run_for(1)
    reuse(world)
    new = following.add(native_id)
    following.run_for(1)
    world.cluster.run(native_id, 3)
    following.run_for(40)
    assert [(heard[-1].cause, heard[-1].exit_code) for heard in (old, new)] == [("lost", None), ("exit", 3)]


def test_another_tools_job_is_known_by_its_time_of_submission(world, following):
    def make_foreign(native_id):
        world.cluster.jobs[native_id].own.update(ad={}, command="true")
        return native_id

    heard = following.add(make_foreign(world.submit(spec(hold=True))[0]))
    following.run_for(5)
    world.cluster.run(make_foreign(reuse(world)))
    following.run_for(40)
    assert states(heard) == ["HELD", "FAILED"]


def test_the_log_still_gives_the_true_end():
    world = World("htcondor")
    (record,) = world.submit_records()
    world.cluster.run(record.native_id, 6)
    reuse(world)
    (found,) = world.records(record)
    assert (found.exit_code, found.batch) == (6, record.batch)


def test_a_job_object_never_acts_on_its_successor(world):
    executor, old = world.executor(), job(hold=True)
    executor.submit(old)
    native_id = reuse(world)
    executor.attach(new := Job(), native_id)
    assert [executor.hold(old).outcome, executor.release(old).outcome] == ["finished"] * 2
    executor.cancel(old)
    executor.info([old, new])
    assert [old.current_info.cause, new.current_info.arguments, *world.states(native_id)] == ["lost", ["new"], "QUEUED"]
    assert [outcome.outcome for outcome in executor.cancel_many([old, new])] == ["finished", "done"]
    world.run_threads()
    assert [old.status.state, new.status.state] == [JobState.FAILED, JobState.CANCELED]


def test_a_token_does_not_hand_out_another_jobs_id(world, capsys):
    submit = ("submit", "--token", "key", "--", "true")
    assert world.command(*submit) == 0
    reuse(world)
    capsys.readouterr()
    assert world.command(*submit) == 1
    assert "names another job now" in json.loads(capsys.readouterr().out)["error"]["message"]
    assert world.command("submit", "--wait", *submit[1:]) == 1
    assert [record["cause"] for record in json.loads(capsys.readouterr().out)] == ["lost"]
    assert len(world.cluster.jobs) == 1


def test_a_successor_neither_keeps_nor_loses_files(world):
    world.submit(spec(hold=True))
    native_id = reuse(world, hold=True)
    world.clock.sleep(31 * DAY)
    for _ in range(2):
        world.clock.sleep(3600)
        world.clean_up()
    assert world.paths("manifest.json") == [f"{world.cluster.jobs[native_id].folder}/manifest.json"]


def test_a_cluster_number_names_only_its_present_jobs():
    world = World("htcondor")
    for native_id in world.submit(spec(), spec(), spec()):
        world.cluster.run(native_id)
    kept = {native_id: world.cluster.jobs[native_id] for native_id in ("1.1", "1.2")}
    reuse(world)
    world.cluster.jobs.update(kept)
    assert [record.native_id for record in world.records("1")] == ["1.0"]


def test_a_remembered_resubmission_does_not_outlive_the_ids():
    world = World("oar")
    following = Following(world)
    first_id, old = following.submit()
    world.cluster.resubmit(first_id)
    following.run_for(5)
    reuse(world)
    world.submit()
    new = following.add(first_id)
    world.cluster.run(first_id, 4)
    following.run_for(40)
    assert [old[-1].cause, new[-1].exit_code] == ["lost", 4]


def test_a_remembered_resubmission_deletes_no_other_job():
    world = World("oar")
    executor, old = world.executor(), job()
    executor.submit(old)
    world.cluster.resubmit(old.native_id)
    executor.info([old])
    world.cluster.lose_everything()
    world.executor().submit_many(new := [job(), job()])
    executor.cancel(new[0])
    assert world.states("1", "2") == ["CANCELED", "QUEUED"]


def test_a_command_that_a_site_rewrote_is_still_the_same_job():
    world = World("oar")
    executor, one = world.executor(), job()
    executor.submit(one)
    own = world.cluster.jobs[one.native_id].own
    own["command"] = f"source /etc/site; {own['command']}"
    assert executor.cancel_many([one])[0].outcome == "done"


def test_the_rest_of_a_submit_may_get_the_id_of_its_lost_part(world):
    other_batch = {"rank": "1"} if world.name == "htcondor" else {"type": "x"}
    specs = [spec("a"), spec("b", **other_batch)]
    world.cluster.refusal = lambda _: world.cluster.jobs and "the queue is full"
    with pytest.raises(Refused):
        world.submit(*specs, token="key")
    world.cluster.lose_everything()
    first, second = world.submit_records(*specs, token="key")
    assert (first.native_id, first.cause, second.cause) == (second.native_id, "lost", None)


def test_files_stay_for_keep_days_after_an_end_that_only_the_log_has():
    world = World("htcondor")
    (native_id,) = world.submit()
    world.clock.sleep(31 * DAY)
    world.cluster.run(native_id)
    reuse(world)
    for _ in range(3):
        world.clock.sleep(3600)
        world.clean_up()
    assert len(world.paths("manifest.json")) == 2
