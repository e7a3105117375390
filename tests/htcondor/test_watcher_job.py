"""The watcher job under a site's rules, on other schedds, and at the default intervals."""

from pathlib import Path

import pytest

from support import eventually
from support.clusters import HTCondorPool
from support.htcondor_sites import second_schedd


def states(records):
    return [record["current_state"] for record in records]


def test_children_end_with_a_watcher_that_is_removed(bed):
    parent = bed.submit(hold=True)
    child = bed.submit(after_ok=parent)
    bed.cluster.run("condor_rm", *bed.cluster.watcher_jobs())
    (record,) = bed.wait(child)
    assert (record["current_state"], record["cause"]) == ("CANCELED", "dependency")
    assert "Its watcher has left the queue" in record["reason"] and bed.info(parent)["current_state"] == "HELD"
    exported = bed.cli("usage", "--since", bed.began, "--format", "jsonl").lines
    assert exported and not any(row["JobUniverse"] in (7, 12) for row in exported)


def test_a_watcher_that_was_replaced_while_it_was_down_leaves_without_the_children(bed):
    parent = bed.submit(hold=True)
    child = bed.submit(after_ok=parent)
    (first,) = bed.cluster.watcher_jobs()
    bed.cluster.run("condor_hold", first)
    eventually(lambda: not bed.watcher_processes())
    bed.cluster.run("condor_submit", *bed.work.rglob("watcher.sub"))
    eventually(lambda: first not in bed.cluster.watcher_jobs())
    bed.cli("release", "--id", parent)
    assert states(bed.wait(child)) == ["COMPLETED"]


@pytest.mark.at("strict", "no-shared-disk")
def test_dependencies_and_a_throttle_at_other_sites(bed):
    specs = [bed.spec(), bed.spec(), bed.spec(after_ok="#0,#1")]
    assert states(bed.cli("submit", "--max-running", "1", "--wait", stdin=specs).json) == ["COMPLETED"] * 3


def test_with_spooling_the_watcher_needs_no_work_directory(bed):
    bed.configure(file_transfer="spool")
    script, go = bed.barrier()
    ids = bed.cli("submit", "--array", "1-2%1", stdin=bed.spec(script)).column("native_id")
    child = bed.submit("touch $TEST_FOLDER/ran", after_ok=ids)
    bed.work.rename("away")
    go.touch()
    eventually(Path("ran").exists)
    Path("away").rename(bed.work)
    assert states(bed.wait(*ids, child)) == ["COMPLETED"] * 3
    eventually(lambda: not bed.cluster.watcher_jobs())


def test_a_child_on_another_schedd_than_its_parent(own_pool, folder):
    bed = own_pool(second_schedd(folder / "second"))
    bed.configure(pool=(bed.cluster.folder / "log/.collector_address").read_text().split()[0])
    (second,) = eventually(lambda: [name for name in bed.cli("queues").column("name") if name.startswith("second")])
    script, go = bed.barrier()
    specs = [bed.spec(f"{script}; exit 3"), bed.spec(after_not_ok="#0")]
    specs[1]["attributes"]["queue_name"] = second
    ids = bed.cli("submit", stdin=specs).column("native_id")
    bed.reached()
    assert bed.info(ids[1])["reason"] == "It waits for its dependencies."
    go.touch()
    assert states(bed.wait(*ids)) == ["FAILED", "COMPLETED"]


@pytest.mark.parametrize(
    "rule",
    [
        "START_SCHEDULER_UNIVERSE = false",
        "SUBMIT_REQUIREMENT_NAMES = Kind\nSUBMIT_REQUIREMENT_Kind = JobUniverse != 7 && MaxRuntime <= 3600",
    ],
)
def test_the_watcher_takes_the_local_universe_if_it_must(own_pool, rule):
    bed = own_pool(rule)
    bed.configure(default_duration=600)
    assert states(bed.cli("submit", "--wait", stdin=[bed.spec(), bed.spec(after_ok="#0")]).json) == ["COMPLETED"] * 2


def test_where_no_watcher_may_run_the_submit_is_refused_with_the_causes(own_pool):
    bed = own_pool("""
        START_SCHEDULER_UNIVERSE = TotalSchedulerJobsRunning < 0
        SUBMIT_REQUIREMENT_NAMES = Kind
        SUBMIT_REQUIREMENT_Kind = JobUniverse != 12
        SUBMIT_REQUIREMENT_Kind_REASON = "no local jobs here"
    """)
    parent = bed.submit(hold=True)
    bed.configure(command_timeout=5)
    error = bed.cli("submit", stdin=bed.spec(after_ok=parent), code=1).error
    assert error["kind"] == "refused" and "did not start it" in error["message"] and "no local jobs" in error["message"]
    assert bed.cluster.jobs_from(bed.folder) == [parent] and not bed.cluster.watcher_jobs()


def test_under_a_cap_the_token_sends_the_rest(own_pool):
    bed = own_pool("MAX_JOBS_PER_OWNER = 6")
    script, go = bed.barrier()
    command, spec = ("submit", "--array", "1-8%3", "--token", "key"), bed.spec(f"{script}; echo ran >>runs")
    error = bed.cli(*command, stdin=spec, code=1).error
    assert "MAX_JOBS_PER_OWNER" in error["message"] and "5 of the 8 jobs went in" in error["message"]
    go.touch()
    bed.wait(*error["submitted"][:5])
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))
    records = bed.cli(*command, "--wait", stdin=spec).json
    assert [record["native_id"] for record in records[:5]] == error["submitted"][:5]
    assert Path("runs").read_text() == "ran\n" * 8


@pytest.mark.full
def test_a_chain_needs_no_negotiation_cycle_and_no_reschedule(own_pool):
    """Each job leaves its slot to the next."""
    bed = own_pool(f"{HTCondorPool.default_intervals}\nNEGOTIATOR_INTERVAL = 3000\n")
    calls = bed.record_calls("condor_reschedule")
    first = bed.submit(hold=True)
    chain = [bed.spec(after_ok=f"#{n - 1}" if n else first) for n in range(4)]
    ids = bed.cli("submit", stdin=chain).column("native_id")
    bed.cli("release", "--id", first)
    assert states(bed.wait(*ids)) == ["COMPLETED"] * 4 and not calls()
    assert (bed.cluster.folder / "log/NegotiatorLog").read_text().count("Successfully matched") == 1
