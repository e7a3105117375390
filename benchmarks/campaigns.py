"""Rows for people at a shell: a sweep from a table, and listings beside a long history."""

import re
import statistics
import time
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
    rounds = 3 if bed.name == "htcondor" else 1  # OAR takes minutes to delete them
    ours, baseline = lambda: then_empty(timed(quietly, command)), lambda: then_empty(from_python())
    yield compare(work, ours, baseline, rounds, 1.3, warm_up=False)


def listings(bed, bare, _):
    if bed.name != "htcondor":
        return
    bed.cli("submit", "--group", "sweep", "--array", "1-100", "--wait", "--", "true")
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))
    history = Path(bed.cluster.run("condor_config_val", "HISTORY").strip())
    own = "".join(re.findall(r"(?ms).*?^\*\*\* [^\n]*\n", history.read_text())[-100:])
    bed.configure(environment={**bed.cluster.environment, "_CONDOR_HISTORY": str(bed.folder / "history")})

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


ALL = {row.__name__: row for row in (sweep, listings)}
