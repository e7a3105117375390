"""What Python functions cost beyond the jobs that run them, and what they cost with other libraries."""

import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

import dask_jobqueue
import distributed
from measuring import HELD, compare, shown, timed
from rows import differing_jobs

from psij_ext import FunctionExecutor
from support import CHECKOUT

CALLS, JOBS, ROUNDS = 100_000, 10, 5


def submit_calls(bed, bare, _):
    def ours():
        with FunctionExecutor(bed.name, custom_attributes=HELD) as pool:
            started = time.perf_counter()
            *_, last = (pool.submit(lambda x: x + 1, number) for number in range(1000))
            while not last.native_id:
                time.sleep(0.002)
            seconds = time.perf_counter() - started
            pool.shutdown(cancel_futures=True)
        bare.empty(bed.folder)
        return seconds

    def jobs():
        seconds = timed(bed.executor().submit_many, differing_jobs(bed, 1000))
        bare.empty(bed.folder)
        return seconds

    yield compare("1,000 `submit` calls until all are in, against `submit_many`", ours, jobs, 7, 2)


def _map(bed, calls, token=None):
    with FunctionExecutor(bed.name, token=token) as pool:
        assert sum(pool.map(lambda x: x + 1, range(calls), chunksize=calls // JOBS)) == calls * (calls + 1) // 2


def map_calls(bed, *_):
    def plain_jobs():
        bed.executor().submit_many(jobs := [bed.job(executable="/bin/true") for _ in range(JOBS)])
        assert all(job.wait().exit_code == 0 for job in jobs)

    for words, token in (("", lambda: None), (", with a token", lambda: str(time.time()))):
        rounds = [(timed(_map, bed, CALLS, token()), timed(plain_jobs)) for _ in range(ROUNDS)]
        ours, plain = map(statistics.median, zip(*rounds))
        added = (ours - plain) / CALLS * 1000
        work = f"`map` of {CALLS:,} calls in {JOBS} jobs{words}, against {JOBS} jobs of `true`"
        yield f"{work} | {shown(ours)} | {shown(plain)} | {added:+.3f} ms a call | +1 ms{' MISSED' * (added > 1)}"


_WITH_SUBMITIT = f"""
import sys, time, submitit
started, size = time.perf_counter(), {CALLS // JOBS}
executor = submitit.AutoExecutor("logs", cluster="psij", psij_scheduler=sys.argv[1])
jobs = executor.map_array(lambda start: [x + 1 for x in range(start, start + size)], range(0, {CALLS}, size))
assert sum(sum(job.result()) for job in jobs) == {CALLS * (CALLS + 1) // 2}
print(time.perf_counter() - started)
"""


@contextmanager
def _dask_client(bed):
    """Its daemons listen on loopback only."""
    kind, own = {"htcondor": ("HTCondor", {"disk": "10MB"}), "oar": ("OAR", {"walltime": "0:20:00"})}[bed.name]
    options = {"scheduler_options": {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    options["worker_extra_args"] = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with getattr(dask_jobqueue, f"{kind}Cluster")(cores=1, memory="500MB", **own, **options) as cluster:
        cluster.scale(jobs=JOBS)
        with distributed.Client(cluster) as client:
            yield client


def functions_with_others(bed, *_):
    """submitit has no HTCondor or OAR of its own, so it runs with our plugin."""
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", bed.folder / "site"]
    subprocess.run([*install, CHECKOUT / "integrations/submitit"], check=True, capture_output=True)

    def with_submitit():
        command = ["env", f"PYTHONPATH={bed.folder}/site", sys.executable, "-c", _WITH_SUBMITIT, bed.name]
        return float(subprocess.check_output(command))

    def with_dask(size):
        started = time.perf_counter()
        with _dask_client(bed) as client:
            chunks = client.map(lambda start: [x + 1 for x in range(start, start + size)], range(0, CALLS, size))
            assert sum(map(sum, client.gather(chunks))) == CALLS * (CALLS + 1) // 2
            return time.perf_counter() - started

    for name, theirs in {"submitit": with_submitit, "dask-jobqueue": lambda: with_dask(CALLS // JOBS)}.items():
        rounds = [(timed(_map, bed, CALLS), theirs()) for _ in range(3)]
        ours, other = map(statistics.median, zip(*rounds))
        work = f"{CALLS:,} calls in {JOBS} chunks, against {name}"
        yield f"{work} | {shown(ours)} | {shown(other)} | {ours / other:.2f} |"


ALL = {row.__name__: row for row in (submit_calls, map_calls, functions_with_others)}
