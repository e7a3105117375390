"""The Snakemake plugin's own decisions, on the scripted schedulers."""

import subprocess
import sys
import threading
from datetime import timedelta

import pytest

import psij_ext
from support.scripted.world import job
from support.seams.inputs import jobscript
from support.seams.values import Interrupted

if sys.version_info < (3, 11):
    pytest.skip("Snakemake needs Python 3.11", allow_module_level=True)
plugin = pytest.importorskip("snakemake_executor_plugin_psij")

from snakemake_executor_plugin_psij import resources, submitter  # noqa: E402


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(submitter, "FIRST_PAUSE", 0.001)


def ready(*accounts):
    jobs = [job(str(number)) for number in range(len(accounts))]
    for one, account in zip(jobs, accounts):
        one.spec.resources = resources.resource_spec(1, {}, "oar")
        one.spec.attributes = resources.job_attributes({"account": account}, "oar", "run")
        one.spec.attributes.custom_attributes = None
    return jobs


def test_resources_as_snakemake_gives_them():
    given = {"mem_mb": 512, "gpus": "2", "runtime": 90, "account": 1234, "queue": "", "disk_mb": 50000}
    given |= {"oar_use__job__key": "true", "htcondor_request_disk": "2G", "classad_Flavour": "long", "oar": 1}
    spec = resources.resource_spec(4, given, "oar")
    assert (spec.cpu_cores_per_process, spec.gpu_cores_per_process, spec.memory) == (4, 2, 536870912)
    oar, htcondor = (resources.job_attributes(given, name, "run") for name in ("oar", "htcondor"))
    assert (oar.duration, oar.account, oar.queue_name) == (timedelta(hours=1.5), "1234", None)
    assert oar.custom_attributes == {"oar.use-job-key": "true", "oar.group": "run"}
    expected = {"htcondor.request_disk": "2G", "htcondor.+Flavour": '"long"', "htcondor.group": "run"}
    assert htcondor.custom_attributes == expected


def test_zero_asks_for_nothing_and_a_word_is_refused():
    spec = resources.resource_spec(0, {"mem_mb": 0, "gpu": 0}, "oar")
    assert (spec.cpu_cores_per_process, spec.gpu_cores_per_process, spec.memory) == (1, None, None)
    assert resources.job_attributes({}, "oar", "run").duration is None
    with pytest.raises(ValueError, match="gpu must be a whole number, not 'a100'"):
        resources.resource_spec(1, {"gpu": "a100"}, "oar")


@pytest.mark.parametrize("value", ["${HOME}", "$${HOME}", "$$${HOME}x${HOME}", "a${1}b", "${X:-d}", "${", "$HOME"])
def test_a_variable_reaches_the_job_as_it_is(value):
    word = jobscript._expanding(psij_ext.literal(value))
    assert subprocess.check_output(["bash", "-c", f"printf %s {word}"], text=True) == value


def test_a_bad_request_fails_only_its_own_jobs(world):
    jobs = ready("good", "bad\nname", "good", "bad\nname")
    refused = submitter.Submitter(world.executor(), pytest.fail).submit(jobs)
    assert list(refused) == jobs[1::2] and "account" in refused[jobs[1]]
    assert [bool(one.native_id) for one in jobs] == [True, False, True, False]
    assert len(world.host.commands(world.cluster.submit_tool)) == 1


def test_a_reply_lost_in_an_outage_doubles_no_job(world):
    def lose_the_reply(words, effect):
        answer = effect()
        if words[0] == world.cluster.submit_tool and not warnings:
            world.cluster.is_down = True
            raise Interrupted("timed out")
        return answer

    def recover(message):
        warnings.append(message)
        world.cluster.is_down = False

    jobs, warnings = ready("a", "a"), []
    with world.host.intercepting(lose_the_reply):
        assert submitter.Submitter(world.executor(), recover).submit(jobs) == {}
    assert [one.native_id for one in jobs] == [one.id for one in world.cluster.users_jobs()] and len(warnings) == 1


def test_a_cancel_ends_the_waiting_and_admits_what_it_could_not_do(world):
    warned = threading.Event()
    own = submitter.Submitter(world.executor(), lambda _: warned.set())
    own.submit(ready("a"))
    world.cluster.is_down = True
    waiting = threading.Thread(target=own.submit, args=[ready("b")])
    waiting.start()
    assert warned.wait(60) and not own.cancel_all()
    waiting.join()
    world.cluster.is_down = False
    own.cancel_all()
    assert [one.state for one in world.cluster.users_jobs()] == ["removed"]


def test_a_profile_for_the_htcondor_teams_plugin():
    given = {"mem_mb": 1000, "request_memory": "1GB", "htcondor_request_mem_mb": 4096, "request_gpus": 2}
    assert resources.resource_spec(1, given, "oar").memory == 2**32
    assert resources.resource_spec(1, {"request_memory": "1.5GB"}, "oar").memory == 3 * 2**29
    assert resources.resource_spec(1, given, "oar").gpu_cores_per_process == 2
    given |= {"htcondor_request_disk_mb": 20, "requirements": "HasX", "universe": "docker", "container_image": "a:1"}
    assert resources.resource_spec(1, given, "htcondor").memory is None
    custom = resources.job_attributes(given, "htcondor", "run").custom_attributes
    assert {key.removeprefix("htcondor."): value for key, value in custom.items()} == {
        **{"request_memory": "4096M", "request_disk": "20M", "request_gpus": "2", "requirements": "HasX"},
        **{"universe": "docker", "docker_image": "a:1", "group": "run"},
    }
    with pytest.raises(ValueError, match="write htcondor_requirements"):
        resources.job_attributes(given, "oar", "run")
    with pytest.raises(ValueError, match="job_wrapper is not supported"):
        resources.job_attributes({"job_wrapper": "w.sh"}, "htcondor", "run")


def test_a_command_that_is_too_long_for_one_argument():
    words = [f"'job {number}: é$x'" for number in range(20_000)]
    command = plugin.executor.bash_command(f"/usr/bin/printf '%s\\n' {' '.join(words)}")
    assert subprocess.check_output(command).decode().splitlines() == [word.strip("'") for word in words]


@pytest.mark.parametrize("world", ["oar"], indirect=True)
def test_a_long_wait_is_explained_once_for_each_rule(world, monkeypatch):
    from snakemake_executor_plugin_psij import long_waits

    executor, said, jobs = world.executor(), [], [job(hold=True), job(hold=True)]
    executor.submit_many(jobs)
    waits = long_waits.LongWaits(executor, said.append)
    monkeypatch.setattr(long_waits, "SECONDS", 3600)
    waits.look_at(jobs[0], "align")
    monkeypatch.setattr(long_waits, "SECONDS", 0)
    for one in jobs[::-1]:
        waits.look_at(one, "align")
    assert len(said) == 1 and said[0].startswith(f"Job {jobs[1].native_id} of align still waits: ")
