"""A whole graph in one call, the ways to ask for a throttle, and a site's cap on waiting jobs."""

import json

import pytest
from psij import InvalidJobException

from psij_ext import SubmitError
from support.scripted.world import World, job, spec
from support.seams.htcondor import waits
from support.seams.inputs import expand_array, read_specs
from support.seams.values import BadInput, Unsupported


def order_of_runs(world, jobs):
    origins = [one.current_info.origin for one in jobs]
    return [origins.index(run) for run in world.cluster.runs if run in origins]


def test_a_dependency_may_name_a_job_in_any_order(world):
    executor, earlier, top = world.executor(), job(), job()
    executor.submit(earlier)
    left, right = job(after_ok=top), job(**{f"{world.name}.after_ok": (top, earlier)})
    jobs = [job(after_any=[left, right, earlier.native_id]), right, left, top]
    executor.submit_many(jobs, token="key")
    assert world.cluster.able_to_start() == [earlier.native_id, top.native_id]
    world.cluster.run_all()
    assert order_of_runs(world, jobs) == [3, 1, 2, 0]
    executor.submit_many(jobs, token="key")
    assert len(world.cluster.users_jobs()) == 5


def test_a_cycle_or_a_job_that_is_nowhere_is_refused_before_anything_is_sent(world):
    first, loner = job(), job()
    second = job(after_ok=first)
    first.spec.attributes.set_custom_attribute("after_any", second)
    with pytest.raises(InvalidJobException, match=r"cycle, of the jobs at \[(1, 2|2, 1)\]"):
        world.executor().submit_many([loner, first, second])
    with pytest.raises(InvalidJobException, match="never submitted"):
        world.executor().submit_many([loner, second])
    for parent, message in (("#0", "cycle"), ("#1", "the last of the list is #0"), ("#x", "a job id")):
        with pytest.raises(BadInput, match=message):
            world.submit(spec(after_ok=parent))
    assert not world.cluster.jobs and loner.executor is None


def test_the_calls_for_a_graph_grow_with_its_depth_alone(world):
    def calls(width):
        own = World(world.name)
        own.submit(*[spec(after_ok=f"#{n - width}" if n >= width else None) for n in range(4 * width)])
        assert len(own.cluster.able_to_start()) == width
        return sum(words[0] in own.cluster.tools for words in own.host.calls)

    assert calls(250) == calls(2) <= 6 * 4


def test_a_dry_run_shows_a_graph(world):
    shown = world.render(spec(), spec(after_ok="#0"))
    assert shown.count("# Command") == 2 and "#0" in shown and not world.cluster.watcher


def test_in_an_array_a_parent_of_the_list_is_the_one_with_the_same_index(world):
    requests = expand_array(read_specs([spec(after_ok="#1"), spec()], world.settings), "5,9%1")
    assert [(r.array_index, r.dependencies, r.max_running) for r in requests] == [
        *[(5, (("after_ok", "#2"),), 1), (9, (("after_ok", "#3"),), 1)],
        *[(5, (), 1), (9, (), 1)],
    ]


@pytest.mark.parametrize("options", [["--array", "1-5%2"], ["--array", "1-5", "--max-running", "2"]])
def test_a_throttle_from_the_command_line(world, options):
    assert world.command("submit", *options, "--", "true") == 0
    world.cluster.watch()
    assert (len(world.cluster.users_jobs()), len(world.cluster.able_to_start())) == (5, 2)


@pytest.mark.parametrize(
    "options", ["--array 1-5%0", "--array 1-5%", "--max-running x", "--array 1-5%2 --max-running 3"]
)
def test_a_bad_throttle_is_refused(world, options, capsys):
    assert world.command("submit", *options.split(), "--", "true") == 2
    assert "max_running" in capsys.readouterr().err and not world.cluster.jobs


def test_a_throttle_that_cannot_bite_needs_no_watcher(world):
    world.executor().submit_many([job(), job()], max_running=2)
    assert len(world.cluster.able_to_start()) == 2 and not world.cluster.watcher


def test_a_token_is_for_one_throttle(world):
    world.submit(spec(), spec(), token="key", max_running=1)
    with pytest.raises(BadInput, match="another spec"):
        world.submit(spec(), spec(), token="key")


def test_one_throttle_cannot_span_schedds():
    specs = [spec(), {"executable": "true", "attributes": {"queue_name": "other"}}]
    with pytest.raises(Unsupported, match="max_running"):
        World("htcondor").submit(*specs, max_running=1)


def test_conditions_are_short_in_an_ad_and_come_back_whole():
    conditions = (
        *[("after_ok", f"7.{proc}") for proc in range(1000)],
        ("after_ok", "7.2000"),
        ("after_any", "8.0@a@b"),
    )
    assert waits.encode(conditions) == "after_ok:7.0:999+after_ok:7.2000:2000+after_any:8.0:0@a@b"
    assert waits.decode(waits.encode(conditions)) == conditions


def cap_at(world, most):
    words = {
        "htcondor": "Number of submitted jobs would exceed MAX_JOBS_PER_OWNER",
        "oar": f"[ADMISSION RULE] Error: you cannot have more than {most} jobs waiting in the queue at the same time.",
    }[world.name]
    world.cluster.refusal = lambda new: (
        not new[0].is_watcher and sum(not one.is_over for one in (*world.cluster.users_jobs(), *new)) > most and words
    )
    return words


def test_under_a_cap_the_token_sends_the_rest_into_the_same_throttle(world, capsys):
    words, command = cap_at(world, 7), ("submit", "--array", "1-12%2", "--token", "key", "--", "true")
    assert world.command(*command) == 1
    error = json.loads(capsys.readouterr().out)["error"]
    assert words in error["message"] and "7 of the 12 jobs went in" in error["message"]
    assert [bool(native_id) for native_id in error["submitted"]] == [True] * 7 + [False] * 5
    for _ in range(5):
        world.cluster.watch()
        world.cluster.run(world.cluster.able_to_start()[0])
    world.cluster.watch(150)
    assert not world.cluster.watcher

    assert world.command(*command) == 0
    world.cluster.watch()
    assert world.cluster.able_to_start() == error["submitted"][5:7]
    world.cluster.run_all()
    assert len(world.cluster.runs) == len(set(world.cluster.runs)) == 12


def test_under_a_cap_the_same_jobs_send_the_rest_of_a_graph(world):
    cap_at(world, 2)
    executor, jobs = world.executor(), [job()]
    for _ in range(3):
        jobs.append(job(after_ok=jobs[-1]))
    with pytest.raises(SubmitError, match="2 of the 4 jobs went in"):
        executor.submit_many(jobs)
    world.cluster.run_all()
    executor.submit_many(jobs)
    world.cluster.run_all()
    assert order_of_runs(world, jobs) == [0, 1, 2, 3]
