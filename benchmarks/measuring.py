"""How a row is timed and shown."""

import random
import statistics
import subprocess
import time

HELD = {"hold": True}
WITH_PEAK = "import sys, psij_ext.cli.main as m; m.main(); print(open('/proc/self/status').read(), file=sys.stderr)"
#: The seconds after which a comparison starts no further round. The quick mode lowers it.
patience = float("inf")


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def quietly(command):
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)


def shown(seconds):
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2f} s"


def compare(work, ours, baseline, rounds, limit, warm_up=True):
    """Both functions return the seconds that they took."""
    if warm_up:
        ours(), baseline()
    pairs, deadline = [], time.monotonic() + patience
    while len(pairs) < rounds and (len(pairs) < 2 or time.monotonic() < deadline):
        pairs.append((ours(), baseline()))
    return ratio(work, *medians(pairs), limit, spread(pairs) if rounds > 1 else "")


def medians(pairs):
    return [statistics.median(column) for column in zip(*pairs)]


def spread(pairs):
    """Where the ratio would fall in 9 of 10 repeats, going by samples drawn from these rounds."""
    samples = (medians(random.choices(pairs, k=len(pairs))) for _ in range(2000))
    low, *_, high = statistics.quantiles([mine / bare for mine, bare in samples], n=20)
    return f" ({low:.2f} to {high:.2f}, {len(pairs)} rounds)"


def ratio(work, mine, bare, limit, remark=""):
    verdict = "" if mine / bare <= limit else " MISSED"
    return f"{work} | {shown(mine)} | {shown(bare)} | {mine / bare:.2f}{remark} | {limit}{verdict}"


def peak_megabytes(stderr):
    """Of a run of WITH_PEAK."""
    return int(stderr.partition(b"VmHWM:")[2].split()[0]) * 1024 / 1e6
