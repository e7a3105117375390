"""A command leaves the same files in its directory with and without a shared disk, and takes no secret along."""

import os
from pathlib import Path

import pytest

from support import eventually, write_program
from support.trees import contents

pytestmark = pytest.mark.at("no-shared-disk")

MAKES_FILES = r"""
mkdir -p res/deep empty .hidden; echo 1 >res/deep/a; echo 2 >'top, $x'; echo 3 >.hidden/b; printf 4 >$'res/new\nline'
echo more >>in/changed; cat in/same >>log; echo 5 >out/there; ln -s res/deep/a link; cp -p in/same kept-time
echo scratch >"$(mktemp)"
"""


def submit(bed, script, *flags):
    return bed.cli("submit", *flags, "--", "bash", "-c", script).column("native_id")[0]


def states(bed, *ids):
    return [record["current_state"] for record in bed.wait(*ids)]


def test_the_directory_ends_as_it_does_without_a_scheduler(bed):
    for directory in ("bare", "job"):
        for folder in ("in", "out"):
            Path(directory, folder).mkdir(parents=True)
        for name in ("in/changed", "in/same", "log", "out/older"):
            Path(directory, name).write_text(f"{name}\n")
    write_program(Path("bare.sh"), f"#!/bin/bash\ncd bare && export TMPDIR=.. && {{ {MAKES_FILES} }}")
    assert os.system("./bare.sh") == 0
    before = os.stat("job/in/same")
    (record,) = bed.wait(submit(bed, MAKES_FILES, "--chdir", "job"))
    assert (record["current_state"], record["reason"]) == ("COMPLETED", None)
    assert contents("job") == contents("bare") and os.stat("job/in/same").st_mtime_ns == before.st_mtime_ns


def test_a_spooled_job_brings_its_folders_back_at_each_run(bed):
    for word in ("first", "second"):
        native_id = submit(bed, f"mkdir -p res; echo {word} >res/a", "--set", "file_transfer=spool")
        assert states(bed, native_id) == ["COMPLETED"] and Path("res/a").read_text() == f"{word}\n"


def test_run_fetches_a_new_folder_and_names_what_was_not_made(bed):
    Path("in").write_text("pear")
    flags = ("--send", "in", "--fetch", "res", "--fetch", "never", "--to", "to", "--group", bed.folder.name)
    run = bed.cli("run", *flags, "--", "sh", "-c", "mkdir res; cp in res/a", code=1)
    assert Path("to/res/a").read_text() == "pear" and "has no 'never'" in run.stderr
    assert bed.cli("ls", "--group", bed.folder.name, "--format", "json").column("current_state") == ["COMPLETED"]


def test_a_job_that_is_stopped_leaves_its_log_and_its_files(bed):
    script = "echo step 41; mkdir $0; echo half >$0/part; touch $TEST_FOLDER/$0.reached; "
    jobs = {
        "timed": (f"{script}sleep 300", "-t", "8s"),
        "deleted": (f"{script}sleep 300",),
        "deaf": (f"trap '' TERM; {script}sleep 300", "--set", "job_max_vacate_time=15"),
    }
    ids = {
        name: bed.cli("submit", *flags, "--", "sh", "-c", text, name).column("native_id")[0]
        for name, (text, *flags) in jobs.items()
    }
    bed.reached("deleted"), bed.reached("deaf")
    bed.cli("delete", ids["deleted"], ids["deaf"])
    ends = [(record["cause"], record["exit_code"]) for record in bed.wait(*ids.values())]
    assert ends == [("time", None), ("removed", None), ("removed", None)]
    for name, native_id in ids.items():
        assert "sleep" not in bed.logs(native_id)["stderr"]
        assert (bed.logs(native_id)["stdout"], Path(name, "part").read_text()) == ("step 41\n", "half\n")


def test_a_signal_is_told_from_an_exit_code(bed):
    scripts = (
        "exit 137",
        "kill -KILL $$",
        "kill -TERM $$",
        "kill -SEGV $$",
        "trap '' TERM; kill 0",
    )
    ids = [submit(bed, f"mkdir {number}; touch {number}/made; {script}") for number, script in enumerate(scripts)]
    ends = [(record["exit_code"], record["signal"]) for record in bed.wait(*ids)]
    assert ends == [(137, None), (137, 9), (143, 15), (139, 11), (0, None)]
    assert len(list(Path().glob("*/made"))) == len(scripts)


def test_children_find_what_their_parents_made(bed):
    Path("unnamed").write_text("private")
    write_program(Path("last"), "#!/bin/sh\ncat step1.dat deep/step2.dat first.out; ! test -e unnamed")
    parent = submit(bed, "echo 1 >step1.dat; echo 0", "--hold", "-o", "first.out")
    child = bed.cli("submit", "--after-ok", parent, "--", "cat", "step1.dat").column("native_id")[0]
    middle = submit(bed, "mkdir deep; echo 2 >deep/step2.dat", "--after-ok", parent)
    last = bed.cli("submit", "--after-ok", middle, "--", "./last").column("native_id")[0]
    bed.cli("release", parent)
    assert states(bed, child, middle, last) == ["COMPLETED"] * 3
    assert [bed.logs(native_id)["stdout"] for native_id in (child, last)] == ["1\n", "1\n2\n0\n"]


def test_a_child_finds_a_named_file_of_another_tools_job(bed):
    parent = bed.cluster.submit_natively(bed.folder, "echo 1 >step1.dat", hold=True)
    child = bed.cli("submit", "--after-ok", parent, "--", "cat", "step1.dat").column("native_id")[0]
    bed.cli("release", parent)
    assert states(bed, child) == ["COMPLETED"] and bed.logs(child)["stdout"] == "1\n"


@pytest.mark.parametrize("flags", [(), ("--set", "transfer_checkpoint_files=state")])
def test_a_checkpoint_outlasts_a_hold_by_the_pool(bed, flags):
    bed.configure(hold_grace=1)
    script = "[ -e state/first ] || { mkdir state; echo $RANDOM | tee $TEST_FOLDER/drawn >state/first; exit 85; }; "
    script += "until [ -e $TEST_FOLDER/go ]; do sleep 0.2; done; touch last"
    once = "periodic_hold=CheckpointNumber >= 0 && JobStatus == 2 && NumHolds =?= undefined"
    native_id = submit(bed, script, "--set", "checkpoint_exit_code=85", "--set", once, *flags)
    with bed.spawn("wait", native_id, "--timeout", "60") as waiter:
        assert any(f"`psij-ext release {native_id}`" in line for line in waiter.stderr)
        drawn = Path("drawn").read_text()
        bed.cli("wait", native_id, "--timeout", "8", code=5)
        assert "checkpoint" in bed.until(native_id, "HELD")["reason"]
        Path("go").touch()
        bed.cli("release", native_id)
        assert waiter.wait() == 0
    assert Path("state/first").read_text() == drawn and Path("last").exists()


def test_results_go_where_the_user_has_sent_them(bed):
    Path("sink").mkdir(), Path("sink").chmod(0o777)
    script = "mkdir res; echo 1 >res/a; echo 2 >top"
    remapped = submit(bed, script, "--set", "transfer_output_remaps=top = renamed")
    destined = submit(bed, script, "--set", f"output_destination=file://{bed.folder}/sink")
    assert states(bed, remapped, destined) == ["COMPLETED", "FAILED"]
    assert [Path(name).read_text() for name in ("res/a", "renamed", "sink/top")] == ["1\n", "2\n", "2\n"]


def test_one_output_file_for_several_jobs_is_refused(bed):
    Path("all").write_text("older")
    run = bed.cli("submit", "--array", "1-2", "-o", "all", "--", "true", code=2)
    assert "%a" in run.stderr and Path("all").read_text() == "older" and not bed.cluster.jobs_from(bed.folder)
    bed.cli("submit", "--array", "1-2", "-o", "/dev/null", "--wait", "--", "true")


def test_a_private_file_in_a_sent_folder_stays_behind(bed):
    for name in ("in/a", "in/.env", "in/deep/b", "in/deep/.aws/key", "in/whole/c", "in/.netrc"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    run = bed.cli("run", "--send", "in", "--send", "in/.netrc", "--chdir", ".", "--", "find", "in", "-type", "f")
    assert sorted(run.stdout.split()) == ["in/.netrc", "in/a", "in/deep/b", "in/whole/c"]


def test_a_secret_goes_to_the_node_only_if_the_job_names_it(bed, monkeypatch):
    secrets = {"AWS_SECRET_ACCESS_KEY": "hush-1", "DATABASE": "postgres://me:hush-2@db/x", "HF_TOKEN": "hush-3"}
    plain = {"MAX_TOKENS": "512", "TOKENIZERS_PARALLELISM": "false", "SORT_KEY": "date"}
    for name, value in {**secrets, **plain}.items():
        monkeypatch.setenv(name, value)
    script = "env; cat psij-ext-job-0.sh"
    unnamed, named = bed.cli("run", "--", "sh", "-c", script), bed.cli("run", "--env", "HF_TOKEN", "--", "env")
    assert "hush" not in unnamed.stdout and all(name in unnamed.stderr for name in secrets)
    assert {f"{name}={value}" for name, value in plain.items()} <= set(unnamed.stdout.splitlines())
    assert [line for line in named.stdout.splitlines() if "hush" in line] == ["HF_TOKEN=hush-3"]
    assert "HF_TOKEN" not in named.stderr and not any(
        "hush" in path.read_text() for path in bed.work.rglob("specs.json")
    )

    specs = [{"script": script, "environment": {"MINE": "${HF_TOKEN}"}}, {"script": script}]
    referring, other = (Path(r["stdout_path"]).read_text() for r in bed.cli("submit", "--wait", stdin=specs).json)
    assert "MINE=hush-3\n" in referring and "hush" not in other


@pytest.mark.at("htcondor", "no-shared-disk", "oar")
def test_a_clean_environment_has_the_nodes_own_path_and_home(bed, monkeypatch):
    monkeypatch.setenv("PATH", f"/submitters:{os.environ['PATH']}")
    job = bed.start(executable="env", inherit_environment=False)
    variables = dict(line.split("=", 1) for line in bed.output(job).splitlines() if "=" in line)
    assert "/usr/bin" in variables["PATH"].split(":") and not {"/submitters", "."} & set(variables["PATH"].split(":"))
    assert variables["HOME"].startswith("/") and variables["HOME"] != str(bed.folder) and variables["USER"]


@pytest.mark.at("htcondor", "no-shared-disk")
def test_a_hold_after_the_exit_keeps_the_exit_code(bed):
    bed.configure(hold_grace=6)
    held = bed.start("exit 9", custom={"on_exit_hold": "ExitCode != 0"})
    stopping = {"periodic_hold": "JobStatus == 2 && time() - EnteredCurrentStatus > 4"}
    stopped = bed.start("trap 'exit 7' TERM; sleep 100 & wait", custom=stopping)
    eventually(lambda: (held.current_info.current_state, held.current_info.exit_code) == ("HELD", 9), pause=0.05)
    assert bed.ends(held, stopped) == [("FAILED", 9), ("FAILED", None)]
    assert bed.cli("get_info", held.native_id, stopped.native_id).column("exit_code") == [9, None]
