"""What a type checker makes of a user's program."""

import os
import subprocess
import sys

import psij_ext
from support import CHECKOUT

PROGRAM = """\
import psij
import psij_ext

executor = psij_ext.OARExecutor(config=psij_ext.OARConfig(core_property="cpu"))
executor.submit_many([psij.Job()], token="key")
outcome: psij_ext.Outcome = executor.hold(psij.Job())
executor.submit_mayn([])
executor.submit_many(7)
psij_ext.OARExecuter
"""


def test_mypy_checks_calls_of_the_public_names(folder):
    reveals = "".join(f"reveal_type(psij_ext.{name})\n" for name in psij_ext.__all__)
    (folder / "program.py").write_text(PROGRAM + reveals)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    done = subprocess.run(command, env={**os.environ, "MYPYPATH": str(CHECKOUT)}, capture_output=True, text=True)

    lines = done.stdout.splitlines()
    errors = {int(line.split(":")[1]): line for line in lines if ": error: " in line}
    assert sorted(errors) == [7, 8, 9], done
    assert 'has no attribute "submit_mayn"' in errors[7]
    assert 'expected "Iterable[Job]"' in errors[8]
    assert 'has no attribute "OARExecuter"' in errors[9]
    types = [line.partition("Revealed type is ")[2].strip('"') for line in lines if "Revealed type" in line]
    assert len(types) == len(psij_ext.__all__)
    assert not {"Any", "object", "builtins.object"} & set(types)


def test_dir_lists_the_public_names_without_loading_psij():
    program = "import psij_ext, sys; print(*dir(psij_ext)); sys.exit('psij' in sys.modules)"
    listed = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"HTCondorExecutor", "OARExecutor", "OARConfig", "Record", "SubmitError", *psij_ext.__all__} <= set(listed)
    assert all(getattr(psij_ext, name) for name in psij_ext.__all__)
