"""The watcher job under a site's rules, on other schedds, and at the default intervals."""

import getpass
import time
from pathlib import Path

import pytest

from support import eventually
from support.clusters import HTCondorPool
from support.htcondor_sites import second_schedd


def states(records):
    return [record["current_state"] for record in records]


def test_a_reader_replaces_a_watcher_that_was_removed(bed):
    parent = bed.submit(hold=True)
    child = bed.submit(after_ok=parent)
    bed.cluster.run("condor_rm", f"{bed.cluster.watcher_jobs()[0]}.0")
    eventually(lambda: not bed.cluster.run("condor_q", "-constraint", "PsijWatcher", "-af", "ProcId"))
    bed.cli("release", "--id", parent)
    assert states(bed.wait(child)) == ["COMPLETED"]
    exported = bed.cli("usage", "--since", bed.began, "--format", "jsonl").lines
    assert exported and not any(row["JobUniverse"] in (7, 12) for row in exported)


def test_the_newer_of_two_watchers_stays(bed):
    parent = bed.submit(hold=True)
    child = bed.submit(after_ok=parent)
    (first,) = bed.cluster.watcher_jobs()
    bed.cluster.run("condor_submit", "-spool", *bed.work.rglob("watcher.sub"))
    eventually(lambda: first not in bed.cluster.watcher_jobs())
    bed.cli("release", "--id", parent)
    assert states(bed.wait(child)) == ["COMPLETED"]


@pytest.mark.parametrize(("verb", "end"), [("release", "COMPLETED"), ("delete", "CANCELED")])
def test_a_watcher_that_is_held_with_its_children_goes_on_with_them(bed, verb, end):
    specs = [bed.spec(hold=True), bed.spec(after_ok="#0")]
    ids = bed.cli("submit", "--group", "g", stdin=specs).column("native_id")
    bed.cluster.run("condor_hold", "-all")
    assert "is held too. `psij-ext release`" in bed.info(ids[1])["reason"]
    assert "is held too" in bed.cli("ls", "--group", "g", "--format", "json").json[1]["reason"]
    bed.cli(verb, "--group", "g")
    eventually(lambda: not bed.cluster.run("condor_q", "-af", "ProcId"))  # with no further call
    assert states(bed.wait(*ids)) == [end] * 2


def test_no_job_of_the_users_is_held_and_no_limit_on_releases_strands_one(own_pool):
    bed = own_pool("SYSTEM_MAX_RELEASES = 0")
    spec = bed.spec(periodic_remove="JobStatus == 5 || NumHolds > 0")
    records = bed.cli("submit", "--array", "1-3%1", "--wait", stdin=spec).json
    assert states(records) == ["COMPLETED"] * 3
    assert not any(bed.cluster.raw(record["native_id"]).get("NumHolds") for record in records)

    parent = bed.submit(bed.barrier()[0])
    child = bed.submit(after_ok=parent)
    bed.cluster.run("condor_hold", *bed.cluster.watcher_jobs())
    Path("go").touch()
    assert states(bed.wait(child)) == ["COMPLETED"]


@pytest.mark.parametrize("rule", ["", "START_SCHEDULER_UNIVERSE = false"])
def test_a_watcher_job_that_is_killed_starts_again(own_pool, rule):
    bed = own_pool(rule)
    parent = bed.submit(hold=True)
    bed.submit("touch ran", after_ok=parent)
    assert bed.watcher_processes()
    bed.kill_watcher()
    bed.cluster.run("condor_release", parent)
    eventually(Path("ran").exists)


@pytest.mark.full
def test_children_wait_when_the_schedd_starts_before_their_disk_is_there(own_pool):
    bed = own_pool("")
    parent = bed.submit(hold=True)
    child = bed.submit(after_ok=parent)
    bed.cluster.stop()
    with bed.work_directory_away():
        bed.cluster.start()
        bed.reason_with(child, "is missing")
    bed.cli("release", "--id", parent)
    assert states(bed.wait(child)) == ["COMPLETED"]


def test_an_owner_that_is_not_the_login_name(own_pool, folder):
    Path("map").write_text(f"FS {getpass.getuser()} alice\n")
    bed = own_pool(f"CERTIFICATE_MAPFILE = {folder}/map\nALLOW_WRITE = *")
    bed.configure(file_transfer="spool")
    records = bed.cli("submit", "--wait", stdin=[bed.spec("echo 1 >out"), bed.spec(after_ok="#0")]).json
    assert [(record["current_state"], record["owner"]) for record in records] == [("COMPLETED", "alice")] * 2
    assert Path("out").read_text() == "1\n" and len(bed.cli("ls", "--format", "json").json) == 2


def test_a_throttle_where_jobs_are_made_late_by_default(own_pool):
    bed = own_pool("SUBMIT_FACTORY_JOBS_BY_DEFAULT = true\nMAX_MATERIALIZED_JOBS_PER_CLUSTER = 3")
    ids = bed.cli("submit", "--array", "1-8%2", stdin=bed.spec()).column("native_id")
    assert states(bed.wait(*ids)) == ["COMPLETED"] * 8


@pytest.mark.full
@pytest.mark.parametrize(
    "rule", ["MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER = 1", "START_SCHEDULER_UNIVERSE = TotalSchedulerJobsRunning < 1"]
)
def test_a_full_scheduler_universe_does_not_keep_a_submit_waiting(own_pool, rule):
    bed = own_pool(rule)
    bed.configure(command_timeout=3000)  # for which it would wait
    blocker = bed.cluster.submit_natively(bed.folder, "sleep 600", extra="universe = scheduler")
    bed.until(blocker, "ACTIVE")
    ids = bed.cli("submit", stdin=[bed.spec(), bed.spec(after_ok="#0")], timeout=100).column("native_id")
    assert states(bed.wait(*ids)) == ["COMPLETED"] * 2
    eventually(lambda: not bed.cluster.watcher_jobs())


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
    bed = own_pool("MAX_JOBS_PER_OWNER = 7")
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


@pytest.mark.full
def test_a_child_that_needs_a_match_starts_as_soon_as_under_dagman(own_pool):
    """Its parent runs already, and so leaves it no slot. Under DAGMan such a child waits for NEGOTIATOR_CYCLE_DELAY."""
    bed = own_pool(f"{HTCondorPool.default_intervals}\nNEGOTIATOR_INTERVAL = 3000\n")
    script, go = bed.barrier()
    parent = bed.submit(hold=True, script=script)
    bed.cli("release", "--id", parent)
    bed.reached()
    bed.submit("touch ran", after_ok=parent, request_cpus=2)
    time.sleep(30)  # the cycle that the submit has caused
    go.touch()
    eventually(Path("ran").exists, 30)
