"""What a row of a pack costs, and how much sooner short rows get through in packs."""

import os
import statistics
import subprocess
import time
from pathlib import Path
from unittest.mock import patch

from measuring import quietly, timed
from waiting import SETTLING_SECONDS, default_intervals

from support.cli import command_line

ROWS, ROUNDS = 500, 3
CLOCK = ("date", "+%s%N")


def _per_row(first, last):
    """In milliseconds, from the two files in which those rows printed the time."""
    return (int(Path(last).read_text()) - int(Path(first).read_text())) / (ROWS - 1) / 1e6


def row_of_a_pack(bed, *_):
    Path("project/lib").mkdir(parents=True)
    for number in range(10):
        Path(f"project/lib/{number}.py").write_bytes(bytes(10_000))

    def in_a_loop():
        subprocess.run(
            ["bash", "-c", f"for n in {{1..{ROWS}}}; do {' '.join(CLOCK)} >$n.out 2>$n.err; done"], check=True
        )
        return _per_row("1.out", f"{ROWS}.out")

    def in_a_pack(flags):
        sweep = ("--array", f"1-{ROWS}", "--pack", ROWS, "-t", "1m", *flags)
        (pack,) = bed.cli("submit", *sweep, "--", *CLOCK).column("native_id")
        first, *_, last = bed.cli("wait", pack).column("stdout_path")
        return _per_row(first, last)

    ways = {"": (), ", with 10 sent files": ("--send", "project")}
    if bed.name == "htcondor":
        ways[", with 10 sent files and file transfer"] = ("--send", "project", "--set", "file_transfer=yes")
    for words, flags in ways.items():
        ours, loop = map(statistics.median, zip(*((in_a_pack(flags), in_a_loop()) for _ in range(ROUNDS))))
        verdict = " MISSED" * (ours - loop > 10)
        work = f"a row of a pack{words}, against a shell loop"
        yield f"{work} | {ours:.1f} ms | {loop:.1f} ms | +{ours - loop:.1f} ms | +10 ms{verdict}"


def _rates(bed, bare, pace):
    sweep = ("--array", "1-10000", "--pack", "500", "-t", "10s", "--wait", "--", "/bin/true")
    ours = 10_000 / timed(quietly, command_line("submit", "--executor", bed.name, *sweep))
    time.sleep(SETTLING_SECONDS)
    theirs = 200 / timed(bare.run_trivial, bed.folder, 200)
    verdict = " MISSED" * (ours < 20 * theirs)
    work = f"rows a second at {pace} intervals: 10,000 in 20 packs, against 200 bare jobs"
    return f"{work} | {ours:.0f} | {theirs:.1f} | {ours / theirs:.0f} | at least 20{verdict}"


def short_rows(bed, bare, _):
    yield _rates(bed, bare, "the test bed's")
    with default_intervals(bed) as bed, patch.dict(os.environ, bed.cluster.settings().get("environment", {})):
        time.sleep(SETTLING_SECONDS)
        yield _rates(bed, bare, "the default")


ALL = {row.__name__: row for row in (row_of_a_pack, short_rows)}
