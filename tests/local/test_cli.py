"""The command line where it needs neither of our schedulers."""

import re
import shlex
import signal
import subprocess
import sys

import pytest

from psij_ext.about import __version__, scheduler_names
from psij_ext.cli.verbs import EXAMPLES, VERBS, parse, verb_class
from support import CHECKOUT
from support.cli import run_script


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
    program = """if True:
        import signal, sys, threading
        from psij_ext.cli.main import guarded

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
