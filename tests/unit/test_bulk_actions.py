"""Holds, releases and deletes, on the scripted schedulers."""

import pytest
from psij import Job, JobSpec

from support.scripted.world import World, spec
from support.seams.features import control
from support.seams.values import Interrupted, Unreachable


def act(world, verb, ids, **options):
    return world.outcomes(verb, {"ids": ids}, **options)


def words(outcomes):
    return [outcome.outcome for outcome in outcomes]


@pytest.fixture
def mixed(world):
    """A running, a waiting, a held, an ended, an unknown and another user's job."""
    running, waiting, held, ended, foreign = world.submit(*[spec()] * 5)
    world.cluster.start(running)
    world.cluster.change(world.cluster.jobs[held], "held")
    world.cluster.run(ended)
    world.cluster.jobs[foreign].owner = "bob"
    return [running, waiting, held, ended, world.cluster.unknown_id, foreign]


@pytest.mark.parametrize(
    ("verb", "outcomes", "states"),
    [
        ("delete", "done done done finished unknown denied", "CANCELED CANCELED CANCELED COMPLETED QUEUED"),
        ("hold", "denied done already finished unknown denied", "ACTIVE HELD HELD COMPLETED QUEUED"),
        ("release", "already already done finished unknown already", "ACTIVE QUEUED QUEUED COMPLETED QUEUED"),
    ],
)
def test_each_job_has_its_own_outcome(world, mixed, verb, outcomes, states):
    result = act(world, verb, mixed)
    assert ([outcome.native_id for outcome in result], words(result)) == (mixed, outcomes.split())
    assert world.states(*mixed) == states.split()


def test_the_summary_and_a_dry_run(world, mixed):
    said = []
    outcomes = act(world, "hold", mixed, dry_run=True, announce=lambda targets: said.append(control.summary(targets)))
    expected = "6 asked for: 3 waiting, 1 running, 1 already ended, 1 unknown, 0 never submitted"
    assert said == [expected]
    assert words(outcomes) == ["denied", "planned", "already", "finished", "unknown", "planned"]


def test_selectors_intersect(world, mixed):
    def selected(**parts):
        return [one.native_id for one in world.outcomes("hold", parts, dry_run=True)]

    assert selected(owner="alice", states={"QUEUED", "HELD"}) == mixed[1:3]
    assert selected(ids=mixed[:2] + mixed[5:], owner="bob") == mixed[5:]


def test_waiting_jobs_go_first_and_each_only_once(world, mixed):
    running, waiting = mixed[:2]
    progress = []
    outcomes = act(world, "delete", [running, waiting, running], progress=lambda *counts: progress.append(counts))
    assert words(outcomes) == ["done"] * 3
    assert [arguments[-1] for arguments in world.host.commands(world.cluster.delete_tool)] == [waiting, running]
    assert progress == [(0, 2), (1, 2), (2, 2)]


def test_a_failure_is_tried_once_more(world):
    ids, failures = world.submit(), [Unreachable("a hiccup")]

    def fail_once(call, effect):
        if call[0] == world.cluster.delete_tool and failures:
            raise failures.pop()
        return effect()

    with world.host.intercepting(fail_once):
        assert words(act(world, "delete", ids)) == ["done"]


@pytest.mark.parametrize("error", [Unreachable("down"), Interrupted("cut short")])
def test_an_outage_is_an_error_only_if_nothing_can_have_changed(world, error):
    ids = world.submit()

    def go_down(call, effect):
        if call[0] == world.cluster.delete_tool:
            world.cluster.is_down = True
            raise error
        return effect()

    with world.host.intercepting(go_down):
        if isinstance(error, Interrupted):
            assert words(act(world, "delete", ids)) == ["failed"]
        else:
            with pytest.raises(Unreachable):
                act(world, "delete", ids)


def test_a_job_that_starts_meanwhile_is_not_held(world):
    (native_id,) = world.submit()
    assert words(act(world, "hold", [native_id], announce=lambda _: world.cluster.start(native_id))) == ["denied"]
    assert world.states(native_id) == ["ACTIVE"]


def test_the_ids_that_are_left_are_saved(world, mixed):
    advice = control.save_survivors(world.session(), act(world, "hold", mixed))
    assert world.host.files[advice.rpartition("--ids-from ")[2]].decode().split() == [mixed[0], mixed[5]]
    assert control.save_survivors(world.session(), act(world, "release", mixed)) is None


@pytest.mark.parametrize(("delay", "outcome"), [(30, "done"), (1000, "failed")])
def test_a_hold_is_done_only_once_oars_server_has_acted(delay, outcome):
    world = World("oar")
    world.cluster.delay = delay
    ids = world.submit()
    assert words(act(world, "hold", ids)) == [outcome]
    assert world.states(*ids) == ["HELD" if outcome == "done" else "QUEUED"]


def test_a_child_that_the_user_holds_outlasts_its_parent(world):
    (parent,) = world.submit()
    (child,) = world.submit(spec(after_ok=parent))
    assert words(act(world, "hold", [child])) == ["done"]
    world.cluster.run_all()
    assert world.states(parent, child) == ["COMPLETED", "HELD"]


def test_cancel_many_answers_for_every_job_in_order(world):
    executor, (ended, waiting, new) = world.executor(), [Job(JobSpec("/bin/program")) for _ in range(3)]
    executor.submit(ended)
    world.cluster.run(ended.native_id)
    world.run_threads()
    executor.submit(waiting)
    assert words(executor.cancel_many([new, waiting, ended, waiting])) == ["unknown", "done", "finished", "done"]
    world.run_threads()
    assert [str(job.status.state) for job in (ended, waiting, new)] == ["COMPLETED", "CANCELED", "NEW"]
