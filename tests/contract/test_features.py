"""Dependencies, arrays, several nodes, GPUs and start times."""

import time
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path

import pytest

from support import eventually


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
    watchers = set(bed.cluster.jobs_from(bed.folder)) - {good, bad, dropped, *children}
    exported = {str(row["ClusterId"]) for row in bed.cli("usage", "--since", bed.began, "--format", "jsonl").lines}
    assert watchers and not exported & {watcher.partition(".")[0] for watcher in watchers}
    assert good.partition(".")[0] in exported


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


def test_watchers_leave_with_their_child(bed):
    parent = bed.submit(hold=True)
    child = bed.submit(after_ok=parent)
    time.sleep(8)
    assert len(bed.cluster.unfinished_from(bed.folder)) >= 3
    bed.cli("delete", "--id", child)
    eventually(lambda: bed.cluster.unfinished_from(bed.folder) == [parent], 45)


def test_an_unknown_parent_is_refused(bed):
    run = bed.cli("submit", stdin=[bed.spec(), bed.spec(after_any=bed.cluster.unknown_id)], code=1)
    assert bed.cluster.unknown_id in run.error["message"]
    assert bed.cluster.jobs_from(bed.folder) == []


def test_a_child_whose_watcher_is_refused_is_taken_back(bed):
    parent = bed.submit(hold=True)
    bed.replace_tool(bed.cluster.submit_tool, '[[ $* != *watch* ]] || { echo ERROR: no >&2; exit 1; }; real "$@"')
    assert bed.cli("submit", stdin=bed.spec(after_ok=parent), code=1).error["kind"] == "refused"
    eventually(lambda: bed.cluster.unfinished_from(bed.folder) == [parent])


def test_arrays(bed):
    calls = bed.record_calls(bed.cluster.submit_tool)
    spec = {"script": "echo $PSIJ_ARRAY_INDEX; exit $((PSIJ_ARRAY_INDEX == 3))", "stdout_path": "out.%a"}
    records = bed.cli("submit", "--array", "1-5:2,0", "--wait", stdin=spec, code=1).json
    assert [(r["array_index"], r["exit_code"]) for r in records] == [(1, 0), (3, 1), (5, 0), (0, 0)]
    assert [Path(f"out.{index}").read_text() for index in (1, 3, 5, 0)] == ["1\n", "3\n", "5\n", "0\n"]
    assert (len({record["native_id"] for record in records}), len(calls())) == (4, 1)


@pytest.mark.whole_cluster
def test_several_nodes(bed):
    Path("pre").write_text("echo pre; export FROM_PRE=yes")
    Path("post").write_text("echo post")
    # The parent of the ranks is one wrapper on each node.
    shape = {"launcher": "multiple", "resources": {"node_count": 2, "processes_per_node": 3}}
    script = "sleep $((PSIJ_RANK / 3)); echo $PPID:$FROM_PRE:$(wc -l <$PSIJ_NODEFILE)"
    job = bed.start(script, pre_launch="pre", post_launch="post", **shape)
    first, *ranks, last = bed.output(job).split()
    assert (first, last, list(Counter(ranks).values())) == ("pre", "post", [3, 3])
    assert all(rank.endswith(":yes:6") for rank in ranks)
    assert (bed.info(job.native_id)["node_count"], bed.info(job.native_id)["cpu_cores"]) == (2, 6)

    failing = bed.start("[ $PSIJ_RANK != 5 ] || { sleep 1; exit 9; }", **shape)
    killed = bed.start("[ $PSIJ_RANK != 5 ] || kill -9 $PPID", **shape)
    single = bed.start("echo once", resources={"node_count": 2}, custom={"after_not_ok": failing.native_id})
    assert bed.ends(failing) == [("FAILED", 9)] and bed.info(failing.native_id)["exit_code"] == 9
    assert bed.ends(killed)[0][0] == "FAILED"
    assert bed.output(single) == "once\n"


@pytest.mark.full_on_oar
def test_mpi_on_one_node(bed, mpi_program):
    job = bed.start(resources={"process_count": 3}, **mpi_program)
    assert sorted(bed.output(job).split()) == ["0/3/3", "1/3/3", "2/3/3"]


@pytest.mark.whole_cluster
def test_an_exclusive_node(bed):
    job = bed.start("true", resources={"exclusive_node_use": True})
    bed.output(job)
    totals = bed.cluster.totals
    assert bed.info(job.native_id)["cpu_cores"] == totals["total_processors"] // totals["total_nodes"]


@pytest.mark.whole_cluster
def test_jobs_are_told_their_own_gpus(bed):
    both_run = "cd $TEST_FOLDER; touch started.$$; until [ $(ls started.* | wc -l) = 2 ]; do sleep .2; done"
    script = f"echo $PSIJ_GPUS $CUDA_VISIBLE_DEVICES; {both_run}"
    jobs = [bed.start(script, resources={"gpu_cores_per_process": 2}) for _ in range(2)]
    told = [[words.split(",") for words in bed.output(job).split()] for job in jobs]
    assert [len(set(ids)) for own in told for ids in own] == [2, 2, 2, 2]
    assert not set(told[0][0]) & set(told[1][0])
    assert bed.info(jobs[0].native_id)["gpus"] == 2


def test_start_time(bed):
    soon = int(time.time()) + 8
    later = bed.start("date +%s", custom={"start_time": datetime.fromtimestamp(soon, timezone.utc).isoformat()})
    past = bed.start("true", custom={"start_time": "2001-01-01T00:00:00"})
    assert bed.ends(past) == [("COMPLETED", 0)]
    assert int(bed.output(later)) >= soon
