"""Clearing old files, on the scripted schedulers."""

import pytest

from psij_ext.errors import Interrupted, Unreadable
from psij_ext.model import Outcome
from psij_ext.operations import cleanup
from support.scripted.world import spec

HOUR, DAY = 3600, 86400


def clean_after(world, seconds):
    """Gives the number of batches that are left."""
    world.clock.sleep(seconds)
    world.session().clear_old_files()
    return len(world.paths("manifest.json"))


def test_files_stay_for_keep_days_after_the_end(world):
    world.submit(token="key")
    world.clock.sleep(10 * DAY)
    world.cluster.run_all()
    assert clean_after(world, 29 * DAY) == 1
    assert clean_after(world, 2 * DAY) == 0
    of_the_site = {"htcondor": ["cleaned", "local", "pool.json"], "oar": ["cleaned"]}[world.name]
    assert sorted(path.rpartition("/")[2] for path in world.host.files) == of_the_site


def test_one_live_job_keeps_its_batch(world):
    ended, _ = world.submit(spec(), spec())
    world.cluster.run(ended)
    assert clean_after(world, 400 * DAY) == 1


def test_a_token_goes_with_the_last_of_its_batches(world):
    (parent,) = world.submit()
    first, _ = world.submit(spec(), spec(after_ok=parent), token="key")
    world.cluster.run(first)
    assert (clean_after(world, 31 * DAY), len(world.paths("/tokens/"))) == (2, 1)
    world.cluster.run_all()
    assert (clean_after(world, 31 * DAY), len(world.paths("/tokens/"))) == (0, 0)


def test_a_forgotten_batch_goes_on_the_second_pass(world):
    (native_id,) = world.submit()
    world.cluster.forget(native_id)
    assert (clean_after(world, 31 * DAY), clean_after(world, HOUR)) == (1, 0)


def test_passes_are_an_hour_apart_across_processes(world):
    world.submit()
    clean_after(world, 31 * DAY)
    world.host.calls.clear()
    clean_after(world, HOUR - 10)
    assert [words[0] for words in world.host.calls] == ["read"]


def test_an_outage_clears_nothing_and_raises_nothing(world, caplog):
    world.submit()
    world.cluster.run_all()
    world.cluster.is_down = True
    assert (clean_after(world, 31 * DAY), clean_after(world, HOUR)) == (1, 1)
    assert "were not cleared" in caplog.text


def test_a_batch_without_a_receipt_is_found_by_its_mark(world):
    def lose_the_receipt(words, effect):
        if words[-1].endswith("/ids.json"):
            raise Interrupted("the link broke")
        return effect()

    with world.host.intercepting(lose_the_receipt):
        world.submit()
    assert (clean_after(world, 31 * DAY), clean_after(world, HOUR)) == (1, 1)
    world.cluster.run_all()
    assert clean_after(world, 31 * DAY) == 0


def test_a_pass_is_bounded_and_the_next_submit_goes_on(world, monkeypatch):
    monkeypatch.setattr(cleanup, "BATCHES_PER_PASS", 2)
    for _ in range(5):
        world.submit()
    world.cluster.run_all()
    assert [clean_after(world, seconds) for seconds in (31 * DAY, 0, 0)] == [3, 1, 0]


def test_old_lists_of_survivors_go_too(world):
    for days in (0, 20):
        world.clock.sleep(days * DAY)
        world.session().save_survivors([Outcome(str(days), "failed", "")])
    clean_after(world, 11 * DAY)
    assert [world.host.files[path] for path in world.paths("/survivors/")] == [b"20\n"]


def test_an_empty_ledger_of_the_first_release_goes(world):
    world.submit(token="key")
    (live,) = world.paths("/tokens/")
    world.host.files[f"{live.rpartition('/')[0]}/{'0' * 64}.json"] = b"null"
    clean_after(world, HOUR)
    assert world.paths("/tokens/") == [live]


@pytest.mark.parametrize("fast", ["the client of a far host", "this machine"])
def test_a_fast_clock_clears_nothing(world, fast):
    ids = world.submit(token="key")
    world.cluster.run_all()
    world.host.seconds_fast = 31 * DAY
    if fast != "this machine":
        world.host.identity = world.host.identity._replace(clock_offset=-31 * DAY)
    assert clean_after(world, 31 * DAY) == 1
    assert world.submit(token="key") == ids
    assert clean_after(world, 31 * DAY) == 0


def test_an_unreadable_batch_keeps_no_other(world):
    def stale(words, effect):
        if words[0] == "read" and words[1].startswith(bad):
            raise Unreadable(words[1], "Stale file handle")
        return effect()

    bad = world.submit_records()[0].batch
    world.submit()
    world.cluster.run_all()
    with world.host.intercepting(stale):
        clean_after(world, 31 * DAY)
    assert world.paths("manifest.json") == [f"{bad}/manifest.json"]
