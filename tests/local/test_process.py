"""Real child processes: what they leave behind, and what becomes of them when we exit."""

import os
import signal
import subprocess
import sys

import pytest

from support.seams import imports
from support.seams.hosts import Command, LocalHost, process
from support.seams.values import log


def test_output_that_a_sites_wrapper_passes_through_a_slower_filter_is_read(monkeypatch):
    monkeypatch.setattr(process, "_LATE_OUTPUT_SECONDS", 20)
    wrapper = "exec > >(sleep 0.2; cat) 2> >(sleep 0.2; cat >&2); echo OAR_JOB_ID=7; echo why >&2; exit 8"
    result = LocalHost().run(Command(["bash", "-c", wrapper]))
    assert (result.code, result.stdout, result.stderr) == (8, "OAR_JOB_ID=7\n", "why\n")


def test_a_daemon_that_keeps_the_pipes_open_is_not_waited_for():
    result = LocalHost().run(Command(["bash", "-c", "sleep 600 & echo $!"]))
    os.kill(int(result.stdout), signal.SIGKILL)
    assert result.code == 0


@pytest.mark.parametrize("speak", ["warn", "report_own_fault", "trace"])
def test_a_thread_whose_command_is_stopped_by_the_exit_says_nothing(speak):
    program = f"""
import atexit, contextlib, threading
atexit.register(lambda: thread.join() or log.warn("from a late exit handler"))
{imports(log, process.Child)}
def follow():
    with contextlib.suppress(OSError, ValueError):
        for _ in Child(["sh", "-c", "echo; sleep 600"]).exchange(600):
            started.set()
    log.{speak}("from the thread")
started, thread = threading.Event(), threading.Thread(target=follow, daemon=True)
thread.start()
started.wait()
"""
    environment = {**os.environ, "PSIJ_EXT_DEBUG": "1"}
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment, timeout=60)
    assert (ran.returncode, ran.stderr) == (0, "from a late exit handler\n")
