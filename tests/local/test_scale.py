"""Cost in proportion. These count calls and bytes, which do not depend on the machine; the benchmark has the times."""

import json
import resource
import subprocess
import sys
import threading
from concurrent.futures import wait

import pytest

from support import CHECKOUT
from support.scripted.cluster import ScriptedJob
from support.scripted.world import World, job, spec
from support.seams import imports
from support.seams.command import _listed_ids
from support.seams.features import Submission
from support.seams.inputs import expand_array, read_specs
from support.seams.values import BadInput, Unreadable


def test_many_ended_clusters_cost_one_pass_with_a_short_command():
    world = World("htcondor")
    ids = [f"{cluster}.0" for cluster in range(1, 1001)]
    for native_id in ids:
        world.cluster.jobs[native_id] = ScriptedJob(native_id, None, 0, "exited", 1, exit_code=0, own={"ad": {}})
    assert world.states(*ids[::-1], "5000.0") == ["COMPLETED"] * 1000
    (arguments,) = world.host.commands("condor_history")
    assert len(arguments) < 10


def test_a_named_schedd_that_caps_its_answer_is_asked_again():
    world = World("htcondor")
    ids = [f"{cluster}.0" for cluster in range(1, 601)]
    for native_id in ids:
        world.cluster.jobs[native_id] = ScriptedJob(native_id, None, 0, "exited", 1, exit_code=0, own={"ad": {}})

    def capped(words, effect):
        return "".join(effect().splitlines(True)[:550]) if "-jsonl" in words else effect()

    with world.host.intercepting(capped):
        assert world.states(*(f"{native_id}@far" for native_id in ids)) == ["COMPLETED"] * 600


def test_a_ledger_is_written_in_proportion_to_its_batches(world):
    def bytes_written(count):
        written = []

        def measure(words, effect):
            before = len(world.host.files.get(words[1], b""))
            result = effect()
            if words[0] == "write" and "/tokens/" in words[1]:
                written.append(len(world.host.files[words[1]]) - (before if "(appended)" in words else 0))
            return result

        world.cluster.refusal = lambda jobs: len(jobs) > 1 and world.cluster.too_many
        with world.host.intercepting(measure):
            world.submit(*[spec()] * count, token=str(count))
        return sum(written)

    assert bytes_written(64) < 12 * bytes_written(8)


def test_blank_lines_in_a_list_of_ids():
    """This takes hours if it is quadratic."""
    assert _listed_ids("1.0" + " \n" * 2_000_000 + " " * 2_000_000 + "2.0\n # 3.0") == ["1.0", "2.0"]


@pytest.mark.parametrize("name", ["htcondor", "oar"])
def test_what_the_members_of_an_array_share_is_stored_once(name):
    program = f"""
{imports(expand_array, read_specs, Submission)}
from support.scripted.world import World
world, long = World({name!r}), "x" * 100_000
spec = {{"script": "#" + long, "arguments": [long], "environment": {{"A": long}}}}
records = Submission(world.session(), expand_array(read_specs(spec, world.settings), "1-3000"), "key").send()
found = world.records(records[0].native_id, records[-1].native_id)
print([sum(map(len, world.host.files.values())), *(int(record.arguments == [long]) for record in found)])
"""

    def little_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28))  # a copy for each member would take 900 MB

    printed = subprocess.check_output([sys.executable, "-c", program], cwd=CHECKOUT / "tests", preexec_fn=little_memory)
    stored, *whole = json.loads(printed)
    assert stored < 12_000_000 and whole == [1, 1]


@pytest.mark.parametrize(
    "fields",
    [{"script": "#" * 8 * 2**20}, {"executable": "x", "stdout_path": "%a" + "y" * 4000}],
    ids=["script", "path"],
)
def test_an_array_that_would_store_too_much_is_refused(world, fields):
    requests = read_specs(fields, world.settings)
    assert len(expand_array(requests, "1-1000")) == 1000
    with pytest.raises(BadInput, match="limit of 128 MiB"):
        expand_array(requests, "1-100000")


@pytest.mark.parametrize("verb", ["ls", "resubmit"])
def test_a_group_costs_the_same_host_calls_however_many_batches_it_has(world, capsys, verb):
    def calls(count):
        own = World(world.name)
        for _ in range(count):
            completed, failed, _ = own.submit(*[spec(group="g")] * 3)
            own.cluster.run(completed), own.cluster.run(failed, exit_code=1)
            _, held = own.submit(*[spec(group="g", after_ok=own.submit()[0])] * 2)
            own.act("hold", held)
        assert own.command("resubmit", failed) == 0
        own.host.calls.clear()
        capsys.readouterr()
        assert own.command(verb, "--group", "g", "--format", "ids") == 0
        assert len(capsys.readouterr().out.split()) == (5 * count if verb == "ls" else count - 1)
        return [words[0] for words in own.host.calls]

    assert calls(3) == calls(12)


def test_many_futures_need_no_more_threads_than_one(world):
    executor, jobs = world.executor(), [job() for _ in range(10_000)]
    executor.submit_many(jobs)
    executor.future(jobs[0])
    threads = set(threading.enumerate())
    futures = [executor.future(one) for one in jobs]
    assert set(threading.enumerate()) <= threads and len(world.threads) == 1
    for one in jobs:
        world.cluster.run(one.native_id)
    world.run_threads()
    assert len(wait(futures, 0).done) == 10_000 and set(threading.enumerate()) <= threads


def test_an_unreadable_file_among_many_costs_few_calls(world):
    def stale(words, effect):
        if words[0] == "read" and bad in words:
            raise Unreadable(bad, "Stale file handle")
        return effect()

    records = [world.submit_records(spec("a"))[0] for _ in range(64)]
    bad = f"{records[20].batch}/manifest.json"
    world.host.calls.clear()
    with world.host.intercepting(stale):
        found = world.records(*(record.native_id for record in records))
    assert [record.arguments for record in found] == [["a"]] * 20 + [None] + [["a"]] * 43
    assert len(world.host.commands("read")) < 20


def test_large_event_logs_are_not_all_held_at_once(folder, capsys):
    world = World("htcondor")
    for _ in range(6):
        (record,) = world.submit_records(spec(group="g"))
        world.cluster.run(record.native_id)
        world.host.grow(f"{record.batch}/events.log", " " * 3 * 2**20)
    world.host.calls.clear()
    assert world.command("ls", "--group", "g", "--format", "ids") == 0 and len(capsys.readouterr().out.split()) == 6
    assert max(sum(path.endswith("/events.log") for path in call) for call in world.host.commands("read")) == 2
