"""The pool's own decisions, with a courier that the test plays."""

import threading
from concurrent.futures import wait
from queue import SimpleQueue

import psij
import pytest

from psij_ext import Record, State
from support import eventually
from support.seams.functions import Job, node, pickles, pool
from support.seams.values import Code, Misconfigured, Refused, TooManyJobs, Unreachable


class Courier:
    """Each call's result is its task's row."""

    def __init__(self):
        self.jobs, self.listeners, self.by_row = {}, {}, {}
        self.submits, self.deletes, self.cleared = [], [], []
        #: For the next calls, by their name: an error to raise, or None.
        self.faults = {"send": [], "collect": []}
        self.cap, self.may_send, self.is_sending = 1000, threading.Event(), threading.Event()
        self.may_send.set()

    def _fail(self, call):
        if self.faults[call] and (error := self.faults[call].pop(0)):
            raise error

    def send(self, tasks):
        self.is_sending.set()
        self.may_send.wait()
        self._fail("send")
        self.submits.append([task.row for task in tasks])
        for task in tasks:
            if len(self.jobs) >= self.cap:
                raise TooManyJobs("too many")
            job = Job(Record(str(task.row), State.QUEUED, native={"psij_batch": "b", "psij_member": task.row}))
            job.take(task, {number: number for number in task.unsent})
            self.jobs[job.record.origin] = self.by_row[task.row] = job

    def follow(self, _, jobs):
        self.listeners.update((int(record.native_id), listener) for record, listener in jobs)

    def tell(self, row, state):
        eventually(lambda: row in self.listeners, pause=0.005)
        self.listeners[row](self.by_row[row].record._replace(current_state=state))

    def delete_waiting(self, tasks):
        self.deletes.append(sorted(task.row for task in tasks))
        for row in self.deletes[-1]:
            job = self.by_row[row]
            self.pool._tell(job, job.record._replace(current_state=State.CANCELED))  # before the delete returns
        return tasks

    def collect(self, ended):
        self._fail("collect")
        for task, numbers in (pair for job in ended for pair in job.calls.items()):
            task.outcomes.update((n, node.Outcome(n, False, b"", pickles.pickle.dumps(task.row))) for n in numbers)
        return ended

    def clear(self, collected):
        self.cleared += collected


@pytest.fixture
def courier(monkeypatch):
    own = Courier()
    monkeypatch.setattr(pool, "Courier", lambda *_: own)
    monkeypatch.setattr(pool, "follow", own.follow)
    monkeypatch.setattr(pool, "_SHORTEST_PAUSE", 0.001)
    own.pool = pool.Pool(None, None, None)
    own.add = lambda count=1: own.pool.add(abs, [[((1,), {})]] * count)
    yield own
    own.pool.shutdown(wait=True, cancel_futures=True)


def complete(courier, *tasks):
    for task in tasks:
        courier.tell(task.row, State.COMPLETED)
    return [task.result(60) for task in tasks]


def test_calls_that_come_together_go_in_together_and_cancelled_ones_never(courier, monkeypatch):
    monkeypatch.setattr(pool, "_QUIET", 20)
    first, second, third = (courier.add()[0] for _ in range(3))
    assert second.cancel() and wait([second], 0).done
    courier.pool.shutdown(wait=False, cancel_futures=False)
    assert complete(courier, first, third) == [1, 3]
    assert courier.submits == [[1, 3]] and courier.deletes == []


def test_a_call_that_cannot_be_pickled_fails_only_itself(courier):
    bad, good = courier.pool.add(abs, [[((threading.Lock(),), {})], [((1,), {})]])
    assert "cannot pickle" in str(bad.exception(0)) and complete(courier, good) == [1]


def test_a_slow_submit_holds_up_no_cancel(courier, monkeypatch):
    monkeypatch.setattr(pool, "_SECONDS_TO_AWAIT_SUBMIT", 0)
    (earlier,) = courier.add()
    eventually(lambda: 1 in courier.listeners, pause=0.005)
    courier.may_send.clear()
    courier.is_sending.clear()
    kept, dropped = courier.add(2)
    courier.is_sending.wait()
    courier.pool.cancel_soon([dropped])
    assert earlier.cancel() and not kept.cancel()
    courier.may_send.set()
    assert complete(courier, kept) == [2] and dropped.cancelled()


def test_a_cancel_during_the_submit_waits_for_the_job(courier, monkeypatch):
    monkeypatch.setattr(pool, "_SECONDS_TO_AWAIT_SUBMIT", 60)
    courier.may_send.clear()
    (task,) = courier.add()
    courier.is_sending.wait()
    threading.Timer(0.05, courier.may_send.set).start()
    assert task.cancel() and task.cancelled() and courier.deletes == [[1]]


def test_only_waiting_jobs_are_cancelled_and_with_one_call(courier):
    running, *waiting = courier.add(3)
    courier.tell(1, State.ACTIVE)
    eventually(running.running, pause=0.005)
    courier.pool.shutdown(wait=False, cancel_futures=True)
    assert courier.deletes == [[2, 3]] and all(task.cancelled() for task in waiting)
    assert not running.cancel() and complete(courier, running) == [1]


@pytest.mark.parametrize("outage", [Unreachable("down"), Misconfigured("log in", code=Code.LOGIN_NEEDED)])
def test_an_outage_fails_the_first_submit_and_only_delays_later_work(courier, outage):
    courier.faults = {"send": [outage, None, outage, outage], "collect": [outage, outage]}
    assert isinstance(courier.add()[0].exception(60), psij.SubmitException)
    assert complete(courier, *courier.add()) == [2] and complete(courier, *courier.add()) == [3]


def test_a_refusal_is_not_tried_again_and_unread_results_are_not_cleared(courier):
    courier.faults = {"send": [None, Refused("no")], "collect": [Misconfigured("closed")]}
    (unread,) = courier.add()
    courier.tell(1, State.COMPLETED)
    assert "closed" in str(unread.exception(60)) and "no" in str(courier.add()[0].exception(60))
    assert courier.cleared == []


def test_under_a_cap_only_as_many_are_sent_as_have_room(courier):
    courier.cap, results = 2, []
    for task in courier.add(5):
        results += complete(courier, task)
    assert results == [1, 2, 3, 4, 5]
    assert courier.submits[0] == [1, 2, 3, 4, 5] and [row for rows in courier.submits[1:] for row in rows] == [3, 4, 5]


def test_a_callback_may_submit_cancel_and_exit(courier):
    (first, other), followers = courier.add(2), SimpleQueue()
    first.add_done_callback(lambda _: (other.cancel(), followers.put(courier.add()[0]), exit(1)))
    assert complete(courier, first) == [1] and complete(courier, followers.get(timeout=60)) == [3]
    assert other.cancelled()


def test_a_fault_of_its_own_leaves_no_future_waiting(courier):
    courier.faults["send"] = [KeyError("slip")]
    assert [type(task.exception(60)) for task in courier.add(2)] == [KeyError] * 2
