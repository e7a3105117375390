"""The usage export and look-ups, with the real condor_history on history files."""

import getpass
import io
import os
import time
from pathlib import Path

import pandas
import pytest
from psij import Job

from support import DATA, eventually
from support.history import history_text, write_history

CAPTURED = DATA / "htcondor-23.9/history"


@pytest.fixture(autouse=True)
def salt(folder, monkeypatch):
    monkeypatch.setenv("ANON_SALT", "pepper")


def rows(bed, *options):
    return bed.cli("usage", "--format", "jsonl", *options).lines


def test_captured_jobs(bed):
    found = {(row["ClusterId"], row["ProcId"]): row for row in rows(bed, "--file", CAPTURED, "--paths", "owner")}
    assert {job: (row["State"], row["ExitCode"], row["ExitSignal"]) for job, row in found.items()} == {
        (1, 0): ("FAILED", 3, None),
        (2, 0): ("FAILED", None, None),
        (3, 0): ("COMPLETED", 0, None),
        (4, 0): ("FAILED", None, None),
        (5, 0): ("CANCELED", None, None),
        (5, 1): ("CANCELED", None, None),
    }
    removed = found[5, 0]
    # RequestMemory and MemoryUsage are expressions over a ResidentSetSize of 1500 KiB.
    assert [removed[key] for key in ("RequestMemory", "MemoryUsage", "RequestDisk", "DiskUsage_RAW")] == [
        2,
        2,
        1250,
        1236,
    ]
    assert [removed[key] for key in ("CompletionDate", "AcctGroup", "RequestWalltime", "RequestGpus")] == [None] * 4
    assert (removed["Iwd"], found[2, 0]["RequestWalltime"]) == (f"/home/{removed['Owner']}/x", 2)


def test_awkward_text_keeps_its_columns(bed):
    text = history_text(
        1, Cmd='"=cmd|\'a\' ,b\t\\"c\\""', Iwd='"/home/ALICE/my Alice\udce9\\"', AcctGroup='"cms.alice"'
    )
    Path("history").write_bytes(os.fsencode(text))
    exported = bed.cli("usage", "--file", "history", "--paths", "owner").stdout
    (row,) = pandas.read_csv(io.StringIO(exported)).to_dict("records")
    owner = row["Owner"]
    assert (row["Cmd"], row["Iwd"]) == ("'=cmd|'a' ,b\t\"c\"", f"/home/{owner}/my {owner}?\\")
    assert (row["AcctGroup"].split(".")[1], row["ExitCode"], row["State"]) == (owner, 3, "FAILED")
    assert pandas.isna(row["ExitSignal"])
    (hashed,), (dropped,) = (rows(bed, "--file", "history", "--paths", mode) for mode in ("hash", "drop"))
    assert [len(piece) for piece in hashed["Iwd"].split("/")] == [0, 17, 17, 17]
    assert (dropped["Cmd"], dropped["Iwd"], dropped["Owner"]) == (None, None, owner)


def test_a_users_odd_attributes_spoil_no_other_column(bed):
    odd = {"RequestWalltime": '"1\t2 3"', "RequestDisk": '"nan"', "RequestGPUs": "{1, 2}", "MemoryUsage": '1 / "a"'}
    long_path = "/x" * 2000
    Path("history").write_text(history_text(1, **odd, Cmd='"undefined"', TransferOutput='""', Iwd=f'"{long_path}"'))
    bed.replace_tool("condor_history", 'echo "Maintenance on 12.05"; real "$@"')
    (row,) = rows(bed, "--file", "history", "--paths", "owner")
    assert [row[key] for key in ("RequestWalltime", "RequestDisk", "RequestGpus", "MemoryUsage")] == [None] * 4
    assert [row[key] for key in ("Cmd", "TransferOutput", "Iwd", "AcctGroup")] == ["undefined", "", long_path, None]
    assert (row["JobUniverse"], row["ExitCode"], row["State"], len(row["Owner"])) == (5, 3, "FAILED", 17)


def test_legacy(bed, monkeypatch):
    kept = history_text(1, JobStatus=3, ExitCode=0, AcctGroup='"group_cms.alice"', Iwd='"/alice/Alice b"')
    fixed = {"RemoteWallClockTime": 12.0, "MemoryUsage": 5, "AllowedJobDuration": 60}
    signalled = history_text(2, ExitCode=None, ExitBySignal="true", ExitSignal=9, **fixed)
    Path("history").write_text(kept + signalled + history_text(3, JobStatus=3, ExitCode=None))
    header, second, first = bed.cli("usage", "--file", "history", "--format", "legacy").stdout.splitlines()
    assert len(header.split(" ")) == 23 and header.startswith("Owner AcctGroup ") and header.endswith(" Iwd")
    assert first.startswith("'63e3ac' 'a642f1.63e3ac' 5 1 0 ") and first.endswith(" None '/63e3ac/Alice b'")
    assert " 0 False None None " in first
    assert second == (
        "'63e3ac' None 5 2 0 1798178886 1798178888 1798178888 1 5 5 1250 1236 None True 9 None 12.0 0.0 0.0 "
        "'/bin/bash' None '/home/63e3ac/x'"
    )
    monkeypatch.delenv("ANON_SALT")
    assert "ANON_SALT" in bed.cli("usage", "--format", "legacy", code=2).error["message"]


def test_summary_and_plot(bed):
    hour = {"RemoteWallClockTime": 3600.0, "RequestCpus": 4, "RemoteUserCpu": 1800.0, "RequestMemory": 1000}
    jobs = [
        history_text(1, **hour, MemoryUsage=250, ExitCode=0, AllowedJobDuration=7200, AcctGroup='"g"'),
        history_text(2, **hour, MemoryUsage=None, AcctGroup='"g"'),
        history_text(3, "bob", **hour, MemoryUsage=100, AcctGroup='"g"'),
    ]
    Path("history").write_text("".join(jobs))
    alice, bob, group = rows(bed, "--file", "history", "--summary", "--plot", "plot.png")
    assert list(alice.values())[2:] == [2, 1, 8, 250, 1000, 1, 8, 1, 2]
    assert (bob["time_used_hours"], group["by"], group["jobs"], group["core_hours"]) == (None, "group", 3, 12)
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


def test_bad_files_and_broken_exports(bed):
    Path("history.gz").write_bytes(b"\x1f\x8b\x08\0")
    for file in ("history.gz", "missing"):
        assert file in bed.cli("usage", "--file", file, code=2).error["message"]
    write_history("history", range(1, 3001))
    with bed.spawn("usage", "--file", "history") as export:
        export.stdout.readline()
        export.stdout.close()
        assert (export.stderr.read(), export.wait()) == ("", 0)
    for ending in ("| head -n 1; exit 1", "| head -n 1", "| head -c 100"):
        bed.replace_tool("condor_history", f'real "$@" {ending}')
        assert "incomplete" in bed.cli("usage", "--file", "history", code=None).error["message"]
    bed.configure(environment={**bed.cluster.environment, "_CONDOR_HISTORY": str(bed.folder / "history")})
    for ending in ("| head -n 50; exit 1", "| head -c 5001"):
        bed.replace_tool("condor_history", f'real "$@" {ending}')
        run = bed.cli("usage", code=None)
        assert run.code and "incomplete" in run.stderr and "error" not in run.stdout


def test_rotated_files_and_a_capped_schedd(own_pool):
    bed = own_pool("HISTORY_HELPER_MAX_HISTORY = 10000\nMAX_HISTORY_LOG = 1000000000")
    write_history(bed.cluster.folder / "spool/history.20260101T000000", range(1, 7001))
    write_history(bed.cluster.folder / "spool/history", range(7001, 12346))
    local = rows(bed)
    assert [row["ClusterId"] for row in local] == list(range(12345, 0, -1))
    bed.configure(schedd=bed.cli("queues").column("name")[0])
    run = bed.cli("usage", "--format", "jsonl", code=1)
    assert run.lines == local[:10_000]
    assert "incomplete" in run.stderr and "10000" in run.stderr
    with open(bed.cluster.folder / "spool/history", "a") as history:
        history.write(history_text(20_000, CompletionDate=1_900_000_000, EnteredCurrentStatus=1_900_000_000))
        history.write(history_text(20_001)[:500])  # as in the middle of a write
    for schedd in (bed.cli("queues").column("name")[0], ""):
        bed.configure(schedd=schedd)
        assert [row["ClusterId"] for row in rows(bed, "--since", "2030-01-01")] == [20_000]


@pytest.mark.parametrize("size", [20_000, pytest.param(300_000, marks=[pytest.mark.full, pytest.mark.alone])])
def test_look_ups_in_a_long_history(own_pool, size):
    bed = own_pool("MAX_HISTORY_LOG = 2000000000")
    write_history(bed.cluster.folder / "spool/history", range(1000, 1000 + size))
    scan = ["condor_history", "-constraint", "false"]
    started = time.monotonic()
    bed.cluster.run(*scan)
    whole_scan = time.monotonic() - started

    started = time.monotonic()
    assert bed.cli("get_info", "--id", f"{999 + size}.0").column("exit_code") == [3]
    assert bed.cli("get_info", "--id", bed.cluster.unknown_id).json == []
    assert time.monotonic() - started < whole_scan / 2 + 3
    bed.executor().attach(lost := Job(), bed.cluster.unknown_id)
    assert bed.ends(bed.start("true"), lost) == [("COMPLETED", 0), ("FAILED", None)]


@pytest.mark.parametrize("of_others", [5, 2500])
def test_ls_reads_back_one_day_and_past_a_job_that_left_the_queue_late(bed, of_others):
    now, me = int(time.time()), getpass.getuser()

    def record(cluster, owner, age, **changes):
        return history_text(cluster, owner, EnteredCurrentStatus=now - age, CompletionDate=now - age, **changes)

    records = [
        record(900_001, me, 60),  # out of order by far: it is listed only if the search does not stop
        record(900_002, me, 3 * 86400),
        record(900_003, me, 600),
        record(900_004, me, 5 * 86400, LeaveJobInQueue="JobStatus == 4 && StageOutFinish =?= undefined"),
        record(900_005, "other", 60) * of_others,
        record(900_006, me, 30),
    ]
    (bed.folder / "history").write_text("".join(records))
    bed.configure(environment={**bed.cluster.environment, "_CONDOR_HISTORY": str(bed.folder / "history")})
    ended = bed.cli("ls", "--format", "ids").stdout.split()
    assert [native_id for native_id in ended if native_id.startswith("9000")] == ["900003.0", "900006.0"]


def pool_with_history(own_pool, folder, records, config=""):
    """The records are the user's own, the oldest first. The pool's schedd is asked by name."""
    (folder / "pool/spool").mkdir(parents=True)
    texts = (history_text(100 + n, getpass.getuser(), **changes) for n, changes in enumerate(records))
    (folder / "pool/spool/history").write_text("".join(texts))
    bed = own_pool(config)
    bed.configure(schedd=eventually(lambda: bed.cluster.run("condor_status", "-schedd", "-af", "Name").strip()))
    return bed


def ended_ago(seconds, **changes):
    return {**dict.fromkeys(("QDate", "CompletionDate", "EnteredCurrentStatus"), int(time.time()) - seconds), **changes}


def test_a_job_that_was_fetched_late_does_not_end_a_listing(own_pool, folder):
    late = ended_ago(13 * 86400, LeaveJobInQueue="JobStatus == 4 && StageOutFinish =?= undefined")
    bed = pool_with_history(own_pool, folder, [*[ended_ago(600)] * 41, late, ended_ago(60)])
    listing = bed.cli("ls", "--format", "json")
    assert len(listing.json) == 42 and "cut short" not in listing.stderr


@pytest.mark.parametrize("options", [(), ("--limit", "30")])
def test_a_listing_says_that_the_schedd_cut_it_short(own_pool, folder, options):
    bed = pool_with_history(own_pool, folder, [ended_ago(600)] * 42, "HISTORY_HELPER_MAX_HISTORY = 10")
    listing = bed.cli("ls", "--format", "json", *options)
    assert len(listing.json) == 10 and listing.stderr.count("reads only its last 10 records") == 1


@pytest.mark.parametrize("config", ["HISTORY_HELPER_MAX_CONCURRENCY = 0", "HISTORY ="])
def test_the_event_log_answers_where_the_schedd_gives_no_history(own_pool, folder, config):
    bed = pool_with_history(own_pool, folder, [], config)
    bed.replace_tool("condor_history", '[[ $1 != -name ]] || real "$@"')  # as on another machine
    native_id = bed.submit("exit 3")
    eventually(lambda: not bed.cluster.run("condor_q", "-af", "ProcId"))
    assert bed.info(native_id)["exit_code"] == 3
    listing = bed.cli("ls", "--format", "json")
    assert listing.column("native_id") == [native_id] and "to no other machine" in listing.stderr
