"""Sums and the data set to publish, from history files. Each expected figure is worked out beside its input."""

import csv
import io
import re
from collections import defaultdict
from pathlib import Path

import pytest

from support.history import history_text

HOUR = 3600
#: Noon UTC on 31 January and on 1 February 2026.
JANUARY, FEBRUARY = 1769860800, 1769947200


@pytest.fixture(autouse=True)
def salt(folder, monkeypatch):
    monkeypatch.setenv("ANON_SALT", "pepper")
    monkeypatch.setenv("TZ", "UTC")


def job(cluster, owner, group=None, *, hours=1, ended=JANUARY, **changes):
    times = {"QDate": ended - hours * HOUR - 75, "JobStartDate": ended - hours * HOUR, "CompletionDate": ended}
    changes = {"AcctGroup": group and f'"{group}"', "RemoteWallClockTime": hours * float(HOUR), **times, **changes}
    return history_text(cluster, owner, **changes)


def export(bed, jobs, *options, **more):
    Path("history").write_text("".join(jobs))
    return bed.cli("usage", "--file", "history", "--format", "jsonl", *options, **more)


def test_ten_busy_hours_over_two_runs(bed):
    last_run = {"RemoteUserCpu": 3000.0, "RemoteSysCpu": 600.0}
    both_runs = {"CumulativeRemoteUserCpu": 30000.0, "CumulativeRemoteSysCpu": 6000.0}
    jobs = [job(1, "alice", hours=10, **last_run, **both_runs)]
    owner, _ = export(bed, jobs, "--summary").lines
    assert (owner["cpu_used_hours"], owner["cpu_requested_hours"]) == (10, 10)
    assert " 36000.0 600.0 3000.0 " in bed.cli("usage", "--file", "history", "--format", "legacy").stdout


def test_four_nodes_of_two_cores_for_an_hour(bed):
    jobs = [job(1, "alice", JobUniverse=11, MaxHosts=4, RequestCpus=2, RemoteUserCpu=4.0 * HOUR)]
    for flags in ((), ("--publish",)):
        owner, _ = export(bed, jobs, "--summary", *flags).lines
        assert (owner["core_hours"], owner["cpu_used_hours"], owner["cpu_requested_hours"]) == (8, 4, 8)


def test_a_group_that_only_accountinggroup_names(bed):
    jobs = [job(1, "alice", "group_cms"), job(2, "alice", AccountingGroup='"group_cms.alice"')]
    second, first = export(bed, jobs).lines
    assert first["AcctGroup"] == second["AcctGroup"] is not None
    legacy = bed.cli("usage", "--file", "history", "--format", "legacy").stdout.splitlines()
    assert [line.split()[1] for line in legacy[1:]] == ["None", "'a642f1'"]


def test_the_default_export_names_nobody(bed):
    paths = {"Cmd": '"/home/colleague/bin/fit"', "Iwd": '"/data/thesis"', "TransferOutput": '"patient-12.csv"'}
    run = export(bed, [job(1, "alice", "g"), job(2, "alice", AccountingGroup='"g.jane.doe"', **paths)])
    assert not re.search("alice|colleague|fit|thesis|patient", run.stdout)
    assert run.lines[0]["AcctGroup"] == run.lines[1]["AcctGroup"]


def test_by(bed):
    jobs = [
        job(1, "a", "g", hours=2),
        job(2, "b", "g", hours=3),
        job(3, "a", "g", hours=5, ended=FEBRUARY),
        job(4, "a"),
    ]
    months = export(bed, jobs, "--summary", "--by", "month").lines
    assert [(row["by"], row["name"], row["core_hours"]) for row in months] == [
        ("month", "2026-01", 2 + 3 + 1),
        ("month", "2026-02", 5),
    ]
    crossed = export(bed, jobs, "--summary", "--by", "Month, group").lines
    group = crossed[0]["group"]
    assert [(row["group"], row["month"], row["jobs"], row["core_hours"]) for row in crossed] == [
        (group, "2026-01", 2, 5),
        (None, "2026-01", 1, 1),
        (group, "2026-02", 1, 5),
    ]
    assert [row["core_hours"] for row in export(bed, jobs, "--summary", "--by", "owner,group,month").lines] == [
        3,
        2,
        1,
        5,
    ]
    assert "did you mean 'month'" in export(bed, jobs, "--summary", "--by", "mnth", code=2).error["message"]
    assert "--summary" in export(bed, jobs, "--by", "month", code=2).error["message"]


SITE = [
    *(job(700_000 + n, f"user{n % 4}.name", "physics", hours=n + 1, ended=JANUARY + n) for n in range(40)),
    job(700_100, "hermit", "cave", hours=100),
    job(700_101, "duo1", "pair", hours=101, ended=FEBRUARY),
    job(700_102, "duo2", "pair", hours=102, ended=FEBRUARY),
]


def test_published_rows(bed):
    rows = export(bed, SITE, "--publish").lines
    assert sum(row["RemoteWallClockTime"] for row in rows) == (40 * 41 / 2 + 303) * HOUR and len(rows) == 43
    for row in rows:
        assert [row[key] for key in ("ClusterId", "ProcId", "Cmd", "TransferOutput", "Iwd")] == [None] * 5
        assert [row[key] % 86400 for key in ("QDate", "JobStartDate", "CompletionDate")] == [0] * 3
        assert (row["WaitTime"], row["RequestMemory"], row["ExitCode"]) == (75, 5, 3) and "." not in row["Owner"]
    assert [row["CompletionDate"] + 12 * HOUR for row in rows] == [FEBRUARY] * 2 + [JANUARY] * 41
    hours = [row["RemoteWallClockTime"] / HOUR for row in rows if row["AcctGroup"] != "pooled"]
    assert sorted(hours) == list(range(1, 41)) and hours not in (sorted(hours), sorted(hours)[::-1])
    table = list(csv.DictReader(io.StringIO(bed.cli("usage", "--file", "history", "--publish").stdout)))
    assert list(table[0])[-2:] == ["RequestGpus", "WaitTime"] and len(table) == 43


def test_published_pseudonyms_match_no_others_unless_asked(bed):
    def names(*flags):
        return {row[key] for row in export(bed, SITE, *flags).lines for key in ("Owner", "AcctGroup")} - {"pooled"}

    usual, first, second = names(), names("--publish"), names("--publish")
    assert len(first) == 8 and not (first & second or first & usual)
    assert names("--publish", "--same-pseudonyms") < usual
    assert "legacy" in bed.cli("usage", "--publish", "--format", "legacy", code=2).error["message"]


def test_no_published_group_stands_for_one_person(bed):
    jobs = [*SITE[:41], *(job(n, f"loose{n}") for n in range(1, 4))]
    people = defaultdict(set)
    for row in export(bed, jobs, "--publish").lines:
        people[row["AcctGroup"] == "pooled"].add(row["Owner"])
    assert {is_pool: len(owners) for is_pool, owners in people.items()} == {True: 1 + 3, False: 4}
    assert "fewer than 3 people" in export(bed, jobs, "--publish", "--owner", "hermit").stderr
