"""The command line where it needs neither of our schedulers."""

import re
import shlex
import signal
import subprocess
import sys

import pytest

from support import CHECKOUT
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
