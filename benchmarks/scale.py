"""Rows that show whether cost stays in proportion: each is measured at its usual size and at ten times that."""

import json
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

from measuring import HELD, WITH_PEAK, peak_megabytes, quietly, ratio, shown, timed

from support import eventually
from support.cli import command_line
from support.seams.htcondor import CondorSubmitter
from support.seams.oar import OarSubmitter


def _copied_htcondor_jobs(bed, count):
    """One real job, with its history record and its folder copied under other ids. Real submits would take an hour."""
    if not Path("template").exists():
        (record,) = bed.wait(bed.submit())
        eventually(lambda: not bed.cluster.unfinished_from(bed.folder))
        text = bed.cluster.run("condor_history", "-long", record["native_id"], "-match", "1")
        Path("template").write_text(json.dumps([record["native"]["psij_batch"], record["native_id"], text.strip()]))
    folder, native_id, text = json.loads(Path("template").read_text())
    manifest, own_cluster = Path(folder, "manifest.json").read_text(), f"\nClusterId = {native_id.partition('.')[0]}\n"
    with open("history", "w") as history:
        for cluster in range(1_000_001, 1_000_001 + count):
            Path(f"{folder}-{cluster}").mkdir(exist_ok=True)
            Path(f"{folder}-{cluster}/manifest.json").write_text(manifest)
            copy = text.replace(folder, f"{folder}-{cluster}").replace(own_cluster, f"\nClusterId = {cluster}\n")
            history.write(f'{copy}\n*** Offset = 0 ClusterId = {cluster} ProcId = 0 Owner = "x" CompletionDate = 1\n')
    bed.configure(environment={**bed.cluster.environment, "_CONDOR_HISTORY": str(bed.folder / "history")})
    return [f"{cluster}.0" for cluster in range(1_000_001, 1_000_001 + count)]


def _deleted_oar_jobs(bed, bare, count):
    """Each member of an array is a job of its own to OAR."""
    ids = bed.cli("submit", "--array", f"1-{count}", stdin=bed.spec(hold=True)).column("native_id")
    bare.empty(bed.folder)
    return ids


def ended_jobs(bed, bare, _):
    def look_up(ids, known):
        Path("ids").write_text("\n".join(ids))
        command = command_line("get_info", "--executor", bed.name, "--ids-from", "ids")
        started = time.perf_counter()
        done = subprocess.run([sys.executable, "-c", WITH_PEAK, "get_info", *command[2:]], capture_output=True)
        seconds = time.perf_counter() - started
        assert done.stdout.count(b'{"native_id"') == known, done.stderr
        return seconds, peak_megabytes(done.stderr)

    oar_ids = _deleted_oar_jobs(bed, bare, 20_000) if bed.name == "oar" else []
    seconds = {}
    for count in (2000, 20_000):
        ids = oar_ids[:count] or _copied_htcondor_jobs(bed, count)
        seconds[count] = statistics.median(look_up(ids, count)[0] for _ in range(1 if oar_ids else 3))
    yield ratio("`get_info.py` on 20,000 ended jobs, against 2,000", seconds[20_000], seconds[2000], 12)
    unknown = [str(number) for number in range(90_000_000, 90_180_000)]
    ids = [*oar_ids, *unknown] if oar_ids else _copied_htcondor_jobs(bed, 200_000)
    known = len(oar_ids) or 200_000
    spent, peak = look_up(ids, known)
    yield f"the same on 200,000 ids, {known:,} of them known | {shown(spent)}, {peak:.0f} MB | | | 300 MB"
    Path("history").unlink(missing_ok=True)


def tokens(bed, bare, _):
    def submit(count, token):
        jobs = [bed.job("true", custom=HELD) for _ in range(count)]
        seconds = timed(bed.executor().submit_many, jobs, token)
        bare.empty(bed.folder)
        return seconds

    with patch.object(CondorSubmitter, "batch_limit", 1), patch.object(OarSubmitter, "batch_limit", 1):
        for count, rounds in ((1, 5), (50, 1), (500, 1)):
            pairs = [(submit(count, f"{count}/{n}"), submit(count, None)) for n in range(rounds)]
            yield ratio(f"{count} batches with a token, against none", *map(statistics.median, zip(*pairs)), 2)

    call = command_line("submit", "--executor", bed.name)
    pairs = [[timed(quietly, [*call, *token, "--", "true"]) for token in (["--token", f"{n}"], [])] for n in range(9)]
    yield ratio("`submit.py` with a token, against none", *map(statistics.median, zip(*pairs)), 2)


def large_arrays(bed, bare, _):
    def one_gigabyte():
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))

    # OAR's server is slow to delete jobs, so it gets smaller arrays.
    most = 100_000 if bed.name == "htcondor" else 10_000
    cases = [
        (
            "a 100 kB script and argument",
            {"script": "#" * 100_000, "arguments": ["x" * 100_000]},
            (most // 100, most // 10),
        ),
        ("an 8 MiB script", {"script": "#" * 2**23}, (1500, 100_000)),
        ("1.3 kB of names that need escaping", {"script": "true", "name": " " * 1300}, (most,)),
    ]
    for what, fields, counts in cases:
        for count in counts:
            spec = json.dumps({**bed.spec(hold=True), **fields}).encode()
            options = ["--executor", bed.name, "--array", f"1-{count}", "--token", f"{what}/{count}"]
            started = time.perf_counter()
            command = [sys.executable, "-c", WITH_PEAK, "submit", *options]
            done = subprocess.run(command, input=spec, capture_output=True, preexec_fn=one_gigabyte)
            seconds, answer = time.perf_counter() - started, json.loads(done.stdout)
            result = f"{len(answer):,} went in" if isinstance(answer, list) else answer["error"]["message"][:70]
            cost = f"{shown(seconds)}, {peak_megabytes(done.stderr):.0f} MB"
            yield f"{what}, array of {count:,} | {cost} | {result} | | 1 GB"
            bare.empty(bed.folder)


ALL = {row.__name__: row for row in (ended_jobs, tokens, large_arrays)}
