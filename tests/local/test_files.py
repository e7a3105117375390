"""Files on their way to a job and back, on a real disk: here, and through a stand-in for ssh that runs bash here."""

import base64
import os
import tracemalloc
from contextlib import nullcontext
from pathlib import Path

import pytest

from support import eventually, write_program
from support.far import far_host
from support.scripted.world import World
from support.seams.features import (
    Delivery,
    JobFiles,
    Part,
    SentFiles,
    StoredBatch,
    Workdir,
    delivery,
    names_to_fetch,
    specs,
)
from support.seams.hosts import LocalHost
from support.seams.inputs import expand_array, read_specs
from support.seams.oar import Client, OARSettings
from support.seams.values import SYSTEM_CLOCK, BadInput, Error, Record, Refused, StorageError, Unreadable, iso_time
from support.trees import ODD_NAMES, contents, make_tree

SENT = Path(".psij/work/psij-ext/v1/oar/directories")


@pytest.fixture(params=["here", "far"])
def host(request, folder):
    return LocalHost() if request.param == "here" else far_host(folder)


def requests_of(*documents):
    return read_specs([{"executable": "sim", **document} for document in documents], OARSettings())


def sending(*paths, **fields):
    custom = {"send": list(paths), "create_directory": fields.pop("create", None)}
    return {"attributes": {"custom_attributes": custom}, **fields}


def workdir_of(host):
    return Workdir(host, OARSettings(), str)


def delivery_of(host, requests, name):
    return Delivery(Client(OARSettings(), host, SYSTEM_CLOCK), LocalHost(), requests, name)


def deliver(host, requests, name="submit", progress=None):
    requests = requests_of(requests) if isinstance(requests, dict) else requests
    with (delivery := delivery_of(host, requests, name)).carried_out(progress):
        return delivery.requests


def files_of(host, directory, *paths, **options):
    record = Record("1", "COMPLETED", owner=host.identity.user, directory=os.path.abspath(directory))
    return JobFiles(workdir_of(host), [Part(record, names_to_fetch(paths))], **options)


def test_the_work_directorys_own_files_keep_every_byte(host, folder):
    host.write(str(folder), {"index": "/a%s\\0\0"})
    host.append({f"{folder}/index": "\0é\n\0x"})
    assert Path("index").read_bytes() == "/a%s\\0\0\0é\n\0x".encode()


def test_many_files_are_read_at_once_and_each_keeps_its_own_bytes(host, folder):
    files = {"a": "one\n", "b: c\n": "no end", "empty": "", "odd": "\0é\udcff\n\0\0x", "last": "\n\n"}
    host.write(str(folder), files)
    names = [*files, "missing", "a/below", "a"]
    assert host.read_each([f"{folder}/{name}" for name in names]) == [os.fsencode(files.get(n, "")) for n in names]
    os.chmod("last", 0)
    if os.getuid():
        with pytest.raises(Unreadable, match="Permission denied"):
            host.read_each([f"{folder}/{name}" for name in names])


def test_an_append_makes_private_files_only_when_it_is_asked_to(host, folder):
    with pytest.raises(StorageError):
        host.append({f"{folder}/new/a": "1"})
    for _ in range(2):
        host.append({f"{folder}/new/a": "1", f"{folder}/new/b": "2"}, create=True)
    assert [Path("new", name).read_text() for name in "ab"] == ["11", "22"]
    assert [os.stat(path).st_mode & 0o077 for path in ("new", "new/a")] == [0, 0]


def test_a_folder_goes_there_and_back_unchanged(host):
    sent = contents(make_tree("in"))
    (job,) = deliver(host, sending("in"))
    assert contents(f"{job.directory}/in") == sent and os.stat(job.directory).st_mode & 0o077 == 0
    files = files_of(host, job.directory, "in")
    files.copy_to("back/again")
    assert contents("back/again/in") == sent
    assert {row["path"]: row["size"] for row in files.rows()} == {f"in/{n}": len(f[0]) for n, f in sent.items() if f}


def test_each_name_can_be_sent_and_fetched_alone(host, monkeypatch):
    monkeypatch.chdir(make_tree("in").absolute())
    (job,) = deliver(host, sending(*ODD_NAMES))
    for number, name in enumerate(ODD_NAMES):
        assert b"".join(files_of(host, job.directory, name).content()) == bytes(range(256)) * number


def test_a_relative_path_keeps_its_folders_and_an_absolute_one_its_last_name(host, folder):
    make_tree("in")
    inline = {"a/b.dat": {"base64": "AP8K\nAA=="}, "go": {"text": "é\r\n", "executable": True}}
    (job,) = deliver(host, sending("./in/deep/er/", f"{folder}/in/deep/run.sh", "~/in/a b", files=inline))
    assert {name: file for name, file in contents(job.directory).items() if file} == {
        "in/deep/er/crlf": (b"a\r\nb\0", False),
        "run.sh": (b"#!/bin/sh\necho ran\n", True),
        "a b": (b"", False),
        "a/b.dat": (b"\0\xff\n\0", False),
        "go": (b"\xc3\xa9\r\n", True),
    }


def test_files_join_those_in_the_users_directory(host):
    make_tree("in")
    make_tree("job/in")
    Path("job/in/a b").write_text("older"), os.utime("job/in/a b", (0, 0))
    Path("job/in/deep/own").write_text("stays")
    Path("in/-rf").chmod(0o600)
    deliver(host, sending("in", directory="job"))
    assert contents("job/in") == {**contents("in"), "deep/own": (b"stays", False)} and os.listdir("job") == ["in"]
    assert os.stat("job/in/-rf").st_mode & 0o777 == 0o600


def test_a_file_that_is_in_place_is_left_alone(host):
    Path("job").mkdir()
    with open("job/log", "w") as running_job:
        deliver(host, sending("job/log", directory="."))
        files_of(host, "job", "log").copy_to("job")
        running_job.write("later")
    assert contents("job") == {"log": (b"later", False)}


def test_the_whole_current_directory_is_sent_without_what_cannot_be(host, monkeypatch):
    monkeypatch.chdir(make_tree("in").absolute())
    Path("x.psij-ext-incoming.txt").touch()
    expected = set(os.listdir())
    Path(".#lock").symlink_to("nowhere"), Path("self").symlink_to("."), os.mkfifo("pipe")
    (job,) = deliver(host, sending("."))
    assert set(job.delivered) == set(os.listdir(job.directory)) == expected
    with pytest.raises(BadInput, match="no file or folder 'pipe'"):
        deliver(host, sending("pipe"), "second")


def test_a_missing_directory_is_made_only_if_asked(host):
    inline = {"x": {"text": "1"}}
    with pytest.raises(BadInput, match="no directory .*/new/one"):
        deliver(host, sending(directory="new/one", files=inline))
    deliver(
        host, requests_of(sending(directory="new/one", files=inline, create=True), sending(directory="2", create=1))
    )
    assert Path("new/one/x").read_text() == "1" and Path("2").is_dir()


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/tmp/x", "", ".", "a/", "a\0b", "n" * 256])
def test_an_inline_name_must_be_a_file_inside_the_folder(name):
    with pytest.raises(BadInput):
        requests_of({"files": {name: {"text": ""}}})


@pytest.mark.parametrize(
    "given", ["x", {}, {"text": 1}, {"text": "", "base64": ""}, {"base64": "a-b_"}, {"base64": "abc"}, {"txt": ""}]
)
def test_inline_content_is_checked(given):
    with pytest.raises(BadInput, match=r"files\['x'\]"):
        requests_of({"files": {"x": given}})


def test_inline_files_have_a_limit():
    half = {"base64": base64.b64encode(bytes(8 * 2**20)).decode()}
    assert requests_of({"files": {"a": half, "b": half}})
    with pytest.raises(BadInput, match="limit of 16 MiB.*--send"):
        requests_of({"files": {"a": half, "b": half, "c": {"text": "1"}}})


def test_no_link_leads_a_send_out_of_its_folder(host, folder):
    Path("secret").write_text("x")
    make_tree("in")
    Path("in/deep/link").symlink_to("../../secret")
    Path("etc").symlink_to("/etc")
    Path("job").mkdir()
    Path("job/out").symlink_to(folder)
    Path("job/secret").symlink_to(folder / "secret")
    for spec in (
        *(sending("in"), sending("etc/hostname"), sending("../x")),
        *(sending(directory="job", files={name: {"text": "y"}}) for name in ("out/new", "secret")),
    ):
        with pytest.raises(BadInput, match="leads out"):
            deliver(host, spec)
    assert Path("secret").read_text() == "x" and not Path("new").exists() and not SENT.exists()


def test_no_link_leads_a_fetch_out_of_either_folder(host, folder):
    Path("secret").write_text("x")
    make_tree("job")
    Path("job/deep/link").symlink_to("../../secret")
    Path("job/up").symlink_to(folder)
    for path in ("deep", "deep/link", "up/secret", ".", "../secret", f"{folder}/secret"):
        with pytest.raises(BadInput, match="leads out"):
            files_of(host, "job", path)
    listed = files_of(host, "job", "deep", only_to_list=True).rows()
    assert [row["path"] for row in listed] == ["deep/er/crlf", "deep/run.sh"]
    Path("to").mkdir()
    Path("to/deep").symlink_to(folder)
    with pytest.raises(BadInput, match="leads out"):
        files_of(host, "job", "deep/run.sh").copy_to("to")
    assert not Path("run.sh").exists()


def test_a_link_that_stays_inside_stands_for_its_target(host, caplog):
    make_tree("job")
    for name, target in {
        "latest": "deep/er",
        "sh": "deep/run.sh",
        "deep/circle": "..",
        "broken": "no",
        "i": "i",
    }.items():
        Path("job", name).symlink_to(target)
    os.mkfifo("job/pipe")
    files_of(host, "job", ".").copy_to("to")
    got = contents("to")
    assert (got["latest/crlf"], got["sh"]) == ((b"a\r\nb\0", False), (b"#!/bin/sh\necho ran\n", True))
    assert not got.keys() & {"deep/circle", "broken", "pipe", "i"} and len(caplog.messages) == 4


def test_names_that_clash_are_refused_before_any_write(host, folder):
    make_tree("a"), make_tree("b"), make_tree("job")
    Path("a/same").symlink_to("deep"), Path("job/same").symlink_to("deep")
    one, other = {"x": {"text": "1"}}, {"x": {"text": "2"}}
    for documents in (
        [sending(f"{folder}/a/-rf", f"{folder}/b/-rf")],
        [sending(f"{folder}/a/-rf", files={"-rf": {"text": ""}})],
        [{"files": {"x": {"text": ""}, "x/y": {"text": ""}}}],
        [{"directory": "job", "files": {"deep": {"text": ""}}}],
        [{"directory": "job", "files": one}, {"directory": "job", "files": other}],
        [{"directory": "job", "files": {"-rf": {"text": ""}, "a b/x": {"text": ""}}}],
        [{"directory": "job", "files": {"deep/x": {"text": "1"}, "same/x": {"text": "2"}}}],
        [sending("a", "missing")],
    ):
        with pytest.raises(BadInput):
            deliver(host, requests_of(*documents))
        with pytest.raises(BadInput):
            delivery_of(host, requests_of(*documents), "dry").preview()
    assert contents("job") == contents("a") and not SENT.exists()


def test_fetch_names_what_is_missing_and_serves_only_the_owner(host):
    make_tree("job")
    with pytest.raises(Refused, match="has no 'nothing'"):
        files_of(host, "job", "a b", "nothing").require_all()
    with pytest.raises(BadInput, match="one file"):
        list(files_of(host, "job", "deep").content())
    with pytest.raises(Refused, match="not yours"):
        JobFiles(
            workdir_of(host), [Part(Record("1", "COMPLETED", owner="other", directory=os.path.abspath("job")), ["a b"])]
        )


def test_the_files_of_an_array_lie_there_once_until_its_jobs_start(host):
    Path("a").write_text("1")
    first, second = deliver(host, expand_array(requests_of(sending("a")), "1-2"))
    assert first.copies_at_start and first.kept_in == second.kept_in and list(contents(first.kept_in)) == ["a"]
    assert os.listdir(first.directory) == os.listdir(second.directory) == []
    (again,) = deliver(host, [first._replace(directory=None)], "second")
    assert not again.copies_at_start and contents(again.directory) == contents(first.kept_in)


def test_jobs_with_files_of_their_own_share_the_rest(host):
    make_tree("project"), Path("a").write_text("1"), Path("b").write_text("2")
    first, second = deliver(host, requests_of(sending("project", "a"), sending("project", "b")))
    (again,) = deliver(host, [second._replace(directory=None)], "again")
    assert first.copies_at_start and second.copies_at_start and sorted(os.listdir(second.kept_in)) == ["b", "project"]
    assert contents(f"{second.kept_in}/project") == contents(f"{again.directory}/project") == contents("project")
    assert len({os.stat(f"{job.kept_in}/project/a b").st_ino for job in (first, second, again)}) == 1
    assert os.stat(f"{again.directory}/b").st_nlink == 1


def test_a_job_that_is_sent_again_starts_from_the_files_as_they_were_sent(host):
    Path("a").write_text("1"), Path("b").write_text("1")
    (job,) = deliver(host, sending("a", "b"))
    job = job._replace(stdout_path=f"{job.directory}/log")
    Path(job.directory, "a").write_text("spoilt"), Path("a").unlink(), Path("b").write_text("2")
    workdir = Workdir(LocalHost(), OARSettings(), str)
    workdir.write(os.getcwd(), {"specs.json": specs.encode_batch("/batch", [job], {}, None)})
    (stored,) = StoredBatch(workdir, os.getcwd()).requests
    (again,) = deliver(host, [stored._replace(send=("b",))], "second")
    assert again.directory != job.directory and again.stdout_path == "log"
    assert contents(again.directory) == {"a": (b"1", False), "b": (b"2", False)}
    deliver(host, [stored._replace(directory="own", create_directory=True)], "third")
    assert contents("own") == {"a": (b"1", False), "b": (b"1", False)}
    deliver(host, [stored._replace(directory=".", send=("b",))], "here")
    assert (Path("a").read_text(), Path("b").read_text()) == ("1", "2")
    with pytest.raises(BadInput, match="their own"):
        deliver(host, [stored._replace(directory="own"), again._replace(directory="own")], "mixed")
    Path(job.kept_in, "a").unlink()
    with pytest.raises(Refused, match="'a' is gone"):
        deliver(host, [stored], "fourth")


def interrupt_half_way(done, total):
    if done > total / 2:
        raise KeyboardInterrupt


def test_a_transfer_that_is_interrupted_leaves_no_file(host):
    Path("in").mkdir(), Path("job").mkdir()
    Path("in/a").write_text("whole"), Path("in/b").write_bytes(bytes(8 * 2**20))
    for spec in (sending("in", directory="job"), sending("in")):
        with pytest.raises(KeyboardInterrupt):
            deliver(host, spec, progress=interrupt_half_way)
    with pytest.raises(KeyboardInterrupt):
        files_of(host, ".", "in").copy_to("to", interrupt_half_way)
    assert not os.listdir("to") and not os.listdir(SENT)
    # The stand-in for ssh dies with its far end, which a real one leaves to tidy up.
    assert all(name.startswith(".psij-ext-incoming.") and host.remote for name in os.listdir("job"))


@pytest.mark.parametrize("blocks", [0, 1, 2, 3, 4, 5])
def test_a_stream_that_stops_at_any_block_puts_nothing_in_place(folder, blocks):
    """Two files of one block, each with its header. The sixth block would be the first after the closing mark."""
    Path("bin").mkdir(), Path("job").mkdir()
    write_program(folder / "bin/tar", f'#!/bin/bash\nhead -c {512 * blocks} | /bin/tar "$@"\n')
    host = far_host(folder, f'PATH={folder}/bin:$PATH exec bash -c "${{@: -1}}"')
    spec = {"directory": "job", "files": {"a": {"text": "1"}, "b": {"text": "2"}}}
    if blocks == 5:
        deliver(host, spec)
    else:
        with pytest.raises(Error, match="cannot write in"):
            deliver(host, spec)
    assert eventually(lambda: sorted(os.listdir("job")) == (["a", "b"] if blocks == 5 else []))


def test_a_file_that_shrinks_or_goes_fails_the_transfer(host):
    Path("job").mkdir()
    Path("job/a").write_bytes(bytes(64 * 2**20)), Path("job/b").touch()
    with pytest.raises(Error, match="shorter|shrank"):
        files_of(host, "job", "a").copy_to("to", lambda *_: os.truncate("job/a", 0))
    files = files_of(host, "job", "a", "b")
    Path("job/b").unlink()
    with pytest.raises(Error, match="No such file"):
        files.copy_to("to")
    assert not os.listdir("to")


def test_memory_and_round_trips_do_not_grow_with_the_files(folder):
    Path("in").mkdir()
    for number in range(300):
        Path(f"in/{number}").write_text(str(number))
    with open("in/large", "wb") as file:
        file.truncate(64 * 2**20)
    host = far_host(folder)
    tracemalloc.start()
    try:
        (job,) = deliver(host, sending("in"))
        files_of(host, job.directory, "in").copy_to("to")
        assert tracemalloc.get_traced_memory()[1] < 12 * 2**20
    finally:
        tracemalloc.stop()
    assert contents("to/in") == contents("in") and Path("sessions").read_text() == "\n" * 2


def test_a_submit_with_files_can_be_repeated_wherever_it_was_cut_short(world, monkeypatch):
    """The scripted host has no disk for the files themselves, so only their folder is made."""
    monkeypatch.setattr(Delivery, "_carry_out", lambda self, _: self._sent.make_anew())
    monkeypatch.setattr(SentFiles, "remove", lambda self, paths: self._host.remove(paths))
    document = {"executable": "/bin/sim", "files": {"a": {"text": ""}}}
    world.submit(document, token="whole")
    for position in range(len(world.host.calls)):
        cut = World(world.name)

        def interrupt(_, effect, calls=cut.host.calls, position=position):
            if len(calls) > position:
                raise KeyboardInterrupt
            return effect()

        with cut.host.intercepting(interrupt), pytest.raises(KeyboardInterrupt):
            cut.submit(document, token="key")
        (record,) = cut.submit_records(document, token="key")
        assert list(cut.cluster.jobs) == [record.native_id], position
        assert cut.host.files[f"{os.path.dirname(record.directory)}/batches"] == f"{record.batch}\0".encode()


def test_files_that_hold_secrets_go_only_if_they_are_named(host, monkeypatch, caplog):
    for name in ("in/.env", "in/deep/.ssh/id", "in/.aws/credentials", "in/.settings"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("in/.ssh").symlink_to("/etc")
    monkeypatch.chdir(Path("in").absolute())
    (job,) = deliver(host, sending(".", ".env"))
    assert set(contents(job.directory)) == {".env", ".settings", "deep"} and ".aws, .ssh, deep/.ssh" in caplog.text


def test_a_send_keeps_a_newer_file_that_it_replaces(host):
    Path("job").mkdir()
    for name in ("stale", "same"):
        Path(name).write_text("fetched last week"), os.utime(name, (1, 1))
    Path("job/stale").write_text("made today"), Path("job/same").write_text("fetched last week")
    deliver(host, sending("stale", "same", directory="job"))
    texts = {name: text.decode() for name, (text, _) in contents("job").items()}
    assert texts == {"stale": "fetched last week", "same": "fetched last week", "stale.~1~": "made today"}


def test_the_originals_of_a_large_file_are_beyond_a_jobs_reach(host):
    with open("large", "wb") as file:
        file.truncate(17 * 2**20)
    (job,) = deliver(host, sending("large"))
    Path(job.directory, "large").write_text("spoilt")
    assert os.stat(f"{job.kept_in}/large").st_size == 17 * 2**20


def test_a_fetch_names_only_the_newer_files_that_the_job_wrote(host):
    Path("job").mkdir(), Path("to").mkdir()
    for name, written in (("from before", 1000), ("result", 3000)):
        Path("job", name).write_text("theirs"), os.utime(f"job/{name}", (written, written))
        Path("to", name).write_text("mine")
    record = Record("1", "COMPLETED", owner=host.identity.user, directory=os.path.abspath("job"))
    files = JobFiles(workdir_of(host), [Part(record._replace(dispatch_time=iso_time(2000)), ["."])])
    files.copy_to("to")
    with pytest.raises(Refused, match="changed 'result', but"):
        files.require_none_kept_out()
    assert files.rows() == [] and {text for text, _ in contents("to").values()} == {b"mine"}


def test_a_file_of_which_no_copy_was_kept_is_not_sent_again_once_changed(host):
    Path("a").write_text("as sent")
    (job,) = deliver(host, sending("a", directory="."))
    deliver(host, [job], "unchanged")
    Path("a").write_text("spoilt by the job")
    with pytest.raises(Refused, match="has changed since it was sent"):
        deliver(host, [job], "changed")
    deliver(host, [job._replace(send=("a",))], "named")


def test_a_long_send_keeps_its_lock(folder, monkeypatch):
    Path("job").mkdir(), Path("a").write_text("1")
    host, asked = far_host(folder), []
    monkeypatch.setattr(delivery, "_SECONDS_BETWEEN_RENEWALS", -1)
    monkeypatch.setattr(host, "lock", lambda path, timeout: nullcontext(lambda: asked.append(path) or len(asked) == 1))
    deliver(host, sending("a", directory="job"))
    Path("b").write_text("2")
    with pytest.raises(Error, match="connection broke"):
        deliver(host, sending("b", directory="job"), "second")
    assert Path("job/a").exists() and not Path("job/b").exists()
