"""One lock for all who can reach its file: with filelock, with nothing installed, and over ssh."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from unittest.mock import patch

import pytest

from support import eventually
from support.far import far_host
from support.scripted.world import World
from support.seams import imports
from support.seams.command import main, verb_class
from support.seams.features import Submission, cleaner
from support.seams.hosts import LocalHost, ssh_host
from support.seams.values import Uncertain

WAYS = ("filelock", "command", "ssh")


@pytest.fixture
def far(folder):
    return far_host(folder)


@contextmanager
def lock(way, far, path):
    hidden = {"filelock": None} if way == "command" else {}
    with patch.dict(sys.modules, hidden), (far if way == "ssh" else LocalHost()).lock(str(path), 0):
        yield


@pytest.mark.parametrize(("first", "second"), list(product(WAYS, WAYS)))
def test_each_way_keeps_out_each_other(first, second, far, folder):
    import filelock  # noqa: F401 (before sys.modules is patched, which would forget it)

    path = folder / "locks/one"
    with lock(first, far, path), pytest.raises(TimeoutError), lock(second, far, path):
        pass
    with lock(second, far, path):
        assert path.stat().st_mode & 0o077 == 0


def test_threads_take_turns(far, folder):
    count = folder / "count"
    count.write_text("0")

    def add_one(number):
        with (far if number % 2 else LocalHost()).lock(str(folder / "locks/one"), 60):
            count.write_text(str(int(count.read_text()) + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(100)))
    assert count.read_text() == "100"


def test_the_lock_of_a_silent_laptop_lapses(far, folder, monkeypatch):
    def is_free():
        return subprocess.call(["flock", "-n", path, "true"]) == 0

    monkeypatch.setattr(ssh_host, "_LOCK_LEASE", 1)
    with far.lock(path := str(folder / "lock"), 5) as is_still_held:
        eventually(is_free)
        monkeypatch.setattr(ssh_host, "_LOCK_LEASE", 600)
        assert (is_still_held(), is_still_held(), is_free()) == (False, True, False)


@pytest.mark.parametrize("has_rival", [False, True])
def test_a_submit_that_lost_its_lock_sends_no_second_job(world, has_rival):
    @contextmanager
    def lapsing(path, timeout):
        def check():
            del world.host.lock
            if has_rival:
                world.submit(token="key")
            checks[0] = lambda: True
            return False

        checks = [check]
        yield lambda: checks[0]()

    world.host.lock = lapsing
    if has_rival:
        with pytest.raises(Uncertain, match="another process"):
            world.submit(token="key")
    assert world.submit(token="key") == list(world.cluster.jobs) and len(world.cluster.jobs) == 1


def test_filelock_is_imported_only_for_a_lock(folder):
    program = f"""
import sys
{imports(main, verb_class("submit"), LocalHost, cleaner, Submission)}
print("filelock" in sys.modules)
with LocalHost().lock("./lock", 0):
    print("filelock" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]


def test_the_lock_lies_on_the_submit_host():
    world = World("oar")
    world.own_host = type(world.host)(world.clock)
    world.submit(token="key")
    ((path,),) = world.host.commands("lock")
    assert path.replace("/locks/", "/tokens/") + ".json" in world.host.files and not world.own_host.commands("lock")
