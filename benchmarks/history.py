"""The usage export, against condor_history on the same file."""

import os
import statistics
import subprocess
import sys
import time

from measuring import WITH_PEAK, peak_megabytes, quietly, ratio, shown, timed

from support.cli import command_line
from support.history import write_busy_year, write_history
from support.seams.htcondor import NUMBERS, TEXTS

RECORDS = 200_000
ROUNDS = 5


def usage(bed, bare, _):
    if bed.name != "htcondor":
        return
    export = command_line("usage", "--executor", bed.name, "--file", "history")
    baseline = ["condor_history", "-file", "history", "-af", *TEXTS, *NUMBERS]

    def medians(*commands):
        rounds = [[timed(quietly, command) for command in commands] for _ in range(ROUNDS)]
        print(f"seconds in each round: {rounds}", file=sys.stderr)
        return map(statistics.median, zip(*rounds))

    def peak(*flags):
        command = [sys.executable, "-c", WITH_PEAK, "usage", *export[2:], *flags]
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
        return f"{peak_megabytes(done.stderr):.0f} MB"

    write_history("history", range(1, RECORDS + 1))
    yield ratio("`usage.py`, copies of one job, against `condor_history -af`", *medians(export, baseline), 0.5)
    write_busy_year("history", RECORDS, int(time.time()))
    whole, bare_seconds, last_day = medians(export, baseline, [*export, "--since", "1d"])
    yield ratio("`usage.py`, a year of varied jobs, against `condor_history -af`", whole, bare_seconds, 0.5)
    yield ratio("`--since` for its last day, against the whole export", last_day, whole, 0.1)
    [seconds] = medians(["env", f"_CONDOR_HISTORY={bed.folder}/history", "condor_history", str(2 * RECORDS)])
    yield f"`condor_history ID` for an id that is not among them | {shown(seconds)} | | |"
    write_busy_year("history", 10 * RECORDS, int(time.time()))
    yield f"peak memory on {10 * RECORDS:,} records | {peak()}; with `--publish` {peak('--publish')} | | | 100 MB"
    os.remove("history")


ALL = {usage.__name__: usage}
