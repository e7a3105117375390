"""What the tests share."""

import os
import sys
import time
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
DATA = CHECKOUT / "tests/data"
TESTBED = CHECKOUT / "testbed"
#: A shell starts its background jobs, which the tests may be, with that signal ignored.
HEARS_CTRL_C = ["env", "--default-signal=INT"]


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is not here: see scripts/test.sh")


def eventually(probe, timeout=90, pause=0.3):
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + timeout
    while True:
        asked = time.monotonic()
        if value := probe():
            return value
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        # A slow probe waits longer, as it takes its CPU from the scheduler that it waits for.
        time.sleep(pause + min(time.monotonic() - asked, 2))


def process_file(pid, name):
    """Its text, or none for a process that has gone, as any may at any moment."""
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except OSError:
        return ""


def processes_with(word):
    """The ids of the processes that have this in their command line."""
    return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and str(word) in process_file(pid, "cmdline")]


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def children_of(pid):
    return [int(n) for path in Path(f"/proc/{pid}/task").glob("*/children") for n in path.read_text().split()]


def with_programs_on_path(**variables):
    """An environment in which psij-ext and the rest of this Python's programs are found by name."""
    return {**os.environ, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}", **variables}


def write_program(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path
