"""Dependencies, throttles and their watcher."""

import json
import shutil
import subprocess
import sys
import time
from datetime import datetime, timezone
from pathlib import Path

import pytest

import psij_ext
from support import eventually

COUNT_RUNS = "echo ran >>$TEST_FOLDER/runs"


def states(records):
    return [record["current_state"] for record in records]


def seconds(record, key):
    return datetime.fromisoformat(record[key]).timestamp()


def test_each_condition_with_no_client_alive(bed):
    good, bad, dropped = bed.submit("true", hold=True), bed.submit("exit 3", hold=True), bed.submit(hold=True)
    expected = [
        *[("after_ok", good, True), ("after_ok", bad, False), ("after_ok", dropped, False)],
        *[("after_not_ok", good, False), ("after_not_ok", bad, True)],
        *[("after_any", f"{good},{bad},{dropped}", True), ("after_start", dropped, False)],
    ]
    specs = [bed.spec(f"touch ran{n}", **{kind: parents}) for n, (kind, parents, _) in enumerate(expected)]
    children = bed.cli("submit", stdin=specs).column("native_id")
    record = bed.info(children[0])
    assert (record["current_state"], record["reason"]) == ("QUEUED", "It waits for its dependencies.")
    listed = [
        r["native_id"] for r in bed.cli("get_info").json if r["directory"] == str(bed.folder) or "watch" in str(r)
    ]
    assert sorted(listed) == sorted([good, bad, dropped, *children])

    bed.cli("release", "--id", f"{good},{bad}")
    bed.cli("delete", "--id", dropped)
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder), pause=2)
    records = bed.wait(*children)
    assert states(records) == ["COMPLETED" if runs else "CANCELED" for _, _, runs in expected]
    assert [Path(f"ran{n}").exists() for n in range(len(expected))] == [runs for _, _, runs in expected]
    assert f"after_ok can never be met: job {bad}" in records[1]["reason"]
    assert [record["cause"] for record in records] == [None if runs else "dependency" for _, _, runs in expected]
    exported = bed.cli("usage", "--since", bed.began, "--format", "jsonl").lines
    assert good.partition(".")[0] in {str(row["ClusterId"]) for row in exported}


@pytest.mark.whole_cluster
def test_a_child_follows_within_30_seconds(bed):
    script, go = bed.barrier()
    parent, stuck = bed.submit(f"{script}; exit 1", hold=True), bed.submit(hold=True)
    alongside = bed.submit(after_start=parent)
    after, doomed = bed.submit(after_any=parent), bed.submit(after_ok=[stuck, parent])
    bed.cli("release", "--id", parent)
    (started,) = bed.wait(alongside)
    assert states([started, bed.info(parent), bed.info(after)]) == ["COMPLETED", "ACTIVE", "QUEUED"]
    go.touch()
    ended, ran, cancelled = bed.wait(parent, after, doomed)
    assert states([ran, cancelled]) == ["COMPLETED", "CANCELED"]
    assert 0 <= seconds(started, "dispatch_time") - seconds(ended, "dispatch_time") <= 30
    assert 0 <= seconds(ran, "dispatch_time") - seconds(ended, "end_time") <= 30
    assert 0 <= seconds(cancelled, "end_time") - seconds(ended, "end_time") <= 30


@pytest.mark.full_on_oar
def test_chains_of_arrays(bed):
    spec = bed.spec("echo a$PSIJ_ARRAY_INDEX >>$TEST_FOLDER/order", hold=True)
    first = bed.cli("submit", "--array", "1-2", stdin=spec).column("native_id")
    second = bed.cli("submit", "--array", "1-2", stdin=bed.spec("echo b >>$TEST_FOLDER/order; exit 1", after_ok=first))
    third = bed.submit("echo c >>$TEST_FOLDER/order", after_ok=second.column("native_id"))
    fourth = bed.submit("echo d >>$TEST_FOLDER/order", after_not_ok=third)
    bed.cli("release", "--id", ",".join(first))
    assert states(bed.wait(third, fourth)) == ["CANCELED", "COMPLETED"]
    order = Path("order").read_text().split()
    assert (sorted(order[:2]), order[2:]) == (["a1", "a2"], ["b", "b", "d"])


def test_holds_and_dependencies_are_apart(bed):
    parent = bed.submit(hold=True)
    kept, freed = bed.submit(after_ok=parent), bed.submit(after_ok=parent, hold=True)
    assert bed.cli("hold", "--id", kept).column("outcome") == ["done"]
    assert bed.cli("release", "--id", freed).column("outcome") == ["done"]
    time.sleep(3)
    assert states([bed.info(kept), bed.info(freed)]) == ["HELD", "QUEUED"]
    bed.cli("release", "--id", parent)
    assert states(bed.wait(freed)) == ["COMPLETED"]
    eventually(lambda: bed.cluster.unfinished_from(bed.folder) == [kept])
    assert bed.info(kept)["current_state"] == "HELD"
    bed.cli("release", "--id", kept)
    assert states(bed.wait(kept)) == ["COMPLETED"]


def test_an_unknown_parent_is_refused(bed):
    run = bed.cli("submit", stdin=[bed.spec(), bed.spec(after_any=bed.cluster.unknown_id)], code=1)
    assert bed.cluster.unknown_id in run.error["message"]
    assert bed.cluster.jobs_from(bed.folder) == []


def test_a_throttle_with_a_failed_a_held_and_a_deleted_member(bed):
    script, go = bed.barrier()
    script = f"echo 1 >>$TEST_FOLDER/steps; {script}; echo -1 >>$TEST_FOLDER/steps; exit $((PSIJ_ARRAY_INDEX == 1))"
    ids = bed.cli("submit", "--array", "1-6%2", stdin=bed.spec(script)).column("native_id")
    eventually(lambda: Path("steps").exists() and Path("steps").read_text() == "1\n1\n")
    last = bed.info(ids[-1])
    assert (last["current_state"], last["reason"]) == ("QUEUED", "It waits for its turn: at most 2 run at once.")
    bed.cli("hold", "--id", ids[2])
    bed.cli("delete", "--id", ids[3])
    go.touch()
    assert states(bed.wait(*ids[:2], *ids[3:])) == ["FAILED", "COMPLETED", "CANCELED", "COMPLETED", "COMPLETED"]
    bed.cli("release", "--id", ids[2])
    assert states(bed.wait(ids[2])) == ["COMPLETED"]
    steps = list(map(int, Path("steps").read_text().split()))
    assert (len(steps), max(sum(steps[:n]) for n in range(len(steps)))) == (10, 2)


@pytest.mark.full_on_oar
def test_a_member_that_is_held_in_its_turn_gives_it_up(bed):
    script, go = bed.barrier()
    stuck = bed.spec(start_time=datetime.fromtimestamp(int(time.time()) + 3600, timezone.utc).isoformat())
    first, second = bed.cli("submit", "--max-running", "1", stdin=[stuck, bed.spec(script)]).column("native_id")
    eventually(lambda: "turn" not in (bed.info(first)["reason"] or ""))
    bed.cli("hold", "--id", first)
    bed.reached()
    bed.cli("release", "--id", first)
    assert "its turn" in bed.info(first)["reason"]
    go.touch()
    assert states(bed.wait(second)) == ["COMPLETED"]
    eventually(lambda: "turn" not in (bed.info(first)["reason"] or ""))


def test_a_graph_in_one_call_with_no_commands_on_the_nodes(bed):
    for tool in (bed.cluster.submit_tool, bed.cluster.query_tool, bed.cluster.delete_tool):
        bed.replace_tool(tool, '[[ ! $OAR_JOB_ID$_CONDOR_SLOT ]] || { touch $here/on-a-node; exit 127; }; real "$@"')

    def job(name, **custom):
        return bed.job(f"echo {name} >>$TEST_FOLDER/order", custom=custom)

    top = job("top")
    sides = [job("side", after_ok=top), job("side", after_any=[top])]
    jobs = [job("bottom", after_ok=sides), *sides, top]
    bed.executor().submit_many(jobs)
    assert bed.ends(*jobs) == [("COMPLETED", 0)] * 4
    assert Path("order").read_text().split() == ["top", "side", "side", "bottom"]
    assert len(bed.cluster.jobs_from(bed.folder)) == 4 and not Path("on-a-node").exists()


def test_a_parent_from_another_tool(bed):
    parent = bed.cluster.submit_natively(bed.folder, "exit 3", hold=True)
    freed, doomed = bed.submit(after_not_ok=parent), bed.submit(after_ok=parent)
    bed.cli("release", "--id", parent)
    assert states(bed.wait(freed, doomed)) == ["COMPLETED", "CANCELED"]


def test_one_watcher_serves_all_and_leaves_with_the_last_child(bed):
    parent = bed.submit(hold=True)
    first = bed.submit(after_ok=parent)
    pids = bed.watcher_processes()
    second = bed.submit(after_any=parent)
    assert pids and set(pids) <= set(bed.watcher_processes())
    bed.cli("delete", "--id", f"{first},{second}")
    eventually(lambda: not bed.watcher_processes())
    assert bed.cluster.unfinished_from(bed.folder) == [parent]


def test_a_watcher_that_is_killed_comes_back(bed):
    parent = bed.submit(hold=True)
    bed.submit(COUNT_RUNS, after_ok=parent)
    bed.kill_watcher(only_python=True)
    bed.cli("release", "--id", parent)
    eventually(Path("runs").exists)
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder) and not bed.watcher_processes())
    assert Path("runs").read_text() == "ran\n"


@pytest.mark.full_on_oar
@pytest.mark.whole_cluster
def test_children_outlast_a_restart_of_the_scheduler(bed):
    parent = bed.submit(hold=True)
    children = bed.cli("submit", "--array", "1-2%1", stdin=bed.spec(COUNT_RUNS, after_ok=parent)).column("native_id")
    with bed.cluster.outage(bed.cluster.outages[0]):
        time.sleep(3)
    bed.cluster.revive_nodes()
    bed.cli("release", "--id", parent)
    assert states(bed.wait(*children)) == ["COMPLETED"] * 2 and Path("runs").read_text() == "ran\n" * 2


@pytest.mark.full_on_oar
def test_a_wrong_answer_or_a_failed_command_changes_nothing(bed):
    """Only for the watcher: its first queries find nothing, and its first try at each change fails."""
    for tool, code, times in (
        *[(bed.cluster.query_tool, 0, 3), (bed.cluster.delete_tool, 1, 1)],
        ("oarresume" if bed.name == "oar" else "condor_qedit", 1, 1),
    ):
        is_due = (
            f"grep -q watcher.sh /proc/$PPID/cmdline && echo >>$here/{tool} && (($(wc -l <$here/{tool}) <= {times}))"
        )
        bed.replace_tool(tool, f'{is_due} && exit {code}; real "$@"')
    parent = bed.submit(hold=True)
    children = bed.cli("submit", stdin=[bed.spec(COUNT_RUNS, after_ok=parent), bed.spec(after_not_ok=parent)])
    eventually(lambda: Path(bed.cluster.query_tool).exists() and Path(bed.cluster.query_tool).stat().st_size > 3)
    bed.cli("release", "--id", parent)
    records = bed.wait(*children.column("native_id"))
    assert states(records) == ["COMPLETED", "CANCELED"] and f"job {parent} completed" in records[1]["reason"]
    assert Path("runs").read_text() == "ran\n" and Path(bed.cluster.delete_tool).stat().st_size > 1


@pytest.mark.full
def test_a_child_waits_for_a_work_directory_that_is_away(bed):
    script, go = bed.barrier()
    parent = bed.cluster.submit_natively(bed.folder, script)
    child = bed.submit(COUNT_RUNS, after_any=parent)
    bed.reached()
    with bed.work_directory_away():
        go.touch()
        assert "psij-ext delete" in bed.reason_with(child, "is missing")
        bed.kill_watcher(only_python=True)
        time.sleep(25)
        assert bed.info(child)["current_state"] == "QUEUED"
    eventually(Path("runs").exists)  # with no call of ours
    assert states(bed.wait(child)) == ["COMPLETED"] and Path("runs").read_text() == "ran\n"


@pytest.mark.full
@pytest.mark.parametrize("part", ["watchers", ""])
def test_a_child_says_that_a_folder_is_read_only(bed, part):
    script, go = bed.barrier()
    parent = bed.cluster.submit_natively(bed.folder, script)
    child = bed.submit(COUNT_RUNS, after_ok=parent)
    bed.reached()
    (site,) = bed.work.glob("psij-ext/v1/*/sites/*/batches/..")
    with bed.read_only(site / part):
        go.touch()
        if part:  # which need not hold it up
            eventually(lambda: Path("runs").exists() or "Permission denied" in (bed.info(child)["reason"] or ""))
        else:
            assert "Permission denied" in bed.reason_with(child, "in trouble") and not Path("runs").exists()
    assert states(bed.wait(child)) == ["COMPLETED"] and Path("runs").read_text() == "ran\n"


@pytest.mark.parametrize("signal", [pytest.param("TERM", marks=pytest.mark.full_on_oar), "KILL"])
def test_a_child_runs_once_though_its_submitter_dies_as_it_goes_in(bed, signal):
    parent = bed.submit(hold=True)
    spec = bed.spec(COUNT_RUNS, after_ok=parent)
    once = '[[ $* != *watcher* ]] && mkdir $here/died 2>/dev/null || { real "$@"; exit; }'
    bed.replace_tool(bed.cluster.submit_tool, f'{once}; real "$@" >/dev/null; kill -{signal} $PPID; sleep 1')
    with bed.spawn("submit", "--token", "key", stdin=subprocess.PIPE) as first:
        first.communicate(json.dumps(spec))
    assert first.returncode in (-9, 143)
    bed.cli("release", "--id", parent)
    eventually(Path("runs").exists, 150)  # with no repeat
    (child,) = bed.cli("submit", "--token", "key", stdin=spec).column("native_id")
    assert states(bed.wait(child)) == ["COMPLETED"] and Path("runs").read_text() == "ran\n"
    assert bed.cluster.jobs_from(bed.folder) == [parent, child]


@pytest.mark.full_on_oar
def test_a_watcher_works_on_when_its_installation_is_gone(bed):
    shutil.copytree(Path(psij_ext.__file__).parent, "old/psij_ext")
    parent = bed.submit(hold=True)
    command = [sys.executable, "-S", "-m", "psij_ext", "submit", "--executor", bed.name]
    spec = json.dumps(bed.spec(COUNT_RUNS, after_ok=parent))
    subprocess.run(command, input=spec, text=True, cwd="old", check=True)
    shutil.rmtree("old/psij_ext")
    bed.kill_watcher(only_python=True)
    later = bed.submit(COUNT_RUNS, after_ok=parent)
    bed.cli("release", "--id", parent)
    assert states(bed.wait(later)) == ["COMPLETED"]
    eventually(lambda: Path("runs").read_text() == "ran\n" * 2)
