"""The rows. Ours and the baseline take turns, and each figure is a median."""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path

import peers
from bare import run
from measuring import HELD, compare, quietly, shown, timed

from support.cli import command_line


def differing_jobs(bed, count):
    return [bed.job(executable=f"/bin/program{n}", arguments=["-n", str(n)], custom=HELD) for n in range(count)]


def submit(bed, bare, _):
    def ours():
        return timed(lambda job: bed.executor().submit(job), bed.job("true", custom=HELD))

    yield compare("a new executor and its `submit`", ours, lambda: timed(bare.submit_held, bed.folder, 1), 101, 1.15)


def submit_command(bed, bare, _):
    command, text = bare.held_submit(bed.folder, 1)
    run_it = (
        f"import json, subprocess; print(json.dumps(subprocess.check_output({command}, input={text!r}, text=True)))"
    )
    yield compare(
        "`psij-ext submit`, whole process",
        lambda: timed(quietly, command_line("submit", "--executor", bed.name, "--hold", "--", "true")),
        lambda: timed(quietly, [sys.executable, "-c", run_it]),
        101,
        1.4,
    )


def submit_many(bed, bare, _):
    def then_empty(seconds):
        bare.empty(bed.folder)
        return seconds

    yield compare(
        "`submit_many`, 1,000 jobs that differ",
        lambda: then_empty(timed(bed.executor().submit_many, differing_jobs(bed, 1000))),
        lambda: then_empty(timed(bare.submit_held, bed.folder, 1000)),
        15,
        1.3,
        warm_up=False,
    )


def hearing_of_the_end(bed, bare, _):
    script = "sleep 2.$((RANDOM % 10)); echo $EPOCHREALTIME >last-act"

    def delay(work, *arguments):
        work(*arguments)
        return time.time() - float(Path("last-act").read_text())

    yield compare(
        "from a job's last act to `wait()` returning",
        lambda: delay(bed.start(script).wait),
        lambda: delay(bare.run_to_end, bed.folder, script),
        31,
        1.3,
    )


def get_info_one(bed, bare, _):
    native_id = bed.submit(hold=True)
    parse = f"import json, subprocess; json.loads(subprocess.check_output({bare.one_record(native_id)}))"
    yield compare(
        "`get_info.py --id`, whole process",
        lambda: timed(quietly, command_line("get_info", "--executor", bed.name, "--id", native_id)),
        lambda: timed(quietly, [sys.executable, "-c", parse]),
        101,
        1.25,
    )


def get_info_all(bed, bare, _):
    bare.submit_held(bed.folder, bare.many)
    yield compare(
        f"`get_info.py`, {bare.many:,} jobs of the bare command",
        lambda: timed(quietly, command_line("get_info", "--executor", bed.name)),
        lambda: timed(quietly, bare.listing),
        15,
        0.7 if bed.name == "htcondor" else 1.0,
    )


def delete(bed, bare, _):
    def on_fresh_jobs(work):
        executor, jobs = bed.executor(), [bed.job("true", custom=HELD) for _ in range(bare.many)]
        executor.submit_many(jobs)
        Path("ids").write_text("\n".join(job.native_id for job in jobs))
        time.sleep(3)
        seconds = timed(work, executor, jobs)
        bare.empty(bed.folder)
        executor.cancel_many(jobs)  # so that none is followed into the next round
        for job in jobs:
            job.wait()
        return seconds

    def baseline():
        return on_fresh_jobs(lambda _, jobs: quietly([bare.delete_tool, *(job.native_id for job in jobs)]))

    ways = {
        "`delete.py`": lambda *_: quietly(command_line("delete", "--executor", bed.name, "--ids-from", "ids")),
        "`cancel_many`": lambda executor, jobs: executor.cancel_many(jobs),
    }
    for name, work in ways.items():
        yield compare(f"{name}, {bare.many:,} jobs", partial(on_fresh_jobs, work), baseline, 7, 1.3, warm_up=False)


def over_ssh(bed, bare, sshd):
    far, near, job = bed.executor(url=sshd.url), bed.executor(), bed.start("true", custom=HELD)
    get_info = command_line("get_info", "--executor", bed.name, "--id", job.native_id)
    calls = {
        "`submit`": lambda executor: timed(executor.submit, bed.job("true", custom=HELD)),
        "`info`": lambda executor: timed(executor.info, [job]),
        "`get_info.py --id`": lambda executor: timed(quietly, get_info + ["--url", sshd.url] * (executor is far)),
    }
    for name, call in calls.items():
        yield compare(f"{name} over ssh, against locally", lambda c=call: c(far), lambda c=call: c(near), 21, 2)


def following(bed, bare, _):
    for count in (1000, 10_000):
        found = json.loads(run(sys.executable, Path(__file__).with_name("follow.py"), bed.name, str(count)))
        bare.empty(bed.folder)
        yield (
            f"following {count:,} waiting jobs | submit {shown(found['submit'])}, {found['threads']} thread, "
            f"{found['cpu']:.1%} of a core, {found['megabytes']:.0f} MB, {found['queries']} queries a minute "
            f"| | | 2%, 120 MB, {bed.cluster.quiet_queries}"
        )


def _cpu_seconds(pid):
    """Its own, and those of the commands that it has run."""
    ticks = list(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return [sum(pair) / os.sysconf("SC_CLK_TCK") for pair in (ticks[:2], ticks[2:])]


def feed(bed, bare, sshd):
    bed.cli("submit", "--array", "1-1000", "--hold", "--group", "feed", "--", "true")
    for way, words in (("locally", ()), ("over ssh", ("--url", sshd.url))):
        with bed.spawn("wait", "--follow", "--forever", "--group", "feed", *words) as process:
            for _ in range(1000):
                process.stdout.readline()
            time.sleep(40)
            before = _cpu_seconds(process.pid)
            time.sleep(70)
            own, commands = ((now - then) / 70 for now, then in zip(_cpu_seconds(process.pid), before))
            process.kill()
        yield f"an idle feed of 1,000 held jobs, {way} | {own:.1%} of a core, and its commands {commands:.1%} | | | 1%"
    bare.empty(bed.folder)


def other_libraries(bed, bare, _):
    for name, (count, work) in peers.FOR[bed.name].items():
        theirs = timed(work, bed.folder, count)
        bare.empty(bed.folder)
        ours = timed(bed.executor().submit_many, differing_jobs(bed, count))
        bare.empty(bed.folder)
        yield f"submit {count:,}, against {name} (one run) | {shown(ours)} | {shown(theirs)} | {ours / theirs:.3f} |"


HEADLINES = (submit, submit_command, get_info_one, submit_many, get_info_all, delete)
ALL = {row.__name__: row for row in (*HEADLINES, hearing_of_the_end, over_ssh, following, feed, other_libraries)}
