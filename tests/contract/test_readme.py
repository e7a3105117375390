"""The README's examples, whose last comment lines give the end of their output."""

import subprocess
import sys

import pytest

from support import CHECKOUT, readme, with_programs_on_path


def _for(bed, code):
    """With a group of its own, as OAR's cluster is shared."""
    return code.replace("htcondor", bed.name).replace("--group sweep", f"--group {bed.folder.name}")


@pytest.mark.parametrize(("language", "program"), [("python", sys.executable), ("bash", "bash")])
def test_example(bed, language, program):
    code, *_ = readme.examples(CHECKOUT / "README.md", language)
    done = subprocess.run([program, "-c", _for(bed, code)], capture_output=True, text=True, env=with_programs_on_path())
    readme.check_output(code, done)


@pytest.mark.full_on_oar
def test_hello(bed):
    done = subprocess.run([sys.executable, CHECKOUT / "examples/hello.py", bed.name], capture_output=True)
    assert done.stdout.decode().endswith("Hello from PSI/J\n"), done.stderr
