"""Packs, and the copying of sent files at a job's start, under real bash."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import eventually, process_file, processes_with
from support.seams.features import Tally
from support.seams.inputs import bash, jobscript
from support.seams.values import Request
from support.trees import contents, make_tree

HTCONDOR = "".join(bash.source(f"schedulers/htcondor/submit/{name}.sh") for name in ("job", "pack"))


def row(folder, number, script, **fields):
    Path(str(number)).mkdir(exist_ok=True)
    return Request(
        "bash",
        arguments=("-c", script),
        directory=f"{folder}/{number}",
        stdout_path=f"{folder}/batch/{number}.out",
        array_index=number,
        kept_in=f"{folder}/sent-0",
        copies_at_start=Path("sent-0").exists(),
        **fields,
    )


def start(folder, job, rows=None, **login):
    Path("batch").mkdir(exist_ok=True), Path("ad").write_text("ClusterId = 7\n")
    files = jobscript.wrappers([job], f"{folder}/batch", HTCONDOR, {}, rows=[*(rows or {}).values()])
    files[jobscript.rows_file_name(0)] = jobscript.rows_file(0, rows or {}, f"{folder}/batch", {})
    for name, text in files.items():
        Path("batch", name).write_text(text)
    variables = {"_CONDOR_JOB_AD": f"{folder}/ad", "PATH": os.defpath, **login}
    # A suite that is started in the background ignores INT, which a scheduler's job does not.
    command = ["env", "--default-signal=INT", "/bin/bash", f"{folder}/batch/job-0.sh", "0"]
    return subprocess.Popen(command, env=variables, stderr=subprocess.PIPE)


def start_pack(folder, *scripts, **fields):
    rows = {number: row(folder, number, script, pack=9, **fields) for number, script in enumerate(scripts, 1)}
    return start(folder, Request("bash", pack_size=len(rows)), rows)


def finish(wrapper):
    said = wrapper.communicate()[1].decode()
    return wrapper.returncode, said


def ends():
    return {row: (end.code, end.word) for row, end in Tally(Path("batch/psij-ext-0.tally").read_bytes()).ends.items()}


@pytest.mark.parametrize("limit", [None, 200])
def test_each_kind_of_end_is_told_apart_and_stops_no_other_row(folder, limit):
    make_tree("sent-0")
    scripts = ("exit 139", "kill -SEGV $$", "kill 0", "kill -INT $$", "exec no-such", "exit 255", "true")
    assert finish(start_pack(folder, *scripts, duration=limit))[0] == 1
    words = [(139, "exit"), (139, "signal"), (143, "signal"), (130, "signal"), (127, "exit"), (255, "exit")]
    assert list(ends().values()) == [*words, (0, "completed")]


def test_a_signal_is_told_from_an_exit_code_however_the_wrappers_wait_is_cut_short(folder):
    signalled = "while sleep 0.2; do kill -USR2 $PPID; done"
    paused = "(until grep -q stopped /proc/$$/status; do :; done; kill -CONT $$) & kill -STOP $$"
    scripts = (signalled, f"trap 'exit 140' USR2; {signalled}", f"{paused}; kill -PIPE $$", f"{paused}; exit 141")
    assert finish(start_pack(folder, *scripts)) == (1, "psij-ext: 4 of its 4 rows did not complete.\n")
    assert list(ends().values()) == [(140, "signal"), (140, "exit"), (141, "signal"), (141, "exit")]


def signal_to_both():
    """On one core, and as a batch process, the wrapper mostly wakes to find both the signal and its program's end."""
    core = min(os.sched_getaffinity(0))
    return f"taskset -cp {core} $PPID; taskset -cp {core} $$; chrt -bp 0 $PPID; sleep 0.2; kill -USR2 $PPID $$"


def test_a_pack_goes_on_when_a_signal_ends_a_row_and_reaches_the_wrapper_at_once(folder):
    assert finish(start_pack(folder, *[signal_to_both()] * 8, "true"))[0] == 1
    assert list(ends().values()) == [*[(140, "signal")] * 8, (0, "completed")]


def test_a_job_with_a_post_launch_has_the_code_of_a_signal_that_reached_its_wrapper_too(folder):
    Path("after").touch()
    assert finish(start(folder, row(folder, 1, signal_to_both(), post_launch=f"{folder}/after")))[0] == 140


def test_rows_keep_their_exit_codes_when_the_wrapper_cannot_open_its_own_note(folder):
    finish(start_pack(folder, "rm ../batch/0.ending; mkdir ../batch/0.ending", "sleep 0.2; exit 3", "true"))
    assert ends() == {1: (0, "completed"), 2: (3, "exit"), 3: (0, "completed")}


def test_rows_keep_their_ends_on_a_node_whose_login_sets_posixly_correct(folder):
    rows = {number: row(folder, number, script, pack=9) for number, script in enumerate(("true", "kill $$"), 1)}
    finish(start(folder, Request("bash", pack_size=2), rows, POSIXLY_CORRECT="1"))
    assert ends() == {1: (0, "completed"), 2: (143, "signal")}


def test_a_row_is_stopped_at_its_limit_with_all_that_it_started(folder):
    hangs = "timeout 300 sh -c 'echo $$ >../left; sleep 300' & trap 'exit 0' TERM; wait"
    code, said = finish(start_pack(folder, hangs, "true", duration=3))
    assert (code, said) == (1, "psij-ext: 1 of its 2 rows did not complete.\n")
    assert ends() == {1: (0, "time"), 2: (0, "completed")}
    left = int(Path("left").read_text())
    eventually(lambda: not (stat := process_file(left, "stat")) or " Z " in stat)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_second_start_runs_only_the_rows_that_had_not_ended(folder, number):
    make_tree("sent-0")
    waits = "trap 'exit 0' TERM; [ -e ../reached ] || { echo 1 >>deep/run.sh; echo $$ >../reached; sleep 300 & wait; }"
    scripts = [f"echo {n} >>../runs; {last}" for n, last in enumerate(("true", "false", waits, "true"), 1)]
    wrapper = start_pack(folder, *scripts)
    program = int(eventually(lambda: Path("reached").exists() and Path("reached").read_text()))
    wrapper.send_signal(number)
    if number == signal.SIGKILL:
        os.killpg(program, number)
    assert finish(wrapper)[0] == -number
    if number == signal.SIGKILL:  # only the recorder is left to note them
        eventually(lambda: len(ends()) >= 2)
    assert list(ends()) == [1, 2]
    eventually(lambda: Path("batch/0.in-use").read_text().startswith("\0"))
    assert sorted(contents("3")) == ["deep", "deep/run.sh"]
    with open("batch/psij-ext-0.tally", "a") as tally:
        tally.write("3 end 1 0 comp")
    assert finish(start_pack(folder, *scripts))[0] == 1 and list(ends()) == [1, 2, 3, 4]
    assert Path("runs").read_text().split() == ["1", "2", "3", "3", "4"]
    assert sorted(contents("3")) == ["deep", "deep/run.sh"] and Path("3/deep/run.sh").read_text().endswith("ran\n1\n")


def test_an_end_counts_only_once_the_job_has_outlived_it(folder):
    wrapper = start_pack(folder, "date +%s.%N >../ended", "until [ -e ../go ]; do sleep 0.1; done")
    eventually(lambda: Path("ended").exists() and ends(), pause=0.01)
    assert time.time() - float(Path("ended").read_text()) >= 0.5
    Path("go").touch()
    assert finish(wrapper) == (0, "") and list(ends()) == [1, 2]


@pytest.mark.parametrize("stops_wrapper", [False, True])
def test_the_last_ends_count_unless_a_signal_has_reached_all_of_the_job(folder, stops_wrapper):
    last = f"kill {'-TERM' if stops_wrapper else '-0'} $PPID"
    wrapper = start_pack(folder, "touch ../reached; until [ -e ../go ]; do sleep 0.1; done", last)
    eventually(Path("reached").exists)
    (recorder,) = {*processes_with(f"{folder}/batch/job-0.sh")} - {wrapper.pid}
    os.kill(recorder, signal.SIGTERM)
    Path("go").touch()
    assert (finish(wrapper)[0], list(ends())) == ((-signal.SIGTERM, []) if stops_wrapper else (0, [1, 2]))


def test_no_status_is_lost_among_many_short_rows(folder):
    finish(start_pack(folder, *(f"exit {number % 3}" for number in range(600)), duration=200))
    assert [code for code, _ in ends().values()] == [number % 3 for number in range(600)]


def test_no_row_starts_if_its_end_could_not_be_recorded(folder):
    Path("batch/psij-ext-0.tally").mkdir(parents=True)
    code, said = finish(start_pack(folder, "touch ../ran"))
    assert code == 1 and "Cannot write" in said and not Path("ran").exists()


def test_a_job_has_all_that_was_sent_and_leaves_only_what_it_made_or_changed(folder):
    sent = contents(make_tree("sent-0"))
    script = "cp -Rp . ../seen; echo x >>'a b'; mv deep/run.sh moved; touch deep/new; kill -USR1 $$"
    assert finish(start(folder, row(folder, 1, script))) == (-signal.SIGUSR1, "")
    assert contents("seen") == contents("sent-0") == sent
    assert sorted(contents("1")) == ["a b", "deep", "deep/new", "moved"]


def test_a_file_stays_if_a_link_leads_to_it_or_a_change_has_kept_its_size_and_time(folder):
    make_tree("sent-0")
    script = "mkdir out; ln -s ../deep/er out/best; ln -s deep/run.sh program; sleep 1.1"
    script += "; tr a-z A-Z <./-rf >t; touch -r ./-rf t; mv t ./-rf"
    assert finish(start(folder, row(folder, 1, script)))[0] == 0
    assert sorted(os.listdir("1")) == ["-rf", "deep", "out", "program"]
    assert Path("1/out/best/crlf").exists() and Path("1/program").exists()


def test_the_files_stay_while_the_job_runs_whatever_its_variables(folder):
    make_tree("sent-0")
    variables = {"TMOUT": "1", "POSIXLY_CORRECT": "1", "GLOBIGNORE": "*", "CDPATH": "/", "TZ": "Asia/Tokyo"}
    assert finish(start(folder, row(folder, 1, "sleep 2; test -e ./-rf", environment=variables))) == (0, "")
    assert not contents("1")


def test_nothing_is_removed_through_a_link_in_a_sent_folders_place(folder):
    sent = contents(make_tree("sent-0"))
    assert finish(start(folder, row(folder, 1, "mv deep ../mine; ln -s ../mine deep")))[0] == 0
    assert contents("mine") == contents("sent-0/deep") and contents("sent-0") == sent


def test_a_large_file_goes_from_row_to_row_unless_one_changes_it(folder):
    Path("sent-0/d").mkdir(parents=True), Path("sent-0/d/big").write_bytes(bytes(2**21))
    look = "stat -c '%s %a' d/big; stat -c %i d/big >>../inodes"
    scripts = (look, f"{look}; ln d/big result", f"{look}; echo >d/big", f"{look}; chmod 400 d/big", look)
    assert finish(start_pack(folder, *scripts)) == (0, "")
    assert len({Path(f"batch/{n}.out").read_text() for n in (1, 2, 3, 4, 5)}) == 1
    first, second, *_ = Path("inodes").read_text().split()
    assert first == second and Path("2/result").stat().st_size == 2**21
    assert [path.name for path in Path().glob("sent-*")] == ["sent-0"] and not contents("4")


def test_a_job_whose_files_cannot_be_copied_does_not_start(folder):
    make_tree("sent-0").joinpath("a b").chmod(0)
    code, said = finish(start(folder, row(folder, 1, "touch ../ran")))
    assert code == 1 and "Cannot copy the files" in said and not Path("ran").exists()
    assert [path.name for path in Path().glob("sent-*")] == ["sent-0"]
