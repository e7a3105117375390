"""The usage export of live jobs."""

import csv
import getpass
import io
from datetime import datetime, timedelta, timezone
from pathlib import Path

from support import eventually

COLUMNS = (
    "Owner AcctGroup JobUniverse ClusterId ProcId QDate JobStartDate CompletionDate RequestCpus RequestMemory "
    "MemoryUsage RequestDisk DiskUsage_RAW ExitCode ExitBySignal ExitSignal RequestWalltime RemoteWallClockTime "
    "RemoteSysCpu RemoteUserCpu Cmd TransferOutput Iwd State RequestGpus"
)


def test_rows_of_live_jobs(bed, monkeypatch):
    me, start = getpass.getuser(), datetime.now(timezone.utc) - timedelta(seconds=1)
    (where := bed.folder / f"{me.upper()} dir").mkdir()
    resources = {"cpu_cores_per_process": 2, "memory": 2**29}
    scripts = ("true", "exit 3", "kill -9 $$", bed.barrier()[0])
    jobs = [bed.start(s, directory=where, resources=resources, attributes={"account": f"g.{me}"}) for s in scripts]
    bed.reached()
    jobs[3].cancel()
    bed.ends(*jobs)
    assert "a random salt was made" in bed.cli("usage", "--since", start.isoformat()).stderr
    assert Path(".config/psij-ext/salt").stat().st_mode & 0o777 == 0o600

    def ours(**selection):
        found = bed.executor().usage(**{"since": start, "paths": "owner", **selection})
        return sorted((row for row in found if str(bed.folder) in (row.Iwd or "")), key=lambda row: row.ClusterId)

    rows = eventually(lambda: len(found := ours(owner=me)) == 4 and found)
    assert [(row.State, row.ExitCode, row.ExitBySignal, row.ExitSignal) for row in rows] == [
        ("COMPLETED", 0, False, None),
        ("FAILED", 3, False, None),
        ("FAILED", None, True, 9),
        ("CANCELED", None, None, None),
    ]
    first = rows[0]
    assert (first.Cmd, first.Iwd) == ("/bin/bash", f"{bed.folder}/{first.Owner} dir")
    assert (first.RequestCpus, first.RequestMemory, first.RequestWalltime) == (2, 512, 600)
    assert first.AcctGroup.split(".")[1] == first.Owner
    assert start.timestamp() <= first.QDate <= first.JobStartDate <= first.CompletionDate
    assert (
        ours(owner="nobody") == ours(since=start - timedelta(seconds=9), until=start) == ours(since="2037-01-01") == []
    )

    run = bed.cli("usage", "--since", start.isoformat())
    table = list(csv.reader(io.StringIO(run.stdout)))
    said = [line for line in run.stderr.splitlines() if "OAR 3 prints no record" not in line]  # of other tests' jobs
    assert (" ".join(table[0]), said) == (COLUMNS, [])
    assert first.Owner in {row[0] for row in table} and me not in run.stdout.lower()
    monkeypatch.setenv("ANON_SALT", "another")
    assert ours()[0].Owner != first.Owner


def test_another_tools_job_shows_no_arguments_and_its_group(bed):
    options = {"htcondor": '+AccountingGroup = "physics.some.one"', "oar": "--project physics.some"}[bed.name]
    (record,) = bed.wait(bed.cluster.submit_natively(bed.folder, "true", extra=options))
    group = {"htcondor": "physics", "oar": "physics.some"}[bed.name]
    assert record["account"] in (group, "usual")  # a strict site names the group itself

    def rows():
        return [
            row for row in bed.executor().usage(since=bed.began, paths="owner") if str(bed.folder) in (row.Iwd or "")
        ]

    (row,) = eventually(rows)
    assert row.Cmd in ("bash", "/bin/bash") and row.AcctGroup.count(".") == record["account"].count(".")
