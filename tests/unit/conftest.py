import pytest

from support.scripted.following import Following
from support.scripted.watcher import orders_in_place_of_archive  # noqa: F401


@pytest.fixture
def following(world):
    return Following(world)
