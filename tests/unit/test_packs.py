"""Which rows share a job, and how each row stands, from tallies that the tests write."""

import json
from pathlib import Path

import pytest

from support.cli import validator
from support.scripted.world import spec
from support.seams.features import Purpose, Selection, find
from support.seams.values import Unreadable


def submit(cli, *flags, rows=5, pack=3, code=0):
    words = ("--array", f"1-{rows}", "--pack", str(pack), "--group", "g", *flags, "--", "/bin/program")
    printed = json.loads(cli("submit", *words, code=code))
    return printed["error"] if code else [job["native_id"] for job in printed]


def note(world, pack, *ends, place="here"):
    """Each is a row's exit code, or None for one that has only started."""
    job = world.cluster.jobs[pack]
    first = json.loads(world.host.files[f"{job.folder}/manifest.json"])["jobs"][job.member]["first_row"]
    lines = [place]
    for row, code in enumerate(ends, first):
        lines.append(f"{row} start 1000 {pack}")
        lines += [] if code is None else [f"{row} end 1007 {code} {'exit' if code else 'completed'}"]
    path = f"{job.folder}/psij-ext-{job.member}.tally"
    world.host.files[path] = "".join(f"{x}\n" for x in lines).encode()
    return path, first


def run(world, pack, *codes):
    note(world, pack, *codes)
    world.cluster.run(pack, int(any(codes)))


def rows(cli, *keys):
    validator("rows").validate(listed := json.loads(cli("get_info", "--group", "g", "--rows")))
    return [row[keys[0]] if len(keys) == 1 else tuple(row[key] for key in keys) for row in listed]


def test_rows_share_a_job_only_with_those_that_ask_for_the_same(world, cli):
    Path("t.csv").write_text("cores,time\n1,1m\n2,1m\n1,2m\n1,1m\n2,3m\n")
    words = ("submit", "--each", "t.csv", "--pack", "2", "--group", "g", "-c", "{cores}", "-t", "{time}")
    assert json.loads(cli(*words, "--dry-run", "--", "/bin/program"))["jobs"] == 3
    a, b, c = cli(*words, "--format", "ids", "--", "/bin/program").split()
    assert rows(cli, "native_id") == [a, b, a, c, b]
    assert [(job.pack_size, job.array_index) for job in world.records(a, b, c)] == [(2, None), (2, None), (1, None)]
    assert [row["duration"] for row in json.loads(cli("ls", a, "--format", "json"))] == [60, 120]
    assert json.loads(world.host.files[f"{world.records(a)[0].batch}/manifest.json"])["jobs"][0]["duration"] == 226


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--pack", "0"), "--pack must be"),
        (("--pack", "many"), "--pack must be"),
    ],
)
def test_what_cannot_be_packed_is_refused(world, cli, flags, cause):
    assert cause in cli("submit", "--array", "1-4", *flags, "--", "/bin/program", code=2)
    assert "--each" in cli("submit", "--pack", "2", "--", "/bin/program", code=2) and not world.cluster.jobs


def test_what_the_scheduler_would_apply_to_the_whole_job_is_refused(world, cli):
    assert "one node" in submit(cli, "--nodes", "2", code=1)["message"]
    given = {"oar": ("checkpoint=60", "resource=/core=1,walltime=1"), "htcondor": ("max_retries=2", "+MaxRuntime=9")}
    for attribute in given[world.name]:
        assert "--pack" in submit(cli, "--set", attribute, code=1)["message"]
    assert not world.cluster.jobs


@pytest.mark.parametrize(
    ("script", "is_shared"),
    [
        ("./sim $OAR_ARRAY_INDEX\nmv out out-$OAR_JOB_ID", True),
        ("./sim --seed ${OAR_JOBID}", True),
        ("./sim >out-${OAR_JOB_ID}_$OAR_ARRAY_INDEX", False),
        ("./sim $((OAR_JOB_ID - OAR_ARRAY_ID))", False),
        ("  # not by $OAR_JOB_ID\n./sim $OAR_JOB_NAME", False),
    ],
)
def test_rows_that_would_take_their_packs_id_for_their_own_are_refused(world, cli, script, is_shared):
    Path("job.sh").write_text(script)
    is_refused = is_shared and world.name == "oar"  # on HTCondor, the wrapper gives each row its own
    for program in (("job.sh",), ("--", "sh", "-c", script)):
        printed = cli("submit", "--array", "1-2", "--pack", "2", *program, code=int(is_refused))
        assert ("share the OAR_JOB_ID" in printed) == is_refused
    assert len(world.cluster.jobs) == (0 if is_refused else 2)


def test_a_stream_of_ids_has_each_pack_once(world, cli):
    first, second = submit(cli)
    run(world, first, 0, 0, 0), run(world, second, 0, 0)
    assert cli("wait", "--group", "g", "--follow", "--format", "ids").split() == [first, second]


def test_a_fetch_has_the_scheduler_look_up_no_ended_job_and_knows_which_run(world, cli):
    first, second = submit(cli)
    run(world, first, 0, 0, 0)
    world.cluster.forget(first)
    found = find(world.session(), Selection(group="g", with_ended=True, by_rows=True), Purpose.FETCH).records
    assert [(row.native_id, row.ended) for row in found] == [(first, True)] * 3 + [(second, False)] * 2
    assert not [words for words in world.host.commands("oarstat") if "-j" in words]


def test_a_token_gives_the_same_packs_and_knows_their_size(world, cli):
    assert submit(cli, "--token", "t") == submit(cli, "--token", "t") and len(world.cluster.jobs) == 2
    assert submit(cli, "--token", "t", pack=2, code=2)["code"] == "token_conflict"


def test_each_row_stands_as_its_tally_and_its_job_say(world, cli):
    first, second = submit(cli)
    world.cluster.start(first)
    note(world, first, 4, None)
    assert rows(cli, "current_state") == ["FAILED", "ACTIVE", "QUEUED", "QUEUED", "QUEUED"]
    assert (
        "its turn" in json.loads(cli("ls", "--group", "g", "--row", "3", "--explain", "--format", "json"))[0]["reason"]
    )
    note(world, first, 4, 0, 0)
    assert rows(cli, "current_state")[:3] == ["FAILED", "COMPLETED", "ACTIVE"]
    world.cluster.end(first, 1), world.cluster.start(second), note(world, second, 0, None), world.act("delete", second)
    assert rows(cli, "exit_code", "cause") == [(4, "exit"), (0, None), (0, None), (0, None), (None, "removed")]
    (summary,) = json.loads(cli("ls", "--group", "g", "--summary", "--format", "json"))
    assert [summary[key] for key in ("jobs", "completed", "failed", "canceled")] == [5, 3, 1, 1]
    assert cli("ls", "--group", "g", "--state", "completed", "--columns", "row").split() == ["ROW", "2", "3", "4"]
    assert cli("ls", "--group", "g", "--format", "ids").split() == [first, second]
    validator("records").validate(records := json.loads(cli("wait", "--group", "g", "--row", "2-3")))
    assert [(record["array_index"], record["wall_time"]) for record in records] == [(2, 7), (3, 7)]
    assert "--row 1" in cli("logs", first, code=2)


def test_a_tally_that_cannot_be_read_hides_no_other_pack_and_has_no_row_sent_again(world, cli):
    def stale(words, effect):
        if words[0] == "read" and bad in words:
            raise Unreadable(bad, "Stale file handle")
        return effect()

    first, second = submit(cli)
    run(world, first, 0, 1, 0), run(world, second, 0, 0)
    bad, _ = note(world, first, 0, 1, 0)
    with world.host.intercepting(stale):
        assert rows(cli, "current_state") == ["UNKNOWN", "COMPLETED", "COMPLETED"]
        assert "Stale file handle" in cli("resubmit", "--group", "g", code=3) and len(world.cluster.jobs) == 2


def test_a_page_does_not_cut_a_pack(cli):
    _, second = submit(cli)
    assert cli("ls", "--limit", "1", "--columns", "row").split() == ["ROW", "4", "5"]
    assert cli("ls", "--limit", "1", "--before", second, "--columns", "row").split() == ["ROW", "1", "2", "3"]


def test_an_action_takes_a_pack_only_with_all_that_it_has_left_to_run(world, cli):
    Path("t.csv").write_text("n\na\nb\nc\n")
    (pack,) = cli(
        "submit", "--each", "t.csv", "--pack", "3", "-n", "run-{n}", "--format", "ids", "--", "/bin/program"
    ).split()
    world.cluster.start(pack), note(world, pack, 0, None)
    assert "also has row 3" in cli("delete", "--name", "run-b", code=1)
    assert json.loads(cli("delete", "--row", "1"))[0]["outcome"] == "finished" and world.states(pack) == ["ACTIVE"]
    assert cli("delete", "--name", "run-[bc]", "--format", "ids").split() == [pack] and world.states(pack) == [
        "CANCELED"
    ]


def test_a_resubmit_packs_the_rows_that_did_not_complete_and_a_child_waits_for_them_all(world, cli):
    first, second = submit(cli, rows=6)
    (child,) = world.submit(spec(after_ok=first, group="other"))
    run(world, first, 1, 0, 1), run(world, second, 1, 1, 0), world.cluster.watch(20)
    third, fourth = cli("resubmit", "--group", "g", "--format", "ids").split()
    assert rows(cli, "native_id") == [third, first, third, third, fourth, second]
    assert json.loads(cli("resubmit", "--group", "g")) == []
    run(world, third, 0, 1, 0), run(world, fourth, 0)
    fifth, again = cli("resubmit", third, child, "--format", "ids").split()
    world.cluster.watch(20)
    assert world.cluster.able_to_start() == [fifth]
    run(world, fifth, 0), world.cluster.watch(20)
    assert world.cluster.able_to_start() == [again]
    cli("wait", "--group", "g")


def test_python_refuses_to_give_one_successor_for_a_pack(world, cli):
    first, _ = submit(cli)
    run(world, first, 1, 1, 1)
    executor = world.executor()
    with pytest.raises(Exception, match="is a pack"):
        executor.resubmit([executor.job(first)])
    assert len(world.cluster.jobs) == 2


def test_a_row_from_away_counts_only_if_its_files_came_and_the_verdict_stands(world, cli):
    (pack,) = submit(cli, rows=3)
    world.cluster.start(pack)
    path, first = note(world, pack, 0, 0, place="away")
    world.host.files.update({"/r/new\nline%": b"12", "/r/short": b"1"})
    world.host.files[path] += f"{first} file 2 /r/new%0Aline%25\n{first + 1} file 2 /r/short\n".encode()
    assert rows(cli, "current_state") == ["ACTIVE"] * 3 and json.loads(cli("clean", "--group", "g")) == []
    world.act("delete", pack)
    for _ in range(2):
        assert rows(cli, "current_state") == ["COMPLETED", "CANCELED", "CANCELED"]
        world.host.files.pop("/r/new\nline%", None)


def test_the_rows_keep_their_ends_when_the_rest_is_cleared(world, cli):
    first, second = submit(cli)
    run(world, first, 0, 5, 0), run(world, second, 0, 0)
    world.host.files[json.loads(cli("ls", first, "--format", "json"))[0]["stdout_path"]] = b"result"
    world.clock.sleep(40 * 86400), world.clean_up()
    assert not world.paths("specs.json") and rows(cli, "exit_code") == [0, 5, 0, 0, 0]
    assert [job["native_id"] for job in json.loads(cli("clean", "--group", "g"))] == [first, second]
    assert not world.paths("/batches/")


def test_the_host_calls_of_a_listing_do_not_grow_with_the_packs(world, cli):
    def calls(count):
        for pack in submit(cli, rows=3 * count):
            run(world, pack, 0, 1, 0)
        world.host.calls.clear()
        cli("ls", "--group", "g", "--errors")
        return [words[0] for words in world.host.calls if words[0] not in ("read", "sizes") or ".err" not in words[1]]

    assert calls(2) == calls(20)
