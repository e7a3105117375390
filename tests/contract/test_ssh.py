"""Remote executors, the gate and a client in another language, all through a real sshd."""

import getpass
import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from psij import JobState, SubmitException

from support import CHECKOUT, eventually, processes_with, write_program
from support.bed import lasting
from support.site_logins import logins_at

LOGIN_HOME = os.path.expanduser(f"~{getpass.getuser()}")


def over(bed, server, **settings):
    bed.configure(ssh_command=" ".join(server.ssh), **settings)
    return bed.executor(url=server.url)


def test_a_workflow_over_ssh(bed, own_sshd, monkeypatch):
    Path("banner").write_text("Maintenance on 12.05\n")
    # The far side has no Python on its PATH, and a login script that talks on both streams.
    Path("bin").mkdir()
    for program in Path("/usr/bin").iterdir():
        if not program.name.startswith("python"):
            Path("bin", program.name).symlink_to(program)
    talk = 'echo "Quota 97.5 %"; printf [; echo oh >&2'
    login = f'{talk}; PATH={bed.folder}/bin; export FAR=yes; eval "$SSH_ORIGINAL_COMMAND"'
    server = own_sshd(f"-oBanner={bed.folder}/banner", f"-oForceCommand={login}")
    monkeypatch.setenv("NEAR", "yes")
    executor = over(bed, server)
    jobs = [
        bed.job(executable="bash", arguments=["-c", 'echo "$PWD $FAR ${NEAR-no} $0"', "é'\n\udcff"]),
        bed.job(executable="no-such-program"),
        bed.job("true", custom={"hold": True}),
    ]
    executor.submit_many(jobs, token="over ssh")
    assert jobs[2].native_id in executor.list()
    executor.cancel(jobs[2])
    assert bed.ends(*jobs) == [("COMPLETED", 0), ("FAILED", 127), ("CANCELED", None)]
    where, _, rest = bed.output(jobs[0]).partition(" ")
    assert (where == LOGIN_HOME, rest) == (bed.shares_disk, "yes no é'\n\udcff\n")
    assert "no-such-program was not found" in jobs[1].status.message

    remotely = ("--url", server.url)
    assert lasting(bed.info(jobs[0].native_id, *remotely)) == lasting(bed.info(jobs[0].native_id))
    assert bed.cli("logs", "--id", jobs[0].native_id, *remotely).json == bed.logs(jobs[0].native_id)
    assert all(bed.cli("doctor", *remotely).column("ok"))
    assert str(jobs[1].spec.executable) in bed.cli("usage", "--since", bed.began, "--paths", "owner", *remotely).stdout
    child = bed.submit("true", *remotely, after_ok=jobs[0].native_id)
    assert bed.cli("wait", "--id", child, *remotely).column("current_state") == ["COMPLETED"]
    assert (server.folder / "log").read_text().count("Accepted publickey") == 1


def test_a_child_runs_after_the_link_is_gone(bed, own_sshd):
    server = own_sshd()
    over(bed, server)
    specs = [bed.spec(hold=True), bed.spec(f"touch {bed.folder}/ran", after_ok="#0")]
    parent, _ = bed.cli("submit", "--url", server.url, stdin=specs).column("native_id")
    server.stop()
    bed.cli("release", "--id", parent)
    eventually(Path("ran").exists)


@pytest.mark.parametrize("seconds", [2, pytest.param(60, marks=pytest.mark.full)])
def test_a_dropped_link_is_reopened(bed, own_sshd, seconds, caplog):
    server = own_sshd()
    executor, (script, go) = over(bed, server), bed.barrier()
    executor.submit(job := bed.job(f"{script}; exit 3"))
    job.wait(timedelta(seconds=90), JobState.ACTIVE)
    server.drop_connections()
    assert executor.info([job])[0].current_info.native_id == job.native_id

    server.stop()
    go.touch()
    assert bed.cli("get_info", "--url", server.url, code=3).error["kind"] == "unreachable"
    with pytest.raises(SubmitException) as raised:
        executor.submit(bed.job("true"))
    assert raised.value.transient
    time.sleep(seconds)
    assert job.status.state == JobState.ACTIVE
    server.start()
    assert bed.ends(job) == [("FAILED", 3)]
    assert sum("cannot ask" in message for message in caplog.messages) == 1


def test_a_link_that_drops_during_a_submit(bed, own_sshd):
    server = own_sshd()
    over(bed, server, submit_host=server.url)
    bed.replace_tool(bed.cluster.submit_tool, 'touch $here/sending; sleep 2; real "$@" >/dev/null 2>&1')
    with bed.spawn("submit", "--", "true") as submit:
        eventually(Path("sending").exists, pause=0.05)
        server.drop_connections()
        (row,) = json.load(submit.stdout)
    assert bed.cluster.jobs_from(bed.folder) == [row["native_id"]]


def test_a_delete_whose_link_is_lost_for_good_does_not_claim_to_have_changed_nothing(bed, own_sshd):
    native_id, server = bed.submit(hold=True), own_sshd()
    over(bed, server)
    bed.replace_tool(bed.cluster.delete_tool, 'real "$@"; touch $here/deleted; sleep 20')
    with bed.spawn("delete", "--url", server.url, native_id) as delete:
        eventually(Path("deleted").exists, pause=0.05)
        server.stop()
        (row,) = json.load(delete.stdout)
    assert (row["outcome"], delete.returncode) == ("failed", 1)
    assert bed.wait(native_id)[0]["current_state"] == "CANCELED"


def test_a_remote_command_that_hangs(bed, sshd):
    over(bed, sshd, submit_host=sshd.url, command_timeout=1)
    bed.replace_tool(bed.cluster.query_tool, "bash -c 'sleep 500; : $0' $here/hung & wait")
    assert "within 1 s" in bed.cli("get_info", code=3).error["message"]
    eventually(lambda: not processes_with(f"{bed.folder}/hung"), 3)


def test_host_keys_are_checked(bed, own_sshd):
    server = own_sshd()
    (server.folder / "known_hosts").write_text("")
    with pytest.raises(SubmitException, match="Host key verification failed") as raised:
        over(bed, server).list()
    assert not raised.value.transient
    assert over(bed, server, strict_host_checking="no").cluster_info()["total_processors"] == 16
    assert bed.cli("get_info", "--url", "ssh://-oProxyCommand=x", code=2).error["kind"] == "bad_input"


@pytest.fixture
def gate(bed, own_sshd):
    """Starts an sshd whose one key has the gate as its forced command, and gives a way to call through it."""

    def start(*options):
        server = own_sshd()
        command = " ".join([sys.executable, f"{CHECKOUT}/scripts/psij-ext-gate", f"--config={bed.ini}", *options])
        keys = server.folder / "user.pub"
        keys.write_text(f'restrict,command="{command}" {keys.read_text()}')

        def call(line, stdin=""):
            done = subprocess.run([*server.ssh, "login", line], input=stdin, capture_output=True, text=True)
            return done.returncode, json.loads(done.stdout)

        call.ssh = server.ssh
        return call

    return start


def test_a_trace_over_ssh_shows_commands_and_files_but_no_secret(bed, sshd):
    bed.configure(ssh_command=" ".join(sshd.ssh))
    spec = {**bed.spec("echo secret-1", hold=True), "arguments": ["secret-2"], "environment": {"KEY": "secret-3"}}
    traced = bed.cli("submit", "--url", sshd.url, stdin=spec, env={**os.environ, "PSIJ_EXT_DEBUG": "1"}).stderr
    assert "connected after" in traced and "on 127.0.0.1: write " in traced and "secret" not in traced
    assert re.search(rf"exit 0 after [0-9.]+ s on 127.0.0.1: \S*{bed.cluster.submit_tool} ", traced)


def test_a_key_that_can_only_read(bed, gate):
    call, native_id = gate("--allow", "get_info,cluster_info,usage"), bed.submit(hold=True)
    get_info = f"psij-ext get_info --executor {bed.name}"
    assert call(f"{get_info} --id '{native_id}'")[1][0]["current_state"] == "HELD"
    assert call(f"{get_info} --ids-from -", native_id)[1][0]["native_id"] == native_id
    for line in (
        *("", "id", "bash -c id", f"psij-ext delete --id {native_id}", "psij-ext submit -- id"),
        *(f"{get_info}; touch {bed.folder}/no", f"{get_info} | cat", f"{get_info} >{bed.folder}/no", f"{get_info} '"),
        *(f"{get_info} --url ssh://127.0.0.1", f"{get_info} --config={bed.ini}", f"{get_info} --ids-from {bed.ini}"),
        *("psij-ext get_info --executor local", f"psij-ext usage --file {bed.ini}", "psij-ext usage --plot no.png"),
    ):
        code, answer = call(line)
        assert (code, answer["error"]["kind"]) == (1, "refused"), line
    for line in (f"{get_info} --conf {bed.ini}", f"{get_info} --id '$(touch {bed.folder}/no)'"):
        assert call(line)[0] == 2
    assert not Path("no").exists() and bed.info(native_id)["current_state"] == "HELD"


def test_a_read_only_key_for_its_own_jobs(bed, gate):
    call, own = gate("--read-only", "--own-jobs"), bed.submit(hold=True)
    flags = f"--executor {bed.name}"
    code, records = call(f"psij-ext get_info {flags}")
    assert own in [record["native_id"] for record in records]
    assert (code, {record["owner"] for record in records}) == (0, {getpass.getuser()})
    assert call(f"psij-ext logs {flags} {own} --stdout-offset 0")[1]["stdout_offset"] == 0
    for line in (f"delete {own}", f"fetch --id {own} --list", "doctor --test-job", "get_info --owner somebody"):
        code, answer = call(f"psij-ext {line} {flags}")
        assert (code, answer["error"]["kind"]) == (1, "refused"), line
    assert bed.info(own)["current_state"] == "HELD"


def test_the_node_client(bed, gate):
    if not shutil.which("node") and os.environ.get("CI") != "true":
        pytest.skip("Node.js is not installed")
    command = ["node", CHECKOUT / "examples/client.mjs", bed.name, *gate().ssh[1:], "login"]
    *changes, output, first, second = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    assert changes[-1].endswith(b" COMPLETED") and output.startswith(b"Hello from ")
    assert (first, second) == (b"Ada", "Zoë".encode())


def test_a_campaign_through_a_jump_host_after_one_prompt(bed, logins):
    def call(verb, *words, **options):
        return bed.cli(verb, "--url", logins.url, *words, **options)

    jump, target = (
        logins.server("jump"),
        logins.server("site", "ProxyJump jump", prompts=True, options=["-oMaxSessions=3"]),
    )
    bed.configure(ssh_command=" ".join(logins.ssh))
    (logins.home / "tools").mkdir()
    write_program(logins.home / "tools/shout", "#!/bin/sh\ntr a-z A-Z\n")
    (logins.home / ".profile").write_text("echo Welcome; PATH=~/tools:$PATH\n")
    Path("t.csv").write_text("word\nsea\nsky\n")
    Path("in.txt").write_text("blue ")
    assert call("ls", "--format", "json", code=3).error["code"] == "login_needed"
    call("connect")

    command = ("sh", "-c", '(cat in.txt; echo "$1") | shout >out.txt', "sh", "{word}")
    ids = call(
        "submit", "--each", "t.csv", "--send", "in.txt", "--group", bed.folder.name, "--token", "t", "--", *command
    ).column("native_id")
    with ThreadPoolExecutor(5) as threads:
        waited = threads.submit(call, "wait", "--group", bed.folder.name)
        assert set(threads.map(lambda _: len(call("get_info", *ids).json), range(8))) == {2}
    assert waited.result().column("current_state") == ["COMPLETED"] * 2
    assert [call("fetch", one, "out.txt", "--to", "-").stdout for one in ids] == ["BLUE SEA\n", "BLUE SKY\n"]
    assert (logins.prompts, logins_at(jump)[0], logins_at(target)) == (1, 2, (1, 1))


@pytest.mark.full
@pytest.mark.at("htcondor")
def test_one_code_serves_a_hundred_calls(bed, logins):
    server, native_id = logins.server(prompts=True), bed.submit(hold=True)
    bed.configure(ssh_command=" ".join(logins.ssh), submit_host=logins.url)
    bed.cli("connect")
    with ThreadPoolExecutor(12) as threads:  # more than sshd's ten sessions
        assert set(threads.map(lambda _: bed.info(native_id)["current_state"], range(100))) == {"HELD"}
    assert (logins.prompts, logins_at(server)) == (1, (1, 0))


@pytest.mark.full_on_oar
def test_followers_say_once_that_a_login_is_needed_and_go_on_after_it(bed, logins, caplog):
    server, (script, go) = logins.server(prompts=True), bed.barrier()
    bed.configure(ssh_command=" ".join(logins.ssh), submit_host=logins.url)
    bed.cli("connect")
    job = bed.start(f"{script}; exit 3")
    job.wait(timedelta(seconds=90), JobState.ACTIVE)
    with open("said", "w") as said, bed.spawn("wait", "--follow", job.native_id, stderr=said) as wait:
        assert json.loads(wait.stdout.readline())["current_state"] == "ACTIVE"
        logins.kill_master()
        go.touch()
        eventually(lambda: "psij-ext connect" in Path("said").read_text() and "psij-ext connect" in caplog.text)
        with pytest.raises(SubmitException) as raised:
            bed.start("true")
        assert (raised.value.code, job.status.state) == ("login_needed", JobState.ACTIVE)
        bed.cli("connect")
        assert [json.loads(line)["exit_code"] for line in wait.stdout] == [3]
    assert bed.ends(job) == [("FAILED", 3)] and (logins.prompts, logins_at(server)) == (2, (2, 1))
    assert Path("said").read_text().count("psij-ext connect") == caplog.text.count("psij-ext connect") == 1
