"""Rows for a portal or a laptop: files and results over ssh, and the first page of a long history."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from measuring import WITH_PEAK, compare, peak_megabytes, quietly, ratio, timed

from support.cli import command_line
from support.history import history_text


def _both_ways(bed, sshd, name, what, bare_send, bare_fetch, limit):
    """Both baselines are shell text, in which $ssh logs in."""
    remotely = ("--executor", bed.name, "--url", sshd.url)

    def afresh(seconds):
        for folder in ("there", "back"):
            shutil.rmtree(folder, ignore_errors=True)
            os.mkdir(folder)
        os.sync()
        return seconds

    def ours(words):
        return afresh(timed(quietly, command_line(*words)))

    def shell(text):
        return afresh(timed(quietly, ["env", f"ssh={' '.join(sshd.ssh)} login", "bash", "-c", text]))

    send = ("submit", *remotely, "--hold", "--chdir", bed.folder / "there", "--send", name, "--", "true")
    fetch = ("fetch", *remotely, "--id", bed.submit(hold=True), name, "--to", "back")
    afresh(0)
    for words, bare in ((send, bare_send), (fetch, bare_fetch)):
        work = f"`{'submit --send' if words is send else 'fetch'}`, {what}"
        yield compare(work, partial(ours, words), partial(shell, bare), 5, limit)
        done = subprocess.run([sys.executable, "-c", WITH_PEAK, *map(str, words)], capture_output=True, check=True)
        yield f"{work}: peak memory | {afresh(peak_megabytes(done.stderr)):.0f} MB | | | "


def files(bed, _, sshd):
    with open("large", "wb") as file:
        file.writelines(os.urandom(10**6) for _ in range(1000))
    bare = (f"$ssh 'cat >{bed.folder}/there/large' <large", f"$ssh cat {bed.folder}/large >back/large")
    yield from _both_ways(bed, sshd, "large", "1 GB over ssh, against `ssh cat`", *bare, 1.5)
    os.remove("large")
    os.mkdir("small")
    for number in range(1000):
        Path(f"small/{number}").write_bytes(os.urandom(1000))
    bare = (f"tar -c small | $ssh tar -xC {bed.folder}/there", f"$ssh tar -cC {bed.folder} small | tar -xC back")
    yield from _both_ways(bed, sshd, "small", "1,000 files over ssh, against `ssh tar`", *bare, float("inf"))


def results(bed, bare, sshd):
    """The rows are given their results while they are held, and are then deleted."""
    Path("sim").touch()
    for how, flags in (("in 20 packs", ("--pack", "50")), ("in 1,000 jobs", ())):
        group = ("--group", f"{bed.folder.name} {how}")
        bed.cli("submit", *group, "--array", "1-1000", *flags, "--hold", "--send", "sim", "--", "true")
        (home,) = bed.work.glob("psij-ext/v1/*/directories/*")
        bare.empty(bed.folder)
        for size, words in ((10**3, "1 kB"), (10**6, "1 MB")):
            for number in range(1000):
                (home / f"{number}/result").write_bytes(os.urandom(size))
            yield _fetch_of_rows(bed, sshd, group, home, f"of {words} {how}")
        shutil.rmtree(home)


def _fetch_of_rows(bed, sshd, group, home, how):
    fetch = command_line("fetch", "--executor", bed.name, "--url", sshd.url, *group, "--to", "back")
    tar = f"{' '.join(sshd.ssh)} login 'cd {home} && tar -c */result' | tar -xC back"

    def afresh(command):
        shutil.rmtree("back", ignore_errors=True)
        os.mkdir("back")
        os.sync()
        seconds = timed(quietly, command)
        assert len(list(Path("back").glob("*/result"))) == 1000
        return seconds

    work = f"`fetch --group`, 1,000 rows {how} over ssh, against `ssh tar`"
    return compare(work, partial(afresh, fetch), partial(afresh, ["bash", "-c", tar]), 5, 1.5)


def first_page(bed, *_):
    if bed.name != "htcondor":
        return
    bed.configure(environment={**bed.cluster.environment, "_CONDOR_HISTORY": str(bed.folder / "history")})
    command = command_line("get_info", "--executor", bed.name, "--owner", "alice", "--since", "400d", "--limit", "50")
    text = history_text("CLUSTER_ID", QDate="SOME_TIME", EnteredCurrentStatus="SOME_TIME", CompletionDate="SOME_TIME")

    def seconds(count):
        now = int(time.time())
        with open("history", "w") as file:
            for age in range(count, 0, -1):
                file.write(text.replace("CLUSTER_ID", str(10**6 - age)).replace("SOME_TIME", str(now - 60 * age)))
        return statistics.median(timed(quietly, command) for _ in range(7))

    yield ratio("the first page of 50, among 200,000 records, against 2,000", seconds(200_000), seconds(2000), 1.3)
    os.remove("history")


ALL = {row.__name__: row for row in (files, results, first_page)}
