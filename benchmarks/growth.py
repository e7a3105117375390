"""Rows for work whose cost can grow faster than its size: chains, many files, and many batches."""

import subprocess
from functools import partial
from pathlib import Path

from measuring import HELD, compare, quietly, ratio, timed

from support.cli import command_line


def long_chain(bed, bare, _):
    count = 1000
    jobs = [bed.job("true", custom=HELD)]
    while len(jobs) < count:
        jobs.append(bed.job("true", custom={"after_ok": jobs[-1]}))
    executor = bed.executor()
    ours = timed(executor.submit_many, jobs)
    executor.cancel_many(jobs)
    bare.empty(bed.folder)
    theirs = sum(timed(bare.submit_held, bed.folder, 1) for _ in range(count))
    yield ratio(f"`submit_many` of a chain of {count:,}, against as many bare submits (one run)", ours, theirs, 2)


def many_files(bed, bare, _):
    def send(count):
        folder = Path(f"files{count}")
        folder.mkdir(exist_ok=True)
        for number in range(count):
            (folder / str(number)).write_text(str(number))
        subprocess.run(["rm", "-rf", "there"], check=True)
        Path("there").mkdir()
        words = ("--hold", "--chdir", bed.folder / "there", "--send", folder, "--", "true")
        seconds = timed(quietly, command_line("submit", "--executor", bed.name, *words))
        bare.empty(bed.folder)
        return seconds

    work = "`submit --send` of 4,000 files into a directory, against 1,000"
    yield compare(work, partial(send, 4000), partial(send, 1000), 3, 4, warm_up=False)


def many_batches(bed, bare, sshd):
    executor = bed.executor()
    for group, count, size in (("one", 1, 200), ("many", 200, 1)):
        for _ in range(count):
            executor.submit_many([bed.job("true", custom={**HELD, "group": group}) for _ in range(size)])
    bare.empty(bed.folder)

    def seconds(verb, group, *words):
        remotely = ("--executor", bed.name, "--url", sshd.url)
        return partial(timed, quietly, command_line(verb, *remotely, "--group", group, *words))

    for verb, *words in (("ls",), ("resubmit", "--state", "canceled", "--dry-run")):
        work = f"`{verb} --group` over ssh, 200 jobs in 200 batches, against one batch"
        yield compare(work, seconds(verb, "many", *words), seconds(verb, "one", *words), 7, 2)


ALL = {row.__name__: row for row in (long_chain, many_files, many_batches)}
