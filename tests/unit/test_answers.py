"""A call answers for the jobs that were meant, with what is newest."""

import json
import threading
import time
from datetime import timedelta

import pytest
from psij import JobAttributes

from support import eventually
from support.scripted.world import job, spec
from support.seams.features import Selection, latest_submits


def waited(world, capsys, *words):
    capsys.readouterr()
    code = world.command("wait", *words)
    return code, [record["native_id"] for record in json.loads(capsys.readouterr().out)]


def ended(world, *codes, name="sim", **custom):
    world.clock.sleep(5)
    ids = world.submit(*({**spec(str(n), **custom), "name": name} for n in range(len(codes))))
    for native_id, code in zip(ids, codes):
        world.cluster.run(native_id, code)
    return ids


def test_a_wait_for_an_ended_name_is_answered_by_its_latest_submit(world, capsys):
    ended(world, 0)
    latest = ended(world, 3, 0, 4)
    world.clock.sleep(3 * 86400)
    assert waited(world, capsys, "--name", "sim") == (1, latest)
    for failed, code in ((latest[0], 1), (latest[2], 0)):
        world.command("resubmit", failed)
        world.cluster.run_all()
        world.clock.sleep(3 * 86400)
        assert waited(world, capsys, "--name", "sim")[0] == code


def test_a_sibling_that_failed_long_ago_counts(world, capsys):
    ids = world.submit(*({**spec(word), "name": "sim"} for word in "abc"))
    world.cluster.run(ids[0], 1), world.cluster.run(ids[1], 1)
    world.clock.sleep(3 * 86400)
    world.cluster.run(ids[2], 0)
    assert waited(world, capsys, "--name", "sim") == (1, ids)
    world.clock.sleep(3 * 86400)
    world.command("resubmit", ids[0])
    world.cluster.run_all()
    assert waited(world, capsys, "--name", "sim")[0] == 1


def test_a_pattern_answers_for_a_name_of_last_week(world, capsys):
    failed = ended(world, 1, name="sim-a")
    world.clock.sleep(7 * 86400)
    good = ended(world, 0, name="sim-b")
    assert waited(world, capsys, "--name", "sim-*") == (1, failed + good)


def test_a_sibling_that_has_failed_already_counts(world):
    ended(world, 5)
    ids = world.submit(*({**spec(word), "name": "sim"} for word in "ab"))
    world.cluster.run(ids[0], 1)
    found = latest_submits(world.session(), Selection(owner="alice", name="sim"))
    assert [record.native_id for record in found.records] == ids


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["--name", "smi"], 1),
        (["--name", "smi", "--state", "active"], 1),
        (["--group", "typo", "--state", "active"], 1),
        (["--id="], 1),
        (["--name", "sim", "--state", "active"], 0),
        (["--owner", "alice"], 0),
    ],
)
def test_a_wait_for_nothing(world, capsys, words, code):
    ended(world, 0, group="g")
    assert waited(world, capsys, *words) == (code, [])


@pytest.mark.parametrize("verb", ["hold", "release", "delete"])
def test_an_action_takes_only_your_own_jobs_unless_told(world, capsys, verb):
    def chosen(*words):
        capsys.readouterr()
        world.command(verb, "--dry-run", *words)
        return [row["native_id"] for row in json.loads(capsys.readouterr().out)]

    (mine,), (others,) = world.submit(spec(hold=True)), world.submit(spec(hold=True))
    world.cluster.jobs[others].owner = "bob"
    assert chosen("--state", "held") == [mine] and chosen("--state", "held", "--all-users") == [mine, others]
    assert chosen("--owner", "bob") == chosen(others) == [others]
    assert world.command(verb, "--all-users") == world.command(verb, "--all-users", "--owner", "bob") == 2


@pytest.mark.parametrize(
    ("setting", "attributes", "seconds"),
    [(8 * 3600, {}, 8 * 3600), (None, {}, 600), (8 * 3600, {"duration": timedelta(minutes=10)}, 600)],
)
def test_default_duration_holds_for_a_python_job_that_set_none(world, setting, attributes, seconds):
    world.settings.default_duration, one = setting, job()
    one.spec.attributes = JobAttributes(**attributes)
    world.executor().submit(one)
    assert one.current_info.duration == seconds


@pytest.mark.parametrize(
    "call",
    [
        lambda executor, one: executor.hold(one, force="no"),
        lambda executor, one: executor.hold(one, "no"),
        lambda executor, one: executor.fetch(one, "a", force="no"),
        lambda executor, one: executor.submit(job(), token=7),
        lambda executor, one: executor.submit_many([job()], max_running="2"),
        lambda executor, one: executor.cancel_many([one, one.native_id]),
        lambda executor, one: executor.logs(one, tail="5"),
        lambda executor, one: executor.find(group=["a"]),
        lambda executor, one: executor.usage(paths=None),
    ],
)
def test_an_argument_of_the_wrong_type_does_nothing(world, call):
    executor, one = world.executor(), job()
    executor.submit(one)
    world.cluster.start(one.native_id)
    world.host.calls.clear()
    with pytest.raises(TypeError):
        call(executor, one)
    assert not world.host.calls


def test_an_answer_that_was_overtaken_by_the_end_is_dropped(world):
    def overtaken(words, effect):
        answer = effect()
        if words[0] == world.cluster.query_tool and not world.cluster.jobs[one.native_id].is_over:
            world.cluster.end(one.native_id)
            world.run_threads()
        return answer

    executor, one = world.executor(), job()
    executor.submit(one)
    world.cluster.start(one.native_id)
    with world.host.intercepting(overtaken):
        executor.info([one])
    assert (str(one.status.state), one.current_info.current_state) == ("COMPLETED", "COMPLETED")


def test_a_follower_hears_a_new_reason(world, following):
    native_id, heard = following.submit()
    own = world.cluster.jobs[native_id].own
    for text in ("no slot", "over quota"):
        following.run_for(60)
        own.get("ad", own)["LastRejMatchReason" if "ad" in own else "message"] = text
        following.run_for(40)
        assert text in heard[-1].reason
    told = len(heard)
    following.run_for(3600)
    assert len(heard) == told


def test_slow_callbacks_hold_up_no_other_jobs_state(world):
    def slow(_, status):
        if status.final and not done.is_set():
            time.sleep(0.5)
            called.append(1)

    jobs, called, done = [job() for _ in range(30)], [], threading.Event()
    executor = world.executor()
    executor.set_job_status_callback(slow)
    executor.submit_many(jobs)
    world.clock.after(5, world.cluster.run_all)
    world.run_threads()
    assert all(one.status.final for one in jobs) and len(called) < 15
    done.set()
    eventually(lambda: called)
