import pytest

from support.scripted.following import Following
from support.scripted.watcher import orders_in_place_of_archive  # noqa: F401


@pytest.fixture
def following(world):
    return Following(world)


@pytest.fixture
def cli(world, capsys):
    def run(*words, code=0):
        capsys.readouterr()
        assert world.command(*words) == code
        run.out, run.err = capsys.readouterr()
        return run.out

    return run
