"""Tokens and their ledgers, on the scripted schedulers."""

import hashlib

import pytest

from psij_ext.errors import BadInput, Misconfigured, Refused, Uncertain
from psij_ext.model import Request
from psij_ext.workdir import ledger
from support.scripted.world import spec


def test_a_repeat_gives_the_same_ids_without_asking_the_scheduler(world):
    ids = world.submit(spec("a"), spec("b"), token="key")
    world.cluster.is_down = True
    assert world.submit(spec("a"), spec("b"), token="key") == ids


def test_each_token_has_its_own_jobs(world):
    assert len({*world.submit(token="one"), *world.submit(token="two"), *world.submit(), *world.submit()}) == 4


def test_another_spec_under_a_used_token_is_refused(world):
    world.submit(spec("a"), token="key")
    with pytest.raises(BadInput, match="another spec"):
        world.submit(spec("b"), token="key")
    assert len(world.cluster.jobs) == 1


def test_a_refusal_frees_the_token_for_a_corrected_spec(world):
    world.cluster.refusal = lambda jobs: "no"
    with pytest.raises(Refused):
        world.submit(spec("wrong"), token="key")
    world.cluster.refusal = lambda jobs: None
    assert world.submit(spec("right"), token="key") == list(world.cluster.jobs)


def test_after_a_partial_submit_only_the_rest_is_sent(world):
    (parent,) = world.submit()
    specs = [spec("a"), spec("b", after_ok=parent)]
    world.cluster.refusal = lambda jobs: len(world.cluster.jobs) >= 2 and "the queue is full"
    with pytest.raises(Refused) as raised:
        world.submit(*specs, token="key")
    world.cluster.refusal = lambda jobs: None
    ids = world.submit(*specs, token="key")
    assert raised.value.submitted == [ids[0], None]
    assert [parent, *ids] == [job.id for job in world.cluster.users_jobs()]


def test_a_damaged_ledger_sends_nothing(world):
    world.submit(token="key")
    (path,) = world.paths("/tokens/")
    world.host.files[path] = world.host.files[path][:-5]
    with pytest.raises(Misconfigured, match="is damaged"):
        world.submit(token="key")
    assert len(world.cluster.jobs) == 1


def test_a_token_that_another_process_holds(world):
    world.submit(token="key")
    world.host.locked.add(world.host.commands("lock")[0][0])
    with pytest.raises(Uncertain, match="another process") as raised:
        world.submit(token="key")
    assert raised.value.token == "key"


def test_an_open_attempt_of_another_machine_stays_uncertain(world):
    def killed_after_the_command(words, effect):
        result = effect()
        if words[0] == world.cluster.submit_tool:
            raise KeyboardInterrupt
        return result

    with world.host.intercepting(killed_after_the_command), pytest.raises(KeyboardInterrupt):
        world.submit(token="key")
    world.host.identity = world.host.identity._replace(hostname="another-login")
    with pytest.raises(Uncertain, match="another machine"):
        world.submit(token="key")
    assert len(world.cluster.jobs) == 1


def test_the_digest_is_a_stored_format():
    request = Request("x", arguments=("a",), environment={"K": "v"}, launch_command=("random",), rerunnable=False)
    text = b'[{"arguments": ["a"], "environment": {"K": "v"}, "executable": "x", "rerunnable": false}]'
    assert ledger.digest([request]) == hashlib.sha256(text).hexdigest()


def test_the_digest_covers_every_field_of_a_request():
    assert {*ledger.DIGEST_DEFAULTS, "launch_command"} == set(Request._fields)
