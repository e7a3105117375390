"""Arrays, several nodes, GPUs and start times."""

import time
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path

import pytest


def states(records):
    return [record["current_state"] for record in records]


def seconds(record, key):
    return datetime.fromisoformat(record[key]).timestamp()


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

    # No two are idle at once: a schedd before 24.0.8 can crash as one of them starts (HTCONDOR-3049).
    killed = bed.start("[ $PSIJ_RANK != 5 ] || kill -9 $PPID", **shape)
    assert bed.ends(killed)[0][0] == "FAILED"
    failing = bed.start("[ $PSIJ_RANK != 5 ] || { until [ -e go ]; do sleep .2; done; sleep 1; exit 9; }", **shape)
    bed.until(failing.native_id, "ACTIVE")
    single = bed.start("echo once", resources={"node_count": 2}, custom={"after_not_ok": failing.native_id})
    Path("go").touch()
    assert bed.ends(failing) == [("FAILED", 9)] and bed.info(failing.native_id)["exit_code"] == 9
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
