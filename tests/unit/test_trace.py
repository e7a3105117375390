"""PSIJ_EXT_DEBUG and the logger at DEBUG."""

import logging
import os
import re

import pytest

from support import write_program
from support.cli import run_script
from support.scripted.world import spec
from support.seams.command import guarded
from support.seams.hosts import Command, LocalHost
from support.seams.values import Interrupted


@pytest.fixture
def traced(caplog):
    caplog.set_level(logging.DEBUG, "psij_ext")
    return caplog


def test_each_command_is_traced_with_its_time_and_exit_code(traced):
    LocalHost().run(Command(["sh", "-c", "exit 3"], environment={"KEY": "secret"}))
    with pytest.raises(Interrupted):
        LocalHost().run(Command(["sleep", "100"], timeout=0.01))
    assert [re.sub(r"\d+\.\d{3} s", "T", message) for message in traced.messages] == [
        "exit 3 after T: sh -c 'exit 3'",
        "no exit code (sleep gave no answer within 0.01 s (command_timeout)) after T: sleep 100",
    ]


def test_a_very_long_command_is_cut(traced):
    LocalHost().run(Command(["true", *["12.0"] * 10_000]))
    assert len(traced.messages[0]) < 2100 and traced.messages[0].endswith("(10001 words in all)")


def test_no_secret_is_traced(world, traced):
    world.host.variables["INHERITED"] = "secret-1"
    world.host.programs.setdefault("bash", lambda *_: "")
    world.settings.update({"environment": {"FOR_TOOLS": "secret-2"}})
    native = {"htcondor": "ec2_user_data", "oar": "import-job-key-inline"}[world.name]
    (parent,) = world.submit({"script": "echo secret-3", "environment": {"KEY": "secret-4"}})
    world.submit(spec("secret-5", after_ok=parent, **{native: "secret-6"}), token="secret-7")
    calls = world.host.calls + world.cluster.watcher.host.calls
    commands = [words for words in calls if words[0] in world.host.programs]
    assert len(traced.messages) == len(commands) >= 4
    assert "secret-6" in str(commands) and "secret" not in traced.text


@pytest.mark.parametrize(("value", "lines"), [("1", 1), ("0", 0), ("", 0)])
def test_the_variable_traces_on_stderr_and_changes_nothing_else(folder, value, lines):
    write_program(folder / "oarnodes", "#!/bin/sh\nexit 25")
    environment = {**os.environ, "PSIJ_EXT_DEBUG": value, "PATH": f"{folder}:{os.environ['PATH']}"}
    run = run_script("nodes", "--executor", "oar", env=environment, code=3)
    assert run.error["kind"] == "unreachable"
    assert len(re.findall(r"(?m)^psij-ext: debug: exit 25 after [0-9.]+ s: oarnodes -J$", run.stderr)) == lines


def test_a_connection_that_fails_is_traced_without_its_options(folder):
    (folder / "site.ini").write_text("[oar]\nssh_command = false --password secret")
    options = ("--executor", "oar", "--config", "site.ini", "--url", "ssh://127.0.0.1")
    run = run_script("nodes", *options, env={**os.environ, "PSIJ_EXT_DEBUG": "1"}, code=3)
    assert re.search(r"debug: no exit code .* s: ssh 127.0.0.1\n", run.stderr) and "secret" not in run.stderr


def test_the_variable_shows_where_an_internal_error_came_from(monkeypatch, capsys):
    monkeypatch.setenv("PSIJ_EXT_DEBUG", "1")
    assert guarded(lambda: 1 // 0) == 1
    printed = capsys.readouterr()
    assert "Traceback" in printed.err and '"kind": "internal"' in printed.out
