"""The README's examples, whose last comment lines give the end of their output."""

import os
import re
import subprocess
import sys

import pytest

from support import CHECKOUT


def _for(bed, code):
    """With a group of its own, as OAR's cluster is shared."""
    return code.replace("htcondor", bed.name).replace("--group sweep", f"--group {bed.folder.name}")


@pytest.mark.parametrize(("language", "program"), [("python", sys.executable), ("bash", "bash")])
def test_example(bed, language, program):
    (code,) = re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.S)
    installed = {**os.environ, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    done = subprocess.run([program, "-c", _for(bed, code)], capture_output=True, env=installed)
    expected = re.findall(r"(?m)^# (.*)", code)
    assert expected and done.stdout.decode().splitlines()[-len(expected) :] == expected, done.stderr


@pytest.mark.full_on_oar
def test_hello(bed):
    done = subprocess.run([sys.executable, CHECKOUT / "examples/hello.py", bed.name], capture_output=True)
    assert done.stdout.decode().endswith("Hello from PSI/J\n"), done.stderr
