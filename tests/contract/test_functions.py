"""Python functions on the live schedulers. A function that is defined inside a test goes by value, as a user's does."""

import asyncio
import concurrent.futures as futures
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import dask
import psij
import pytest

from psij_ext import FunctionExecutor, JobError
from support import CHECKOUT, HEARS_CTRL_C, eventually, readme
from support.seams.functions import CallNotes, courier

#: What the work directory has for all submits together.
COMMON_FILES = {"cleaned", "pool.json", "local", "probe"}


def files_left(bed):
    return [path for path in bed.work.rglob("*") if path.is_file() and path.name not in COMMON_FILES]


def program(bed, text, *arguments):
    Path("program.py").write_text(f"import os, sys, time, psij_ext\nSCHEDULER = {bed.name!r}\n{text}")
    command = [*HEARS_CTRL_C, sys.executable, "program.py", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def output_of(process):
    stdout, stderr = process.communicate(timeout=200)
    assert process.returncode == 0, stderr
    return stdout.splitlines()


def waiter(bed):
    """A function that says that it runs, and returns once the file `go` is there."""
    folder = bed.folder

    def wait(name="call"):
        (folder / f"{name}.reached").touch()
        while not (folder / "go").exists():
            time.sleep(0.1)
        return name

    return wait


@pytest.mark.at("htcondor", "oar", "no-shared-disk")
def test_from_a_laptop_to_nodes_that_have_only_python(bed, sshd):
    bed.configure(ssh_command=" ".join(sshd.ssh))
    Path("lib").mkdir()
    Path("lib/helper.py").write_text("def triple(x):\n    return 3 * x\n")
    submits = bed.record_calls(bed.cluster.submit_tool)
    text = """
import dataclasses, functools, importlib.util, multiprocessing, threading
sys.path.append("lib")
import helper

@dataclasses.dataclass
class Point:
    x: int

class TooBig(Exception):
    def __init__(self, value, limit):
        super().__init__(f"{value} > {limit}")
        self.limit = limit

@functools.cache
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)

def square(x):
    return x * x

def on_all_cores(count):
    with multiprocessing.get_context("fork").Pool(2) as processes:
        return processes.map(square, range(count))

def work(x):
    if x == 2:
        raise TooBig(x, 1)
    return Point(helper.triple(x) + fib(10)), importlib.util.find_spec("psij_ext")

with psij_ext.FunctionExecutor(SCHEDULER, url=sys.argv[1], send="lib/helper.py", python=sys.argv[2]) as pool:
    os.chdir("lib")
    inner = pool.submit(on_all_cores, 3)
    good, bad, odd = pool.submit(work, x=1), pool.submit(work, 2), pool.submit(threading.Lock)
    squares = pool.map(lambda a, b: (a * b, os.getpid()), range(6), range(6), chunksize=3)
print(good.result() == (Point(58), None) and inner.result() == [0, 1, 4])
error = bad.exception()
print(type(error) is TooBig, error, error.limit, "in work" in str(error.__cause__))
print(type(odd.exception()).__name__)
values, processes = zip(*squares)
print(values, len(set(processes)))
"""
    assert output_of(program(bed, text, sshd.url, os.path.realpath(sys.executable))) == [
        "True",
        "True 2 > 1 1 True",
        "PicklingError",
        "(0, 1, 4, 9, 16, 25) 2",
    ]
    assert len(submits()) == 1
    assert files_left(bed) == []


@pytest.mark.at("htcondor", "oar", "no-shared-disk")
def test_a_job_that_dies_fails_the_calls_that_it_had_not_finished(bed):
    def work(x):
        print("at", x)
        if x == 2:
            print("last words", file=sys.stderr)
            os.kill(os.getpid(), signal.SIGKILL)
        Path(f"made-{x}").write_text("kept")
        return x

    with FunctionExecutor(bed.executor(), group="dying") as pool:
        results = pool.map(work, range(4), chunksize=4)
        assert [next(results), next(results)] == [0, 1]
        with pytest.raises(JobError, match="last words") as caught:
            next(results)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.cause, error.stderr) == ("signal", "last words\n")
    assert bed.logs(error.native_id)["stdout"] == "at 0\nat 1\nat 2\n"
    assert bed.cli("fetch", "--group", "dying", "--to", "out").column("path") == ["made-0", "made-1"]


def test_what_the_node_lacks_is_named(bed, monkeypatch):
    Path("local_only.py").write_text("def one():\n    return 1\n")
    monkeypatch.syspath_prepend(bed.folder)
    with FunctionExecutor(bed.name) as pool, FunctionExecutor(bed.name, python="~/no such/python") as lost:
        no_module, no_python = pool.submit(__import__("local_only").one), lost.submit(int)
    del sys.modules["local_only"]
    with pytest.raises(JobError, match="has no module 'local_only': add your own modules to send="):
        no_module.result()
    with pytest.raises(JobError, match="has no ~/no such/python: set python="):
        no_python.result()


def test_the_keywords_reach_the_job_and_a_waiting_one_can_be_cancelled(bed):
    asked = {"cores": 2, "gpus": 1, "memory": "100M", "duration": "20m", "account": "lab", "group": "asked"}
    deletes = bed.record_calls(bed.cluster.delete_tool)
    with FunctionExecutor(bed.name, **asked, custom_attributes={"hold": True}) as pool:
        first, *others = (pool.submit(abs, number) for number in range(3))
        record = bed.info(eventually(lambda: first.native_id))
        with pytest.raises(futures.TimeoutError):
            first.result(0.01)
        assert first.cancel() and first.cancelled() and futures.wait([first], 0).done
        before = len(deletes())
        pool.shutdown(cancel_futures=True)
        assert all(future.cancelled() for future in others) and len(deletes()) == before + 1
        with pytest.raises(RuntimeError, match="after shutdown"):
            pool.submit(abs, 1)
    fields = ("name", "cpu_cores", "gpus", "memory", "duration", "account", "group", "array_index")
    assert [record[field] for field in fields] == ["abs", 2, 1, 100 * 2**20, 1200, "lab", "asked", 1]
    assert bed.cluster.unfinished_from(bed.folder) == [] and files_left(bed) == []


def test_a_running_call_cannot_be_cancelled_and_a_throttle_spans_submits(bed):
    wait, go = waiter(bed), bed.folder / "go"
    with FunctionExecutor(bed.name, max_running=1) as pool:
        first = pool.submit(wait, "first")
        eventually(first.running)
        assert not first.cancel()
        second = pool.submit(lambda: (go.exists(), "second"))
        never = pool.map(wait, ["never"], timeout=3)
        with pytest.raises(futures.TimeoutError):
            next(never)
        assert not second.running()
        go.touch()
        assert (first.result(), second.result()) == ("first", (True, "second"))
        assert pool.submit(abs, -1).result() == 1
    assert not Path("never.reached").exists()


def test_dask_and_asyncio(bed):
    async def in_a_loop(pool):
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(pool, pow, base, 2) for base in (2, 3)))

    parts = [dask.delayed(lambda x: (x, os.environ["PSIJ_ARRAY_INDEX"]))(x) for x in range(3)]
    total = dask.delayed(lambda pairs: (sum(x for x, _ in pairs), len({row for _, row in pairs})))(parts)
    with FunctionExecutor(bed.name) as pool:
        assert dask.compute(total, scheduler=pool) == ((3, 3),)
        assert asyncio.run(in_a_loop(pool)) == [4, 9]


RESTARTABLE = """
import dataclasses, pathlib
HERE = pathlib.Path(os.environ["TEST_FOLDER"])

@dataclasses.dataclass
class Fit:
    loss: int

def fit(x):
    with open(HERE / f"runs-{x}", "a") as runs:
        runs.write("x")
    while x == 3 and not (HERE / "go").exists():
        time.sleep(0.1)
    if x == 5 and not (HERE / "mended").exists():
        os._exit(3)
    return Fit(x * FACTOR) if str(x) not in {"a", "b", "c"} else None

FACTOR, CHUNK = map(int, sys.argv[1:3])
with psij_ext.FunctionExecutor(SCHEDULER, token="fit-3", group="fit", send=["data.txt"]) as pool:
    try:
        for result in pool.map(fit, map(int, sys.argv[3:]), chunksize=CHUNK):
            print(type(result) is Fit and result.loss, flush=True)
    except Exception as error:
        print(type(error).__name__, str(error)[:34])
"""


def runs():
    return {int(path.name[5:]): len(path.read_text()) for path in Path().glob("runs-*")}


def test_a_killed_program_goes_on_under_its_token(bed):
    Path("data.txt").write_text("1")
    killed = program(bed, RESTARTABLE, "10", "2", "0", "1", "2", "3")
    assert [killed.stdout.readline() for _ in range(2)] == ["0\n", "10\n"]
    eventually(lambda: 3 in runs())
    killed.kill()
    killed.communicate()

    again = program(bed, "# An edit above the function.\n" + RESTARTABLE, "10", "1", "0", "1", "2", "3")
    assert again.stdout.readline() == "0\n"
    Path("go").touch()
    assert again.stdout.read().split() == ["10", "20", "30"] and again.wait() == 0
    assert runs() == {0: 1, 1: 1, 2: 1, 3: 1} and len(bed.cluster.jobs_from(bed.folder)) == 2

    assert bed.cli("fetch", "--group", "fit", "--to", "fetched").json == []
    assert output_of(program(bed, RESTARTABLE, "7", "2", "1")) == ["7"]
    Path("data.txt").write_text("2")
    assert output_of(program(bed, RESTARTABLE, "7", "2", "1")) == [
        "InvalidJobException the sent file 'data.txt' has chang"
    ]
    bed.cli("clean", "--group", "fit")
    assert [path for path in files_left(bed) if path.parent.name != "locks"] == []


@pytest.mark.full_on_oar
def test_only_the_calls_that_have_no_outcome_go_again(bed):
    Path("data.txt").touch()
    *done, failure = output_of(program(bed, RESTARTABLE, "1", "3", "4", "5", "6"))
    assert done == ["4"] and failure.startswith("JobError job ")
    Path("mended").touch()
    twins = [program(bed, RESTARTABLE, "1", "4", "4", "5", "6", "4") for _ in range(2)]
    assert [output_of(twin) for twin in twins] == [["4", "5", "6", "4"]] * 2
    assert runs() == {4: 2, 5: 2, 6: 1} and len(bed.cluster.jobs_from(bed.folder)) == 2


@pytest.mark.at("htcondor")
def test_a_later_run_tries_again_only_what_the_node_was_to_blame_for(bed):
    def work(kind):
        with open(os.path.join(os.environ["TEST_FOLDER"], kind.__name__), "a") as tries:
            tries.write("x")
        raise kind

    for _ in range(2):
        with FunctionExecutor(bed.name, token="key") as pool:
            tried = [pool.submit(work, kind) for kind in (ImportError, KeyError)]
        assert [type(future.exception()) for future in tried] == [ImportError, KeyError]
    assert [Path(name).read_text() for name in ("ImportError", "KeyError")] == ["xx", "x"]


@pytest.mark.at("htcondor")
def test_a_job_of_an_earlier_run_is_cancelled_only_with_all_of_its_calls(bed):
    text = """
pool = psij_ext.FunctionExecutor(SCHEDULER, token="key", custom_attributes={"hold": True})
pool.map(abs, range(2), chunksize=2)
time.sleep(200)
"""
    killed = program(bed, text)
    (native_id,) = eventually(lambda: bed.cluster.jobs_from(bed.folder))
    killed.kill()
    killed.communicate()
    with FunctionExecutor(bed.name, token="key") as pool:
        calls = [pool.submit(abs, number) for number in range(2)]
        eventually(lambda: all(call.native_id == native_id for call in calls))
        assert not calls[0].cancel()
        pool.shutdown(cancel_futures=True)
    assert all(call.cancelled() for call in calls) and bed.info(native_id)["current_state"] == "CANCELED"


@pytest.mark.at("htcondor")
def test_outcomes_that_a_shared_disk_shows_late(bed, monkeypatch):
    monkeypatch.setattr(courier, "_SECONDS_TO_AWAIT_OUTCOMES", 200)

    def work(x):
        if x:
            os.rename(".psij-ext-outcomes", "unseen")
            raise ValueError(x)
        return x

    with FunctionExecutor(bed.name) as pool:
        results = pool.map(work, [0, 1], chunksize=2)
        bed.until(*eventually(lambda: bed.cluster.jobs_from(bed.folder)), "FAILED")
        (unseen,) = bed.work.rglob("unseen")
        unseen.rename(unseen.with_name(".psij-ext-outcomes"))
        assert next(results) == 0
        with pytest.raises(ValueError, match="1"):
            next(results)


@pytest.mark.full_on_oar
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_program_that_is_killed_inside_its_submit(bed, moment):
    Path("data.txt").touch()
    kill = "[[ -e $here/killed ]] || { touch $here/killed; kill -9 $(cat $here/pid); exit 1; }"
    bed.replace_tool(bed.cluster.submit_tool, f'{kill}; real "$@"' if moment == "before" else f'real "$@"; {kill}')
    text = 'open("pid", "w").write(str(os.getpid()))\n' + RESTARTABLE
    assert program(bed, text, "1", "1", "1", "2").wait() == -signal.SIGKILL
    assert output_of(program(bed, text, "1", "1", "1", "2")) == ["1", "2"]
    assert runs() == {1: 1, 2: 1} and len(bed.cluster.jobs_from(bed.folder)) == 2


@pytest.mark.full_on_oar
def test_ctrl_c_cancels_the_rest_of_a_map_and_at_last_what_runs(bed):
    text = """
def work(x):
    open(os.environ["TEST_FOLDER"] + f"/{x}.reached", "w").close()
    time.sleep(200)
with psij_ext.FunctionExecutor(SCHEDULER, max_running=1) as pool:
    list(pool.map(work, "ab"))
"""
    process = program(bed, text)
    bed.reached("a")
    running, waiting = bed.cluster.jobs_from(bed.folder)
    bed.until(running, "ACTIVE")
    os.killpg(process.pid, signal.SIGINT)
    bed.until(waiting, "CANCELED")
    assert process.poll() is None and bed.info(running)["current_state"] == "ACTIVE"
    os.killpg(process.pid, signal.SIGINT)  # it leaves the `with`, and Python then waits once more
    while "KeyboardInterrupt" not in (line := process.stderr.readline()):
        assert line
    time.sleep(2)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=100)
    bed.until(running, "CANCELED")
    assert not Path("b.reached").exists()


@pytest.mark.at("htcondor")
def test_a_program_waits_for_its_calls_before_it_ends(bed):
    text = "psij_ext.FunctionExecutor(SCHEDULER).submit(abs, -4).add_done_callback(lambda done: print(done.result()))"
    assert output_of(program(bed, text)) == ["4"]


def test_calls_wait_for_room_under_a_sites_cap(own_pool):
    bed = own_pool("MAX_JOBS_PER_OWNER = 3")
    with FunctionExecutor("htcondor") as pool:
        assert list(pool.map(abs, range(-7, 0))) == [7, 6, 5, 4, 3, 2, 1]
    assert len(bed.cluster.jobs_from(bed.folder)) == 7 and files_left(bed) == []


@pytest.mark.at("htcondor")
def test_a_refusal_is_each_futures_error(bed):
    bed.replace_tool("condor_submit", "echo 'ERROR: no room for you' >&2; exit 1")
    with FunctionExecutor(bed.name) as pool, FunctionExecutor(bed.name, send="nothing") as lacking:
        refused, not_sent = pool.submit(int), lacking.submit(int)
    assert isinstance(refused.exception(), psij.SubmitException) and "no room for you" in str(refused.exception())
    assert isinstance(not_sent.exception(), psij.InvalidJobException) and "'nothing'" in str(not_sent.exception())
    assert files_left(bed) == []


def test_a_run_that_has_lost_its_tokens_lock_sends_nothing(bed, monkeypatch):
    """Over ssh, the lock goes with the connection, and another run may then send the same calls."""
    monkeypatch.setattr(CallNotes, "lock", lambda *_: nullcontext(lambda: False))
    with FunctionExecutor(bed.name, token="t") as pool:
        error = pool.submit(abs, -1).exception()
    assert "another process may have used this token" in str(error) and bed.cluster.jobs_from(bed.folder) == []


@pytest.mark.full
def test_calls_and_results_outlast_a_broken_link(bed, own_sshd):
    server = own_sshd()
    bed.configure(ssh_command=" ".join(server.ssh), poll_interval=1)
    with FunctionExecutor(bed.name, url=server.url) as pool:
        first = pool.submit(waiter(bed))
        bed.reached("call")
        server.stop()
        Path("go").touch()
        second = pool.submit(abs, -2)
        assert futures.wait([first, second], 5).done == set()
        server.start()
    assert (first.result(), second.result()) == ("call", 2)


@pytest.mark.full
@pytest.mark.at("htcondor", "no-shared-disk")
def test_an_evicted_job_goes_on_at_the_call_that_was_cut_short(bed):
    wait, log = waiter(bed), bed.folder / "started"

    def work(name):
        with open(log, "a") as file:
            file.write(name)
        return wait(name) if name == "b" else name

    with FunctionExecutor(bed.name) as pool:
        results = pool.map(work, "abc", chunksize=3)
        bed.reached("b")
        bed.cluster.run("condor_vacate_job", *bed.cluster.jobs_from(bed.folder))
        eventually(lambda: log.read_text() == "abb")
        Path("go").touch()
        assert list(results) == ["a", "b", "c"]


@pytest.mark.parametrize("page", ["README.md", "docs/functions.md"])
@pytest.mark.at("htcondor")
def test_the_docs_examples(bed, page):
    code = next(code for code in readme.examples(CHECKOUT / page, "python") if "FunctionExecutor" in code)
    readme.check_output(code, subprocess.run([sys.executable, "-c", code], capture_output=True, text=True))
