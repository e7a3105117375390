"""Under default settings, no call costs the user a result, an edit or another job's input."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import eventually


@pytest.fixture
def remotely(bed, sshd):
    bed.configure(ssh_command=" ".join(sshd.ssh))
    return "--url", sshd.url


def submit(bed, script, *flags, **options):
    return bed.cli("submit", *flags, "--", "sh", "-c", script, **options).column("native_id")[0]


def stored_files(bed, name):
    return list(bed.work.rglob(name))


def test_a_fetch_spares_an_edit(bed, remotely):
    for name in ("model.py", "log"):
        Path(name).write_text("as sent\n")
        os.utime(name, ns=(0, 10**18 + 123456789))
    native_id = submit(bed, "echo ran >>log; echo 1 >result", "--send", "model.py", "--send", "log", *remotely)
    (record,) = bed.wait(native_id)
    assert os.stat(f"{record['directory']}/model.py").st_mtime_ns == 10**18 + 123456789
    Path("model.py").write_text("edited")
    assert bed.cli("fetch", *remotely, native_id, ".").column("path") == ["log", "result"]
    assert (Path("model.py").read_text(), Path("log").read_text()) == ("edited", "as sent\nran\n")
    assert os.stat("result").st_mtime_ns == os.stat(f"{record['directory']}/result").st_mtime_ns

    Path("result").write_text("annotated")
    run = bed.cli("fetch", native_id, ".", code=1)
    assert run.column("path") == ["log"] and "made or changed 'result'" in run.stderr
    assert Path("result").read_text() == "annotated"
    bed.cli("fetch", native_id, "result", "--force")
    assert Path("result").read_text() == "1\n"


@pytest.mark.full_on_oar
def test_a_send_changes_no_other_jobs_input(bed):
    Path("D").mkdir(), Path("cfg").write_text("first")
    flags = ("--send", "cfg", "--chdir", "D")
    first = submit(bed, "cat cfg; echo spoilt >>cfg; exit 1", *flags, "--hold")
    Path("cfg").write_text("first")
    second = submit(bed, "true", *flags, "--hold")
    bed.cli("delete", second)
    bed.wait(second)  # OAR ends it a moment later
    Path("cfg").write_text("other")
    assert first in bed.cli("submit", *flags, "--", "cat", "cfg", code=1).error["message"]
    bed.cli("release", first)
    bed.wait(first)
    eventually(lambda: not bed.cluster.unfinished_from(bed.folder))
    assert (bed.logs(first)["stdout"], bed.cli("run", *flags, "--", "cat", "cfg").stdout) == ("first", "other")
    assert Path("D/cfg.~1~").read_text() == "firstspoilt\n"
    (again,) = bed.cli("resubmit", first, "--set", "hold=false").column("native_id")
    assert bed.wait(again) and bed.logs(again)["stdout"] == "first"


@pytest.mark.full_on_oar
def test_a_job_cannot_damage_what_its_successor_is_sent(bed):
    with open("large", "wb") as file:
        file.truncate(17 * 2**20)
    first = submit(bed, "wc -c <large; echo spoilt >>large; exit 1", "--send", "large")
    bed.wait(first)
    (again,) = bed.cli("resubmit", first).column("native_id")
    assert bed.wait(again) and bed.logs(again)["stdout"] == f"{17 * 2**20}\n"


@pytest.mark.full_on_oar
def test_results_stay_until_they_are_fetched_or_cleaned(bed, remotely):
    def clean_up():
        time.sleep(1.1)  # the scheduler counts in seconds
        bed.cli("delete", submit(bed, "true", "--hold"))

    bed.configure(keep_days=0)
    Path("in").write_text("pear")
    kept = submit(bed, "mkdir res; cp in res/a; cp in res/b; echo said", "--send", "in")
    printed = bed.start("echo read by the program")
    bed.wait(kept, printed.native_id)
    clean_up()
    assert bed.cli("fetch", kept, "--list").column("path") == ["res/a", "res/b"] and not stored_files(bed, "sent-0")
    assert bed.logs(kept)["stdout"] == "said\n" and not os.path.exists(
        f"{bed.info(kept)['native']['psij_batch']}/specs.json"
    )
    for flags in ((), ("-f",)):
        assert "cleared" in bed.cli("logs", printed.native_id, *flags, code=1).error["message"]

    bed.cli("fetch", *remotely, kept, "res/a")
    clean_up()
    assert bed.cli("fetch", kept, "--list").column("path") == ["res/b"]
    assert "cleared" in bed.cli("fetch", kept, "res/a", code=1).error["message"]
    (row,) = [row for row in bed.cli("doctor").json if row["check"] == "work directory"]
    assert re.search(r"holds [0-9.]+ [KM]iB; `psij-ext clean ", row["detail"])

    planned = bed.cli("clean", *remotely, kept, "--dry-run").json
    assert planned[0]["bytes"] > len("pear" + "said\n") and stored_files(bed, "b")
    assert bed.cli("clean", *remotely, kept).json == planned and not stored_files(bed, "directories/*")
    assert "cleared" in bed.cli("logs", kept, code=1).error["message"] and Path("res/a").read_text() == "pear"


@pytest.mark.full_on_oar
def test_a_result_whose_copy_another_fetch_replaced_is_kept(bed):
    bed.configure(keep_days=0)
    Path("in").touch()
    first, second = (submit(bed, f"echo {word} >result", "--send", "in") for word in ("first", "second"))
    bed.wait(first, second)
    bed.cli("fetch", first, "result"), bed.cli("fetch", second, "result", "--force")
    time.sleep(1.1)
    bed.cli("delete", submit(bed, "true", "--hold"))
    assert [path.read_text() for path in stored_files(bed, "result")] == ["first\n"]


def test_a_send_tells_files_apart_that_have_one_size_and_time(bed):
    Path("D").mkdir()
    for content, code in (("n=1", 0), ("n=2", 1)):
        Path("cfg").write_text(content), os.utime("cfg", (1, 1))
        bed.cli("submit", "--send", "cfg", "--chdir", "D", "--hold", "--", "true", code=code)
    assert Path("D/cfg").read_text() == "n=1"


@pytest.mark.full_on_oar
def test_jobs_that_share_an_output_file_append_to_it(bed):
    Path("all").write_text("of an earlier run\n")
    script = 'echo row $PSIJ_ARRAY_INDEX; [ $PSIJ_ARRAY_INDEX = 1 ] || [ "$FIX" ]'
    bed.cli(
        "submit", "--array", "1-2", "--group", bed.folder.name, "-o", "all", "--wait", "--", "sh", "-c", script, code=1
    )
    bed.wait(*bed.cli("resubmit", "--group", bed.folder.name, "--env", "FIX=1").column("native_id"))
    assert sorted(Path("all").read_text().splitlines()) == ["row 1", "row 2", "row 2"]

    bed.replace_tool(bed.cluster.submit_tool, "echo ERROR: refused >&2; exit 1")
    bed.cli("submit", "--array", "1-2", "-o", "all", "--", "true", code=1)
    assert len(Path("all").read_text().splitlines()) == 3


def test_a_token_stands_for_one_piece_of_work(bed):
    for name in ("a", "b"):
        Path(name, "in").mkdir(parents=True), Path(name, "in/f").write_text(name)
    here = ("--token", "here", "--hold")
    first = submit(bed, "cat in/f", *here, cwd="a")
    assert submit(bed, "cat in/f", *here, "--chdir", "../a/", cwd="b") == first
    assert first in bed.cli("run", *here, "--", "sh", "-c", "cat in/f", cwd="b", code=2).stderr

    sent = ("--token", "sent", "--hold", "--send", "in")
    second = submit(bed, "cat in/f", *sent, cwd="a")
    assert second in bed.cli("run", *sent, "--", "sh", "-c", "cat in/f", cwd="b", code=2).stderr
    Path("a/in/f").rename("a/in/added")
    assert submit(bed, "cat in/f", *sent, cwd="a") == second
    assert bed.cluster.jobs_from(bed.folder) == [first, second]


def test_one_token_from_several_machines(bed, remotely):
    def from_laptop(number):
        """Each has its own home. The last is the submit host itself."""
        home = bed.folder / f"laptop{number}"
        home.mkdir()
        way, flags = remotely if number < 3 else (), ("--token", "t", "--hold", "--chdir", bed.folder)
        return submit(bed, "true", *way, *flags, env={**os.environ, "HOME": str(home)})

    bed.replace_tool(bed.cluster.submit_tool, 'sleep 2; real "$@"')
    with ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(from_laptop, range(4)))
    assert list(ids) == bed.cluster.jobs_from(bed.folder) and not list(bed.folder.glob("laptop*/.psij"))
    assert len(stored_files(bed, "locks/*")) == 1


@pytest.mark.full_on_oar
def test_a_resubmit_takes_secrets_from_the_present_login(bed, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hush-1"), monkeypatch.setenv("COLOUR", "hue-1")
    words = ("--env", "API_TOKEN", "--env", "COLOUR", "--", "sh", "-c", "echo $API_TOKEN $COLOUR; exit 1")
    assert not re.search("hush|hue-", bed.cli("submit", "--dry-run", *words).stdout)
    (record,) = bed.cli("submit", "--wait", *words, code=1).json
    monkeypatch.delenv("API_TOKEN"), monkeypatch.setenv("COLOUR", "hue-2")
    assert "API_TOKEN" in bed.cli("resubmit", record["native_id"], code=1).error["message"]
    monkeypatch.setenv("API_TOKEN", "hush-2")
    (again,) = bed.cli("resubmit", record["native_id"]).column("native_id")
    assert bed.wait(again) and bed.logs(again)["stdout"] == "hush-2 hue-1\n"


@pytest.mark.full_on_oar
def test_a_wait_for_a_name_is_answered_by_its_latest_submit(bed):
    name = bed.folder.name
    for script, code in (("exit 3", 1), ("true", 0)):
        native_id = submit(bed, script, "--name", name)
        bed.wait(native_id)
        assert bed.cli("wait", "--name", name, code=code).column("native_id") == [native_id]


@pytest.mark.at("oar")
def test_a_repeat_leaves_the_users_hold(bed):
    bed.replace_tool("oarsub", 'real "$@" >/dev/null; touch $here/down; kill -9 $$')
    bed.replace_tool("oarstat", '[ ! -e $here/down ] && real "$@"')
    words = ("--token", "t", "--array", "1-2", "--set", "start_time=2037-01-01", "--", "true")
    bed.cli("submit", *words, code=4)
    Path("down").unlink()
    ours, bare = ids = bed.cluster.jobs_from(bed.folder)
    bed.cli("hold", ours)
    bed.cluster.run("oarhold", bare)
    bed.until(bare, "HELD")
    resumed = bed.record_calls("oarresume")
    assert bed.cli("submit", *words).column("native_id") == ids and not resumed()
    assert bed.cli("get_info", *ids).column("current_state") == ["HELD", "HELD"]


@pytest.mark.at("oar")
@pytest.mark.whole_cluster
def test_an_action_takes_other_users_jobs_only_when_told(bed):
    others = re.search(r"ID=(\d+)", bed.cluster.fault("others-job"))[1]
    try:
        mine = bed.submit(hold=True)
        chosen = [bed.cli("delete", "--state", "held", "--dry-run", *flags) for flags in ((), ("--all-users",))]
        assert [run.column("native_id") for run in chosen] == [[mine], [others, mine]]
    finally:
        bed.cluster.fault("others-jobs-gone")
