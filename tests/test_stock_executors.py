"""The scripts with PSI/J's own executors, which start real processes and poll at their own pace."""

import os
from pathlib import Path

from support import eventually, write_program
from support.cli import run_script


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
