"""Groups, ls, resubmit and explanations, on the scripted schedulers."""

import json
from contextlib import suppress

import pytest

from support.scripted.host import ScriptedHost
from support.scripted.world import spec
from support.seams.command import waiting
from support.seams.features import OutputReader, StoredBatch
from support.seams.hosts import Identity
from support.seams.values import Interrupted, iso_time


def failed_sweep(world, codes=(1, 0, 2)):
    ids = world.submit(*(spec(str(number), group="g") for number in range(len(codes))))
    for native_id, code in zip(ids, codes):
        world.cluster.run(native_id, code)
    return ids


def resent(cli, *words, code=0):
    return {row["previous_id"]: row["native_id"] for row in json.loads(cli("resubmit", *words, code=code))}


def stored(world, native_id):
    origin = world.records(native_id)[0].origin
    return StoredBatch(world.scheduler().workdir, origin.batch).requests[origin.member]


def test_selectors_of_a_campaign(world, cli, monkeypatch):
    ids = failed_sweep(world)
    other, theirs = world.submit(spec(group="h", **{"job-name": "sim[1]"}), spec(group="g", hold=True))
    world.cluster.jobs[theirs].owner = "bob"

    def listed(verb, *words):
        return cli(verb, *words, "--format", "ids").split()

    assert listed("ls") == [*ids, other] and listed("get_info") == [other, theirs]
    assert listed("get_info", "--group", "g") == ids and listed("ls", "--group", "g", "--owner", "bob") == [theirs]
    assert listed("get_info", "--cause", "exit,time") == listed("ls", "--state", "failed") == ids[::2]
    assert listed("get_info", "--name", "s*") == listed("ls", "--name", "sim[1]") == [other]
    assert listed("ls", theirs, "--quiet", ids[0]) == [theirs, ids[0]]
    assert listed("hold", "--group", "h") == [other] and world.states(other) == ["HELD"]
    assert listed("delete", "--group", "typo") == [] and "no job of the group typo" in cli.err
    assert cli("delete", "--group", "", "--format", "ids", code=2) == "" and world.states(other) == ["HELD"]


def test_a_group_is_found_from_another_login_host_and_with_no_search_of_the_history(world, cli):
    ids = failed_sweep(world)
    world.host.calls.clear()
    (row,) = json.loads(cli("ls", "--group", "g", "--summary", "--format", "json"))
    assert (row["jobs"], row["completed"], row["failed"], row["causes"]) == (3, 1, 2, {"exit": 2})
    assert not [call for call in world.host.calls if call[0] == "condor_history" or "--sql" in call]
    world.host.identity = Identity("alice", "/home/alice", "login2")
    assert cli("ls", "--group", "g", "--format", "ids").split() == ids
    assert list(resent(cli, "--group", "g")) == ids[::2]


def test_a_group_never_takes_in_the_job_that_has_its_id_now(world, cli):
    (old,) = world.submit(spec(group="g"))
    world.cluster.lose_everything()
    world.clock.sleep(10)
    assert world.submit(spec(group="h")) == [old]
    assert [row["outcome"] for row in json.loads(cli("delete", "--group", "g", code=1))] == ["unknown"]
    assert world.states(old) == ["QUEUED"]


def test_waiting_for_a_group_fails_if_jobs_of_it_are_missing(world, cli):
    done, lost = world.submit(spec(group="g"), spec(group="g"))
    world.cluster.run(done)
    world.cluster.forget(lost)
    assert cli("wait", "--group", "g", "--format", "ids", code=1) == f"{done}\n" and lost in cli.err
    assert cli("wait", "--group", "typo", code=1) == "[]\n"


@pytest.mark.parametrize("world", ["htcondor"], indirect=True)
def test_ls_has_a_long_job_that_the_history_has_dropped(world, cli):
    (old,), (long,) = failed_sweep(world, [1]), world.submit()
    world.clock.sleep(3 * 86400)
    world.cluster.run(long, 1)
    for native_id in (old, long):
        world.cluster.forget(native_id)
    since = iso_time(world.clock.now - 86400)
    assert cli("ls", "--since", since, "--format", "ids") == f"{long}\n"


@pytest.mark.parametrize("world", ["oar"], indirect=True)
def test_a_job_that_oar_itself_submitted_again_is_listed_once(world, cli):
    (first,) = world.submit({"script": "#OAR -O /out.%jobid%\n"})
    later = world.cluster.resubmit(first)
    assert cli("ls", "--columns", "id,state").split()[2:] == [first, "QUEUED"]
    world.cluster.run(later)
    assert cli("ls", "--columns", "id,state,stdout_path").split()[3:] == [first, "COMPLETED", f"/out.{later}"]


def test_a_group_whose_submit_died_before_it_noted_the_ids(world, cli):
    ids = failed_sweep(world)
    world.host.remove(world.paths("ids.json"))
    assert cli("ls", "--group", "g", "--format", "ids").split() == ids


def test_the_index_of_a_group_goes_with_its_jobs(world):
    failed_sweep(world)
    world.clock.sleep(31 * 86400)
    world.submit(spec(group="new"))
    world.clean_up()
    assert len(world.paths("/groups/")) == len(world.paths("specs.json")) == 1


@pytest.mark.parametrize("width", [40, 60, 80, 200])
def test_ls_fits_the_terminal(world, cli, monkeypatch, width):
    (native_id,) = world.submit(spec(group="a long name for a group", **{"job-name": "日本語" * 9}))
    world.cluster.run(native_id, 127)
    monkeypatch.setenv("COLUMNS", str(width))
    header, row = cli("ls").splitlines()
    assert max(len(header), len(row) + sum(not c.isascii() for c in row)) <= width
    assert {"ID", "STATE", "ELAPSED", "CAUSE"} <= set(header.split()) and {"FAILED", "exit"} <= set(row.split())
    assert cli("ls", "--columns", "id,exit_code").split() == ["ID", "EXIT_CODE", native_id, "127"]
    assert cli("ls", "--columns", "stat", code=2) == "" and "did you mean 'state'" in cli.err


def test_resubmit_sends_the_same_job_changed_only_by_the_flags(world, cli):
    given = {"script": "x", "arguments": ["a"], "environment": {"A": "1"}, "stdout_path": "out"}
    world.host.variables = {"WORD": "first", "KRB5CCNAME": "old"}
    (old,) = world.submit({**given, "resources": {"memory": "1G"}, "attributes": {"duration": "1h"}})
    world.cluster.run(old, 1)
    world.host.variables = {"WORD": "second", "KRB5CCNAME": "new"}
    assert resent(cli, old, "--dry-run") == {old: None}
    new = resent(cli, old, "--mem", "1.5x", "-t", "2x", "--env", "B=2")[old]
    assert stored(world, new) == stored(world, old)._replace(
        memory=3 * 2**29,
        duration=7200,
        environment={"A": "1", "B": "2"},
        inherited=(("WORD", "first"), ("KRB5CCNAME", "new")),
    )
    before, after = world.records(old, new)
    assert after.stdout_path == before.stdout_path and after.stderr_path.startswith(after.batch)
    assert b"WORD first" in world.host.files[f"{after.batch}/job-0.sh"].replace(b"=", b" ")


def test_which_jobs_resubmit_takes(world, cli):
    first, good, last = failed_sweep(world)
    (waiting,) = world.submit(spec(group="g"))
    assert "has not ended" in cli("resubmit", first, waiting, code=1)
    assert "no duration to multiply" in cli("resubmit", first, "-t", "2x", code=2)
    successors = resent(cli, "--group", "g")
    assert list(successors) == [first, last]
    assert resent(cli, "--group", "g") == {} and f"already sent again: {first}, {last}" in cli.err
    assert resent(cli, first) == {first: successors[first]}
    assert list(resent(cli, good)) == [good] and resent(cli, "--group", "g", "--state", "completed") == {}
    assert len(world.cluster.users_jobs()) == 7

    world.cluster.run_all()
    assert len(json.loads(cli("wait", "--group", "g"))) == 7
    (row,) = json.loads(cli("ls", "--summary", "--format", "json"))
    assert (row["completed"], row["failed"], row["resent"]) == (4, 0, 3)
    assert len(resent(cli, "--group", "g", "--state", "completed")) == 4


def test_a_job_with_no_stored_spec_is_refused_by_name(world, cli):
    (bare,), (ours,) = failed_sweep(world, [1]), failed_sweep(world, [1])
    world.host.remove([f"{world.records(bare)[0].batch}/specs.json"])
    assert f"job {bare}:" in cli("resubmit", ours, bare, code=1) and len(world.cluster.users_jobs()) == 2
    assert list(resent(cli, "--group", "g", code=1)) == [ours] and f"job {bare}:" in cli.err


def test_a_throttle_outlasts_a_small_resubmit_and_new_paths_have_the_index(world, cli):
    ids = cli("submit", "--array", "1-3%2", "--format", "ids", "--", "true").split()
    world.cluster.watch()
    world.cluster.run(ids[1], 1)
    request = stored(world, resent(cli, ids[1], "-o", "/retry.%a")[ids[1]])
    assert (request.max_running, request.stdout_path) == (2, "/retry.2")


def test_resubmits_from_two_machines_send_a_job_once_however_they_overlap(world, capsys):
    for turn in range(1000):
        fresh = type(world)(world.name)
        failed_sweep(fresh, [1])
        laptop, calls = ScriptedHost(fresh.clock), []
        laptop.identity = Identity("alice", "/home/alice", "laptop")

        def intercept(words, effect, fresh=fresh, laptop=laptop, calls=calls, turn=turn):
            calls.append(words)
            if len(calls) == turn + 1:
                fresh.own_host = laptop
                assert fresh.command("resubmit", "--group", "g") in (0, 3)
            return effect()

        with fresh.host.intercepting(intercept):
            assert fresh.command("resubmit", "--group", "g") in (0, 3)
        assert len(fresh.cluster.users_jobs()) == 2, calls[turn]
        if fresh.own_host is not laptop:
            break
    assert 10 < turn < 999


def test_a_failed_chain_goes_again_as_a_chain(world, cli):
    chain = world.submit(spec(group="g"), spec(group="g", after_ok="#0"), spec(group="g", after_ok="#1"))
    assert f"waits for job {chain[0]}, which is QUEUED, to complete" in cli("get_info", chain[1], "--explain")
    world.cluster.run(chain[0], 1)
    world.cluster.watch(60)
    new = {**resent(cli, chain[0]), **resent(cli, "--group", "g")}
    assert [stored(world, new[old]).dependencies for old in chain] == [
        *((), (("after_ok", new[chain[0]]),), (("after_ok", new[chain[1]]),))
    ]
    world.cluster.run_all()
    assert world.states(*new.values()) == ["COMPLETED"] * 3


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), Interrupted("the link broke")], ids=repr)
@pytest.mark.parametrize("has_effect", [False, True])
def test_a_resubmit_that_is_cut_at_any_call_doubles_nothing_when_repeated(world, capsys, fault, has_effect):
    for cut in range(1000):
        fresh = type(world)(world.name)
        # Two batches, so that it can also be cut between them.
        for native_id in fresh.submit(spec("a", group="g"), spec("b", group="g", rank="1")):
            fresh.cluster.run(native_id, 1)
        calls = []

        def intercept(words, effect, calls=calls, cut=cut):
            calls.append(words)
            if len(calls) <= cut:
                return effect()
            if has_effect and len(calls) == cut + 1:
                effect()
            raise type(fault)(*fault.args)

        with fresh.host.intercepting(intercept), suppress(SystemExit):
            fresh.command("resubmit", "--group", "g")
        fresh.host.locked.clear()
        assert [fresh.command("resubmit", "--group", "g", "-t", "1h") for _ in range(2)] == [0, 0], calls[cut:][:1]
        fresh.cluster.run_all()
        assert len(fresh.cluster.runs) == 4 and not fresh.paths("/resubmits/")[1:], calls[cut:][:1]
        if len(calls) <= cut:
            break
    assert 10 < cut < 999


def test_a_long_wait_is_explained_once(world, monkeypatch):
    records = world.submit_records(spec(), spec(), spec(), max_running=1)
    world.cluster.watch()
    world.cluster.start(records[0].native_id)
    monkeypatch.setattr(waiting, "SECONDS", 0)
    notice = waiting.LongWait(world.session(), type("Options", (), {"quiet": False}))
    present = world.records(*(record.native_id for record in records))
    expected = f"job {records[1].native_id} is still QUEUED: It waits for its turn: at most 1 run at once."
    assert [notice.messages(present), notice.messages(present)] == [[expected], []]


def test_output_is_passed_on_once_and_an_older_file_never(world):
    (record,) = world.submit_records({"executable": "a", "stdout_path": "/out", "stderr_path": "/out"})
    reader = OutputReader(world.session(), None, {})
    world.host.grow("/out", "of an earlier job\n")
    assert list(reader.read(record)) == []
    world.cluster.start(record.native_id)
    (running,) = world.records(record.native_id)
    world.host.seconds_fast = 100
    assert list(reader.read(running)) == []
    world.host.seconds_fast, world.host.files["/out"] = 0, b"one\ntwo\n"
    assert [list(reader.read(running)) for _ in range(2)] == [[("stdout", b"one\ntwo\n")], []]
    world.host.files["/out"] = b"again\n"
    assert list(reader.read(running)) == [("stdout", b"again\n")]
    world.host.grow("/out", "y" * 3_000_000)
    assert b"".join(piece for _, piece in reader.read(running)) == b"y" * 3_000_000
    world.host.grow("/out", "x" * 3_000_000)
    world.cluster.end(record.native_id)
    assert b"".join(piece for _, piece in reader.read(world.records(record.native_id)[0])) == b"x" * 3_000_000


def test_output_of_an_ended_job_that_is_emptied_as_it_is_read_starts_again(world, caplog):
    (record,) = world.submit_records({"executable": "a", "stdout_path": "/out", "stderr_path": "/out"})
    world.cluster.run_all()
    world.host.files["/out"] = b"x" * 3_000_000
    pieces = OutputReader(world.session(), None, {}).read(world.records(record.native_id)[0])
    next(pieces)
    world.host.files["/out"] = b"anew"
    assert list(pieces) == [("stdout", b"anew")] and "was emptied" in caplog.text


def test_output_that_is_removed_as_it_is_read_is_not_taken_for_emptied(world, caplog):
    (record,) = world.submit_records({"executable": "a", "stdout_path": "/out", "stderr_path": "/out"})
    world.cluster.run(record.native_id)
    world.host.files["/out"] = b"x" * 3_000_000
    reader = OutputReader(world.session(), None, {})
    pieces = reader.read(world.records(record.native_id)[0])
    _, first = next(pieces)
    del world.host.files["/out"]
    assert (list(pieces), reader.offsets["stdout"], caplog.text) == ([], len(first), "")


def test_run_cancels_a_job_whose_submit_was_interrupted(world, cli):
    def intercept(words, effect):
        answer = effect()
        if words[0] == world.cluster.submit_tool:
            raise KeyboardInterrupt
        return answer

    with world.host.intercepting(intercept):
        assert cli("run", "--", "true", code=130) == "" and "is cancelled" in cli.err
    assert [job.state for job in world.cluster.users_jobs()] == ["removed"]


def test_run_never_says_that_nothing_was_changed_once_its_job_is_in(world, cli, monkeypatch):
    def broken_link(*_):
        raise Interrupted("the link broke")

    monkeypatch.setattr(waiting, "until_ended", broken_link)
    assert cli("run", "--", "true", code=1) == "" and f"job {world.cluster.users_jobs()[0].id} went in" in cli.err


def test_an_error_ends_with_what_to_do_next(world, cli):
    cli("logs", world.cluster.unknown_id, code=1)
    assert cli.err.endswith("`psij-ext ls` lists your jobs.\n")
    assert cli("submit", "--format=ids", "--bogus", code=2) == "" and cli.err.endswith("See --help for examples.\n")
    world.cluster.is_down = True
    assert cli("ls", code=3) == "" and cli.err.endswith("Try again later, or run `psij-ext doctor`.\n")


def test_a_new_parent_for_a_chain_keeps_the_chain(world, capsys):
    first, _ = world.submit(spec(group="g"), spec(group="g", after_ok="#0"))
    world.cluster.run(first, 1)
    world.cluster.watch(5)
    (fix,) = world.submit()
    assert world.command("resubmit", "--group", "g", "--after-ok", fix) == 0
    parent, child = (row["native_id"] for row in json.loads(capsys.readouterr().out))
    world.cluster.run(fix)
    world.cluster.watch(5)
    assert world.cluster.able_to_start() == [parent]
    world.cluster.run(parent, 1)
    world.cluster.watch(5)
    assert world.states(child) == ["CANCELED"]


def test_a_repeat_of_a_half_failed_resubmit_keeps_its_throttle_and_prints_all_ids(world, capsys):
    other = {"project": "other"} if world.name == "oar" else {"rank": "1"}
    old = world.submit(spec(group="g"), spec(group="g", **other))
    for native_id in old:
        world.cluster.run(native_id, 1)
    command = ("resubmit", "--group", "g", "--max-running", "1")
    world.cluster.refusal = lambda jobs: len(world.cluster.users_jobs()) > 2 and "SUBMIT_REQUIREMENT says no"
    assert world.command(*command) == 1
    world.cluster.refusal = lambda jobs: None
    capsys.readouterr()
    assert world.command(*command) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [row["previous_id"] for row in rows] == old and not world.paths("/resubmits/")
    world.cluster.watch(5)
    assert world.cluster.able_to_start() == [rows[0]["native_id"]]
    world.cluster.run_all()
    assert world.states(*(row["native_id"] for row in rows)) == ["COMPLETED"] * 2
