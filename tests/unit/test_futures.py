"""Futures on the scripted schedulers. The test's own thread is the tracker's."""

import asyncio
from concurrent.futures import CancelledError, as_completed, wait

import pytest
from psij import InvalidJobException, Job, JobExecutor, JobSpec

from support import eventually
from support.scripted.world import job


def submitted(world, count=1):
    executor, jobs = world.executor(), [job() for _ in range(count)]
    executor.submit_many(jobs)
    return executor, jobs


def test_every_end_is_a_result(world):
    executor, jobs = submitted(world, 3)
    futures = [executor.future(one) for one in jobs]
    assert not wait(futures, 0).done and executor.future(jobs[0]) is futures[0]
    world.cluster.run(jobs[0].native_id)
    world.cluster.run(jobs[1].native_id, exit_code=3)
    world.act("delete", jobs[2].native_id)
    world.run_threads()
    assert set(as_completed(futures, 0)) == set(futures)
    ends = [(str(future.result().state), future.result().exit_code) for future in futures]
    assert ends == [("COMPLETED", 0), ("FAILED", 3), ("CANCELED", None)]


def test_a_job_that_has_ended_or_has_only_an_id(world):
    executor, (one,) = submitted(world)
    (bare,) = executor.info()
    of_bare = executor.future(bare)
    world.cluster.run(one.native_id)
    world.run_threads()
    late, called = executor.future(one), []
    late.add_done_callback(called.append)
    assert called == [late] and late.result(0) is one.status and not late.cancel()
    assert str(of_bare.result(0).state) == "COMPLETED"


def test_callbacks_stay_in_place_whenever_they_were_set(world):
    executor, (before, after) = submitted(world, 2)
    heard = []
    before.set_job_status_callback(lambda _, status: heard.append(f"before {status.state}"))
    futures = [executor.future(before), executor.future(after)]
    after.set_job_status_callback(lambda _, status: heard.append(f"after {status.state}"))
    executor.set_job_status_callback(lambda _, status: heard.append(f"executor {status.state}"))
    world.cluster.run_all()
    world.run_threads()
    assert not wait(futures, 0).not_done
    eventually(lambda: heard.count("executor COMPLETED") == 2, pause=0.01)
    assert {"before COMPLETED", "after COMPLETED"} < set(heard)


def test_a_done_callback_can_wait_for_another_future(world):
    executor, jobs = submitted(world, 2)
    first, second = map(executor.future, jobs)
    seen = []
    first.add_done_callback(lambda _: seen.append(str(second.result(30).state)))
    for seconds, one in enumerate(jobs, 1):
        world.clock.after(10 * seconds, lambda one=one: world.cluster.run(one.native_id))
    world.run_threads()
    assert eventually(lambda: seen, 30, 0.01) == ["COMPLETED"]


def test_cancelling_cancels_the_job_and_wait_returns_once_it_has_stopped(world):
    executor, (one,) = submitted(world)
    world.cluster.start(one.native_id)
    future = executor.future(one)
    assert future.cancel() and future.cancelled() and future.cancel() and not wait([future], 0).done
    again = executor.future(one)
    world.run_threads()
    assert wait([future], 0).done and str(again.result(0).state) == "CANCELED"
    with pytest.raises(CancelledError):
        future.result()


def test_a_cancel_whose_end_is_heard_of_first_still_counts(world):
    executor, (one,) = submitted(world)
    future = executor.future(one)

    def follow_at_once(words, effect):
        answer = effect()
        if words[0] == world.cluster.delete_tool:
            world.run_threads()
        return answer

    with world.host.intercepting(follow_at_once):
        assert future.cancel()
    assert future.cancelled() and wait([future], 0).done


def test_a_cancel_that_has_no_effect_says_so(world, caplog):
    executor, (one,) = submitted(world)
    future = executor.future(one)
    world.cluster.is_down = True
    assert not future.cancel() and not future.done() and "was not cancelled" in caplog.text
    world.cluster.is_down = False
    world.cluster.run(one.native_id)
    assert not future.cancel()
    world.run_threads()
    assert str(future.result(0).state) == "COMPLETED"


def test_asyncio(world):
    executor, (kept, dropped) = submitted(world, 2)

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(executor.future(dropped)), 0.01)
        await asyncio.sleep(0)
        waiting = asyncio.wrap_future(executor.future(kept))
        world.cluster.run(kept.native_id)
        world.run_threads()
        return await waiting

    assert str(asyncio.run(main()).state) == "COMPLETED" and str(dropped.status.state) == "CANCELED"


def test_a_job_that_could_never_end_here_is_refused(world):
    with pytest.raises(InvalidJobException, match="never submitted"):
        world.executor().future(job())
    JobExecutor.get_instance("local").submit(local := Job(JobSpec("/bin/true")))
    with pytest.raises(InvalidJobException, match="executor local"):
        world.executor().future(local)
    with pytest.raises(TypeError, match="job"):
        world.executor().future("12.0")
