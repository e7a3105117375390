"""The Snakemake plugin's own decisions, on the scripted schedulers."""

import subprocess
import sys
import threading
from datetime import timedelta

import pytest

import psij_ext
from psij_ext.errors import Interrupted
from psij_ext.wrapper import jobscript
from support.scripted.world import job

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
        one.spec.resources = resources.resource_spec(1, {})
        one.spec.attributes = resources.job_attributes({"account": account}, "oar", "run")
        one.spec.attributes.custom_attributes = None
    return jobs


def test_resources_as_snakemake_gives_them():
    given = {"mem_mb": 512, "gpus": "2", "runtime": 90, "account": 1234, "queue": "", "disk_mb": 50000}
    given |= {"oar_use__job__key": "true", "htcondor_request_disk": "2G", "classad_Flavour": "long", "oar": 1}
    spec = resources.resource_spec(4, given)
    assert (spec.cpu_cores_per_process, spec.gpu_cores_per_process, spec.memory) == (4, 2, 536870912)
    oar, htcondor = (resources.job_attributes(given, name, "run") for name in ("oar", "htcondor"))
    assert (oar.duration, oar.account, oar.queue_name) == (timedelta(hours=1.5), "1234", None)
    assert oar.custom_attributes == {"oar.use-job-key": "true", "oar.group": "run"}
    expected = {"htcondor.request_disk": "2G", "htcondor.+Flavour": '"long"', "htcondor.group": "run"}
    assert htcondor.custom_attributes == expected


def test_zero_asks_for_nothing_and_a_word_is_refused():
    spec = resources.resource_spec(0, {"mem_mb": 0, "gpu": 0})
    assert (spec.cpu_cores_per_process, spec.gpu_cores_per_process, spec.memory) == (1, None, None)
    assert resources.job_attributes({}, "oar", "run").duration is None
    with pytest.raises(ValueError, match="gpu must be a whole number, not 'a100'"):
        resources.resource_spec(1, {"gpu": "a100"})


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
