"""How a row is timed and shown."""

import statistics
import subprocess
import time

HELD = {"hold": True}
WITH_PEAK = "import sys, psij_ext.cli.main as m; m.main(); print(open('/proc/self/status').read(), file=sys.stderr)"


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
    pairs = [(ours(), baseline()) for _ in range(rounds + warm_up)][warm_up:]
    return ratio(work, *(statistics.median(column) for column in zip(*pairs)), limit)


def ratio(work, mine, bare, limit):
    verdict = "" if mine / bare <= limit else " MISSED"
    return f"{work} | {shown(mine)} | {shown(bare)} | {mine / bare:.2f} | {limit}{verdict}"


def peak_megabytes(stderr):
    """Of a run of WITH_PEAK."""
    return int(stderr.partition(b"VmHWM:")[2].split()[0]) * 1024 / 1e6
