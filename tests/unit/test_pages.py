"""Pages on a scripted scheduler, where jobs can be forgotten and submitted again at will."""

import pytest

from support.scripted.world import World, spec
from support.seams.oar import oar_jobs


def all_pages(world, limit, **parts):
    ids = []
    while page := world.find(with_ended=True, limit=limit, before=ids[-1] if ids else None, **parts).records:
        assert len(page) <= limit and not len(ids) % limit
        ids += [record.native_id for record in page]
    return ids


@pytest.mark.parametrize("limit", [1, 2, 5, 50])
def test_the_pages_add_up_to_the_listing(world, limit, monkeypatch):
    monkeypatch.setattr(oar_jobs, "_SMALLEST_PAGE", 1)
    ids = []
    for size in (1, 11, 1, 3):
        ids += world.submit(*[spec(group="g")] * size)
        world.clock.sleep(7200)
    for position in (13, 2, 11, 3, 9, 10, 14, 0):
        world.cluster.run(ids[position], exit_code=position % 2)
        world.clock.sleep(60)
    assert all_pages(world, limit, owner="alice", since=1) == all_pages(world, limit, group="g") == ids[::-1]
    assert all_pages(world, limit, owner="alice", causes={"exit"}) == [ids[n] for n in (13, 11, 9, 3)]


@pytest.mark.parametrize("limit", [1, 2])
def test_a_job_that_oar_submitted_again_keeps_its_place(folder, limit, monkeypatch):
    monkeypatch.setattr(oar_jobs, "_SMALLEST_PAGE", 1)
    world = World("oar")
    ids = world.submit(*[spec()] * 4)
    world.cluster.start(ids[0])
    successor = world.cluster.resubmit(ids[0])
    world.clock.sleep(7200)
    since = world.cluster.now
    for native_id in (*ids[1:], successor):
        world.cluster.run(native_id)
    world.clock.sleep(60)
    world.host.files.clear()  # as for the jobs of another tool
    assert all_pages(world, limit, since=since) == ids[::-1]


def test_a_page_of_a_group_tells_of_jobs_that_are_forgotten(folder):
    world = World("oar")
    gone, kept = world.submit(spec(group="g"), spec(group="g"))
    world.cluster.forget(gone)
    found = world.find(group="g", with_ended=True, limit=5)
    assert ([record.native_id for record in found.records], found.unknown_ids) == ([kept], [gone])
