"""The files that sites keep, made and evaluated by the real condor_history."""

import gzip
import os
import pty
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from support import DATA, eventually
from support.cli import command_line
from support.history import history_text, write_busy_year, write_history
from support.seams.htcondor import history_files

CAPTURED = (DATA / "htcondor-23.9/history").read_text()
#: Enough records that grep and awk read the file, and so few that Python does.
SIZES = pytest.mark.parametrize("padding", [0, 120], ids=["small", "large"])


@pytest.fixture(autouse=True)
def salt(folder, monkeypatch):
    monkeypatch.setenv("ANON_SALT", "pepper")


def export(bed, *options, **more):
    return bed.cli("usage", "--format", "jsonl", *options, **more)


def rows(bed, *files):
    return export(bed, "--file", *files).lines


def padded(text, padding):
    Path("history").write_text("".join(history_text(1000 + n) for n in range(padding)) + text)


def printed(bed, flag):
    return bed.cluster.run("condor_history", "-file", "history", flag)


ODD = [
    {"RequestMemory": "2 * Base", "Base": "MY.Other + 1", "Other": 20, "RequestDisk": "RequestMemory * 1.5"},
    {"RequestMemory": 'eval(strcat("Ba", "se"))', "Base": 77},
    {"RequestMemory": "Limits[1]", "Limits": "{ 1,Base }", "Base": 5, "RequestDisk": "ToE.When - 1798178000"},
    {"RequestMemory": None, "requestMEMORY": 33, "RequestGpus": "1 + 1", "RequestWallTime": "60 * 60"},
    {"RequestMemory": "Loop", "Loop": "RequestMemory", "MemoryUsage": "Missing + 1", "RequestDisk": '"12"'},
    {"RequestCpus": 'ifThenElse(Owner == "alice",4,8)', "Cmd": 'strcat("/a/",Foo)', "TransferOutput": 5},
    {"Iwd": r'"/a \"b\" c\d = é"', "Cmd": '""', "RemoteUserCpu": 0.25, "RemoteWallClockTime": "1.5E+03"},
    {"RemoteSysCpu": 1234567.891, "ExitBySignal": "TRUE", "ExitSignal": 9, "ExitCode": None, "JobStartDate": -1},
    {"ResidentSetSize": None, "ImageSize": 4096},
    {"ResidentSetSize": "Base * 1024", "Base": 3, "JobStatus": "2 + 2", "CompletionDate": "QDate + 9"},
]
ODD_RECORDS = "".join(history_text(100 + n, **changes) for n, changes in enumerate(ODD))


@SIZES
def test_rows_are_those_of_htcondors_own_evaluation(bed, padding):
    padded(CAPTURED + ODD_RECORDS, padding)
    from_the_file = rows(bed, "history")
    odd = from_the_file[len(ODD) - 1 :: -1]
    assert [row["RequestMemory"] for row in odd] == [42, 77, 5, 33, None, 5, 5, 5, 4, 3]
    # With a site's own command, the tool reads and evaluates the live history itself.
    calls = bed.record_calls("condor_history")
    bed.configure(environment={**bed.cluster.environment, "_CONDOR_HISTORY": str(bed.folder / "history")})
    assert export(bed).lines == from_the_file and len(from_the_file) == padding + 6 + len(ODD)
    assert calls() and "-file" not in calls()[0]


def test_a_year_of_varied_jobs_too(bed):
    write_busy_year("history", 6000, int(time.time()))
    from_the_file = bed.cli("usage", "--file", "history").stdout
    bed.record_calls("condor_history")
    bed.configure(environment={**bed.cluster.environment, "_CONDOR_HISTORY": str(bed.folder / "history")})
    assert bed.cli("usage").stdout == from_the_file and from_the_file.count("\n") == 6001


@SIZES
def test_every_saved_form_gives_the_same_rows(bed, padding):
    padded(CAPTURED + ODD_RECORDS, padding)
    expected, history, long = rows(bed, "history"), Path("history").read_text(), printed(bed, "-long")
    forms = {
        **{flag: printed(bed, flag).encode() for flag in ("-json", "-jsonl")},
        "long": long.encode(),
        "long, after a banner": f"*** Maintenance on 12.05 ***\n\n{long}".encode(),
        "windows": history.replace("\n", "\r\n").encode("utf-8-sig"),
        "powershell": long.replace("\n", "\r\n").encode("utf-16"),
        "no last newline": history.rstrip().encode(),
        "long, with no last newline": long.rstrip().encode(),
        "twice over": (history * 2).encode(),
        "gzip": gzip.compress(history.encode()),
        "json twice, in gzip": gzip.compress(printed(bed, "-json").encode()) * 2,
    }
    for name, content in forms.items():
        Path("saved").write_bytes(content)
        assert rows(bed, "saved") == expected, name
    assert rows(bed, "history", "history", "saved") == expected


def test_a_remote_file(bed, sshd):
    padded(CAPTURED, 400)
    Path("history.gz").write_bytes(gzip.compress(Path("history").read_bytes()))
    bed.configure(ssh_command=" ".join(sshd.ssh))
    for name in ("history", "history.gz"):
        assert export(bed, "--url", sshd.url, "--file", bed.folder / name).lines == rows(bed, "history")


def test_two_schedds_or_two_eras_may_share_an_id(bed):
    others = [{}, {"GlobalJobId": '"other@vm#1.0#1798178886"'}, {"QDate": 1700000000}, {"ProcId": 1}, {}]
    Path("history").write_text("".join(history_text(1, **changes) for changes in others))
    assert len(rows(bed, "history")) == 4


def test_per_job_files_and_a_restarted_job(own_pool, folder):
    (per_job := folder / "per-job").mkdir()
    bed = own_pool(f"PER_JOB_HISTORY_DIR = {per_job}\nPID_SNAPSHOT_INTERVAL = 1\nPROCD_MAX_SNAPSHOT_INTERVAL = 1")
    two_busy_seconds = "until read -ra stat </proc/$$/stat && ((stat[13] + stat[14] > 200)); do :; done"
    script = f"{two_busy_seconds}; sleep 4; [ -e ran ] && exit; touch ran; exit 1"
    restarted = bed.cluster.submit_natively(folder, script, extra="max_retries = 1")
    bed.wait(restarted, bed.submit("exit 3"))
    eventually(lambda: len(list(per_job.iterdir())) == 2 and not bed.cluster.unfinished_from(folder))

    live = sorted(export(bed).lines, key=lambda row: -row["ClusterId"])
    assert rows(bed, per_job) == rows(bed, *sorted(per_job.iterdir(), reverse=True)) == live and len(live) == 2
    raw = bed.cluster.raw(restarted)
    both_runs = raw["CumulativeRemoteUserCpu"] + raw["CumulativeRemoteSysCpu"]
    assert raw["NumJobStarts"] == 2 and both_runs > raw["RemoteUserCpu"] + raw["RemoteSysCpu"]
    assert live[1]["RemoteUserCpu"] + live[1]["RemoteSysCpu"] == bed.info(restarted)["cpu_time"] == both_runs

    Path("joined").write_text("".join(path.read_text() for path in per_job.iterdir()))
    assert "run into the next" in export(bed, "--file", "joined", code=2).error["message"]


def test_core_hours_of_a_real_job_on_two_nodes(bed):
    job = bed.start("sleep 2", resources={"node_count": 2, "cpu_cores_per_process": 2})
    bed.output(job)
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))
    Path("saved").write_text(bed.cluster.run("condor_history", "-long", job.native_id))
    owner, _ = export(bed, "--file", "saved", "--summary").lines
    assert owner["core_hours"] == round(4 * bed.cluster.raw(job.native_id)["RemoteWallClockTime"] / 3600, 4) > 0


@SIZES
def test_a_file_that_is_cut_short_gives_its_whole_records_and_says_so(bed, padding):
    padded(CAPTURED, padding)
    forms = [Path("history").read_text(), printed(bed, "-long"), printed(bed, "-json")]
    for text in forms:
        for cut in (text[:-700], text[:-700].rpartition("\n")[0] + "\n"):
            Path("cut").write_text(cut)
            run = export(bed, "--file", "cut", code=2)
            assert "incomplete" in run.stderr and "cut" in run.stderr and len(run.lines) == padding + 5
    assert "incomplete" in export(bed, "--file", "cut", "--summary", code=2).error["message"]
    record = forms[1].partition("\n\n")[0]
    for content in (
        gzip.compress(forms[0].encode())[:-50],
        record[: record.index("\nTargetType") + 1].encode(),
        b"Arg",
    ):
        Path("cut").write_bytes(content)
        assert "incomplete" in export(bed, "--file", "cut", code=2).error["message"]


@SIZES
def test_a_damaged_record_costs_no_other(bed, padding):
    damaged = [
        CAPTURED[:1500].rpartition("\n")[0] + "\n" + history_text(8),
        history_text(7, RequestDisk="1 +"),
        history_text(7, ClusterId=None),
    ]
    for record in damaged:
        padded(history_text(1) + record + history_text(2), padding)
        run = export(bed, "--file", "history", code=2)
        assert "incomplete" in run.stderr and [row["ClusterId"] for row in run.lines[:2]] == [2, 1]
        assert len(run.lines) == padding + 2


def test_a_record_that_htcondor_cannot_parse_is_warned_of_where_it_cannot_be_mended(bed):
    Path("history").write_text(history_text(1) + history_text(7, RequestDisk="010") + history_text(2))
    assert "at the jobs 7.0" in export(bed, "--file", "history", code=2).stderr
    runs = []
    for flag in ("-long", "-json", "-jsonl"):
        Path("saved").write_text(printed(bed, flag))
        runs.append(export(bed, "--file", "saved"))
    bed.configure(environment={**bed.cluster.environment, "_CONDOR_HISTORY": str(bed.folder / "history")})
    runs.append(export(bed))
    bed.record_calls("condor_history")
    for run in (*runs, export(bed)):
        assert [row["ClusterId"] for row in run.lines] == [2, 1] and "damaged" in run.stderr


def test_what_is_no_history_is_refused_by_name_before_any_row(bed):
    Path("history").write_text(CAPTURED)
    bed.submit(hold=True)
    others = {
        "queue.txt": bed.cluster.run("condor_q", "-long"),
        "slots.json": bed.cluster.run("condor_status", "-json"),
        "table.txt": printed(bed, "-wide"),
        "events.log": (DATA / "htcondor-23.9/events.log").read_text(),
        "oar.json": (DATA / "oar-2.6/exit3.full.json").read_text(),
        "job.sub": "executable = x\nqueue\n",
    }
    for name, text in others.items():
        Path(name).write_text(text)
        assert f"{name} is not an HTCondor history" in export(bed, "--file", "history", name, code=2).error["message"]
    for empty in ("", "[\n]\n"):
        Path("empty").write_text(empty)
        run = export(bed, "--file", "empty")
        assert run.stdout == "" and "empty has no jobs" in run.stderr


def test_since_loses_no_record_that_is_out_of_order(bed, monkeypatch):
    now, blocks_read = int(time.time()), []

    def ended(cluster, days_ago):
        return history_text(cluster, CompletionDate=now - days_ago * 86400, EnteredCurrentStatus=now - days_ago * 86400)

    def old(first, count):
        return "".join(ended(first, 300).replace(f"= {first}", f"= {first + n}") for n in range(count))

    # A newer file joined in front; a job a little out of order; one that stayed in the queue long after its end.
    parts = [ended(1, 0), old(10_000, 900), ended(2, 0), old(20_000, 60), ended(3, 0), ended(30_000, 9), ended(4, 0)]
    Path("history").write_text("".join(parts))
    read = history_files.HistoryFile._read
    monkeypatch.setattr(history_files, "_LARGEST_BLOCK", 100_000)
    monkeypatch.setattr(history_files.HistoryFile, "_read", lambda *given: blocks_read.append(given[1]) or read(*given))
    assert [row.ClusterId for row in bed.executor().usage(since="1d", files=["history"])] == [4, 3, 2, 1]
    assert sum(len(stretch) for stretch in blocks_read if len(stretch) < 120_000) < Path("history").stat().st_size * 0.7


def test_a_terminal_shows_progress(bed):
    write_history("history", range(1, 11))
    terminal, stderr = pty.openpty()
    command = command_line("usage", "--executor", "htcondor", "--file", "history", "--owner", "nobody")
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=stderr, check=True)
    os.close(stderr)
    with open(terminal, "rb", buffering=0) as shown, suppress(OSError):
        text = shown.read(4096)
    assert b"1 jobs read" in text and text.endswith(b"\r\x1b[K")
