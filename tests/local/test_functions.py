"""Calls on their way to a node and back, with a process of this machine as the node; and the keys of calls."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy
import pytest

import psij_ext
from support import eventually
from support.seams import imports
from support.seams.functions import Fingerprints, Task, bundles, node, pickles, start


def tasks_for(function, *chunks):
    known, tasks = {}, []
    for row, chunk in enumerate(chunks, 1):
        calls = [(arguments, {}) for arguments in chunk]
        tasks.append(Task("f", len(calls), pickles.pickled(function, calls, known), [], None))
        tasks[-1].row = row
    return tasks


def files_for(tasks):
    return bundles.write(Path(tempfile.mkdtemp(dir=os.getcwd())), tasks)


def run_on_node(task, files, python=start.PYTHON):
    """With no site-packages, as a node has neither psij-ext nor cloudpickle."""
    (directory := Path(f"job-{task.row}")).mkdir(exist_ok=True)
    for path in files[task]:
        shutil.copy(path, directory)
    command = [sys.executable, "-S", "-B", bundles.RUNNER, python, "."]
    done = subprocess.run(command, cwd=directory, env={"PSIJ_ARRAY_INDEX": str(task.row)}, capture_output=True)
    if (path := directory / node.OUTCOMES).exists():
        task.outcomes = {outcome.number: outcome for outcome in node.outcomes_in(path.read_bytes())}
    return done


def result_of(function, *arguments):
    (task,) = tasks = tasks_for(function, [arguments])
    run_on_node(task, files_for(tasks))
    task.end()
    return task.result()


def test_what_is_one_object_for_the_caller_is_one_on_the_node(folder):
    graph, marker = {object(): [n] * 5 for n in range(2000)}, object()
    corner = list(graph)[7]
    assert result_of(lambda key, table, mark: (table[key], mark is marker), corner, graph, marker) == ([7] * 5, True)


def test_equal_arguments_stay_separate_objects(folder):
    (task,) = tasks = tasks_for(lambda items: items.append(0) or len(items), [([1] * 9000,) for _ in range(3)])
    run_on_node(task, files_for(tasks))
    task.end()
    assert task.values == [9001] * 3


TABLE = {f"key {n}": {"weight": n} for n in range(30_000)}
ARRAY = numpy.arange(100_000.0).reshape(100, -1).T


@pytest.mark.parametrize(
    ("large", "arguments"),
    [
        (TABLE, lambda n: (list(TABLE)[: n + 1], TABLE)),
        (ARRAY, lambda n: ({"name": "x" * n, "data": ARRAY},)),
        (TABLE, lambda n: (lambda: TABLE, n)),
    ],
    ids=["after an argument that differs", "inside one that differs", "in a function"],
)
def test_a_large_argument_travels_once(folder, large, arguments):
    files = files_for(tasks_for(print, *([arguments(n)] for n in range(40))))
    paths = {path for own in files.values() for path in own if not path.endswith(bundles.RUNNER)}
    assert len(paths) == 2 and sum(map(os.path.getsize, paths)) < 1.1 * len(pickle.dumps(large))


def test_a_job_gets_little_of_what_is_for_others(folder):
    shared = [os.urandom(2**20) for _ in range(2)]
    tasks = tasks_for(lambda own, big: len(own + big), *([(os.urandom(400_000), shared[n % 2])] for n in range(12)))
    files = files_for(tasks)
    assert max(sum(map(os.path.getsize, own)) for own in files.values()) < 2.1 * 2**20
    run_on_node(tasks[-1], files)
    tasks[-1].end()
    assert tasks[-1].result() == 400_000 + 2**20


def test_a_changed_argument_is_not_taken_for_the_one_before(folder):
    known, data = {}, bytearray(100_000)
    first = pickles.pickled(len, [((data,), {})], known)
    data[500] = 1
    assert pickles.pickled(len, [((data,), {})], known).pieces != first.pieces


def test_exceptions_keep_their_type_and_fail_only_their_call(folder):
    class Own(Exception):
        def __init__(self, code):
            super().__init__(f"code {code}")
            self.code = code

    def work(kind):
        import threading

        if kind == "fine":
            return Own(1)
        raise {
            "own": Own(7),
            "exit": SystemExit(4),
            "file": OSError(2, "gone", "a"),
            "odd": KeyError(threading.Lock()),
        }[kind]

    (task,) = tasks = tasks_for(work, [(kind,) for kind in ("own", "exit", "file", "odd", "fine")])
    assert run_on_node(task, files_for(tasks)).returncode == 70
    (_, own), (_, left), (_, file), (_, odd), (fine, none) = (
        pickles.value_of(task.outcomes[number], task._definitions) for number in range(5)
    )
    assert (type(own), str(own), own.code, "in work" in str(own.__cause__)) == (Own, "code 7", 7, True)
    assert (type(left), left.code, type(file), file.filename) == (SystemExit, 4, FileNotFoundError, "a")
    assert type(odd) is pickle.PicklingError and "KeyError" in str(odd) and "in work" in str(odd.__cause__)
    assert (type(fine), none) == (Own, None)


def test_exceptions_that_keep_their_fields_in_slots(folder):
    class Down(OSError):
        def __init__(self, host, port):
            super().__init__(111, f"{host}:{port} is down")

    class Slotted(Exception):
        __slots__ = ("axis",)

        def __init__(self, axis):
            self.axis = axis

    down, slotted = result_of(lambda: (Down("db", 5), Slotted(4)))
    assert (type(down), str(down), down.errno, slotted.axis) == (Down, "[Errno 111] db:5 is down", 111, 4)


def test_a_result_that_only_the_node_can_unpickle(folder):
    def work():
        Path("there.py").write_text("class Thing: pass")
        __import__("importlib").invalidate_caches()
        return __import__("there").Thing()

    with pytest.raises(ModuleNotFoundError, match="there"):
        result_of(work)


def test_another_python_is_named_before_anything_is_unpickled(folder):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(folder / "unpickled"),)

    (task,) = tasks = tasks_for(id, [(Trap(),)])
    done = run_on_node(task, files_for(tasks), python="CPython 3.7")
    assert f"is {start.PYTHON}, and the calls need CPython 3.7: set python=" in done.stderr.decode()
    assert done.returncode == 1 and not (folder / "unpickled").exists()


@pytest.mark.parametrize(
    "damage", [lambda whole: whole[:-3], lambda whole: whole[:-30], lambda whole: whole[:41] + bytes(99)]
)
def test_a_job_that_starts_again_makes_only_the_calls_that_have_no_whole_outcome(folder, damage):
    (task,) = tasks = tasks_for(lambda word: print(word) or word, [("a",), ("b",)])
    run_on_node(task, files := files_for(tasks))
    outcomes = Path("job-1", node.OUTCOMES)
    outcomes.write_bytes(damage(outcomes.read_bytes()))
    assert run_on_node(task, files).stdout == b"b\n"
    task.end()
    assert task.values == ["a", "b"]


def test_an_outcome_counts_only_once_the_job_has_outlived_it(folder):
    def call(is_first, outcomes=node.OUTCOMES):
        while not is_first and not os.path.getsize(outcomes):
            time.sleep(0.01)
        return time.monotonic()

    (task,) = tasks = tasks_for(call, [(True,), (False,)])
    run_on_node(task, files_for(tasks))
    task.end()
    returned, was_kept = task.values
    assert was_kept - returned >= 0.5


@pytest.mark.parametrize(
    ("last_act", "code"),
    [
        ("os._exit(9)", 9),
        ("os.kill(os.getpid(), 9)", -9),
        ("os.kill(os.getppid(), 15); time.sleep(300)", -15),
        ("if not os.fork(): os.closerange(1, 3); time.sleep(300)\nos._exit(3)", 3),
    ],
)
def test_a_job_ends_as_its_calls_process_does_and_keeps_the_earlier_outcomes(folder, last_act, code):
    last_act = f"import os, time; os.setsid(); open('../group', 'w').write(str(os.getpid()))\n{last_act}"
    (task,) = tasks = tasks_for(lambda text: exec(text, {}), [("",), ("",), (last_act,)])
    done = run_on_node(task, files_for(tasks))
    with suppress(ProcessLookupError):
        os.killpg(int(Path("group").read_text()), signal.SIGKILL)
    assert (done.returncode, list(task.outcomes)) == (code, [0, 1])


@pytest.mark.parametrize("name", ["SIGABRT", "SIGTSTP", "SIGUSR2", "SIGTERM", "SIGWINCH", "SIGRTMIN"])
def test_a_signal_to_the_job_reaches_the_handler_that_a_call_has_set(folder, name):
    def wait_for_it():
        heard = []
        signal.signal(signal.Signals[name], lambda number, _: heard.append(signal.Signals(number).name))
        os.kill(os.getppid(), signal.Signals[name])
        deadline = time.monotonic() + 30
        while not heard and time.monotonic() < deadline:
            time.sleep(0.01)
        return heard

    assert result_of(wait_for_it) == [name]


PROGRAM = """
import abc, dataclasses, enum, functools, os, typing, numpy, helper
T = typing.TypeVar("T")
SCALE = 2

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass(frozen=True)
class Options(typing.Generic[T], abc.ABC):
    names: frozenset
    colour: Colour = Colour.RED
    marker: object = object()
    edges: frozenset = frozenset(map(frozenset, ["ab", "cd", "ef", "gh"]))

class Node:
    def __init__(self, name):
        self.name, self.neighbours = name, set()

@functools.cache
def fit(options, nodes, data, seed=0):
    import lazy
    print(os.environ["RATE"], os.getenv("TMPDIR"))
    return SCALE * helper.twice(len(options.names)) if seed in {"x", "y", "z"} else 0

nodes = [Node(name) for name in "abcde"]
for node in nodes:
    node.neighbours.update(nodes)
arguments = (Options(frozenset("pqrstu")), nodes, numpy.arange(9.0))
print(*Fingerprints(lambda: {"RATE": "0.1", "TMPDIR": "/a", "UNREAD": "b"}).keys(fit, [(arguments, {"seed": 1})]))
"""
MODULES = {
    "helper": "import deeper\ndef twice(x):\n    return 2 * x",
    "deeper": "N = 5",
    "lazy": "M = 6",
    "unused": "K = 7",
}


def key_after(old="", new="", name="program.py", seed="1"):
    """With this edit in any of the files."""
    for module, text in MODULES.items():
        Path(f"{module}.py").write_text(text.replace(old, new))
    Path(name).write_text(imports(Fingerprints) + PROGRAM.replace(old, new))
    command = [sys.executable, "-B", name]
    return subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": seed}, text=True)


def test_a_call_has_the_same_key_in_another_run(folder):
    edits = [("SCALE = 2", "\n\nimport numpy.linalg\nSCALE = 2"), ("K = 7", "K = 8"), ("/a", "/b"), ('"b"}', '"c"}')]
    assert (
        len({key_after(), key_after(name="moved.py", seed="2"), *(key_after(*edit, seed="3") for edit in edits)}) == 1
    )


def test_any_change_to_a_call_gives_another_key(folder):
    edits = [
        *(("SCALE = 2", "SCALE = 3"), ("else 0", "else 1"), ("seed=0", "seed=5"), ('"seed": 1', '"seed": 1.0')),
        *(("RED = 1", "RED = 2"), ("pqrstu", "pqrstv"), ("abcde", "abcdf"), ("arange(9.0)", "arange(9)")),
        *(("2 * x", "3 * x"), ("N = 5", "N = 6"), ("M = 6", "M = 7"), ("0.1", "0.2"), ('"gh"', '"gi"')),
    ]
    assert len({key_after(), *(key_after(*edit) for edit in edits)}) == len(edits) + 1


def test_a_module_that_is_edited_in_the_middle_of_a_run_gives_another_key(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    Path("edited.py").write_text("N = 1")
    fingerprints = Fingerprints(dict)

    def work():
        import edited

        return edited.N

    before, changed_at = fingerprints.keys(work, [((), {})]), os.stat("edited.py").st_ctime_ns
    eventually(
        lambda: Path("edited.py").write_text("N = 2") and os.stat("edited.py").st_ctime_ns != changed_at, pause=0
    )
    assert fingerprints.keys(work, [((), {})]) != before


def test_a_changed_dependency_of_an_installed_package_gives_another_key(folder, monkeypatch):
    (site := folder / "site-packages").mkdir()
    (site / "outer.py").write_text("from inner import N\n")
    (site / "inner.py").write_text("N = 1")
    monkeypatch.syspath_prepend(site)

    def work():
        import outer

        return outer.N

    before = Fingerprints(dict).keys(work, [((), {})])
    (site / "unrelated.py").touch()
    assert Fingerprints(dict).keys(work, [((), {})]) == before
    (site / "inner.py").write_text("N = 2")
    assert Fingerprints(dict).keys(work, [((), {})]) != before


def test_the_extra_is_needed_only_to_make_an_executor(folder):
    text = "import sys; sys.modules['cloudpickle'] = None; from psij_ext import *; FunctionExecutor('oar')"
    done = subprocess.run([sys.executable, "-c", text], capture_output=True, text=True)
    assert "ImportError: FunctionExecutor needs cloudpickle" in done.stderr and "[functions]" in done.stderr


@pytest.mark.parametrize(
    ("scheduler", "keywords", "words"),
    [
        ("condor", {}, "did you mean 'htcondor'"),
        (7, {}, "scheduler"),
        ("oar", {"memory": "lots"}, "memory"),
        ("oar", {"cores": 0}, "cores"),
        ("oar", {"max_running": 0}, "max_running"),
        ("oar", {"token": ""}, "token"),
        ("oar", {"send": "../up"}, "leads out"),
        ("oar", {"send": 5}, "send"),
    ],
)
def test_a_bad_argument_is_named_at_once(folder, scheduler, keywords, words):
    with pytest.raises(Exception, match=words):
        psij_ext.FunctionExecutor(scheduler, **keywords)
