"""A request is honoured, refused by name, or warned about; and a refusal is not called an outage."""

import pytest
from psij import ResourceSpecV1

from support.scripted.world import World, job, spec
from support.seams.hosts import Result
from support.seams.htcondor import replies
from support.seams.values import Error, Interrupted, Refused, Unreachable

# As HTCondor 23.9.6 printed them.
REQUIREMENT = "\nERROR: Failed to commit job submission into the queue.\nERROR: {}\n"
NO_INPUT = (
    "\nDCSchedd::spoolJobFiles:7002:File transfer failed for target job 4.0: SUBMIT at 127.0.0.1 failed to send "
    "file(s) to <127.0.0.1:39239>: |Error: reading from file /w/nope: (errno 2) No such file or directory; SCHEDD "
    "failed to receive file(s) from <127.0.0.1:43139>\nERROR: Failed to spool job files.\n"
)
NOT_CONNECTED = "\nERROR: Failed to connect to local queue manager\n"


def test_portable_attributes_need_no_prefix_in_python(world, caplog):
    (parent,) = world.submit()
    child, held = job(after_ok=[parent]), job(hold=True)
    world.executor().submit_many([child, held])
    assert not any(world.cluster.can_start(world.cluster.jobs[one.native_id]) for one in (child, held))
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("custom", "warning"),
    [
        ({"slurm.after_ok": "1"}, "write after_ok with no prefix"),
        ({"OTHER.after_ok": "1"}, "write after_ok with no prefix"),
        ({"request_disk": "1G"}, "write OWN.request_disk"),
        ({"condor.request_disk": "1G"}, "its prefix is not OWN"),
        ({"OWN.hold": False, "hold": True}, "with and without a prefix"),
        ({"slurm.qos": "high", "OTHER.type": "x"}, None),
        ({"OTHER.hold": True, "OWN.hold": False}, None),
    ],
)
def test_an_attribute_that_is_passed_over_is_warned_about_once(world, custom, warning, caplog):
    def spelt(text):
        return text.replace("OWN", world.name).replace("OTHER", "oar" if world.name == "htcondor" else "htcondor")

    jobs = [job(**{spelt(key): value for key, value in custom.items()}) for _ in range(3)]
    world.executor().submit_many(jobs)
    assert world.states(*(one.native_id for one in jobs)) == ["QUEUED"] * 3
    assert [spelt(warning) in message for message in caplog.messages] == ([True] if warning else [])


def test_memory_that_looks_like_mebibytes_is_warned_about(world, caplog):
    one = job()
    one.spec.resources = ResourceSpecV1(memory=8192)
    world.executor().submit(one)
    world.submit({**spec(), "resources": {"memory": 8192}})
    assert sum("is in bytes" in message and "8589934592" in message for message in caplog.messages) == 2


@pytest.mark.parametrize(
    "argv",
    [
        "logs --group a --group b",
        "delete --owner a --owner b",
        "wait --ids-from a --ids-from b",
        "submit --array 1 --array 2",
    ],
)
def test_a_second_value_is_refused(world, argv, capsys):
    assert world.command(*argv.split()) == 2
    assert f"{argv.split()[1]} takes one value" in capsys.readouterr().err and world.host.calls == []


@pytest.mark.parametrize(
    ("stderr", "kind"),
    [
        (REQUIREMENT.format("Submit requirement Two not met."), Refused),
        (REQUIREMENT.format("Unable to connect you to a group: your account has timed out"), Refused),
        (NO_INPUT, Refused),
        (NOT_CONNECTED + "AUTHENTICATE:1003:Failed to authenticate with any method\n", Refused),
        (NOT_CONNECTED + "CEDAR:6001:Failed to connect to <127.0.0.1:9618>\n", Unreachable),
        ("\nERROR: Failed to commit job submission into the queue.\n", Unreachable),
    ],
)
def test_what_a_failed_condor_submit_amounts_to(stderr, kind):
    with pytest.raises(Error) as raised:
        replies.submitted_jobs(Result("condor_submit", 1, b"", stderr), 1)
    assert (raised.value.otherwise if isinstance(raised.value, Interrupted) else type(raised.value)) is kind


@pytest.mark.parametrize("state", ["held", "removed"])
def test_a_spooled_job_without_its_input_is_refused(folder, state):
    world = World("htcondor")

    def no_input(words, effect):
        printed = effect()
        if words[0] != "condor_submit":
            return printed
        world.cluster.jobs["1.0"].state = state
        return 1, printed, NO_INPUT

    with world.host.intercepting(no_input), pytest.raises(Refused, match="/w/nope") as raised:
        world.submit(spec(file_transfer="spool"))
    assert (raised.value.token, world.cluster.jobs["1.0"].state, world.paths("/batches/")) == (None, "removed", [])
