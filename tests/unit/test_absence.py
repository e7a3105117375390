"""Only a clear answer means that something is not there."""

import errno
import json
import os

import pytest

from support.scripted.following import Following, states
from support.scripted.world import World, spec
from support.seams.hosts import LocalHost
from support.seams.values import Unreachable, Unreadable

NO_LIBRARY = "error while loading shared libraries: libx.so: cannot open shared object file: No such file or directory"
COMPLAINTS = [
    (0, "The scheduler is closed for maintenance.\n", ""),
    (0, "", "WARNING: no query was made\n"),
    (127, "", NO_LIBRARY),
]


def stale(word):
    def intercept(words, effect):
        if words[0] in ("read", "sizes", "names") and any(word in path for path in words[1:]):
            raise Unreadable(words[1], "Stale file handle")
        return effect()

    return intercept


@pytest.mark.parametrize("call", ["read", "sizes", "names"])
def test_a_stale_handle_is_no_missing_file(call, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))

    path = str(tmp_path / "absent")
    read = lambda: getattr(LocalHost(), call)([path] if call == "sizes" else path)  # noqa: E731
    assert read() == {"read": None, "sizes": [-1], "names": []}[call]
    with monkeypatch.context() as patched, pytest.raises(Unreadable, match="Stale") as raised:
        patched.setattr(os, "listdir" if call == "names" else "stat", fail)
        read()
    assert (raised.value.exit_code, raised.value.transient) == (3, True)


def test_an_unreadable_ledger_sends_nothing(world):
    ids = world.submit(token="key")
    with world.host.intercepting(stale("/tokens/")):
        assert world.command("submit", "--token", "key", "--", "/bin/program") == 3
    assert world.submit(token="key") == ids == list(world.cluster.jobs)


@pytest.mark.parametrize("answer", COMPLAINTS)
def test_a_complaint_in_place_of_data_changes_nothing(world, following, answer, capsys):
    native_id, heard = following.submit()
    world.host.programs[world.cluster.query_tool] = lambda *_: answer
    following.run_for(600)
    assert heard == []
    for call in (("get_info",), ("get_info", "--id", native_id), ("delete", "--id", native_id)):
        assert world.command(*call) == 3
        assert json.loads(capsys.readouterr().out)["error"]["kind"] == "unreachable"


@pytest.mark.parametrize("answer", COMPLAINTS)
@pytest.mark.parametrize("count", [1, 600])
def test_a_broken_history_tool_is_no_empty_history(answer, count):
    world = World("htcondor")
    world.host.programs["condor_history"] = lambda *_: answer
    with pytest.raises(Unreachable):
        world.records(*(f"{number + 1}.0" for number in range(count)))


def test_a_banner_is_told_from_a_complaint(world):
    tool, said = world.cluster.query_tool, []
    real = world.host.programs[tool]

    def with_banner(arguments, directory):
        answer = real(arguments, directory)
        return f"Quota {len(world.host.calls)} % used\n" + (answer or "".join(said))

    world.host.programs[tool] = with_banner
    assert world.find().records == []
    said.append("The database is down.\n")
    with pytest.raises(Unreachable, match="The database is down"):
        world.find()


def test_an_unreadable_log_loses_no_job_and_stops_no_other():
    world = World("htcondor")
    following = Following(world)
    forgotten, other = world.submit()[0], world.submit()[0]
    world.cluster.run(forgotten, 5)
    world.cluster.forget(forgotten)
    heard = [following.add(forgotten), following.add(other)]
    (log,) = [path for path in world.paths("events.log") if b"terminated" in world.host.files[path]]
    with world.host.intercepting(stale(log)):
        world.clock.after(100, lambda: world.cluster.run(other))
        following.run_for(600)
        assert [states(records) for records in heard] == [[], ["QUEUED", "COMPLETED"]]
        assert world.states(forgotten, other) == ["UNKNOWN", "COMPLETED"]
        with pytest.raises(Unreachable, match="Stale"):
            world.records(forgotten)
    following.run_for(40)
    assert heard[0][-1].exit_code == 5


def test_a_waiting_child_is_not_called_held_when_its_files_are_unreadable():
    world = World("oar")
    (parent,) = world.submit()
    (child,) = world.submit(spec(after_ok=parent))
    with world.host.intercepting(stale("/gates")):
        assert world.states(parent, child) == ["QUEUED", "UNKNOWN"]
        assert world.act("release", parent, child) == ["already", "failed"]
    assert world.states(child) == ["QUEUED"]


def test_an_unreadable_manifest_hides_no_state(world, caplog):
    (native_id,) = world.submit()
    with world.host.intercepting(stale("manifest.json")):
        assert world.states(native_id) == ["QUEUED"]
    assert "Stale file handle" in caplog.text


def test_a_listing_is_not_taken_for_whole_when_the_check_for_the_schedds_cap_fails():
    world = World("htcondor")
    world.submit()
    world.cluster.run_all()
    world.host.programs["condor_config_val"] = lambda words, _: "elsewhere\n" if "SCHEDD_HOST" in words else "1\n"
    world.host.programs["condor_history"] = lambda words, folder: (
        (1, "", "Failed to connect") if "-af" in words else world.cluster.condor_history(words, folder)
    )
    with pytest.raises(Unreachable, match="Failed to connect"):
        world.find(with_ended=True)
