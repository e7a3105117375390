"""A real submitit on the live schedulers, with the plugin installed as a user would install it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import CHECKOUT, readme

PLUGIN = CHECKOUT / "integrations/submitit"
START = """
import os, pickle, sys, time, submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError
executor = submitit.AutoExecutor("logs/%j", cluster="psij")
executor.update_parameters(psij_scheduler=sys.argv[1], slurm_partition="ignored")
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source = shutil.copytree(PLUGIN, tmp_path_factory.mktemp("plugin") / "source")
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", source / "site", source]
    subprocess.run(install, check=True, capture_output=True)
    return source / "site"


@pytest.fixture
def run(installed, folder):
    def run(text, *arguments):
        Path("program.py").write_text(text)
        environment = {**os.environ, "PYTHONPATH": str(installed)}
        command = [sys.executable, "program.py", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    return run


def test_results_exceptions_logs_and_the_environment(bed, run):
    text = """
def work(x):
    print("at", x)
    where = submitit.JobEnvironment()
    return 6 // x, where.job_id, where.array_task_id, os.path.exists("program.py")

executor.update_parameters(name="fit", timeout_min=30, cpus_per_task=2, mem_gb=0.5)
one, clock = executor.submit(work, 1), executor.submit(time.time)
two, zero = executor.map_array(work, [2, 0])
with executor.batch():
    batched = [executor.submit(abs, -5), executor.submit(os._exit, 3)]
print(one.native_id)
print(one.result() == (6, one.job_id, None, True), two.result() == (3, two.job_id, "0", True), batched[0].result())
while zero.state != "FAILED":  # submitit writes the result before the traceback
    time.sleep(0.1)
print("at 1\\n" in one.stdout(), "ZeroDivisionError" in zero.stderr(), type(zero.exception()) is FailedJobError)
batched[1]._results_timeout_s = 0
print(type(batched[1].exception()) is UncompletedJobError, batched[1].state)
again = pickle.loads(pickle.dumps(one))
while again.state != "COMPLETED":
    time.sleep(0.1)
print(again.result() == one.result())
print(-clock.result() + clock.paths.result_pickle.stat().st_mtime > 0.4)  # the job must outlive a result
"""
    native_id, *lines = run(START + text, bed.name).stdout.splitlines()
    assert lines == ["True True 5", "True True True", "True FAILED", "True", "True"]
    record = bed.info(native_id)
    assert [record[key] for key in ("name", "duration", "cpu_cores", "memory")] == ["fit", 1800, 2, 2**29]


@pytest.mark.full_on_oar
def test_cancel_and_several_tasks(bed, run):
    text = """
def sleep():
    open("started", "w").close()
    time.sleep(200)

def place():
    where = submitit.JobEnvironment()
    return where.global_rank, where.local_rank, where.num_tasks, len(where.hostnames)

sleeper = executor.submit(sleep)
executor.update_parameters(tasks_per_node=2)
tasks = executor.submit(place)
while not (os.path.exists("started") and sleeper.state == "RUNNING"):
    time.sleep(0.1)
sleeper.cancel()
sleeper.wait()
print(sleeper.state, tasks.results())
"""
    assert run(START + text, bed.name).stdout == "CANCELLED [(0, 0, 2, 1), (1, 1, 2, 1)]\n"


@pytest.mark.full
@pytest.mark.timeout(400)
def test_at_its_time_limit_only_a_checkpointable_function_is_requeued(bed, run):
    text = """
class Training(submitit.helpers.Checkpointable):
    starts = 0

    def __call__(self):
        self.starts += 1
        print("start", self.starts)
        time.sleep(300 if self.starts == 1 else 0)
        return self.starts, submitit.JobEnvironment().job_id

executor.update_parameters(timeout_min=1)
training, plain = executor.submit(Training()), executor.submit(time.sleep, 300)
print(training.result() == (2, training.job_id), [one for one in training.stdout().splitlines() if one[:5] == "start"])
print("timed-out and not checkpointable" in str(plain.exception()))
while training.state != "COMPLETED":
    time.sleep(0.1)
"""
    assert run(START + text, bed.name).stdout == "True ['start 1', 'start 2']\nTrue\n"


@pytest.mark.at("no-shared-disk")
def test_nodes_that_lack_the_folder_say_so(bed, run):
    text = """
os.mkdir("closed", 0o700)
os.chdir("closed")
job = executor.submit(int)
job._results_timeout_s = 0
print(job.exception())
"""
    assert "submitit needs a shared disk" in run(START + text, bed.name).stdout


def test_what_it_cannot_honour_is_refused_by_name(run):
    text = """
def refusal(function=int, **parameters):
    executor = submitit.AutoExecutor("logs", cluster="psij", psij_scheduler="oar")
    try:
        executor.update_parameters(**parameters)
        executor.submit(function)
    except (ValueError, NameError) as error:
        return str(error).splitlines()[0]

class Training(submitit.helpers.Checkpointable):
    __call__ = int

print(refusal(psij_scheduler="slurm"), refusal(psij_qos="high"), refusal(gpus_per_node=1, tasks_per_node=2), sep="\\n")
print(refusal(Training(), nodes=2), submitit.AutoExecutor.which(), sep="\\n")
"""
    *refusals, unasked = run(START + text, "oar").stdout.splitlines()
    names = ("psij_scheduler", "psij_qos", "gpus_per_node", "checkpoint with nodes")
    assert [name in line for name, line in zip(names, refusals)] == [True] * 4 and unasked == "local"


@pytest.mark.at("htcondor")
def test_the_readmes_example(bed, run):
    (code,) = readme.examples(PLUGIN / "README.md", "python")
    readme.check_output(code, run(code))
