"""The command line where it needs neither of our schedulers."""

import re
import shlex
import signal
import subprocess
import sys

import pytest

from support import CHECKOUT, write_program
from support.cli import run_script
from support.seams import imports
from support.seams.command import EXAMPLES, VERBS, guarded, parse, verb_class
from support.seams.values import __version__, scheduler_names


@pytest.mark.parametrize("verb", VERBS)
def test_help_and_version(verb):
    text = run_script(verb, "--help").stdout
    assert text.startswith(f"Example:\n  psij-ext {verb}") and "Exit codes" in text
    assert run_script(verb, "--version").stdout == f"psij-ext {__version__}\n"
    assert len(run_script(verb, "--no-such-option", code=2).stderr.splitlines()) == 1


def test_nothing_outside_a_schedulers_folder_names_it_in_code():
    quoted = re.compile(rf"""["'.]({"|".join(scheduler_names())})["'.]""")
    sources = [
        path for path in (CHECKOUT / "psij_ext").rglob("*.py") if set(scheduler_names()).isdisjoint(path.parts[-3:])
    ]
    sources.remove(CHECKOUT / "psij_ext/__init__.py")  # type checkers need its public names spelt out
    assert len(sources) > 30 and [path for path in sources if quoted.search(path.read_text())] == []


def test_the_examples_of_the_help_can_be_parsed():
    lines = [*EXAMPLES, *(line for verb in VERBS for line in verb_class(verb).examples)]
    for line in lines:
        words = shlex.split(line.partition("psij-ext ")[2].partition(" > ")[0])
        assert parse(words).verb == words[0]


def test_the_variable_stands_in_for_the_flag(monkeypatch):
    monkeypatch.setenv("PSIJ_EXT_EXECUTOR", "oar")
    assert "a number, such as 345" in run_script("get_info", "x", code=2).stderr
    assert "like 12.0" in run_script("get_info", "x", "--executor", "htcondor", code=2).stderr


def test_an_interrupt_that_lands_in_a_finaliser_is_not_lost():
    program = f"""if True:
        import signal, sys, threading
        {imports(guarded)}

        class Dropped:
            def __del__(self):
                signal.raise_signal(signal.SIGINT)

        def work():
            Dropped()
            threading.Event().wait()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.exit(guarded(work))
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (128 + signal.SIGINT, "psij-ext: interrupted\n")


@pytest.mark.parametrize(
    ("words", "name", "most"),
    [
        (["get_info", "--id", "1"], "htcondor", 72),
        (["get_info", "--id", "1"], "oar", 74),
        (["submit", "--dry-run", "--", "true"], "htcondor", 115),
        (["submit", "--dry-run", "--", "true"], "oar", 109),
    ],
)
def test_the_commands_that_portals_run_for_each_job_import_no_more_than_they_did(folder, words, name, most):
    """Each module costs about a tenth of a millisecond. Raise a limit only for one that the call needs."""
    (folder / "bin").mkdir()
    for tool in ("condor_config_val", "condor_q", "condor_history", "condor_status", "oarstat"):
        write_program(folder / "bin" / tool, '#!/bin/sh\n[ "$1" != -V ] || echo "OAR version : 2.5.9"\n')
    (folder / "settings.ini").write_text(f"[{name}]\nbin = {folder}/bin\nwork_directory = {folder}/work\n")
    program = f"import sys, {guarded.__module__} as m; code = m.main(); print(code, *sys.modules, file=sys.stderr)"
    options = ["--executor", name, "--config", folder / "settings.ini"]
    done = subprocess.run(
        [sys.executable, "-c", program, words[0], *options, *words[1:]], capture_output=True, text=True
    )
    code, *loaded = done.stderr.splitlines()[-1].split()
    assert code == "0", done.stderr
    assert sum(module.startswith("psij_ext") for module in loaded) <= most
    assert not {"tempfile", "shutil", "pickle", "random", "inspect", "socket", "sqlite3"} & set(loaded)


def test_no_module_of_the_scripts_imports_anything_heavy_as_it_loads():
    """But for the usage export, which no portal runs for each job."""
    program = """if True:
        import importlib, pkgutil, sys, psij_ext
        for module in pkgutil.walk_packages(psij_ext.__path__, "psij_ext."):
            if {"__main__", "_plugin", "bridge", "executor", "functions", "usage"}.isdisjoint(module.name.split(".")):
                importlib.import_module(module.name)
        print(*sys.modules)
    """
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert {verb_class(verb).__module__ for verb in VERBS if verb != "usage"} <= loaded
    assert not loaded & {"psij", "typeguard", "dataclasses", "logging", "filelock"}
