"""Rows for people at a shell: a sweep from a table, and listings beside a long history."""

import getpass
import re
import statistics
import time
from functools import partial
from pathlib import Path

from measuring import HELD, compare, quietly, ratio, timed

from support import eventually
from support.cli import command_line
from support.history import history_text


def sweep(bed, bare, _):
    count = bare.many
    Path("rows.csv").write_text("alpha,seed\n" + "".join(f"{n / 8},{n}\n" for n in range(count)))
    options = ("--each", "rows.csv", "--group", "sweep", "--hold", "-t", "10m")
    command = command_line("submit", "--executor", bed.name, *options, "--", "/bin/sim", "{alpha}", "{seed}")

    def from_python():
        jobs = [bed.job(executable="/bin/sim", arguments=[str(n / 8), str(n)], custom=HELD) for n in range(count)]
        return timed(bed.executor().submit_many, jobs)

    def then_empty(seconds):
        bare.empty(bed.folder)
        return seconds

    work = f"`submit --each`, {count:,} rows, whole process, against `submit_many`"
    ours, baseline = lambda: then_empty(timed(quietly, command)), lambda: then_empty(from_python())
    yield compare(work, ours, baseline, 5, 1.3, warm_up=False)


def take_over_history(bed, count):
    """Gives the last records of the pool's history. From now on, psij-ext reads the file `history` in its place."""
    history = Path(bed.cluster.run("condor_config_val", "HISTORY").strip())
    text = "".join(path.read_text() for path in [*sorted(history.parent.glob(f"{history.name}.2*")), history])
    bed.configure(environment={**bed.cluster.environment, "_CONDOR_HISTORY": str(bed.folder / "history")})
    return re.findall(r"(?ms).*?^\*\*\* [^\n]*\n", text)[-count:]


def listings(bed, bare, _):
    if bed.name != "htcondor":
        return
    bed.cli("submit", "--group", "sweep", "--array", "1-100", "--wait", "--", "true")
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))
    own = "".join(take_over_history(bed, 100))

    def others(file, age):
        ended = int(time.time()) - age
        text = history_text(987654321, "other", EnteredCurrentStatus=ended, CompletionDate=ended)
        file.writelines(text.replace("987654321", str(10**6 + n)) for n in range(200_000))

    def seconds(*selectors):
        command = command_line("ls", "--executor", bed.name, *selectors)
        return statistics.median(timed(quietly, command) for _ in range(7))

    Path("history").write_text(own)
    day, group = seconds(), seconds("--group", "sweep")
    with open("history", "w") as file:
        others(file, 7 * 86400)
        file.write(own)
    yield ratio("`ls`, with 200,000 older records, against none", seconds(), day, 1.3)
    with open("history", "w") as file:
        file.write(own)
        others(file, 0)
    yield ratio("`ls --group`, with 200,000 newer records, against none", seconds("--group", "sweep"), group, 1.3)
    yield ratio("`ls`, with those 200,000 in the last day, against none", seconds(), day, float("inf"))
    Path("history").unlink()


def own_jobs(bed, bare, _):
    if bed.name == "oar":
        bed.submit(hold=True)
        bare.empty(bed.folder)
        bed.cluster.fault("add-history")
    ids = bed.cli("submit", "--array", "1-1000", "--hold", "--", "true").column("native_id")
    bed.cli("delete", *ids)
    bare.empty(bed.folder)
    ls, owner, now = command_line("ls", "--executor", bed.name), getpass.getuser(), int(time.time())
    if bed.name == "oar":
        assert bed.cli("ls", "--format", "ids").stdout.split()[-1000:] == ids
        ended = f"job_user = '{owner}' AND state IN ('Terminated', 'Error') AND submission_time >= {now - 86400}"
        queries = [(*bare.listing, "-u", owner), (*bare.listing, "--sql", ended)]
        work = "`ls`, 1,000 jobs among 200,000 records of a month"
        yield compare(work, lambda: timed(quietly, ls), partial(in_turn, queries), 15, 1.5)
        return

    own, day = take_over_history(bed, 1000), ("-since", f"EnteredCurrentStatus < {now - 86400}")
    history = ("env", f"_CONDOR_HISTORY={bed.folder}/history", "condor_history", "-json", *day)
    for days in (30, 1):
        write_busy_history(own, now, days)
        assert bed.cli("ls", "--format", "ids").stdout.split() == ids
        # Which of the two is quicker depends on how much of the history is in the last day.
        ways = [(*history, owner), (*history, "-constraint", f'Owner == "{owner}"')]
        queries = [(*bare.listing, owner), min(ways, key=lambda way: timed(quietly, way))]
        work = f"`ls`, 1,000 jobs among 200,000 records of {days * 24} hours"
        yield compare(work, lambda: timed(quietly, ls), partial(in_turn, queries), 15, 1.5)
    Path("history").unlink()


def in_turn(commands):
    return sum(timed(quietly, command) for command in commands)


def write_busy_history(own, now, days):
    """Other users' records end evenly over these days, and `own` lie evenly among those of the last."""
    other = history_text(987654321, "other", EnteredCurrentStatus=123456789, CompletionDate=123456789)
    in_last_day = 200_000 // days
    own_at = {200_000 - in_last_day + n * in_last_day // len(own): text for n, text in enumerate(own)}
    with open("history", "w") as file:
        for n in range(200_000):
            ended = now - (200_000 - n) * days * 86000 // 200_000
            file.write(own_at.get(n) or other.replace("987654321", str(10**6 + n)).replace("123456789", str(ended)))


ALL = {row.__name__: row for row in (sweep, listings, own_jobs)}
