"""Files that go with a job and come back from it, on the live schedulers and through a real sshd."""

import json
import os
import pty
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from psij import InvalidJobException, SubmitException

from support import eventually, write_program
from support.cli import command_line
from support.trees import ODD_NAMES, contents, make_tree


@pytest.fixture
def remotely(bed, sshd):
    bed.configure(ssh_command=" ".join(sshd.ssh))
    return "--url", sshd.url


def private_folders(bed):
    return list(bed.work.glob("psij-ext/v1/*/directories/*"))


def test_run_sends_a_folder_and_fetches_the_results(bed, remotely):
    make_tree("in")
    write_program(
        bed.folder / "sim", "#!/bin/sh\nin/deep/run.sh && tar -cf in.tar in && cp in/deep/er/crlf 'a, b'; exit 3"
    )
    options = ("--send", "in", "--send", "sim", "--fetch", "in.tar", "--fetch", "a, b", "--fetch", "none", "--to", "to")
    done = bed.cli("run", *remotely, *options, "--", "./sim", code=3)
    assert done.stdout == "ran\n" and "has no 'none'" in done.stderr
    subprocess.run(["tar", "-xf", "in.tar"], cwd="to", check=True)
    assert contents("to/in") == contents("in") and Path("to/a, b").read_bytes() == b"a\r\nb\0"


@pytest.mark.full_on_oar
def test_inline_files_of_any_name_and_every_way_to_fetch(bed, remotely):
    names = [name for name in ODD_NAMES if name.isprintable() or "\n" in name]
    files = {**{name: {"text": name} for name in names}, "in/put": {"text": "from stdin"}}
    spec = {**bed.spec(hold=True), "files": files, "stdin_path": "in/put", "arguments": names}
    spec["script"] = 'cat - "${@/#/./}" >result'
    (native_id,) = bed.cli("submit", stdin=spec).column("native_id")
    assert set(bed.cli("fetch", "--id", native_id, "--list").column("path")) == set(files)
    bed.cli("release", native_id)
    assert bed.wait(native_id)[0]["current_state"] == "COMPLETED"
    result = "from stdin" + "".join(names)
    for way in ((), remotely):
        assert bed.cli("fetch", *way, native_id, "result", "--to", "-").stdout == result
        assert bed.cli("fetch", *way, "--id", native_id, "--to", "-", "--", "-rf").stdout == "-rf"
        assert bed.cli("fetch", *way, native_id, "in", "--to", "to").json == [{"path": "in/put", "size": 10}]
        assert bed.cli("fetch", *way, native_id, "../0", "--to", "-", code=2).stdout == ""
    executor = bed.executor(url=remotely[1])
    job = executor.job(native_id)
    assert executor.fetch(job, ["result", Path("in")], "py") == [Path("py/in/put"), Path("py/result")]
    assert Path("py/result").read_text() == result
    with pytest.raises(InvalidJobException, match="leads out"):
        executor.fetch(job, "/etc/hostname", "py")
    with pytest.raises(SubmitException, match="has no 'none'"):
        executor.fetch(job, "none", "py")


@pytest.mark.full_on_oar
def test_an_array_a_token_and_a_resubmit(bed, remotely):
    Path("input").write_text("first")
    script = 'echo "$(cat input) $PSIJ_ARRAY_INDEX" >result; echo spoilt >input; exit $((PSIJ_ARRAY_INDEX - 1))'
    submit = ("submit", *remotely, "--send", "input", "--array", "1-2", "--token", "key", "--", "bash", "-c", script)
    ids = bed.cli(*submit).column("native_id")
    assert [record["exit_code"] for record in bed.wait(*ids)] == [0, 1]
    Path("input").unlink()
    assert bed.cli(*submit).column("native_id") == ids
    (again,) = bed.cli("resubmit", *remotely, ids[1]).column("native_id")
    bed.wait(again)
    results = [bed.cli("fetch", native_id, "result", "--to", "-").stdout for native_id in (*ids, again)]
    assert results == ["first 1\n", "first 2\n", "first 2\n"] and len(private_folders(bed)) == 2

    waiting = bed.submit(hold=True, send=str(bed.ini))
    bed.cli("clean", *ids, again)
    assert len(private_folders(bed)) == 1
    assert bed.cli("fetch", waiting, "--list").column("path") == [bed.ini.name]


@pytest.mark.full_on_oar
def test_a_projects_results_by_selector(bed, remotely):
    Path("project/.git").mkdir(parents=True), os.chdir("project")
    write_program(Path("sim"), '#!/bin/sh\nls -A | grep -v psij >seen; mkdir out; echo "$1" >out/cell\n')
    Path("table.csv").write_text("cell\n$(id) é\n../up\n"), Path("big.ckpt").write_text("1")
    group = (*remotely, "--group", bed.folder.name)
    flags = ("--each", "table.csv", "--send", ".", "--exclude", "*.ckpt")
    submitted = bed.cli("submit", *group, *flags, "--", "./sim", "{cell}")
    ids = submitted.column("native_id")
    assert "not sent: .git." in submitted.stderr
    bed.cli("wait", *group)
    assert "would lead out" in bed.cli("fetch", *group, "--to", "r/{cell}", code=2).stderr and not Path("r").exists()
    made = [(f"{row}/{name}", ids[row - 1]) for row in (1, 2) for name in ("out/cell", "seen")]
    assert [(row["path"], row["native_id"]) for row in bed.cli("fetch", *group, "--to", "r").json] == made
    assert not {".git", "big.ckpt"} & set(Path("r/1/seen").read_text().split())
    assert bed.cli("fetch", *group, "--to", "r").json == []
    bed.cli("fetch", *group, "--row", "1", "--include", "out", "--to", "r/{cell}")
    assert contents("r/$(id) é") == {"out": None, "out/cell": ("$(id) é\n".encode(), False)}
    assert bed.cli("fetch", *group, "--row", "2", "out/cell", "--to", "-").stdout == "../up\n"
    archive = bed.spawn("fetch", *group, "--tar", "--to", "-")
    listed = subprocess.run(["tar", "-t"], stdin=archive.stdout, capture_output=True, text=True, check=True)
    assert listed.stdout.splitlines() == [path for path, _ in made] and archive.communicate() and not archive.returncode
    assert "not sent: .git, r." in bed.cli("submit", *remotely, "--dry-run", "--send", ".", "--", "true").stderr
    assert "does not choose nodes" in bed.cli("submit", "--exclude", "node1", "--", "true", code=2).stderr


@pytest.mark.full_on_oar
def test_jobs_that_share_a_directory_need_a_path(bed):
    group = ("--group", bed.folder.name)
    bed.cli("submit", *group, "--array", "1-2", "--wait", "-o", "out-%a", "--", "printenv", "PSIJ_ARRAY_INDEX")
    assert "has no folder of its own" in bed.cli("fetch", *group, code=2).stderr
    partly = bed.cli("fetch", *group, "out-{row}", "none", "--to", "to", code=1)
    assert partly.column("path") == ["1/out-1", "2/out-2"] and "has no 'none'" in partly.stderr
    assert Path("to/2/out-2").read_text() == "2\n"


@pytest.mark.full_on_oar
def test_from_python_into_a_new_directory(bed):
    make_tree("in")
    custom = {"send": [Path("in/deep"), bed.folder / "in/-rf"], "create_directory": True}
    job = bed.start(executable="in/deep/run.sh", directory=bed.folder / "new/place", custom=custom)
    assert bed.output(job) == "ran\n" and sorted(os.listdir("new/place")) == ["-rf", "in"]
    assert not [job for sent in private_folders(bed) for job in sent.glob("[0-9]*")]


def test_a_link_that_drops_during_a_send_submits_nothing(bed, own_sshd):
    Path("bin").mkdir(), Path("job").mkdir()
    slow = f"{{ head -c 3000000; touch {bed.folder}/half; until [ -e {bed.folder}/go ]; do sleep 0.1; done; cat; }}"
    write_program(bed.folder / "bin/tar", f'#!/bin/bash\n{slow} | /bin/tar "$@"\n')
    server = own_sshd(f'-oForceCommand=PATH={bed.folder}/bin:$PATH; eval "$SSH_ORIGINAL_COMMAND"')
    bed.configure(ssh_command=" ".join(server.ssh))
    Path("a").write_text("whole")
    with open("b", "wb") as file:
        file.truncate(64 * 2**20)
    options = ("--url", server.url, "--chdir", bed.folder / "job", "--send", "a", "--send", "b")
    with bed.spawn("submit", *options, "--", "true") as submit:
        eventually(Path("half").exists, pause=0.05)
        server.drop_connections()
        Path("go").touch()
        assert json.load(submit.stdout)["error"]["kind"] == "unreachable"
    eventually(lambda: not os.listdir("job"))
    assert submit.returncode == 3 and not bed.cluster.jobs_from(bed.folder)


@pytest.mark.full_on_oar
def test_a_terminal_shows_progress_and_a_dry_run_sends_nothing(bed):
    Path("large").write_bytes(bytes(3 * 2**20))
    assert "\nlarge\n" in bed.cli("submit", "--dry-run", "--send", "large", "--", "true").json["rendered"]
    assert not private_folders(bed)
    screen, terminal = pty.openpty()
    command = command_line("submit", "--executor", bed.name, "--hold", "--send", "large", "--", "true")
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as reader, suppress(OSError):
        while piece := reader.read(1024):
            shown += piece
    assert b"] 1/3 MiB" in shown


@pytest.mark.at("no-shared-disk")
def test_files_go_on_to_a_node_with_no_shared_disk(bed):
    make_tree("in")
    Path("job").mkdir()
    script = "in/deep/run.sh; mkdir out; tar -cf out/in.tar in"
    own_list = ("--set", "transfer_output_files=out", "--fetch", "out", "--to", "to")
    assert bed.cli("run", "--send", "in", *own_list, "--", "bash", "-c", script).stdout == "ran\n"
    subprocess.run(["tar", "-xf", "in.tar"], cwd="to/out", check=True)
    assert contents("to/out/in") == contents("in")
    assert bed.cli("run", "--chdir", "job", "--send", "in/deep", "--", "in/deep/run.sh").stdout == "ran\n"
    refused = bed.cli("submit", "--chdir", "job", "--send", "in/new\nline", "--", "true", code=1)
    assert "cannot go on to the node" in refused.error["message"]


@pytest.mark.at("no-shared-disk")
def test_an_excluded_file_that_lies_in_the_jobs_directory_stays_off_the_node(bed):
    for name in ("in/a", "in/deep/b", "in/deep/key.pem", "in/.git/config", "in/py/pyvenv.cfg"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("1")
    flags = ("--chdir", ".", "--send", "in", "--exclude", "*.pem")
    assert sorted(bed.cli("run", *flags, "--", "find", "in", "-type", "f").stdout.split()) == ["in/a", "in/deep/b"]
