"""A submit is broken at each of its host calls in turn, and then repeated under its token."""

import math
from contextlib import suppress

import pytest

from support.scripted.world import World, spec
from support.seams.values import Error, Interrupted, Refused, StorageError, Unreachable


class Killed(BaseException):
    """The process is gone, so nothing that it goes on to try has any effect."""


def _host_error(words, took_effect):
    if words[0] == "write" and not took_effect:
        return StorageError("cannot write")
    return Interrupted("the link broke") if took_effect else Unreachable("no connection")


#: How a call fails, if it does, and how many of the next calls fail too.
FAULTS = {
    "one error": (_host_error, 0),
    "a short outage": (lambda *_: Interrupted("the link broke"), 1),
    "a long outage": (_host_error, math.inf),
    "a full disk": (lambda words, _: words[0] == "write" and StorageError("no space left"), math.inf),
    "Ctrl-C": (lambda *_: KeyboardInterrupt(), 0),
    "kill -9": (lambda *_: Killed(), math.inf),
}


class Fault:
    """Breaks one call: before it takes effect, after, or while its command goes on without its caller."""

    def __init__(self, world, kind, number, moment):
        self._world, self._moment = world, moment
        self._error, self._more_failures = FAULTS[kind]
        self._calls_to_go = number
        self.broken_call = None

    def __call__(self, words, effect):
        if self.broken_call and self._more_failures:
            self._more_failures -= 1
            if error := self._error(words, False):
                raise error
        self._calls_to_go -= 1
        if self._calls_to_go != -1:
            return effect()
        self.broken_call = words
        error = self._error(words, self._moment != "before")
        if not error:
            return effect()
        if self._moment == "during":
            processes = self._world.host.processes
            processes.append(" ".join(words))
            self._world.clock.after(2, lambda: (effect(), processes.clear()))
        elif self._moment != "before":
            effect()
        raise error


def _parent(world):
    (parent,) = world.submit()
    world.cluster.run(parent)
    return parent


SUBMITS = {
    "one job": lambda world: [spec("a")],
    "a child": lambda world: [spec("a", after_ok=_parent(world))],
    "a held child": lambda world: [spec("a", after_ok=_parent(world), hold=True)],
    "two batches": lambda world: [spec("a"), spec("b", after_ok=_parent(world)), spec("c")],
    "a graph": lambda world: [spec("a", after_ok="#1"), spec("b")],
}


def break_points(name, prepare):
    """The number of each call that an unbroken submit makes, with each moment at which that call can break."""
    world = World(name)
    specs = prepare(world)
    world.host.calls.clear()
    with suppress(Refused):
        world.submit(*specs, token="key")
    assert world.host.commands(world.cluster.submit_tool)
    for number, words in enumerate(world.host.calls):
        yield number, "before"
        yield number, "after"
        if words[0] == world.cluster.submit_tool:
            yield number, "during"


def broken_submits(name, kind, prepare):
    """For each break point: the world after that submit, its specs, the ids if it gave any, and a description."""
    for number, moment in break_points(name, prepare):
        for jobs_run_meanwhile in (False, True):
            world = World(name)
            specs, ids, fault = prepare(world), None, Fault(world, kind, number, moment)
            world.cluster.runs.clear()
            with world.host.intercepting(fault), suppress(Error, KeyboardInterrupt, Killed):
                ids = world.submit(*specs, token="key")
            assert fault.broken_call
            some_could_run = any(job.state == "waiting" for job in world.cluster.jobs.values())
            if jobs_run_meanwhile:
                world.cluster.run_all()
            yield world, specs, ids, f"{kind} {moment} call {number}, {fault.broken_call}"
            if not some_could_run:
                break


def assert_each_runs_once(world, specs, ids, where):
    world.clock.sleep(60)  # for a command that is still under way
    if specs[0]["attributes"]["custom_attributes"].get("hold"):
        world.cluster.run_all()
        assert (world.states(*ids), world.cluster.runs) == (["HELD"], []), where
        world.act("release", *ids)
    world.cluster.run_all()
    records = world.records(*ids)
    assert [(r.current_state, r.arguments) for r in records] == [("COMPLETED", s["arguments"]) for s in specs], where
    assert sorted(world.cluster.runs) == sorted(record.origin for record in records), where
    assert world.submit(*specs, token="key") == ids, where


@pytest.mark.parametrize("name", ["htcondor", "oar"])
@pytest.mark.parametrize("submit", SUBMITS)
@pytest.mark.parametrize("kind", FAULTS)
def test_the_repeat_gives_exactly_one_job(name, submit, kind):
    for world, specs, first_ids, where in broken_submits(name, kind, SUBMITS[submit]):
        ids = world.submit(*specs, token="key")
        assert first_ids in (None, ids), where
        assert_each_runs_once(world, specs, ids, where)
        parents = sum(s["attributes"]["custom_attributes"].get("after_ok", "#")[0] != "#" for s in specs)
        assert len(world.cluster.users_jobs()) == len(specs) + parents, where
        world.cluster.watch(150)
        assert not world.cluster.watcher, where


@pytest.mark.parametrize("name", ["htcondor", "oar"])
def test_a_child_that_went_in_runs_even_if_its_submit_is_never_repeated(name):
    for world, _, _, where in broken_submits(name, "kill -9", SUBMITS["a child"]):
        world.clock.sleep(5)  # for a command that is still under way
        world.cluster.run_all()
        children = world.cluster.users_jobs()[1:]
        assert [job.state for job in children] == ["exited"] * len(world.cluster.runs), where


@pytest.mark.parametrize(("database_is_down", "kind"), [(True, "uncertain"), (False, "refused")])
def test_oar_is_believed_that_a_queue_is_missing_only_while_its_database_answers(database_is_down, kind):
    world = World("oar")

    def oarsub(*_):
        world.cluster.is_down = database_is_down
        return 248, "OAR_JOB_ID=-8\n", "ERROR : The queue default does not exist"

    world.host.programs["oarsub"] = oarsub
    with pytest.raises(Error, match="queue default does not exist") as raised:
        world.submit()
    assert raised.value.kind == kind
