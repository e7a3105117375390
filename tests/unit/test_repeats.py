"""Every way out of a submit can be repeated safely, from Python and from the command."""

import hashlib
import io
import json
import os
import signal
import sys
from contextlib import suppress

import pytest
from psij import InvalidJobException, SubmitException

from support.scripted.host import ScriptedHost
from support.scripted.world import World, job, spec
from support.seams.command import wait_verb
from support.seams.values import Interrupted, Refused, StorageError, Uncertain, Unreachable


def after_submit(world, happen, number=1):
    """Calls `happen` just after the scheduler has taken that batch."""
    counted = []

    def intercept(words, effect):
        result = effect()
        if words[0] == world.cluster.submit_tool and "watch" not in words[-1]:
            counted.append(words)
            if len(counted) == number:
                happen()
        return result

    return world.host.intercepting(intercept)


def throw(error):
    def happen():
        raise error

    return happen


def lose_the_reply(world):
    def happen():
        world.cluster.is_down = True
        raise Interrupted("the link broke")

    return happen


def two_batches(world):
    (parent,) = world.submit()
    return [job("a"), job("b", after_ok=parent)]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), SystemExit(143), MemoryError()])
def test_a_job_whose_submit_was_interrupted_goes_in_once(world, error):
    one = job()
    with after_submit(world, throw(error)), pytest.raises(type(error)):
        world.executor().submit(one)
    world.executor().submit(one)
    assert [one.native_id] == list(world.cluster.jobs)


def test_ctrl_c_at_any_call_of_a_python_submit(world):
    for number in range(1000):
        jobs, executor, calls = two_batches(world), world.executor(), []
        before = len(world.cluster.users_jobs())

        def intercept(words, effect, calls=calls, number=number):
            calls.append(effect())
            if len(calls) == number + 1:
                raise KeyboardInterrupt
            return calls[-1]

        try:
            with world.host.intercepting(intercept):
                executor.submit_many(jobs)
            break
        except KeyboardInterrupt:
            if not all(one.native_id for one in jobs):
                executor.submit_many(jobs)
        assert [one.native_id for one in jobs] == [entry.id for entry in world.cluster.users_jobs()[before:]]
    assert 5 < number < 999


def test_a_repeat_is_safe_when_no_ledger_could_be_stored(world):
    def full_disk(words, effect):
        if words[0] == "write" and "/tokens/" in words[1]:
            raise StorageError("no space left")
        if words[0] == world.cluster.submit_tool:
            effect()
            raise KeyboardInterrupt
        return effect()

    one = job()
    with world.host.intercepting(full_disk), pytest.raises(KeyboardInterrupt):
        world.executor().submit(one)
    world.executor().submit(one)
    assert [one.native_id] == list(world.cluster.jobs)


def test_a_broken_link_leaves_the_ledger_on_the_callers_machine(world):
    world.own_host = ScriptedHost(world.clock)
    world.host.address = world.settings.submit_host = "far"

    def link_dies(words, effect):
        if world.cluster.jobs:
            raise Unreachable("no route")
        result = effect()
        if world.cluster.jobs:
            raise Interrupted("the link broke")
        return result

    with world.host.intercepting(link_dies), pytest.raises(Uncertain) as raised:
        world.submit()
    world.settings.work_directory, right = "/wrong", world.settings.work_directory
    with pytest.raises(Uncertain, match="another machine"):
        world.submit(token=raised.value.token)
    world.settings.work_directory = right
    assert world.submit(token=raised.value.token) == list(world.cluster.jobs)
    assert (len(world.cluster.jobs), world.own_host.files) == (1, {})


@pytest.mark.parametrize("first_token", [None, "other"])
def test_a_token_for_a_job_that_is_in_is_refused(world, first_token):
    executor, one = world.executor(), job()
    executor.submit(one, token=first_token)
    with pytest.raises(InvalidJobException, match="submitted already"):
        executor.submit(one, token="key")
    assert (len(world.cluster.jobs), len(world.paths("/tokens/"))) == (1, bool(first_token))


def test_a_job_in_doubt_cannot_go_in_by_another_way(world):
    executor, one = world.executor(), job()
    with after_submit(world, lose_the_reply(world)), pytest.raises(SubmitException):
        executor.submit(one)
    world.cluster.is_down = False
    for call in (lambda: executor.submit(one, token="new"), lambda: executor.submit_many([one, job()])):
        with pytest.raises(InvalidJobException, match="may have gone in"):
            call()
    executor.submit(one)
    assert [one.native_id] == list(world.cluster.jobs)


def test_the_same_list_again_after_an_uncertain_second_batch(world):
    executor, jobs = world.executor(), two_batches(world)
    with after_submit(world, lose_the_reply(world), 2), pytest.raises(SubmitException) as raised:
        executor.submit_many(jobs)
    assert (raised.value.kind, raised.value.submitted) == ("uncertain", [jobs[0].native_id, None])
    for _ in range(2):
        with pytest.raises(SubmitException):
            executor.submit_many(jobs)
    world.cluster.is_down = False
    executor.submit_many(jobs)
    assert [one.native_id for one in jobs] == [entry.id for entry in world.cluster.users_jobs()[1:]]


@pytest.mark.parametrize("again", [slice(None), slice(1, None)])
def test_the_same_list_or_its_rest_after_a_refused_second_batch(world, again):
    executor, jobs = world.executor(), two_batches(world)
    world.cluster.refusal = lambda _: len(world.cluster.jobs) >= 2 and "the queue is full"
    with pytest.raises(SubmitException):
        executor.submit_many(jobs)
    world.cluster.refusal = lambda _: None
    executor.submit_many(jobs[again])
    assert [one.native_id for one in jobs] == [entry.id for entry in world.cluster.users_jobs()[1:]]


def test_a_job_that_went_in_alone_is_not_sent_again_with_its_first_list(world):
    executor, jobs = world.executor(), two_batches(world)
    world.cluster.refusal = lambda _: len(world.cluster.jobs) >= 2 and "the queue is full"
    with pytest.raises(SubmitException):
        executor.submit_many(jobs)
    world.cluster.refusal = lambda _: None
    with after_submit(world, throw(KeyboardInterrupt())), pytest.raises(KeyboardInterrupt):
        executor.submit(jobs[1])
    with pytest.raises(InvalidJobException, match="may have gone in"):
        executor.submit_many(jobs)
    assert len(world.cluster.users_jobs()) == 3


def test_a_job_whose_token_was_busy_keeps_that_token(world):
    world.executor().submit(job(), token="key")
    world.host.locked.add(world.host.commands("lock")[0][0])
    with pytest.raises(SubmitException, match="another process"):
        world.executor().submit(one := job(), token="key")
    world.host.locked.clear()
    world.executor().submit(one)
    assert [one.native_id] == list(world.cluster.jobs)


def test_a_job_in_doubt_stays_so_in_another_work_directory(world):
    with after_submit(world, throw(KeyboardInterrupt())), pytest.raises(KeyboardInterrupt):
        world.executor().submit(one := job())
    world.settings.work_directory = "/elsewhere"
    with pytest.raises(SubmitException, match="another machine"):
        world.executor().submit(one)
    assert len(world.cluster.jobs) == 1


def test_a_token_of_the_first_release_ignored_attributes_with_no_prefix(world):
    (native_id,) = world.submit(token="key")
    (path,) = world.paths("/tokens/")
    text = b'[{"duration": 600, "executable": "/bin/program", "name": "/bin/program"}]'
    attempts = json.loads(world.host.files[path])["attempts"]
    world.host.files[path] = json.dumps({"digest": hashlib.sha256(text).hexdigest(), "attempts": attempts}).encode()
    world.executor().submit(one := job(comment="run 7"), token="key")
    assert [one.native_id] == [native_id] == list(world.cluster.jobs)


def test_ctrl_c_while_a_submit_waits(world, capsys):
    world.threads = type("Threads", (), {"append": lambda *_: throw(KeyboardInterrupt())()})()
    assert world.command("submit", "--wait", "--quiet", "--", "true") == 130
    error = json.loads(capsys.readouterr().out)["error"]
    assert world.command("submit", "--token", error["token"], "--", "true") == 0
    assert error["submitted"] == list(world.cluster.jobs)


def test_a_partial_submit_has_a_token_whatever_the_error(world):
    specs = [spec("a"), spec("b", after_ok=world.submit()[0])]
    world.cluster.refusal = lambda _: len(world.cluster.jobs) >= 2 and "the queue is full"
    with pytest.raises(Refused) as raised:
        world.submit(*specs)
    world.cluster.refusal = lambda _: None
    assert world.submit(*specs, token=raised.value.token) == [entry.id for entry in world.cluster.users_jobs()[1:]]


@pytest.mark.parametrize("error", [Interrupted("oarsub was killed"), KeyboardInterrupt()])
def test_the_rest_of_an_array_that_oar_made_in_part_is_sent(folder, error):
    world, specs = World("oar"), [spec("a"), spec("b"), spec("c")]

    def stop_after_two():
        world.cluster.forget("3")
        raise error

    with after_submit(world, stop_after_two), suppress(KeyboardInterrupt):
        world.submit(*specs, token="key")
    ids = world.submit(*specs, token="key")
    assert ids == list(world.cluster.jobs) == ["1", "2", "4"]
    assert [record.arguments for record in world.records(*ids)] == [["a"], ["b"], ["c"]]


@pytest.mark.parametrize(
    ("happen", "code"),
    [
        (throw(KeyboardInterrupt()), 130),
        (lambda: signal.raise_signal(signal.SIGTERM), 143),
        (throw(ZeroDivisionError()), 4),
    ],
)
def test_the_commands_advice_works(world, happen, code, capsys):
    with after_submit(world, happen):
        assert world.command("submit", "--", "true") == code
    printed = capsys.readouterr()
    token = json.loads(printed.out)["error"]["token"]
    assert f"--token {token}" in printed.err and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert world.command("submit", "--token", token, "--", "true") == 0
    assert json.loads(capsys.readouterr().out) == [{"native_id": native_id} for native_id in world.cluster.jobs]
    assert len(world.cluster.jobs) == 1


@pytest.fixture
def closed_pipe():
    """Gives a function that makes a stream whose reader has gone."""
    streams = []

    def make():
        reader, writer = os.pipe()
        os.close(reader)
        streams.append(io.TextIOWrapper(io.BufferedWriter(io.FileIO(writer, "w"))))
        return streams[-1]

    yield make
    for stream in streams:
        stream.close()


def test_a_closed_pipe_hides_no_failure(world, closed_pipe, monkeypatch, capsys):
    def exit_code(*argv):
        with monkeypatch.context() as patched:
            patched.setattr(sys, "stdout", closed_pipe())
            return world.command(*argv)

    assert exit_code("submit", "--", "true") == 0
    assert f"submitted {next(iter(world.cluster.jobs))}" in capsys.readouterr().err
    assert exit_code("delete", "--id", world.cluster.unknown_id) == 1
    with after_submit(world, lose_the_reply(world)):
        assert exit_code("submit", "--", "true") == 4
    assert "--token" in capsys.readouterr().err


def test_following_stops_when_its_reader_has_gone(world, monkeypatch):
    (native_id,) = world.submit()
    reader, writer = os.pipe()
    monkeypatch.setattr(wait_verb, "_READER_CHECK_SECONDS", 0.01)
    world.threads = type("Threads", (), {"append": lambda *_: os.close(reader)})()  # after the first line
    with open(writer, "w") as stdout, monkeypatch.context() as patched:
        patched.setattr(sys, "stdout", stdout)
        assert world.command("wait", "--follow", "--timeout", "60", "--id", native_id) == 0
