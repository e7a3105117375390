"""Callbacks run on a real thread here, while the test's own thread is the tracker's."""

import subprocess
import sys
import threading
from datetime import timedelta

import pytest

from support import CHECKOUT, eventually
from support.scripted.world import job
from support.seams import imports
from support.seams.features import callbacks

ALL_STATES = ["QUEUED", "ACTIVE", "COMPLETED"]


class Listener:
    """An executor's callback, which notes what it hears and whether two calls ever overlapped."""

    def __init__(self, also=lambda job, state: None):
        self.heard, self.overlaps, self._also, self._inside = {}, 0, also, set()

    def __call__(self, job, status):
        thread = threading.get_ident()
        self.overlaps += bool(self._inside - {thread})
        self._inside.add(thread)
        try:
            self.heard.setdefault(job, []).append(str(status.state))
            self._also(job, str(status.state))
        finally:
            self._inside.discard(thread)

    def has_heard_all_of(self, *jobs):
        return eventually(lambda: all(self.heard.get(one) == ALL_STATES for one in jobs), 30, 0.01)


def run(world, listener, jobs):
    executor = world.executor()
    executor.set_job_status_callback(listener)
    executor.submit_many(jobs)
    for seconds, one in enumerate(jobs, 1):
        world.clock.after(10 * seconds, lambda one=one: world.cluster.run(one.native_id))
    world.run_threads()


def test_a_callback_that_waits_for_another_job(world, monkeypatch):
    monkeypatch.setattr(callbacks, "_PATIENCE", 0.01)
    jobs, waited = [job(), job()], []

    def wait_for_the_second(one, state):
        if (one, state) == (jobs[0], "ACTIVE"):
            waited.append(jobs[1].wait(timedelta(seconds=30)))

    run(world, listener := Listener(wait_for_the_second), jobs)
    assert listener.has_heard_all_of(*jobs) and str(waited[0].state) == "COMPLETED" and not listener.overlaps


def test_a_first_callback_that_waits_for_a_job_of_the_same_list(world):
    jobs = [job(), job()]

    def run_both(one, state):
        if (one, state) == (jobs[0], "QUEUED"):
            world.clock.after(5, world.cluster.run_all)
            world.run_threads()
            waited.append(str(jobs[1].status.state))

    waited, executor = [], world.executor()
    executor.set_job_status_callback(listener := Listener(run_both))
    executor.submit_many(jobs)
    assert listener.has_heard_all_of(*jobs) and waited == ["COMPLETED"] and not listener.overlaps


@pytest.mark.parametrize("error", [SystemExit, ValueError])
def test_a_callback_that_raises_costs_no_job_its_end(world, error, caplog):
    def misbehave(one, status):
        if str(status.state) != "QUEUED":
            raise error

    jobs = [job(), job()]
    jobs[0].set_job_status_callback(misbehave)
    run(world, listener := Listener(), jobs)
    assert listener.has_heard_all_of(*jobs) and caplog.text.count(error.__name__) == 2
    assert [str(one.status.state) for one in jobs] == ["COMPLETED"] * 2


def test_quick_callbacks_see_their_own_state_on_one_thread(world, monkeypatch):
    monkeypatch.setattr(callbacks, "_PATIENCE", 60)
    seen = []

    def note(one, state):
        if state != "QUEUED":
            seen.append((str(one.status.state) == state, threading.current_thread()))

    run(world, Listener(note), [job(), job(), job()])
    assert len(seen) == 6 and set(seen) == {(True, seen[0][1])}


def test_callbacks_that_fell_behind_run_before_the_program_ends(folder):
    program = f"""
import time
{imports(callbacks)}
from support.scripted.world import World, job
callbacks._PATIENCE = 0
world = World("htcondor")
executor = world.executor()
executor.set_job_status_callback(lambda _, status: status.final and (time.sleep(0.1), print(status.state)))
executor.submit_many([job(), job(), job()])
world.clock.after(5, world.cluster.run_all)
world.run_threads()
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=CHECKOUT / "tests", text=True)
    assert printed.split() == ["COMPLETED"] * 3
