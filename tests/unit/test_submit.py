"""Submission, on the scripted schedulers."""

from functools import partial

import pytest
from psij import InvalidJobException, Job, JobAttributes, JobSpec, JobState

from psij_ext import SubmitError
from support.scripted.world import World, spec
from support.seams.values import BadInput, Error, Interrupted, Refused, StorageError, Uncertain, Unreachable, Unreadable


def reply_is_lost(world, then=lambda: None):
    """Lets each submit command take effect, and loses its reply."""

    def intercept(words, effect):
        result = effect()
        if words[0] != world.cluster.submit_tool:
            return result
        then()
        raise Interrupted("the link broke")

    return world.host.intercepting(intercept)


def test_jobs_that_differ_share_one_call_and_keep_their_order(world):
    (parent,) = world.submit()
    world.host.calls.clear()
    ids = world.submit(spec("a"), spec("b", after_ok=parent), spec("c"))
    assert len(world.host.commands(world.cluster.submit_tool)) == 2 + len(world.cluster.watchers())
    first, child, last = world.records(*ids)
    assert [record.arguments for record in (first, child, last)] == [["a"], ["b"], ["c"]]
    assert (first.batch, first.origin.member, last.origin.member) == (last.batch, 0, 1)
    assert (child.current_state, child.reason) == ("QUEUED", "It waits for its dependencies.")


def test_every_job_is_checked_before_any_is_sent(world):
    with pytest.raises(BadInput, match="job 1: a job id must be"):
        world.submit(spec(), spec(after_ok="nonsense"))
    with pytest.raises(Refused, match=f"after_ok: the scheduler knows no job {world.cluster.unknown_id}"):
        world.submit(spec(), spec(after_ok=world.cluster.unknown_id))
    assert (world.cluster.jobs, world.host.files) == ({}, {})


def test_a_dry_run_shows_the_command_and_changes_nothing(world):
    rendered = world.render(spec("an argument"))
    assert rendered.startswith(f"# Command\n{world.cluster.submit_tool} ") and "'an argument'" in rendered
    assert {words[0] for words in world.host.calls} <= {"read", "condor_config_val", "condor_status"}


def test_a_batch_that_is_too_large_is_halved(world):
    world.cluster.refusal = lambda jobs: len(jobs) > 2 and world.cluster.too_many
    ids = world.submit(*(spec(str(number)) for number in range(7)))
    assert [record.arguments for record in world.records(*ids)] == [[str(number)] for number in range(7)]
    assert len(world.cluster.jobs) == 7 and len(world.paths("manifest.json")) == 4


def test_a_refusal_leaves_no_files(world):
    world.cluster.refusal = lambda jobs: "no such group"
    with pytest.raises(Refused, match="no such group"):
        world.submit()
    assert world.host.files == {}


def test_a_file_that_cannot_be_written_submits_nothing(world):
    def full_disk(words, effect):
        if words[0] == "write":
            raise StorageError("no space left")
        return effect()

    with world.host.intercepting(full_disk), pytest.raises(StorageError):
        world.submit()
    assert world.cluster.jobs == {}


def test_a_lost_reply_is_made_up_for_by_the_mark(world):
    with reply_is_lost(world):
        ids = world.submit(spec("a"), spec("b"))
    assert ids == list(world.cluster.jobs) and world.paths("/tokens/") == []


@pytest.mark.parametrize(
    "complaint",
    [
        "Remote history has been disabled on this daemon",
        "Error: No passed search file and configuration key HISTORY is unset.",
        "Error 5: HISTORY undefined in remote configuration. No such related history to be queried.",
    ],
)
def test_a_spooled_submit_is_not_sent_again_where_it_could_have_come_and_gone_unseen(complaint):
    world = World("htcondor")
    world.host.programs["condor_history"] = lambda *_: (1, "", complaint)

    def remove_with_its_log():
        world.cluster.jobs.clear()
        world.host.files.update(dict.fromkeys(world.paths("events.log"), b""))

    with reply_is_lost(world, remove_with_its_log), pytest.raises(Uncertain, match="keeps no history"):
        world.submit(spec(file_transfer="spool"), token="key")
    with pytest.raises(Uncertain):
        world.submit(spec(file_transfer="spool"), token="key")
    assert not world.cluster.jobs


def test_a_refusal_of_a_spooled_submit_is_certain_with_no_history():
    world = World("htcondor")
    world.host.programs["condor_history"] = lambda *_: (1, "", "configuration key HISTORY is unset.")
    world.cluster.refusal = lambda jobs: "Failed to commit job submission into the queue.\nERROR: Name a project."
    with pytest.raises(Refused, match="Name a project"):
        world.submit(spec(file_transfer="spool"), token="key")


def test_a_command_that_never_ends_leaves_the_submit_uncertain(world):
    def hang(words, effect):
        if words[0] != world.cluster.submit_tool:
            return effect()
        world.host.processes.append(" ".join(words))
        raise Interrupted("no answer")

    started = world.clock.now
    with world.host.intercepting(hang), pytest.raises(Uncertain, match="still running") as raised:
        world.submit()
    assert world.clock.now - started == pytest.approx(world.settings.command_timeout, abs=1)
    world.host.processes.clear()
    assert world.submit(token=raised.value.token) == list(world.cluster.jobs)


def test_a_batch_of_which_only_a_part_is_found_is_uncertain(world):
    def lose_the_first():
        world.cluster.forget(next(iter(world.cluster.jobs)))
        for log in world.paths("events.log"):
            del world.host.files[log]

    with reply_is_lost(world, lose_the_first), pytest.raises(Uncertain, match="only 1 of 2 jobs"):
        world.submit(spec("a"), spec("b"))


def test_a_job_that_oarsub_left_on_hold_is_released_or_reported():
    world = World("oar")
    world.host.programs["oarresume"] = lambda *_: (1, "", "it fails")

    def leave_on_hold():
        world.cluster.jobs["1"].state = "held"

    with reply_is_lost(world, leave_on_hold), pytest.raises(Uncertain, match="left on hold") as raised:
        world.submit()
    world.host.programs["oarresume"] = world.cluster.oarresume
    assert world.submit(token=raised.value.token) == ["1"]
    assert world.states("1") == ["QUEUED"]


@pytest.mark.parametrize("max_running", [None, 2])
@pytest.mark.parametrize("half_written", [["1", "2"], ["2"]])
def test_a_job_that_oarsub_left_half_written_is_deleted_and_sent_again(half_written, max_running):
    world = World("oar")

    def cut_short():
        for job_id in () if world.cluster.half_written else half_written:
            world.cluster.jobs[job_id].state = "held"
        world.cluster.half_written = half_written
        world.host.programs["oarsub"] = lambda *_: (1, "", "it fails")

    submit = partial(world.submit, spec("a"), spec("b"), token="key", max_running=max_running)
    with reply_is_lost(world, cut_short), pytest.raises(Error):
        submit()
    world.host.programs["oarsub"] = world.cluster.oarsub
    ids = submit()
    world.cluster.run_all()
    assert ids == [job_id for job_id in world.cluster.jobs if job_id not in half_written]
    assert world.states(*ids) == ["COMPLETED"] * 2 and world.states(*half_written) == ["CANCELED"] * len(half_written)


def test_a_half_written_job_is_deleted_only_by_its_submit_which_insists():
    world = World("oar")
    world.host.programs["oardel"] = lambda *_: (1, "", "DB connection error")

    def cut_short():
        world.cluster.half_written, world.cluster.jobs["1"].state = ["1"], "held"

    with reply_is_lost(world, cut_short), pytest.raises(Uncertain, match="half written"):
        world.submit(token="key")
    world.host.programs["oardel"] = world.cluster.oardel
    assert world.scheduler().submitter().find(world.cluster.jobs["1"].folder, None) == []
    assert world.act("release", "1") == ["failed"] and world.states("1") == ["HELD"]
    assert world.submit(token="key") == ["2"] and world.states("1") == ["CANCELED"]


def test_a_child_whose_oarsub_ends_as_the_database_goes_is_uncertain_until_it_is_seen_whole():
    world = World("oar")
    (parent,) = world.submit()

    def go_down(words, effect):
        result = effect()
        if words[0] == "oarsub":
            world.host.programs["oarstat"] = lambda *_: (1, "", "DB connection error")
        return result

    with world.host.intercepting(go_down), pytest.raises(Uncertain) as raised:
        world.submit(spec(after_ok=parent))
    world.host.programs["oarstat"] = world.cluster.oarstat
    assert world.submit(spec(after_ok=parent), token=raised.value.token) == ["2"]
    assert list(world.cluster.jobs) == ["1", "2"]


@pytest.mark.parametrize("refused", ["-V", "--sql"])
def test_a_site_that_refuses_the_query_for_half_written_jobs_still_takes_children_and_releases(refused):
    world = World("oar")
    oarstat = world.cluster.oarstat
    world.host.programs["oarstat"] = lambda words, _: (1, "", "not allowed") if refused in words else oarstat(words, _)
    (parent,) = world.submit(spec(hold=True))
    assert world.submit(spec(after_ok=parent)) == ["2"] and world.act("release", parent) == ["done"]


def test_on_oar_an_unreadable_receipt_stops_no_release():
    world = World("oar")
    ids = world.submit(spec(hold=True))

    def deny(words, effect):
        if any(str(word).endswith("/ids.json") for word in words):
            raise Unreadable("the receipt", "Stale file handle")
        return effect()

    with world.host.intercepting(deny):
        assert world.act("release", *ids) == ["done"]


def test_on_oar_a_repeat_that_finds_its_plan_gone_keeps_the_throttle():
    world = World("oar")
    submit = partial(world.submit, spec("a"), spec("b"), token="key", max_running=1)

    def go_down():
        world.cluster.is_down = True

    with reply_is_lost(world, go_down), pytest.raises(Uncertain):
        submit()
    world.cluster.is_down = False
    world.host.remove(world.paths("waits.json"))
    first, _ = submit()
    world.cluster.watch(60)
    assert world.cluster.able_to_start() == [first]


def test_an_outage_before_the_submit_is_no_doubt():
    world = World("htcondor")
    world.cluster.is_down = True
    with pytest.raises(Unreachable):
        world.submit()
    assert world.host.files == {}


def test_the_executor_follows_a_job_to_its_end(world):
    job, seen = Job(JobSpec("/bin/program")), []
    job.set_job_status_callback(lambda _, status: seen.append(str(status.state)))
    world.executor().submit(job)
    world.clock.after(100, lambda: world.cluster.start(job.native_id))
    world.clock.after(200, lambda: world.cluster.end(job.native_id, 3))
    world.run_threads()
    assert (seen, job.status.exit_code) == (["QUEUED", "ACTIVE", "FAILED"], 3)


def test_the_executor_frees_a_job_that_was_refused(world):
    executor, job = world.executor(), Job(JobSpec("/bin/program"))
    world.cluster.refusal = lambda jobs: "not today"
    with pytest.raises(InvalidJobException, match="not today"):
        executor.submit(job)
    assert (job.status.state, job.executor, world.threads) == (JobState.NEW, None, [])
    world.cluster.refusal = lambda jobs: None
    executor.submit(job)
    assert [job.native_id] == list(world.cluster.jobs)


def test_the_executor_repeats_a_partial_submit_with_its_own_token(world):
    (parent,) = world.submit()
    after = JobAttributes(custom_attributes={f"{world.name}.after_ok": parent})
    executor, jobs = world.executor(), [Job(JobSpec("/bin/a")), Job(JobSpec("/bin/b", attributes=after))]

    def outage_at_the_second_batch():
        world.cluster.is_down = len(world.cluster.users_jobs()) == 3

    with reply_is_lost(world, outage_at_the_second_batch), pytest.raises(SubmitError) as raised:
        executor.submit_many(jobs)
    assert (raised.value.kind, raised.value.submitted) == ("uncertain", [jobs[0].native_id, None])
    world.cluster.is_down = False
    with pytest.raises(InvalidJobException, match="same list"):
        executor.submit(jobs[1])
    executor.submit_many(jobs)
    assert [parent, *(job.native_id for job in jobs)] == [job.id for job in world.cluster.users_jobs()]


def test_a_missing_directory_is_refused_unless_it_can_yet_be_made(world):
    with pytest.raises(BadInput, match="there is no directory /home/alice/run-1 "):
        world.submit(spec(), {**spec(), "directory": "run-1"})
    assert not world.cluster.users_jobs()
    (held,) = world.submit({**spec(hold=True), "directory": "run-1"})
    assert world.submit({**spec(after_ok=held), "directory": "run-1"})


@pytest.mark.parametrize("world", ["oar"], indirect=True)
@pytest.mark.parametrize(
    ("nodes", "setting", "wanted", "warns"),
    [
        ([{"memnode": 512, "mem": 128}], None, "memnode>=8704", False),
        ([{"mem": "2048"}, {"mem": None}], None, "mem>=8704", False),
        ([{"mem": "65"}, {"mem": "65"}, {"mem": "2049"}], None, "mem>=9", False),
        ([{"memnode": 131072}], "none", None, False),
        ([{}], None, None, True),
    ],
)
def test_oars_property_for_memory_is_found(world, caplog, nodes, setting, wanted, warns):
    world.cluster.nodes = nodes
    world.settings.update({"memory_property": setting})
    world.submit({**spec(), "resources": {"memory": "8.5G"}})
    (words,) = world.host.commands("oarsub")
    assert (words[words.index("-p") + 1] if "-p" in words else None, bool(caplog.messages)) == (wanted, warns)


@pytest.mark.parametrize("world", ["oar"], indirect=True)
@pytest.mark.parametrize("before", ["", "Simple array job submission is used\n"])
def test_a_refusal_with_no_cause_is_checked_against_a_lost_database(world, before):
    def lose_the_database(words, effect):
        if words[0] != "oarsub":
            return effect()
        world.cluster.is_down = True
        return 8, "", f"{before}[ERROR] Oarsub failed, please verify your request syntax.\n"

    with world.host.intercepting(lose_the_database), pytest.raises(Uncertain):
        world.submit()
