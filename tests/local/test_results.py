"""A project on its way to many jobs and their results on the way back, on a real disk."""

import io
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from support.far import far_host
from support.seams.features import Delivery, JobFiles, Part, SentFiles, Workdir, encode_manifest, places
from support.seams.hosts import LocalHost
from support.seams.inputs import changed, expand_array, read_specs
from support.seams.oar import Client, OARSettings
from support.seams.values import SYSTEM_CLOCK, BadInput, Record, Refused


@pytest.fixture(params=["here", "far"])
def host(request, folder):
    Path("project").mkdir(), os.chdir("project")
    return LocalHost() if request.param == "here" else far_host(folder)


def write(*paths, text="1"):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def delivery_of(host, *paths, count=1, **custom):
    document = {"executable": "sim", "attributes": {"custom_attributes": {"send": list(paths), **custom}}}
    requests = expand_array(read_specs([document], OARSettings()), f"1-{count}")
    return Delivery(Client(OARSettings(), host, SYSTEM_CLOCK), LocalHost(), requests, os.urandom(8).hex())


def workdir_of(host):
    return Workdir(host, OARSettings(), str)


def jobs_with(host, *paths, **options):
    """As a submit would leave them."""
    with (delivery := delivery_of(host, *paths, **options)).carried_out(None):
        requests = delivery.requests
    name = Path(requests[0].directory).parent.name
    batch = f"{workdir_of(host).batches}/{name}"
    host.write(batch, {"manifest.json": encode_manifest(requests, name)})
    return [
        Record(f"7{n}", "COMPLETED", owner=host.identity.user, directory=one.directory, array_index=n + 1)._replace(
            native={"psij_batch": batch, "psij_member": n}
        )
        for n, one in enumerate(requests)
    ]


def results_of(host, jobs, to="results", names=None, **options):
    folder, own_folders = places(to, jobs)
    return JobFiles(workdir_of(host), [Part(job, names, own) for job, own in zip(jobs, own_folders)], **options), folder


def fetch(host, jobs, to="results", **options):
    files, folder = results_of(host, jobs, to, **options)
    files.copy_to(folder, only_new=True)
    return [row["path"] for row in files.rows()]


# Sending


def test_a_project_goes_without_what_no_job_needs(host, caplog):
    write("train.py", "lib/a.py", "env/notes", ".git/HEAD", "sub/.git", ".env", "lib/__pycache__/a.pyc")
    write("py/pyvenv.cfg", "lib/conda/conda-meta/history")
    Path("py/python").symlink_to("/bin/sh")
    (job,) = jobs_with(host, ".")
    assert files_in(job.directory) == ["env/notes", "lib/a.py", "train.py"]
    assert caplog.messages == [
        "not sent: .env, .git, __pycache__, lib/conda, py, sub/.git. To send one, name it itself"
    ]
    (job,) = jobs_with(host, ".", ".git", "lib/conda")
    assert {".git/HEAD", "lib/conda/conda-meta/history"} < set(files_in(job.directory))
    assert "not sent: .env, __pycache__, py, sub/.git." in caplog.messages[1]


@pytest.mark.parametrize(
    ("pattern", "left_out"),
    [
        *((pattern, ["a.pt", "data/raw/b.pt"]) for pattern in ("*.pt", "**/*.pt")),
        *((pattern, ["data/c", "data/raw/b.pt", "src/data/d"]) for pattern in ("data", "data/", "data/**")),
        *((pattern, ["data/c", "data/raw/b.pt"]) for pattern in ("./data", "/data")),
        ("data/raw", ["data/raw/b.pt"]),
        ("*.{pt,c}", []),
    ],
)
def test_patterns_leave_out_more(host, caplog, pattern, left_out):
    write(*(names := ["a.pt", "data/c", "data/raw/b.pt", "src/data/d"]))
    (job,) = jobs_with(host, ".", send_exclude=pattern)
    assert sorted(set(names) - set(files_in(job.directory))) == left_out
    assert caplog.messages == [f"nothing that is sent fits {pattern!r}, so it leaves nothing out"] * (not left_out)


@pytest.mark.parametrize("pattern", ["", "/", ".", "../x", "a/**/b"])
def test_a_pattern_that_could_fit_nothing_is_refused(pattern):
    with pytest.raises(BadInput, match="send_exclude"):
        delivery_of(LocalHost(), ".", send_exclude=pattern)


def test_what_is_left_out_is_never_read_and_counts_for_no_token(host):
    write("a", "closed/b", ".git/index", "c.log")
    Path("closed").chmod(0), Path("away").symlink_to("/etc")
    try:
        excluded = {"send_exclude": ["closed", "away", "*.log"]}
        assert files_in(jobs_with(host, ".", **excluded)[0].directory) == ["a"]
        assert list(delivery_of(host, ".", **excluded).checksums()) == ["a"]
    finally:
        Path("closed").chmod(0o700)


def test_folders_that_a_fetch_made_stay_behind_until_they_are_the_users_own(host):
    write("sim", "mine/notes")
    (job,) = jobs_with(host, "sim")
    write(f"{job.directory}/plots/a", f"{job.directory}/plots/b")
    for to in ("results/deep/{row}", "mine/{row}", "."):
        fetch(host, [job], to)
    Path("results/deep/1/plots/b").unlink()
    assert files_in(jobs_with(host, ".")[0].directory) == ["mine/notes", "sim"]
    assert files_in(jobs_with(host, "results")[0].directory) == ["results/deep/1/plots/a"]
    shutil.rmtree("plots"), write("plots/own")
    assert "plots/own" in files_in(jobs_with(host, ".")[0].directory)


def test_a_job_that_is_sent_again_from_the_users_directory_takes_nothing_that_was_left_out(host):
    write("lib/a", "lib/key.pem", "lib/.env", "lib/.git/config", "lib/py/pyvenv.cfg", "lib/b.log")
    Path("lib/py/python").symlink_to("/bin/sh")
    custom = {"send": "lib", "send_exclude": "*.pem"}
    (job,) = read_specs(
        [{"executable": "a", "directory": ".", "attributes": {"custom_attributes": custom}}], OARSettings()
    )
    for name, changes in (("first", {}), ("second", {"directory": "../other", "send_exclude": ("*.log",)})):
        job = changed(job, {"create_directory": True, **changes}, OARSettings())
        delivery = Delivery(
            Client(OARSettings(), host, SYSTEM_CLOCK),
            LocalHost(),
            [job._replace(directory=os.path.abspath(job.directory))],
            name,
        )
        with delivery.carried_out(None):
            (job,) = delivery.requests
    assert files_in("../other") == ["lib/a"]


# Fetching


def test_no_row_holds_up_those_that_have_ended(host):
    write("sim")
    ended, running, spooled = jobs_with(host, "sim", count=3)
    write(f"{ended.directory}/result", f"{running.directory}/draft")
    waiting = spooled._replace(native={**spooled.native, "psij_output_waits": True}, reason="Its output waits.")
    files, folder = results_of(host, [ended, running._replace(current_state="ACTIVE"), waiting])
    Path(running.directory, "draft").unlink()
    files.copy_to(folder)
    assert files_in("results") == [row["path"] for row in files.rows()] == ["1/result"]
    assert [str(error)[:18] for error in files.shortfalls()] == ["job 72: Its output", "running jobs' file"]


def test_a_result_whose_copy_is_replaced_counts_as_fetched_no_more(host):
    write("sim")
    one, two = jobs_with(host, "sim", count=2)
    write(f"{one.directory}/result"), os.utime(f"{one.directory}/result", (1000, 1000))
    fetch(host, [one], "results/{row}"), write(f"{two.directory}/1/result", text="2"), fetch(host, [two])
    (sent,) = SentFiles.of_batches(workdir_of(host), [one.batch]).values()
    assert Path("results/1/result").read_text() == "2" and sent.fetched()[one.directory] == {"result": []}


def test_a_fetch_brings_what_each_job_made_or_changed_and_then_only_what_is_new(host, caplog):
    write("sim", "state")
    one, two, _ = jobs = jobs_with(host, ".", count=3)
    write(f"{one.directory}/out/a", f"{one.directory}/__pycache__/sim.pyc", f"{two.directory}/state", text="made")
    Path(two.directory, "scratch").symlink_to("/etc")
    assert fetch(host, jobs) == files_in("results") == ["1/out/a", "2/state"]
    assert "'71/scratch' is left out" in caplog.text
    before = os.stat("results/2/state").st_ino
    assert fetch(host, jobs) == []
    write(f"{one.directory}/out/a", f"{one.directory}/b", text="later")
    assert fetch(host, jobs) == ["1/b", "1/out/a"] and Path("results/1/out/a").read_text() == "later"
    assert os.stat("results/2/state").st_ino == before
    (sent,) = SentFiles.of_batches(workdir_of(host), [one.batch]).values()
    assert {folder: sorted(files) for folder, files in sent.fetched().items()} == {
        one.directory: ["b", "out/a"],
        two.directory: ["state"],
    }


def test_another_jobs_file_of_the_same_size_and_time_is_new(host):
    write("sim")
    for job, text in zip(jobs_with(host, "sim", count=2), "AB"):
        write(f"{job.directory}/result", text=text), os.utime(f"{job.directory}/result", (1000, 1000))
        assert fetch(host, [job]) == ["result"] and Path("results/result").read_text() == text


def test_an_edit_outlasts_a_second_fetch(host):
    write("sim")
    jobs = jobs_with(host, "sim", count=2)
    for job in jobs:
        write(f"{job.directory}/result"), os.utime(f"{job.directory}/result", (1000, 1000))
    fetch(host, jobs), write("results/2/result", text="edited")
    files, folder = results_of(host, jobs)
    files.copy_to(folder, only_new=True)
    with pytest.raises(Refused, match="changed '2/result', but"):
        files.require_none_kept_out()
    assert Path("results/2/result").read_text() == "edited"


def test_patterns_narrow_a_fetch_and_an_archive_holds_it_all(host):
    write("sim")
    jobs = jobs_with(host, "sim", count=2)
    write(*(f"{job.directory}/{name}" for job in jobs for name in ("a.csv", "big.pt", "plots/p")))
    files, _ = results_of(host, jobs, "-", include=["*.csv", "plots"])
    with tarfile.open(fileobj=io.BytesIO(b"".join(files.archive()))) as archive:
        found = {member.name: archive.extractfile(member).read() for member in archive}
    assert found == dict.fromkeys(["1/a.csv", "1/plots/p", "2/a.csv", "2/plots/p"], b"1")


def test_jobs_that_lack_a_path_hold_up_no_other(host):
    write("sim")
    jobs = jobs_with(host, "sim", count=3)
    write(f"{jobs[1].directory}/result")
    files, folder = results_of(host, jobs, names=["result"])
    files.copy_to(folder)
    with pytest.raises(Refused, match="of job 70 has no 'result'; files of job 72 are missing too"):
        files.require_all()
    assert files_in("results") == ["2/result"]


def test_nothing_is_copied_if_two_jobs_would_bring_one_file_or_a_job_has_no_folder_of_its_own(host):
    write("sim")
    jobs = [job._replace(cells={"lr": "1"}) for job in jobs_with(host, "sim", count=2)]
    write(f"{jobs[0].directory}/a", f"{jobs[1].directory}/b")
    assert fetch(host, jobs, "merged/{lr}") == ["1/a", "1/b"]
    write(f"{jobs[1].directory}/a")
    with pytest.raises(BadInput, match="jobs 70 and 71 would both bring '1/a'"):
        fetch(host, jobs, "results/{lr}")
    with pytest.raises(BadInput, match="job 71 has no folder of its own"):
        fetch(host, [jobs[0], jobs[1]._replace(directory=os.getcwd())])
    assert not Path("results").exists()


def test_a_link_among_the_results_leads_no_file_away(host):
    write("sim", "../elsewhere/kept")
    (job,) = jobs_with(host, "sim")
    write(f"{job.directory}/a"), Path("results").mkdir(), Path("results/1").symlink_to("../../elsewhere")
    with pytest.raises(BadInput, match="leads out"):
        fetch(host, [job], "results/{row}")
    assert files_in("../elsewhere") == ["kept"]


def row(index, **cells):
    return Record(f"7.{index}", "COMPLETED", array_index=index, cells=cells or None)


@pytest.mark.parametrize(
    ("to", "jobs", "expected"),
    [
        ("out", [row(1)], ("out", ["."])),
        ("out", [row(1), row(2), row(None)], ("out", ["1", "2", "7.None"])),
        ("out", [row(1), row(1)._replace(native_id="8.0"), row(2)], ("out", ["7.1", "8.0", "2"])),
        ("a/b/lr{LR}-{row}/x", [row(3, lr="0.1")], ("a/b/", ["lr0.1-3/x"])),
        ("{jobid}-{row}", [row(3, jobid="no", row="no")], (".", ["7.3-3"])),
        ("/{a}", [row(1, a="/etc/cron.d"), row(2, a="~"), row(3, a="")], ("/", ["etc/cron.d", "~", "."])),
        ("{a}", [row(1, a="{row} $(id)")], (".", ["{row} $(id)"])),
        ("{{row}}/{1}", [row(1)], ("{row}/{1}", ["."])),
    ],
)
def test_where_each_jobs_files_go(to, jobs, expected):
    assert places(to, jobs) == expected


def test_the_first_job_to_reach_a_state_gets_the_folder_that_it_will_have_among_the_others():
    assert places("out", [row(4)], more_may_come=True) == ("out", ["4"])


@pytest.mark.parametrize(
    ("to", "job", "cause"),
    [
        ("out/{a}", row(1, a="../x"), "would lead out"),
        ("out/{a}{a}", row(1, a="."), "would lead out"),
        ("out/{a}", row(1, a="x" * 256), "longer than 255"),
        ("out/{b}", row(1, a="1"), "has no column {b}"),
        ("out/{row}", row(None), "is no row"),
    ],
)
def test_a_folder_that_cannot_be_had_is_refused(to, job, cause):
    with pytest.raises(BadInput) as raised:
        places(to, [job])
    assert cause in str(raised.value)


# What it costs


def test_the_ends_of_logs_are_read_whatever_is_at_their_paths(host):
    (
        write("long", text="x" * 10_000 + "end\0\n"),
        write("new\nline $(id)", text="==> long <==\n"),
        write("empty", text=""),
    )
    os.mkfifo("pipe")
    names = ["long", "missing", "new\nline $(id)", "empty", "pipe", ".", "long"]
    ends = host.read_ends([*map(os.path.abspath, names), "/dev/zero"], 13)
    assert ends == [b"xxxxxxxxend\0\n", b"", b"==> long <==\n", b"", b"", b"", b"xxxxxxxxend\0\n", b""]


def test_over_ssh_the_calls_do_not_grow_with_the_rows(folder, monkeypatch):
    host, calls = far_host(folder), []
    write("sim")
    traced = host._traced
    monkeypatch.setattr(host, "_traced", lambda command, run: calls.append(command.tool) or traced(command, run))

    def calls_for(count):
        jobs = jobs_with(host, "sim", count=count)
        write(*(results := [f"{job.directory}/result" for job in jobs]))
        calls.clear()
        assert len(fetch(host, jobs, f"to-{count}")) == count and host.read_ends(results, 9) == [b"1"] * count
        return list(calls)

    few = calls_for(2)
    assert calls_for(60) == few and few.count("tar") == 1
