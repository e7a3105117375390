"""The tracker, stepped by hand on the scripted schedulers."""

import math
import sys

import pytest

from support.scripted.following import Following, states
from support.scripted.world import World, spec
from support.seams.features import follow
from support.seams.values import iso_time


def test_a_start_and_an_end_are_heard_at_once(world, following):
    native_id, heard = following.submit()
    following.run_for(120)
    heard.clear()
    world.cluster.start(native_id)
    following.run_for(1.2)
    assert states(heard) == ["ACTIVE"]
    world.cluster.end(native_id, 3)
    following.run_for(0.1)
    assert (states(heard), heard[-1].exit_code) == (["ACTIVE", "FAILED"], 3)
    assert following.tracker.is_idle and following.tracker.step(world.clock.now) == math.inf


def test_an_event_log_spares_the_schedd():
    world = World("htcondor")
    following = Following(world)
    native_id, heard = following.submit()
    world.clock.after(5, lambda: world.cluster.run(native_id))
    assert following.run_for(10) == 0 and heard[-1].current_state == "COMPLETED"


def test_an_id_that_comes_to_stand_for_a_cluster_stops_no_other_job(caplog):
    world = World("htcondor")
    following = Following(world)
    cluster = following.add("1")
    (native_id,) = world.submit()
    job = following.add(native_id)
    following.run_for(5)
    assert (states(cluster), states(job), caplog.messages) == (["FAILED"], ["QUEUED"], [])


def test_waiting_jobs_cost_few_queries(world, following):
    for record in world.submit_records(*[spec(hold=True)] * 50):
        following.add(record)
    following.run_for(60)
    assert 1 <= following.run_for(60) <= {"htcondor": 2, "oar": 10}[world.name]


def test_an_end_is_heard_without_the_progress_file(world, following):
    native_id, heard = following.submit()
    following.run_for(60)
    world.cluster.note_in_file = lambda job: None
    world.cluster.run(native_id)
    following.run_for(world.settings.poll_interval + 1)
    assert heard[-1].current_state == "COMPLETED"


def test_half_an_entry_waits_for_its_other_half():
    world = World("htcondor")
    following = Following(world)
    native_id, heard = following.submit()
    world.cluster.run(native_id, 7)
    (log,) = world.paths("events.log")
    whole, world.host.files[log] = world.host.files[log], world.host.files[log][:-3]
    assert following.run_for(0.3) == 0 and states(heard) == ["ACTIVE"]
    world.host.files[log] = whole
    assert following.run_for(0.1) == 0 and heard[-1].exit_code == 7


def test_oar_has_the_last_word_over_the_wrapper():
    world = World("oar")
    following = Following(world)
    native_id, heard = following.submit()
    world.cluster.start(native_id)
    world.host.grow(world.paths("progress")[0], "0 end\n")
    following.run_for(30)
    assert states(heard) == ["ACTIVE"]
    assert following.run_for(30) <= 6


def test_an_outage_changes_no_state_and_warns_once(world, following, caplog):
    native_id, heard = following.submit()
    world.cluster.start(native_id)
    following.run_for(5)
    world.cluster.is_down = True
    following.run_for(100)
    assert following.run_for(100) == 5  # 20 s apart
    assert (states(heard), sum("cannot ask" in message for message in caplog.messages)) == (["ACTIVE"], 1)
    world.cluster.is_down = False
    world.cluster.end(native_id)
    following.run_for(21)
    assert states(heard) == ["ACTIVE", "COMPLETED"]


def test_a_job_is_lost_only_after_a_minute_of_clear_answers(world, following):
    native_id, heard = following.submit()
    following.run_for(1)
    world.cluster.forget(native_id)
    following.run_for(55)
    world.cluster.is_down = True
    following.run_for(60)
    world.cluster.is_down = False
    following.run_for(59)
    assert "FAILED" not in states(heard)
    following.run_for(60)
    assert (heard[-1].current_state, heard[-1].reason) == ("FAILED", f"The scheduler no longer knows job {native_id}.")


def test_a_job_that_comes_back_is_not_lost(world, following):
    native_id, heard = following.submit()
    job = world.cluster.jobs[native_id]
    for _ in range(3):
        world.cluster.forget(native_id)
        following.run_for(40)
        world.cluster.jobs[native_id] = job
        following.run_for(40)
    assert set(states(heard)) <= {"QUEUED"} and not following.tracker.is_idle


def test_ids_that_are_attached_together_share_a_query(world, following):
    ids = world.submit(*[spec()] * 3)
    heard = [following.add(native_id) for native_id in ids]
    assert following.run_for(0.2) == 1
    assert [states(records) for records in heard] == [["QUEUED"]] * 3


def test_an_unknown_id_fails_after_two_answers(world, following):
    heard = following.add(world.cluster.unknown_id)
    assert following.run_for(3) >= 2
    assert [(record.current_state, "does not know" in record.reason) for record in heard] == [("FAILED", True)]


def test_a_second_listener_is_told_the_present_state(world, following):
    native_id, first = following.submit()
    world.cluster.start(native_id)
    following.run_for(2)
    second = following.add(native_id)
    following.run_for(0.2)
    assert states(second) == ["ACTIVE"]
    world.cluster.end(native_id)
    ended = iso_time(world.clock.now)
    following.run_for(1)
    assert [(heard[-1].current_state, heard[-1].end_time) for heard in (first, second)] == [("COMPLETED", ended)] * 2


def test_a_listener_that_raises_stops_no_other(world, following, caplog):
    (record,) = world.submit_records()
    following.tracker.add(world.scheduler(), [(record, lambda _: sys.exit(1))])
    heard = following.add(record)
    world.cluster.run(record.native_id)
    following.run_for(1)
    assert heard[-1].current_state == "COMPLETED" and "SystemExit" in caplog.text


@pytest.mark.parametrize(("code", "cause"), [("[start] ", "start"), ("[preempted] ", "preempted"), ("", "start")])
def test_the_wrappers_note_explains_a_bad_end(world, following, code, cause):
    native_id, heard = following.submit()
    world.host.grow(f"{world.cluster.jobs[native_id].folder}/notes", f"0 {code}The program x was not found.\n")
    world.cluster.run(native_id, 127)
    following.run_for(1)
    assert heard[-1].reason == "The program x was not found. The job exited with code 127."
    assert heard[-1].cause == cause


def test_another_users_files_are_not_read(world, following):
    (native_id,) = world.submit()
    world.cluster.jobs[native_id].owner = "bob"
    world.host.calls.clear()
    heard = following.add(native_id)
    following.run_for(2)
    world.cluster.run(native_id, 1)
    following.run_for(10)
    assert heard[-1].exit_code == 1 and not [words for words in world.host.calls if "/batches/" in str(words)]


def test_both_ids_of_a_resubmitted_oar_job_end_alike(caplog):
    world = World("oar")
    following = Following(world)
    first_id, under_first = following.submit()
    world.cluster.start(first_id)
    second_id = world.cluster.resubmit(first_id)
    under_second = following.add(second_id)
    following.run_for(10)
    world.cluster.run(second_id, 4)
    following.run_for(1)
    assert (under_first[-1].exit_code, under_second[-1].exit_code, caplog.messages) == (4, 4, [])


def test_sessions_share_one_thread_which_ends_with_the_last_job(world):
    heard = []
    for _ in range(2):
        records = world.submit_records(spec(), spec())
        for record in records:
            follow(world.session(), [(record, heard.append)])
        assert len(world.threads) == 1
        world.clock.after(5, world.cluster.run_all)
        world.run_threads()
    assert sum(record.ended for record in heard) == 4


def test_an_end_is_heard_soon_although_another_process_has_cleared_the_batch(world, following):
    native_id, heard = following.submit()
    world.cluster.start(native_id)
    following.run_for(121)
    world.cluster.end(native_id)
    world.host.remove([heard[-1].batch])
    following.run_for(1)
    assert heard[-1].current_state == "COMPLETED"
