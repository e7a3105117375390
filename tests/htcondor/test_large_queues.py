"""The ways that only a thousand jobs take, against the real schedd."""

from support import eventually


def test_a_listing_that_is_read_in_portions_is_whole(bed):
    ids = bed.cli("submit", "--array", "1-1000", stdin=bed.spec(hold=True)).column("native_id")
    listed = [record for record in bed.cli("get_info").json if record["native_id"] in ids]
    assert [(record["native_id"], record["array_index"]) for record in listed] == list(zip(ids, range(1, 1001)))
    unlisted = dict.fromkeys(("arguments", "stdout_path", "stderr_path"))
    assert listed[500] == {**bed.info(ids[500]), **unlisted}


def test_waiting_jobs_are_deleted_before_any_query(bed):
    running = bed.submit(bed.barrier()[0])
    *waiting, spared = bed.cli("submit", "--array", "1-1001", stdin=bed.spec(hold=True)).column("native_id")
    bed.until(running, "ACTIVE")
    queries, removals = bed.record_calls("condor_q"), bed.record_calls("condor_rm")
    run = bed.cli("delete", running, *waiting)
    assert run.column("outcome") == ["done"] * 1001 and "1000 waiting, 1 running" in run.stderr
    assert [call.split()[1] for call in queries()] == [running]
    assert [call.split()[1] for call in removals()] == ["-constraint", running]
    assert [(end["current_state"], end["cause"]) for end in bed.wait(running, waiting[-1])] == [
        ("CANCELED", "removed")
    ] * 2
    assert bed.info(spared)["current_state"] == "HELD"


def test_cancel_many_deletes_waiting_jobs_by_their_batch(bed):
    removals = bed.record_calls("condor_rm")
    executor, jobs = bed.executor(), [bed.job("true", custom={"hold": True}) for _ in range(1001)]
    executor.submit_many(jobs)
    assert [outcome.outcome for outcome in executor.cancel_many(jobs[:-1])] == ["done"] * 1000
    (call,) = removals()
    assert "-constraint" in call and "PsijBatch" in call
    assert [bed.info(job.native_id)["current_state"] for job in jobs[-2:]] == ["CANCELED", "HELD"]


def test_a_factory_is_stopped_before_its_waiting_jobs_go(bed):
    extra = "max_materialize = 2\nrequirements = false"
    first = bed.cluster.submit_natively(bed.folder, "true", extra=extra, count=1000)
    cluster, removals = first.partition(".")[0], bed.record_calls("condor_rm")

    def procs(tool):
        return sorted(bed.cluster.run(tool, cluster, "-af", "ProcId").split())

    eventually(lambda: procs("condor_q") == ["0", "1"])
    assert bed.cli("delete", *(f"{cluster}.{proc}" for proc in range(1000))).column("outcome") == ["done"] * 1000
    assert removals()[-1].split()[1:] == [first, f"{cluster}.1"]
    eventually(lambda: not procs("condor_q"))
    assert procs("condor_history") == ["0", "1"]


def test_a_parallel_job_is_left_to_the_removal_by_id(bed):
    parallel = bed.cluster.submit_natively(
        bed.folder, "true", hold=True, extra="universe = parallel\nmachine_count = 2"
    )
    waiting = bed.cli("submit", "--array", "1-1000", stdin=bed.spec(hold=True)).column("native_id")
    removals = bed.record_calls("condor_rm")
    assert bed.cli("delete", parallel, *waiting).column("outcome") == ["done"] * 1001
    assert [call.split()[1] for call in removals()] == ["-constraint", parallel]
