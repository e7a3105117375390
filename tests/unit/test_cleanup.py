"""Clearing old files, on the scripted schedulers."""

import json

import pytest

from support.scripted.world import spec
from support.seams.features import cleaner, control
from support.seams.values import Interrupted, Outcome, Unreadable

HOUR, DAY = 3600, 86400


def clean_after(world, seconds):
    """Gives the number of batches that are left."""
    world.clock.sleep(seconds)
    world.clean_up()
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
    monkeypatch.setattr(cleaner, "BATCHES_PER_PASS", 2)
    for _ in range(5):
        world.submit()
    world.cluster.run_all()
    assert [clean_after(world, seconds) for seconds in (31 * DAY, 0, 0)] == [3, 1, 0]


def test_old_lists_of_survivors_go_too(world):
    for days in (0, 20):
        world.clock.sleep(days * DAY)
        control.save_survivors(world.session(), [Outcome(str(days), "failed", "")])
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
        if words[0] == "read" and any(path.startswith(bad) for path in words[1:]):
            raise Unreadable(words[1], "Stale file handle")
        return effect()

    bad = world.submit_records()[0].batch
    world.submit()
    world.cluster.run_all()
    with world.host.intercepting(stale):
        clean_after(world, 31 * DAY)
    assert world.paths("manifest.json") == [f"{bad}/manifest.json"]


def submit_and_print(world, text="result", code=0, **custom):
    (record,) = world.submit_records(spec(**custom), token=custom.get("comment"))
    world.cluster.run(record.native_id, code)
    world.host.files.update({record.stdout_path: text.encode(), record.stderr_path: b""})
    return record


def printed(world, capsys, *words):
    capsys.readouterr()
    code = world.command(*words)
    return code, json.loads(capsys.readouterr().out)


def test_what_a_submitted_job_printed_stays_and_the_rest_goes(world, capsys):
    record, silent = submit_and_print(world), submit_and_print(world, "")
    assert clean_after(world, 31 * DAY) == clean_after(world, 4000 * DAY) == 1
    assert not world.paths(".sh") and not world.paths("specs.json") and not world.paths(".err")
    code, reply = printed(world, capsys, "logs", record.native_id)
    assert (code, reply["stdout"], reply["note"]) == (0, "result", "The job's stderr has been cleared.")
    code, reply = printed(world, capsys, "logs", silent.native_id)
    assert code == 1 and "cleared" in reply["error"]["message"]


def test_a_batch_that_has_only_results_left_is_not_looked_at_again(world):
    submit_and_print(world)
    clean_after(world, 31 * DAY)
    world.host.calls.clear()
    clean_after(world, DAY)
    assert not any("manifest" in words[-1] or words[0] == world.cluster.query_tool for words in world.host.calls)


@pytest.mark.parametrize(("keep_days", "days"), [(30, 90), (30, 2)])
def test_keep_results_days(world, keep_days, days):
    world.settings.keep_days, world.settings.keep_results_days = keep_days, days
    record = submit_and_print(world)
    clean_after(world, (days - 1) * DAY)
    assert record.stdout_path in world.host.files
    assert clean_after(world, 2 * DAY) == (days < keep_days) and record.stdout_path not in world.host.files
    assert clean_after(world, 30 * DAY) == 0


def test_each_batch_keeps_its_own_retention(world):
    world.settings.keep_days = 365
    lasting = submit_and_print(world, "", comment="key")
    world.settings.keep_days = 1
    result = submit_and_print(world)
    submit_and_print(world, "")
    world.settings.keep_days, world.settings.keep_results_days = 30, 1
    assert (clean_after(world, 2 * DAY), clean_after(world, 300 * DAY)) == (2, 2)
    assert world.submit(spec(comment="key"), token="key") == [lasting.native_id]
    assert clean_after(world, 70 * DAY) == 1 and result.stdout_path in world.host.files


@pytest.mark.parametrize(("pause", "pass_between"), [(DAY, True), (21 * DAY, True), (21 * DAY, False)])
def test_two_empty_answers_count_only_in_a_row(world, pause, pass_between):
    def empty_answer(seconds):
        jobs, world.cluster.jobs = world.cluster.jobs, {}
        left = clean_after(world, seconds)
        world.cluster.jobs = jobs
        return left

    world.submit()
    assert empty_answer(31 * DAY) == 1
    assert not pass_between or clean_after(world, HOUR) == 1
    assert empty_answer(pause) == 1 and world.paths("job-0.sh")


@pytest.mark.parametrize("second_end", [0, 1])
def test_clean_up_changes_no_verdict(world, capsys, second_end):
    failed, late = world.submit(spec("a", group="g"), spec("b", group="g"))
    world.cluster.run(failed, 1)
    world.cluster.run(printed(world, capsys, "resubmit", failed)[1][0]["native_id"], second_end)
    world.clock.sleep(20 * DAY)
    world.cluster.run(late)
    assert clean_after(world, 11 * DAY) == 1 + second_end
    assert world.command("wait", "--group", "g") == second_end
    assert clean_after(world, 30 * DAY) == 0


def test_clean_takes_the_ended_jobs_that_it_is_given(world, capsys):
    first, second, live = records = world.submit_records(*(spec(word, group="g") for word in "abc"), token="key")
    other = submit_and_print(world)
    for record in records[:2]:
        world.cluster.run(record.native_id, 1)
        world.host.files[record.stdout_path] = b"12345"
    assert printed(world, capsys, "clean")[0] == 2
    assert printed(world, capsys, "clean", first.native_id, live.native_id)[0] == 1
    rows = [{"native_id": record.native_id, "bytes": 5} for record in (first, second)]
    assert printed(world, capsys, "clean", "--group", "g", "--dry-run") == (0, rows) and len(world.paths(".out")) == 3
    assert printed(world, capsys, "clean", "--group", "g") == (0, rows) and world.paths(".out") == [other.stdout_path]
    assert f"{live.batch}/job-0.sh" in world.host.files and printed(world, capsys, "logs", first.native_id)[0] == 1

    world.cluster.run(live.native_id)
    assert printed(world, capsys, "clean", live.native_id)[1][0]["bytes"] > 1000
    assert not world.host.under(live.batch) and not world.paths("/tokens/")


def test_clean_refuses_another_users_job(world, capsys):
    record = submit_and_print(world)
    world.cluster.jobs[record.native_id].owner = "bob"
    assert printed(world, capsys, "clean", record.native_id)[0] == 1 and record.stdout_path in world.host.files
