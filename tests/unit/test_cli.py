"""The command line where it needs neither of our schedulers."""

import os
import re
import shlex
from pathlib import Path

import pytest

from psij_ext import __version__, scheduler_names
from psij_ext.cli import gate
from psij_ext.cli.arguments import VERBS
from support import CHECKOUT, eventually, write_program
from support.cli import run_script


@pytest.mark.parametrize("verb", VERBS)
def test_help_and_version(verb):
    assert "Exit codes" in run_script(verb, "--help").stdout
    assert run_script(verb, "--version").stdout == f"psij-ext {__version__}\n"
    assert len(run_script(verb, "--no-such-option", code=2).stderr.splitlines()) == 1


def test_the_gate_reads_quoted_words_as_a_shell_would():
    words = ["it's; fine", 'a "b" | c', "$(x)\n"]
    assert gate.admit(f"psij-ext submit -- {shlex.join(words)}", ["submit"]).command == words


def test_nothing_outside_a_schedulers_folder_names_it_in_code():
    quoted = re.compile(rf"""["'.]({"|".join(scheduler_names())})["'.]""")
    sources = [path for path in (CHECKOUT / "psij_ext").rglob("*.py") if path.parent.name not in scheduler_names()]
    assert len(sources) > 30 and [path for path in sources if quoted.search(path.read_text())] == []


def test_the_local_executor(folder):
    def local(verb, *arguments, **options):
        return run_script(verb, "--executor", "local", *arguments, **options)

    assert local("submit", "--wait", "--", "sh", "-c", "exit 3", code=1).column("exit_code") == [3]
    (pid,) = local("submit", "--", "sleep", "60").column("native_id")
    assert local("get_info", "--id", pid).column("current_state") == ["ACTIVE"]
    assert local("delete", "--id", pid).column("outcome") == ["done"]
    eventually(lambda: local("get_info", "--id", pid).json == [])
    for call in (
        ("hold", "--id", pid),
        ("nodes",),
        ("submit", "--array", "1", "--", "true"),
        ("get_info", "--owner", "a"),
    ):
        assert "not supported" in local(*call, code=1).error["message"]
    assert "did you mean 'slurm'" in run_script("get_info", "--executor", "slrum", code=2).error["message"]


def test_a_stock_batch_executor(folder, monkeypatch):
    """There is no Slurm on the test bed, so three small scripts answer for it."""
    write_program(folder / "sbatch", "#!/bin/sh\necho '7 PD None' >queue; echo Submitted batch job 7")
    write_program(folder / "squeue", "#!/bin/sh\necho JOBID ST REASON; cat queue")
    write_program(folder / "scancel", "#!/bin/sh\necho '7 CA None' >queue")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def slurm(verb, *arguments, **options):
        return run_script(verb, "--executor", "slurm", *arguments, **options)

    def state():
        return slurm("get_info", "--id", "7").column("current_state")

    assert slurm("submit", "--", "true").json == [{"native_id": "7"}]
    assert state() == ["QUEUED"]
    assert slurm("delete", "--id", "7").column("outcome") == ["done"]
    Path("queue").write_text("")
    assert state() == ["UNKNOWN"]
    Path(".psij/work/slurm/7.ec").write_text("3")
    assert state() == state() == ["FAILED"]
    Path("queue").unlink()
    assert slurm("get_info", "--id", "7", code=3).error["kind"] == "unreachable"
