"""Rows that share a job end as they would alone, and what is sent to many jobs lies on the disk once."""

import os
import subprocess
from pathlib import Path

import pytest

from support import eventually, write_program
from support.trees import contents

pytestmark = pytest.mark.at("htcondor", "no-shared-disk", "oar")

# With file transfer, a job of its own also finds a copy of its stdin, `data`.
SIM = r"""#!/bin/bash
echo "out $1 $WORD $PSIJ_ARRAY_INDEX $(cat state lib/data) $(ls -A | grep -v '^\.\|^_condor\|^psij-ext\|^data' | xargs)"
echo "err $1" >&2
read -r line; echo "$line" >stdin-was
echo "$1" >>state
mkdir -p deep/er && echo "$1" >deep/er/result
case $1 in
    fail) exit 3 ;;
    killed) kill -SEGV $$ ;;
    group) kill 0 ;;
    tidy) rm -r lib ;;
esac
"""


@pytest.fixture
def group(bed):
    return ("--group", bed.folder.name)


def rows(bed, group, *keys):
    return [tuple(row[key] for key in keys) for row in bed.cli("get_info", *group, "--rows").json]


def states(bed, group):
    return [state for (state,) in rows(bed, group, "current_state")]


def table(path, column, *cells):
    Path(path).write_text("\n".join([column, *cells, ""]))


def runs(name="runs"):
    return sorted(map(int, Path(name).read_text().split()))


def bytes_in(folder):
    return int(subprocess.check_output(["du", "-sb", folder]).split()[0])


def test_packing_changes_no_result(bed, sshd):
    bed.configure(submit_host=sshd.url, ssh_command=" ".join(sshd.ssh))
    Path("project/lib").mkdir(parents=True), os.chdir("project")
    write_program(Path("sim"), SIM), Path("state").write_text("fresh\n"), Path("lib/data").write_text("in\n")
    table("../rows.csv", "kind", "plain", "fail", "tidy", "killed", "group", "it's $(last)")
    flags = ("--each", "../rows.csv", "--send", ".", "--env", "WORD={kind}!", "-t", "2m", "-n", "run{row}")
    spec = {"executable": "./sim", "arguments": ["{kind}"], "stdin_path": "lib/data"}
    ways = {"alone": (), "packed": ("--pack", "4")}
    groups = {way: ("--group", f"{bed.folder.name}-{way}") for way in ways}
    ids = {way: bed.cli("submit", *flags, *groups[way], *ways[way], stdin=spec).column("native_id") for way in ways}
    assert (len(ids["alone"]), len(ids["packed"])) == (6, 2)

    seen = {}
    for way, group in groups.items():
        records = bed.cli("wait", *group, code=1).json
        logs = [bed.cli("logs", *group, "--row", row).json for row in (1, 2, 6)]
        bed.cli("fetch", *group, "--to", f"../{way}/{{row}}")
        keys = ("array_index", "name", "cells", "arguments", "current_state", "exit_code", "duration")
        seen[way] = (
            [[record[key] for key in keys] for record in records if record["array_index"] != 5],
            [(log["stdout"], log["stderr"]) for log in logs],
            contents(f"../{way}"),
            [
                (one["count"], one["error"])
                for one in bed.cli("ls", *group, "--errors", "--row", "2", "--format", "json").json
            ],
        )
    assert seen["packed"] == seen["alone"]
    assert [(r["exit_code"], r["cause"]) for r in records[:5]] == [
        (0, None),
        (3, "exit"),
        (0, None),
        (139, "signal"),
        (143, "signal"),
    ]
    assert logs[2]["stdout"] == "out it's $(last) it's $(last)! 6 fresh\nin lib sim state\n"
    assert Path("../packed/3/state").read_text() == "fresh\ntidy\n"
    jobs = bed.cli("get_info", *group).json
    assert [(job["current_state"], job["pack_size"]) for job in jobs] == [("FAILED", 4), ("FAILED", 2)]
    assert jobs[0]["reason"].startswith("2 of its 4 rows did not complete.") and jobs[0]["duration"] > 4 * 120


def test_a_row_that_hangs_stops_no_other_and_is_the_only_one_sent_again(bed, group):
    script = (
        'echo $0 >>$TEST_FOLDER/runs; echo begun; [ $0$MENDED != 2 ] || { trap "" TERM; sleep 300; }; echo $0 >made-$0'
    )
    script = script.replace("$0", "$PSIJ_ARRAY_INDEX")
    flags = ("--array", "1-3", "--pack", "3", "-t", "10s", "-o", "%jobid%.txt")
    (pack,) = bed.cli("submit", *group, *flags, "--", "bash", "-c", script).column("native_id")
    assert [(r["cause"], r["exit_code"]) for r in bed.cli("wait", *group, code=1).json] == [
        (None, 0),
        ("time", None),
        (None, 0),
    ]
    assert Path(f"{pack.partition('@')[0]}_2.txt").read_text() == "begun\n"
    (again,) = bed.cli("resubmit", pack, "--env", "MENDED=1", "--time", "3x").json
    assert bed.cli("resubmit", *group).json == []
    assert bed.cli("wait", *group).column("duration") == [10, 10, 10, 30]
    assert rows(bed, group, "native_id") == [(pack,), (again["native_id"],), (pack,)] and runs() == [1, 2, 2, 3]
    assert [Path(f"made-{row}").read_text() for row in (1, 2, 3)] == ["1\n", "2\n", "3\n"]


def submit_with_a_barrier_at_the_second_row(bed, group, *flags):
    """That row would end well if it were stopped, which must not count."""
    barrier, go = bed.barrier()
    code = f"echo $1 >>$TEST_FOLDER/runs; [ $1 != 2 ] || {{ trap 'exit 0' TERM; {barrier}; }}; cat data >result"
    write_program(Path("sim"), f"#!/bin/bash\n{code}\n"), Path("data").write_bytes(os.urandom(2**21))
    table("rows.csv", "n", "1", "2", "3")
    flags = ("--each", "rows.csv", "--send", "sim", "--send", "data", "--pack", "3", *flags)
    (pack,) = bed.cli("submit", *group, *flags, "--", "./sim", "{n}").column("native_id")
    bed.reached()
    return pack, go


def assert_all_have_completed(bed, group):
    bed.cli("wait", *group)
    bed.cli("fetch", *group, "--to", "results")
    assert {Path(f"results/{row}/result").read_bytes() for row in (1, 2, 3)} == {Path("data").read_bytes()}
    assert runs() == [1, 2, 2, 3] and states(bed, group) == ["COMPLETED"] * 3


def test_after_a_kill_only_the_rows_that_did_not_complete_run_again(bed, group):
    pack, go = submit_with_a_barrier_at_the_second_row(bed, group)
    running = ["COMPLETED", "ACTIVE", "QUEUED"] if bed.shares_disk else ["ACTIVE"] * 3
    eventually(lambda: states(bed, group) == running)
    assert "also has row" in bed.cli("delete", *group, "--row", "3", code=1).error["message"]
    assert bed.cli("delete", *group, "--row", "1-3").column("native_id") == [pack]
    assert bed.cli("wait", *group, code=1).column("current_state") == ["COMPLETED", "CANCELED", "CANCELED"]
    eventually(lambda: not list(bed.work.rglob("directories/*/[0-9]/data")))
    go.touch()
    assert len(bed.cli("resubmit", *group).json) == 1
    assert_all_have_completed(bed, group)


@pytest.mark.at("htcondor", "no-shared-disk")
def test_a_pack_that_is_pre_empted_goes_on_where_it_was(bed, group):
    pack, go = submit_with_a_barrier_at_the_second_row(bed, group)
    bed.cluster.run("condor_vacate_job", pack.removesuffix(bed.cluster.suffix))
    eventually(lambda: runs() == [1, 2, 2])
    go.touch()
    assert_all_have_completed(bed, group)
    assert bed.info(pack)["current_state"] == "COMPLETED"


@pytest.mark.at("htcondor")
def test_a_pack_stops_at_the_signal_that_its_user_chose(bed, group):
    script = "trap 'exit 0' USR2; echo $PSIJ_ARRAY_INDEX >>$TEST_FOLDER/runs; sleep 300 & wait"
    flags = ("--array", "1-2", "--pack", "2", "--set", "kill_sig=SIGUSR2")
    (pack,) = bed.cli("submit", *group, *flags, "--", "bash", "-c", script).column("native_id")
    eventually(Path("runs").exists)
    bed.cli("delete", pack)
    assert bed.cli("wait", *group, code=1).column("current_state") == ["CANCELED"] * 2 and runs() == [1]


@pytest.mark.at("htcondor")
def test_what_a_row_said_as_it_was_evicted_is_not_the_reason_for_its_later_end(bed, group):
    Path("before").write_text("[ -e $TEST_FOLDER/runs ] || { echo 1 >$TEST_FOLDER/runs; sleep 300; }\n")
    spec = {**bed.spec("exit 7"), "pre_launch": f"{bed.folder}/before"}
    (pack,) = bed.cli("submit", *group, "--array", "1-1", "--pack", "2", stdin=spec).column("native_id")
    eventually(Path("runs").exists)
    bed.cluster.run("condor_vacate_job", pack.removesuffix(bed.cluster.suffix))
    (row,) = bed.cli("wait", *group, code=1).json
    assert (row["exit_code"], row["cause"], row["start_count"]) == (7, "exit", 2) and "pre_launch" not in row["reason"]


@pytest.mark.at("htcondor", "oar")
def test_a_row_that_loses_a_child_as_its_pack_is_killed_has_not_completed(bed, group):
    """HTCondor's kill reaches the child first, and about one row in three then gets as far as its own end."""
    script = "echo $PSIJ_ARRAY_INDEX >>$TEST_FOLDER/runs; sleep 300; true"
    flags = ("--array", "1-16", "--pack", "2", "-t", "5m")
    packs = bed.cli("submit", *group, *flags, "--", "bash", "-c", script).column("native_id")
    eventually(lambda: Path("runs").exists() and len(runs()) == len(packs))
    if bed.name == "htcondor":
        bed.cluster.run("condor_vacate_job", "-fast", *(pack.removesuffix(bed.cluster.suffix) for pack in packs))
        eventually(lambda: len(runs()) >= 2 * len(packs))
    bed.cli("delete", *packs)
    assert bed.cli("wait", *group, code=1).column("current_state") == ["CANCELED"] * 16


@pytest.mark.at("no-shared-disk")
@pytest.mark.parametrize("last_row", ["true", "false"])
def test_a_row_whose_file_does_not_arrive_has_not_completed(bed, group, last_row):
    bed.configure(hold_grace=1)
    Path("made-2").mkdir()
    script = f"echo 1 >made-$PSIJ_ARRAY_INDEX; [ $PSIJ_ARRAY_INDEX != 3 ] || {last_row}"
    bed.cli("submit", *group, "--array", "1-3", "--pack", "3", "--", "bash", "-c", script)
    expected = ["COMPLETED", "FAILED", "COMPLETED" if last_row == "true" else "FAILED"]
    assert bed.cli("wait", *group, code=1).column("current_state") == expected
    Path("made-1").unlink()
    assert states(bed, group) == expected


@pytest.mark.at("no-shared-disk")
def test_a_pack_that_was_held_for_its_output_trusts_none_of_it(bed, group):
    bed.configure(hold_grace=600)
    Path("made-2").mkdir()
    flags = ("--array", "1-2", "--pack", "2")
    (pack,) = bed.cli("submit", *group, *flags, "--", "bash", "-c", "echo 1 >made-$PSIJ_ARRAY_INDEX").column(
        "native_id"
    )
    bed.until(pack, "HELD")
    Path("made-2").rmdir(), bed.cli("release", pack), bed.cli("wait", *group)
    assert Path("made-2").read_text() == "1\n"


@pytest.mark.at("no-shared-disk")
@pytest.mark.parametrize("mode", ["auto", "spool"])
def test_on_the_node_a_row_has_only_its_own_inputs_and_an_empty_tmpdir(bed, group, mode):
    home = "" if mode == "spool" else "in/"  # HTCondor 23 holds a spooled job that has an input in a folder
    Path("in").mkdir()
    for name in ("a", "b", "listed"):
        Path(home + name).write_text(f"{name}\n")
    table("rows.csv", "file", *(home + name for name in "aba"))
    script = f'cat "$0" {home}list??; ls {home}; ls -A "$TMPDIR"; '
    script += f'touch "$TMPDIR/left"; echo 1 >"$0.out"; rm "$0" {home}list??'
    flags = ("--each", "rows.csv", "--pack", "3", "--set", f"transfer_input_files={home}listed")
    flags += ("--set", f"file_transfer={mode}", "--set", "preserve_relative_paths=true")
    bed.cli("submit", *group, *flags, "-o", "out/{row}", "--wait", "--", "sh", "-c", script, "{file}")
    assert [Path(f"out/{row}").read_text().split() for row in (1, 2, 3)] == [[name, "listed"] * 2 for name in "aba"]
    assert Path(f"{home}b.out").exists()


@pytest.mark.at("htcondor", "no-shared-disk")
def test_a_job_of_an_array_that_starts_again_finds_what_it_had_changed(bed, group):
    barrier, go = bed.barrier()
    Path("state").write_text("sent\n"), Path("other").write_text("other\n")
    script = f"echo again >>state; [ $PSIJ_ARRAY_INDEX = 2 ] || {{ echo 1 >>$TEST_FOLDER/runs; {barrier}; }}"
    script += "; cat state other"
    flags = ("--array", "1-2", "--send", "state", "--send", "other")
    first, _ = bed.cli("submit", *group, *flags, "--", "bash", "-c", script).column("native_id")
    bed.reached()
    bed.cluster.run("condor_vacate_job", first.removesuffix(bed.cluster.suffix))
    eventually(lambda: runs() == [1, 1])
    go.touch(), bed.cli("wait", *group)
    assert bed.logs(first)["stdout"].split() == ["sent", "again", "again", "other"]


@pytest.mark.full_on_oar
def test_what_is_sent_to_many_jobs_lies_there_once_and_none_can_change_it_for_another(bed, group):
    size = 17 * 2**20
    Path("big").write_bytes(bytes(size))
    script = "[ $PSIJ_ARRAY_INDEX != 1 ] || { chmod u+w big; echo changed >big; }; wc -c <big"
    flags = ("--array", "1-3%1", "--send", "big", "--hold")
    ids = bed.cli("submit", *group, *flags, "--", "bash", "-c", script).column("native_id")
    assert bytes_in(bed.work) < 1.2 * size
    bed.cli("release", *group), bed.cli("wait", *group)
    assert [int(bed.logs(native_id)["stdout"]) for native_id in ids] == [8, size, size]
    assert bytes_in(bed.work) < 1.2 * size
