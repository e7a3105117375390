"""`wait --follow --forever`, and the errors that a portal branches on."""

import json
from contextlib import contextmanager

import pytest

from support.cli import validator


@contextmanager
def feed(bed, *selectors):
    """Gives a function that reads on until each of some jobs has had a state, and gives the states of each."""
    states = {}

    def until(**wanted):
        while not all(state in states.get(name, ()) for name, state in wanted.items()):
            validator("record").validate(record := json.loads(process.stdout.readline()))
            states.setdefault(record["name"], []).append(record["current_state"])
        return states

    with bed.spawn("wait", "--follow", "--forever", *selectors) as process:
        try:
            yield until
            process.stdout.close()
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()


@pytest.mark.full_on_oar
def test_it_starts_with_the_present_and_shows_later_jobs(bed):
    def submit(name, group="g", script="true", **custom):
        return bed.submit(script, "--name", name, "--group", f"{group}{bed.folder.name}", **custom)

    ended, held = submit("ended"), submit("held", hold=True)
    bed.wait(ended)
    with feed(bed, "--group", f"g{bed.folder.name}") as until:
        assert until(ended="COMPLETED", held="HELD") == {"ended": ["COMPLETED"], "held": ["HELD"]}
        submit("elsewhere", "other", hold=True)
        submit("later", script="exit 3")
        bed.cli("delete", held)
        states = until(later="FAILED", held="CANCELED")
    assert (set(states), states["ended"], states["later"].count("FAILED")) == (
        {"ended", "held", "later"},
        ["COMPLETED"],
        1,
    )


@pytest.mark.full_on_oar
def test_it_shows_a_job_from_elsewhere_that_came_and_went_between_two_looks(bed):
    first, other = f"{bed.folder.name}-1", f"{bed.folder.name}-2"
    bed.submit("true", "--name", first, hold=True)
    with feed(bed, "--name", f"{bed.folder.name}-*", "--state", "held,canceled") as until:
        until(**{first: "HELD"})
        bed.configure(work_directory=bed.folder / "another")
        bed.cli("delete", bed.submit("true", "--name", other, start_time="2040-01-01"))
        assert until(**{other: "CANCELED"}) == {first: ["HELD"], other: ["CANCELED"]}


@pytest.mark.at("htcondor")
def test_a_job_that_is_named_twice_is_shown_once(bed):
    native_id = bed.submit("true", "--name", "twice", hold=True)
    with feed(bed, native_id, native_id.replace(".0", "")) as until:
        until(twice="HELD")
        bed.cli("delete", native_id)
        assert until(twice="CANCELED") == {"twice": ["HELD", "CANCELED"]}


@pytest.mark.full_on_oar
def test_errors_have_codes(bed):
    def code(*words, **options):
        return bed.cli(*words, code=None, **options).error["code"]

    held, unknown = bed.submit("true", "--token", "t", hold=True), bed.cluster.unknown_id
    assert code("logs", unknown) == code("submit", "--after-ok", unknown, "--", "true") == "unknown_id"
    assert code("fetch", held, "nothing") == code("submit", "nothing.sh") == "no_such_file"
    assert code("resubmit", held) == "not_ended" and code("submit", "--token", "t", "--", "false") == "token_conflict"
    bed.cli("delete", held)
    bed.wait(held)
    next(bed.work.rglob("specs.json")).unlink()
    assert code("resubmit", held) == "no_spec"
