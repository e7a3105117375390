"""Root runs the demo and the tests as an ordinary user, who may be shut out of root's own folders."""

import os
import subprocess

import pytest

from support import TESTBED


def with_common(script, state):
    environment = {**os.environ, "PSIJ_EXT_TESTBED": str(state)}
    command = ["bash", "-euo", "pipefail", "-c", f'. "$0"; {script}', TESTBED / "common.sh"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.skipif(os.getuid() == 0, reason="no folder is closed to root")
def test_the_checkout_is_copied_from_a_current_directory_that_the_user_cannot_enter(folder):
    (folder / "clone").mkdir()
    (folder / "clone/file").write_text("text")
    (folder / "closed").mkdir()
    script = 'CHECKOUT=$PWD/clone; cd closed; chmod 0 .; make_state; copy_checkout "$STATE/copy"'
    done = with_common(script, folder / "state")
    (folder / "closed").chmod(0o700)
    assert (done.returncode, done.stderr) == (0, "")
    assert (folder / "state/copy/file").read_text() == "text"


def test_what_root_makes_is_open_to_the_user_whatever_the_umask(folder):
    (folder / "state").mkdir(0o700)
    done = with_common('is_root() { true; }; umask 077; make_state; mkdir "$STATE/tools"', "state")
    assert (done.returncode, done.stderr) == (0, "")
    assert [(folder / name).stat().st_mode & 0o777 for name in ("state", "state/tools")] == [0o755, 0o755]


def test_a_private_folder_with_files_in_it_stays_private(folder):
    (folder / "state").mkdir(0o700)
    (folder / "state/diary").touch()
    assert with_common("is_root() { true; }; make_state", "state").returncode == 0
    assert (folder / "state").stat().st_mode & 0o777 == 0o700


def test_a_state_folder_that_the_user_cannot_reach_is_named(folder):
    done = with_common("as_user() { false; }; check_state_is_reachable", folder / "state")
    assert done.returncode == 1
    assert f"{folder}/state" in done.stderr and "PSIJ_EXT_TESTBED" in done.stderr
