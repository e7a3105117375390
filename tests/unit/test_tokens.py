"""Tokens and their ledgers, on the scripted schedulers."""

import hashlib
import json

import pytest

from support.scripted.world import spec
from support.seams.command import job_input
from support.seams.features import digest, ledger
from support.seams.values import BadInput, Misconfigured, Refused, Request, Uncertain


def test_a_repeat_gives_the_same_ids_in_an_outage(world):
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
    assert world.host.files == {}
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
    # The first release shared 256 locks among all tokens, by the first byte of their hash.
    neighbour = next(f"k{n}" for n in range(9999) if ledger.file_name(f"k{n}")[:2] == ledger.file_name("key")[:2])
    assert len(world.submit(token=neighbour)) == 1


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
    assert digest.digest([request], shortened=True) == hashlib.sha256(text).hexdigest()


def test_the_digest_covers_every_field_of_a_request():
    worked_out = {"launch_command", "warnings", "shared_outputs", "output_is_result", "folders"}
    worked_out |= {"script_path", "script_start", "neighbours", "scheduler_variables", "cells"}
    worked_out |= {"pack_size", "copies_at_start", "send_start"}
    assert {*digest.DEFAULTS, *worked_out, "inherited", "passed_on", "unstored"} == set(Request._fields)


def test_a_long_spec_still_matches_its_digest_from_the_first_release(world):
    long = "x" * 5000
    ids = world.submit(spec(long), token="key")
    (path,) = world.paths("/tokens/")
    text = json.dumps([{"arguments": [long], "executable": "/bin/program"}]).encode()
    attempts = json.loads(world.host.files[path])["attempts"]
    world.host.files[path] = json.dumps({"digest": hashlib.sha256(text).hexdigest(), "attempts": attempts}).encode()
    assert world.submit(spec(long), token="key") == ids
    with pytest.raises(BadInput, match="another spec"):
        world.submit(spec(long + "y"), token="key")


def test_a_script_with_a_header_still_matches_its_digest_from_the_first_release(world, capsys, monkeypatch):
    given = {"script": "#!/bin/sh\n#OAR -n named\n"}
    (native_id,) = world.submit(given, token="key")
    (path,) = world.paths("/tokens/")
    stored = {"digest": hashlib.sha256(json.dumps([given]).encode()).hexdigest()}
    world.host.files[path] = json.dumps({**stored, "attempts": json.loads(world.host.files[path])["attempts"]}).encode()
    monkeypatch.setattr(job_input, "read_text", lambda *_: json.dumps(given))
    assert world.command("submit", "--token", "key", "--format", "ids") == 0
    assert capsys.readouterr().out == f"{native_id}\n" and len(world.cluster.jobs) == 1


def test_a_last_line_that_was_cut_short_is_looked_up_again(world):
    world.cluster.refusal = lambda jobs: len(jobs) > 1 and world.cluster.too_many
    specs = [spec(str(number)) for number in range(4)]
    ids = world.submit(*specs, token="key")
    (path,) = world.paths("/tokens/")
    assert world.host.files[path].endswith(f'"ids": ["{ids[-1]}"]}}'.encode())
    world.host.files[path] = world.host.files[path][:-5]
    assert world.submit(*specs, token="key") == ids == list(world.cluster.jobs)


def test_a_repeat_gives_the_first_time_of_submission(world):
    (first,) = world.submit_records(token="key")
    for world.cluster.is_down in (False, True):
        world.clock.sleep(3600)
        assert world.submit_records(token="key")[0].submission_time == first.submission_time
