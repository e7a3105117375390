import pytest

from support.scripted.following import Following
from support.scripted.world import World


@pytest.fixture(params=["htcondor", "oar"])
def world(request, folder):
    """A scripted scheduler. `folder` keeps the user's own settings away."""
    return World(request.param)


@pytest.fixture
def following(world):
    return Following(world)
