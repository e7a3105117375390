"""The usage export of saved OAR output. The INDEX.md of each folder says what the jobs did."""

import gzip
import json
import re
from pathlib import Path

import pytest

from support import DATA
from support.cli import run_script
from support.seams.oar import program_of

EXIT_3 = [
    DATA / "oar-2.5/terminated-exit3.json",
    DATA / "oar-2.6/exit3.full.json",
    *DATA.glob("oar-3*/exit3.full.json"),
]
SEVERAL = [DATA / f"oar-2.6/{name}.full.json" for name in ("walltime", "running", "success", "exit3")]


@pytest.fixture(autouse=True)
def salt(folder, monkeypatch):
    monkeypatch.setenv("ANON_SALT", "pepper")


def export(*files, form="jsonl", **more):
    return run_script("usage", "--executor", "oar", "--format", form, "--file", *files, **more)


def test_each_version():
    rows = export(*EXIT_3, "--paths", "owner").lines
    assert [(row["State"], row["ExitCode"], row["RequestCpus"]) for row in rows] == [("FAILED", 3, 1)] * 3
    assert [row["RemoteWallClockTime"] for row in rows[1:]] == [1, 4] and rows[2]["Cmd"] == "exit"


def test_outputs_in_a_row_compressed_and_repeated(folder):
    joined = "".join(path.read_text() for path in SEVERAL)
    (folder / "saved").mkdir()
    Path("saved/all.gz").write_bytes(gzip.compress(f"Welcome to the cluster\n{joined}{joined}".encode()))
    Path("windows").write_bytes(joined.replace("\n", "\r\n").encode("utf-16"))
    for files in (["saved"], ["windows"], ["saved/all.gz", "windows", *SEVERAL]):
        assert [row["ClusterId"] for row in export(*files).lines] == [7, 6, 5]


def test_a_file_that_is_cut_short():
    Path("cut").write_text("".join(path.read_text() for path in SEVERAL)[:-200])
    run = export("cut", code=2)
    assert [row["ClusterId"] for row in run.lines] == [6, 5] and "incomplete" in run.stderr


@pytest.mark.parametrize(
    "name", ["oar-2.5/oarnodes.json", "oar-2.6/exit3.state.json", "oar-2.6/exit3.events.json", "htcondor-23.9/history"]
)
def test_what_is_no_history_is_refused_by_name(name):
    assert f"{name} is not the output of" in export(EXIT_3[0], DATA / name, code=2).error["message"]


def test_a_file_that_cannot_be_what_was_wanted_is_warned_of():
    assert "no ended job" in export(DATA / "oar-2.6/running.full.json").stderr
    assert "without oarstat's -f" in export(DATA / "oar-2.5/terminated-exit3-short.json").stderr


def test_a_jobs_full_record_wins_over_its_brief_one():
    assert export(DATA / "oar-2.5/terminated-exit3-short.json", EXIT_3[0]).lines == export(EXIT_3[0]).lines


def test_arguments_stay_only_in_the_legacy_format():
    jobs = json.loads(EXIT_3[1].read_text())
    jobs["7"].update(command="./run.sh --password x", owner="jane.doe@uni.example", launchingDirectory="/home/jane.doe")
    Path("saved").write_text(json.dumps(jobs))
    (row,) = export("saved", "--paths", "owner").lines
    assert (row["Cmd"], row["Iwd"]) == ("./run.sh", f"/home/{row['Owner']}")
    assert export("saved", form="legacy").stdout.endswith(" './run.sh --password x' None '/home/jane.doe'\n")


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("'/my dir/run' secret", "/my dir/run"),
        ("TOKEN=secret B='a secret' exec ./run\tsecret", "./run"),
        ("MY-TOKEN=secret a[0]=secret ./run", "./run"),
        ("./run;echo secret", "./run"),
        ("./run>secret\nother secret", "./run"),
        ("(cd secret && ./run)", "cd"),
        ("./run 'an open secret", "./run"),
        ('"./run --password secret"', "./run"),
        ('"/bin/fit secret"', "/bin/fit"),
        ("'/bin/fit secret/file'", "/bin/fit"),
        ("\"'/bin/fit secret other'\"", "/bin/fit"),
        ('"/bin/fit secret" >log', "/bin/fit"),
        ("TOKEN=$(echo secret) ./run", None),
        ("TOKEN=`echo secret` ./run", None),
        ("TOKENS=(a secret) ./run", None),
        ("<<< secret ./run", None),
        ("'an open secret", None),
    ],
)
def test_the_program_of_shell_text(command, program):
    assert program_of(command) == program


def test_the_default_export_names_nobody():
    jobs = json.loads(EXIT_3[1].read_text())
    jobs["7"].update(command='"/home/colleague/bin/fit patient-12"', launchingDirectory="/data/thesis-of-jane")
    Path("saved").write_text(json.dumps(jobs))
    assert not re.search("colleague|fit|patient|thesis|jane", export("saved").stdout)
    assert export("saved", "--paths", "owner").lines[0]["Cmd"] == "/home/colleague/bin/fit"
