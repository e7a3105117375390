"""Each way to install, tried in a fresh environment outside the checkout."""

import shutil
import subprocess
import sys

import pytest

import psij_ext
from support import CHECKOUT
from support.seams.hosts import connection

CHECK = """
import {first}, {second}
executor = psij.JobExecutor.get_instance("htcondor")
assert isinstance(executor, psij_ext.HTCondorExecutor) and executor.name == "htcondor"
assert isinstance(psij.JobExecutor.get_instance("oar"), psij_ext.OARExecutor)
assert str(executor.version) == psij_ext.__version__ == str(psij.JobExecutor._executors["oar"][0].version)
assert "_psij_main" in executor.render(psij.Job(psij.JobSpec("true")))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def install(folder, kind):
    source = shutil.copytree(CHECKOUT, folder / "source", ignore=shutil.ignore_patterns(".*", "*.egg-info", "build"))
    target = ["-e", source]
    if kind == "git":
        for words in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-m."]):
            run("git", *words, cwd=source)
        target = [f"git+file://{source}"]
    elif kind != "editable":
        run(sys.executable, "-m", "build", f"--{kind}", source)
        target = list((source / "dist").iterdir())
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-compile", *target)


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_installed_copy_runs_a_job(bed, kind):
    install(bed.folder, kind)
    shutil.rmtree(bed.folder / "source")
    assert run("venv/bin/psij-ext", "run", "--executor", bed.name, "--", "echo", "ran").stdout == "ran\n"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("kind", ["wheel", "sdist", "git", "editable"])
def test_install(folder, kind):
    install(folder, kind)
    for first, second in (("psij", "psij_ext"), ("psij_ext", "psij"), (psij_ext.OARExecutor.__module__, "psij")):
        assert run("venv/bin/python", "-c", CHECK.format(first=first, second=second)).stderr == ""
    for program in ("psij-ext", "psij-ext-ood", "psij-ext-gate"):
        assert run(f"venv/bin/{program}", "--version").stdout.startswith("psij-ext ")
    run(
        "venv/bin/python",
        "-c",
        "import importlib.resources as r; (r.files('psij_ext') / 'schemas/spec.json').read_text()",
    )
    is_executable = f"import os, {connection.__name__} as c; assert os.access(c._NO_PROMPTS, os.X_OK)"
    run("venv/bin/python", "-c", is_executable)
