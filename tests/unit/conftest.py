import pytest

from psij_ext.wrapper import watcher
from support.scripted.following import Following


@pytest.fixture
def following(world):
    return Following(world)


@pytest.fixture(autouse=True)
def orders_in_place_of_archive(monkeypatch):
    """A scripted watcher needs no copy of the package, and making one takes longer than a whole test."""
    monkeypatch.setattr(watcher, "_archive", str.encode)
