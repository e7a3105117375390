"""What the common calls run and read. The benchmark has their times; these counts keep a cost from coming back."""

import json

import pytest

from support.scripted.following import Following, states
from support.scripted.world import World, job, spec
from support.seams.features import finding, follow
from support.seams.values import Refused


def calls_of(world, work):
    world.host.calls.clear()
    work()
    return [words[0] for words in world.host.calls]


def commands_of(world, work):
    return [name for name in calls_of(world, work) if name in world.cluster.tools]


@pytest.mark.parametrize("count", [1, 1000])
def test_a_submit_from_a_new_executor_runs_one_command(world, count):
    world.executor().submit(job())
    calls = calls_of(world, lambda: world.executor().submit_many([job(str(n)) for n in range(count)]))
    assert [name for name in calls if name in world.cluster.tools] == [world.cluster.submit_tool]
    assert len(calls) <= {"htcondor": 11, "oar": 7}[world.name]


def test_a_look_at_one_job_runs_one_command(world, cli):
    (native_id,) = world.submit()
    calls = calls_of(world, lambda: cli("get_info", "--id", native_id))
    assert [name for name in calls if name in world.cluster.tools] == [world.cluster.query_tool]
    assert len(calls) <= 4


def test_a_link_of_a_chain_costs_two_commands_at_most(world):
    links = [spec(after_ok=f"#{n - 1}" if n else None) for n in range(100)]
    commands = commands_of(world, lambda: world.submit(*links))
    for_the_watcher = 25
    assert len(commands) <= {"htcondor": 1, "oar": 2}[world.name] * len(links) + for_the_watcher
    world.cluster.watch()
    order = []
    while able := world.cluster.able_to_start():
        (native_id,) = able
        order.append(native_id)
        world.cluster.run(native_id)
        world.cluster.watch()
    assert len(order) == 100 and order == sorted(order, key=float)


def test_a_chain_whose_watcher_leaves_meanwhile_gets_another():
    world = World("htcondor")

    def stall(words, effect):
        if words[0] == "condor_submit" and len(world.cluster.users_jobs()) == 2 and not stalled:
            stalled.append(True)
            world.cluster.run_all()
            world.cluster.watch(200)
            assert not world.cluster.watcher
        return effect()

    stalled = []
    with world.host.intercepting(stall):
        ids = world.submit(*[spec(after_ok=f"#{n - 1}" if n else None) for n in range(5)])
    world.cluster.run_all()
    assert stalled and world.states(*ids) == ["COMPLETED"] * 5


def test_oar_is_asked_a_few_times_about_a_job_whose_end_it_is_slow_to_note():
    world = World("oar")
    following = Following(world)
    native_id, heard = following.submit()
    world.cluster.start(native_id)
    following.run_for(60)
    world.host.grow(f"{heard[-1].batch}/progress", "0 end\n")
    assert 5 <= following.run_for(3) <= 20
    world.cluster.end(native_id)
    following.run_for(3)
    assert states(heard)[-1] == "COMPLETED"


def test_an_end_is_heard_while_an_unknown_id_is_looked_up(world):
    (record,), heard, unknown = world.submit_records(), [], []
    follow(world.session(), [(world.cluster.unknown_id, unknown.append), (record, heard.append)])
    looking_up, following = world.threads
    world.cluster.run(record.native_id)
    following()
    assert states(heard)[-1] == "COMPLETED"
    assert not any(world.cluster.unknown_id in words for words in world.host.calls)
    looking_up()
    assert states(unknown) == ["FAILED"]


def test_an_attached_job_leaves_the_thread_that_looked_it_up(world):
    (native_id,), heard = world.submit(), []
    follow(world.session(), [(native_id, heard.append)])
    world.threads.pop()()
    assert states(heard) == ["QUEUED"]
    world.cluster.run(native_id)
    world.run_threads()
    assert states(heard)[-1] == "COMPLETED"


@pytest.mark.parametrize("is_reused", [False, True])
def test_oar_is_asked_about_one_job_to_know_a_whole_batch_again(is_reused):
    world = World("oar")
    executor, jobs = world.executor(), [job() for _ in range(600)]
    executor.submit_many(jobs)
    if is_reused:
        world.clock.sleep(5)
        world.cluster.lose_everything()
        world.submit(*[spec("new")] * 600)
    world.host.calls.clear()
    outcomes = {outcome.outcome for outcome in executor.cancel_many(jobs)}
    asked = [words.count("-j") for words in world.host.commands("oarstat") if "-j" in words and "-s" not in words]
    assert (outcomes, asked) == (({"finished"}, [1, 600]) if is_reused else ({"done"}, [1]))
    assert set(world.states(*(one.native_id for one in jobs))) == {"QUEUED" if is_reused else "CANCELED"}


def test_many_ids_in_portions_give_the_same_records_for_one_pass_over_the_history(world, cli, monkeypatch):
    ids = world.submit(*[spec(str(n)) for n in range(1900)])
    for native_id in ids[50:]:
        world.cluster.run(native_id, exit_code=len(native_id) % 2)
    words = ("get_info", "--id", ",".join([*ids[::-1], ids[-1]]))
    at_once = cli(*words)
    monkeypatch.setattr(finding, "_IDS_PER_PORTION", 700)
    world.host.calls.clear()
    assert cli(*words) == at_once and at_once.count('"native_id"') == 1900
    assert sum("-jsonl" in words for words in world.host.calls) == (world.name == "htcondor")


def test_the_watcher_hears_of_the_links_that_went_in_before_a_refusal():
    world = World("htcondor")
    world.cluster.refusal = lambda jobs: len(world.cluster.users_jobs()) >= 2 and "no more"
    with pytest.raises(Refused):
        world.submit(spec(), spec(after_ok="#0"), spec(after_ok="#1"))
    assert world.paths("/news/")


def test_one_schedds_outage_spares_the_other_portions(monkeypatch, capsys):
    world = World("htcondor")
    monkeypatch.setattr(finding, "_IDS_PER_PORTION", 2)
    ids = world.submit(spec(), spec())
    with world.host.intercepting(lambda words, effect: (1, "", world.cluster.outage) if "far" in words else effect()):
        assert world.command("get_info", *ids, "9.0@far", "9.1@far") == 0
        assert [one["current_state"] for one in json.loads(capsys.readouterr().out)] == ["QUEUED"] * 2 + ["UNKNOWN"] * 2
        assert world.command("get_info", "9.0@far", "9.1@far", "9.2@far") == 3


def test_a_job_that_ends_during_a_long_look_up_is_not_taken_for_an_earlier_one_with_its_id(monkeypatch, capsys):
    world = World("htcondor")
    monkeypatch.setattr(finding, "_IDS_PER_PORTION", 501)
    first, second = (world.submit(*[spec()] * 501) for _ in range(2))
    world.cluster.run_all()
    earlier = {f"earlier {native_id}": world.cluster.jobs.pop(native_id) for native_id in second}
    world.cluster._last_cluster -= 1
    world.clock.sleep(1000)
    assert world.submit(*[spec()] * 501) == second
    world.cluster.jobs.update(earlier)

    def end_after_the_first_pass(words, effect):
        answer = effect()
        for native_id in second if words[0] == "condor_history" else ():
            if not world.cluster.jobs[native_id].is_over:
                world.cluster.run(native_id, 3)
        return answer

    with world.host.intercepting(end_after_the_first_pass):
        assert world.command("get_info", *first, *second) == 0
    assert [one["exit_code"] for one in json.loads(capsys.readouterr().out)] == [0] * 501 + [3] * 501
