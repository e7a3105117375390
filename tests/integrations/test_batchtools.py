"""A real R with batchtools on the live schedulers."""

from pathlib import Path

import pytest

from support import eventually, readme
from support.r import BATCHTOOLS, Registry, rscript


@pytest.fixture
def registry(bed):
    return Registry(f'"{bed.name}", patience = 0')


def run_example(bed, number):
    code = readme.examples(BATCHTOOLS / "README.md", "r")[number]
    readme.check_output(code, rscript(code.replace('Psij("htcondor")', f'Psij("{bed.name}")')))


@pytest.mark.full_on_oar
def test_the_readmes_batch_map(bed):
    run_example(bed, 0)
    ids = bed.cluster.first_submissions_from(bed.folder)
    assert [(record["cpu_cores"], record["duration"]) for record in bed.wait(*ids)] == [(2, 600)] * 3
    assert not list(Path("registry/jobs").iterdir())


@pytest.mark.full
def test_the_readmes_futures(bed):
    run_example(bed, 1)
    assert len(bed.cluster.first_submissions_from(bed.folder)) == 2


@pytest.mark.full
def test_an_array_with_an_error_and_a_job_that_dies(bed, registry):
    submits = bed.record_calls(bed.cluster.submit_tool)
    done, errors, expired, log = registry.run("""
        batchMap(function(n) switch(n, message("hello from ", n), stop("bad sample"), quit(status = 3)), n = 1:3)
        submitJobs(data.frame(job.id = 1:3, chunk = 1), list(chunks.as.arrayjobs = TRUE))
        waitForJobs(sleep = 1)
        say(findDone()$job.id); say(getErrorMessages()$message); say(findExpired()$job.id); say(getLog(1))
    """)
    assert (done, expired) == (1, 3) and "bad sample" in errors and "hello from 1" in log
    assert len(submits()) == 1


@pytest.mark.full
def test_lists_resources_and_one_kill_for_many(bed, registry):
    wait, _ = bed.barrier()
    native = {"htcondor": 'request_disk = "20M"', "oar": 'property = "core>0"'}[bed.name]
    (running_id,) = registry.run(f"""
        batchMap(function(n) system("{wait}"), n = 1:6)
        submitJobs(1, list(ncpus = 2, ngpus = 1, walltime = "2h", account = "physics", attributes = list({native})))
        held_array <- list(chunks.as.arrayjobs = TRUE, attributes = list(hold = TRUE))
        submitJobs(data.frame(job.id = 2:6, chunk = 1), held_array)
        say(getJobTable(1)$batch.id)
    """)
    bed.reached()
    record = bed.until(running_id, "ACTIVE")
    assert [record[key] for key in ("cpu_cores", "gpus", "duration", "account")] == [2, 1, 7200, "physics"]
    assert {"htcondor": "'RequestDisk': 20480", "oar": "core>0"}[bed.name] in str(bed.cluster.raw(running_id))

    deletes = bed.record_calls(bed.cluster.delete_tool)
    listed = registry.run("""
        say(findRunning()$job.id); say(findQueued()$job.id); say(killJobs()$killed); say(findNotSubmitted()$job.id)
    """)
    assert listed == [1, [2, 3, 4, 5, 6], [True] * 6, [1, 2, 3, 4, 5, 6]]
    assert len(deletes()) <= 2  # psij-ext removes the waiting jobs before the running ones
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))


@pytest.mark.full
@pytest.mark.whole_cluster
def test_an_outage_is_an_error_and_expires_nothing(bed, registry):
    bed.configure(command_timeout=10)
    registry.run("batchMap(identity, 1:2); submitJobs(resources = list(attributes = list(hold = TRUE)))")
    with bed.cluster.outage(bed.cluster.outages[0]):
        errors = registry.run("say(error_of(findExpired())); say(error_of(waitForJobs())); say(error_of(killJobs()))")
    assert len(errors) == 3 and all(error.startswith("The jobs could not be listed") for error in errors)
    assert registry.run("say(findExpired()$job.id); say(findQueued()$job.id)") == [[], [1, 2]]


@pytest.mark.full
@pytest.mark.at("strict")
def test_under_strict_rules(bed, registry):
    assert registry.run("batchMap(sqrt, 16); submitJobs(); say(waitForJobs(sleep = 1)); say(loadResult(1))") == [
        True,
        4,
    ]
