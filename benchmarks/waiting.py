"""Dependencies and throttles, with each scheduler at its default intervals."""

import os
import re
import statistics
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from measuring import ratio, shown

from support import children_of, eventually
from support.bed import Bed
from support.clusters import HTCondorPool

#: Seconds that each job of the chain takes. Some are shorter than a scheduler's cycle, and some longer.
CHAIN = (3, 30, 45, 8, 70, 3, 0)
#: Long enough to include the watcher's slowest round of queries.
WAITING_SECONDS = 330
#: So that neither side waits out the pause after a scheduler's first cycle, or after one that the other has caused.
SETTLING_SECONDS = 25
#: The pool then heeds condor_reschedule, which DAGMan may use and we do not, and DAGMan accepts a log in /tmp.
FOR_DAGMAN = "SEC_DEFAULT_AUTHENTICATION = REQUIRED\nDAGMAN_USE_STRICT = 0\n"


@contextmanager
def default_intervals(bed):
    if bed.name == "oar":
        bed.cluster.fault("default-pace")
        try:
            yield bed
        finally:
            bed.cluster.fault("quick-pace")
        return
    pool = HTCondorPool(bed.folder / "pool", FOR_DAGMAN + HTCondorPool.default_intervals)
    try:
        yield Bed(pool, bed.folder)
    finally:
        pool.stop()


def stamped(bed, name, seconds):
    return f"date +%s.%N >{bed.folder}/{name}.start; sleep {seconds}; date +%s.%N >{bed.folder}/{name}.end"


def stamp(name):
    return float(eventually(lambda: Path(name).exists() and Path(name).read_text(), 900, pause=1))


def gaps(name):
    return [stamp(f"{name}{n + 1}.start") - stamp(f"{name}{n}.end") for n in range(len(CHAIN) - 1)]


def bare_chain(bed):
    previous, dag = None, []
    for n, seconds in enumerate(CHAIN):
        script = stamped(bed, f"bare{n}", seconds)
        if bed.name == "oar":
            options = "-l /core=1" + (f" -a {previous}" if previous else "")
            previous = bed.cluster.submit_natively(bed.folder, script, name=f"bare{n}", extra=options)
            continue
        Path(f"bare{n}.sh").write_text(script)
        Path(f"bare{n}.sub").write_text(
            f"executable = /bin/bash\narguments = bare{n}.sh\ntransfer_executable = false\n"
            "should_transfer_files = NO\nrequest_memory = 1024M\nqueue\n"
        )
        dag += [f"JOB j{n} bare{n}.sub", *([f"PARENT j{n - 1} CHILD j{n}"] if n else [])]
    if dag:
        Path("chain.dag").write_text("\n".join(dag) + "\n")
        bed.cluster.run("condor_submit_dag", "chain.dag")


def chain(bed, bare, sshd):
    with default_intervals(bed) as bed:
        time.sleep(SETTLING_SECONDS)
        specs = [
            bed.spec(stamped(bed, f"ours{n}", seconds), after_ok=f"#{n - 1}" if n else None)
            for n, seconds in enumerate(CHAIN)
        ]
        bed.cli("submit", stdin=specs)
        ours = gaps("ours")
        time.sleep(SETTLING_SECONDS)
        bare_chain(bed)
        theirs = gaps("bare")
    mine, other = statistics.median(ours), statistics.median(theirs)
    work = "a parent's end to its child's start, median of 6"
    if bed.name == "htcondor":
        yield ratio(f"{work}, beside DAGMan", mine, other, 1)
    else:
        verdict = "" if mine - other <= 2 else " MISSED"
        yield f"{work}, beside `-a` | {shown(mine)} | {shown(other)} | {mine - other:+.1f} s | +2 s{verdict}"
    yield "each link | " + " | ".join(" ".join(f"{gap:.1f}" for gap in side) for side in (ours, theirs)) + " | | "


def cpu_seconds(pid):
    """With that of the commands that it has run."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def megabytes(pids):
    total = 0
    for pid in pids:
        with suppress(OSError, TypeError):
            total += int(re.search(r"VmRSS:\s*([0-9]+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6
    return total


def with_descendants(pids):
    found = set(map(int, pids))
    for pid in pids:
        with suppress(OSError):
            found |= with_descendants(children_of(pid))
    return found


def waiting_children(bed, bare, sshd):
    with default_intervals(bed) as bed:
        parents = bed.cli("submit", "--array", "1-1000", stdin=bed.spec(hold=True)).column("native_id")
        children = bed.cli("submit", stdin=[bed.spec(after_ok=parent) for parent in parents]).column("native_id")
        time.sleep(40)
        pids = bed.watcher_processes()
        before, started, samples = sum(map(cpu_seconds, pids)), time.monotonic(), []
        while time.monotonic() - started < WAITING_SECONDS:
            samples.append(megabytes(with_descendants(pids)))
            time.sleep(0.1)
        percent = 100 * (sum(map(cpu_seconds, pids)) - before) / (time.monotonic() - started)
        assert set(bed.cli("get_info", "--id", ",".join(children)).column("current_state")) == {"QUEUED"}
        bed.cli("delete", "--id", ",".join([*children, *parents]))
        eventually(lambda: not bed.watcher_processes(), 600, pause=1)
    usual, work = statistics.median(samples), "1,000 children wait, each for its own parent"
    yield f"{work}: share of a core | {percent:.2f}% | | | 2%{'' if percent < 2 else ' MISSED'}"
    yield f"{work}: memory | {usual:.0f} MB | | | 50 MB{'' if usual < 50 else ' MISSED'}"
    yield f"the same at its peak, with a command of the scheduler's | {max(samples):.0f} MB | | | "


def throttle(bed, bare, sshd):
    with default_intervals(bed) as bed:
        time.sleep(SETTLING_SECONDS)
        submitted = time.time()
        bed.cli("submit", "--array", "1-12%3", stdin=bed.spec(stamped(bed, "job$PSIJ_ARRAY_INDEX", 10)))
        spans = [(stamp(f"job{n}.start"), stamp(f"job{n}.end")) for n in range(1, 13)]
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) == 3
    first, last = min(spans)[0], max(end for _, end in spans)
    work = "12 jobs of 10 s, 3 at a time, from the first start to the last end, beside the ideal"
    if bed.name == "htcondor":
        yield ratio(work, last - first, 40, 1.3)
    else:
        yield f"{work} | {shown(last - first)} | 40.00 s | {(last - first) / 40:.2f} | "
    yield f"the same from the submit | {shown(last - submitted)} | 40.00 s | {(last - submitted) / 40:.2f} | "


ALL = {row.__name__: row for row in (throttle, chain, waiting_children)}
