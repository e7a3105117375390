"""A child must find no lock that another thread of its parent held at the fork."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import psij_ext
from support.seams import imports
from support.seams.hosts import LocalHost

PACKAGE = Path(psij_ext.__file__).parent


def imports_in_functions(path):
    for function in ast.walk(ast.parse(path.read_text())):
        for node in ast.walk(function) if isinstance(function, ast.FunctionDef) else ():
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module
                folder = PACKAGE.parent / node.module.replace(".", "/")
                yield from (f"{node.module}.{a.name}" for a in node.names if (folder / f"{a.name}.py").exists())


def printed_by(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60).split()


@pytest.mark.parametrize("name", ("htcondor", "oar"))
def test_an_executor_has_nothing_left_to_import(name, folder):
    loaded = printed_by(f"import psij, sys; psij.JobExecutor.get_instance({name!r}); print(*sys.modules)")
    files = [PACKAGE.parent / f"{module.replace('.', '/')}.py" for module in loaded if module.startswith("psij_ext")]
    files = [file if file.exists() else file.with_suffix("") / "__init__.py" for file in files]
    wanted = {module for file in files if file.exists() for module in imports_in_functions(file)}
    assert "hashlib" in wanted and not wanted - set(loaded)


def test_a_fork_while_another_thread_works_out_a_property():
    program = f"""
import os, pwd, signal, threading
{imports(LocalHost)}
inside, real = threading.Event(), pwd.getpwuid
pwd.getpwuid = lambda _: inside.set() or threading.Event().wait()
threading.Thread(target=lambda: LocalHost().identity, daemon=True).start()
inside.wait()
pwd.getpwuid = real
if not os.fork():
    signal.alarm(20)
    os._exit(7 if LocalHost().identity.user else 1)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert printed_by(program) == ["7"]
