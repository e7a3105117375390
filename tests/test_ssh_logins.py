"""Whatever the user's own ssh reaches, we reach. The servers are real, and the scheduler is a stand-in."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import CHECKOUT, eventually, write_program
from support.cli import run_script
from support.seams import imports
from support.seams.command import main, printer
from support.seams.hosts import FILE, Item, Route, SshHost, channel, connection, ssh_host
from support.seams.values import Code, Unreachable
from support.site_logins import logins_at

OWN_MASTER = ("ControlMaster auto", "ControlPath {}/own-%p", "ControlPersist 2h")


@pytest.fixture(autouse=True)
def site(logins, folder, monkeypatch):
    """OAR's commands are on PATH only through the profile. They tell of no nodes, and note what they were given."""
    (tools := logins.home / "oar").mkdir()
    for name in ("oarsub", "oarstat", "oarnodes"):
        write_program(tools / name, '#!/bin/sh\necho "$COLOUR" >~/colour; echo {}\n')
    (logins.home / ".profile").write_text("PATH=~/oar:$PATH\n")
    (folder / "settings.ini").write_text(f"[DEFAULT]\nssh_command = {' '.join(logins.ssh)}\n")
    monkeypatch.setenv("PSIJ_EXT_CONFIG", str(folder / "settings.ini"))


def call(verb="nodes", *words, url="ssh://site", **options):
    return run_script(verb, "--url", url, *words, **options)


def host_of(logins, *words, **options):
    (host := SshHost(Route(logins.url, (*logins.ssh, *words)), **options)).read_login_afresh()
    return host


def own_master(folder):
    return [line.format(folder) for line in OWN_MASTER]


def test_the_users_own_connection_is_used_and_never_closed(logins, folder):
    server = logins.server("site", *own_master(folder), prompts=True)
    subprocess.run([*logins.ssh, "-fN", "site"], check=True)
    assert call().json == [] and call("connect").json == {"host": "site", "connected": True, "changed": False}
    assert call("connect", "--close").json == {"host": "site", "connected": True, "changed": False}
    assert call().json == [] and (logins.prompts, logins_at(server)) == (1, (1, 0))


def test_a_connection_at_the_users_path_serves_their_ssh_too(logins, folder):
    server = logins.server("site", *own_master(folder), prompts=True)
    assert call("connect").json["changed"]
    with subprocess.Popen([*logins.ssh, "site", "echo in; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as own:
        own.stdout.readline()
        assert call("connect", "--close").json == {"host": "site", "connected": False, "changed": True}
        assert own.communicate(b"still here")[0] == b"still here"
    assert (logins.prompts, logins_at(server)) == (1, (1, 0))


@pytest.mark.parametrize("proxy", ["ProxyJump jump", "ProxyCommand {ssh} -W %h:%p jump"])
def test_one_login_at_each_host_however_many_processes_start_at_once(logins, proxy):
    jump, target = logins.server("jump"), logins.server("site", proxy.format(ssh=" ".join(logins.ssh)))
    with ThreadPoolExecutor(4) as threads:
        assert [run.json for run in threads.map(lambda _: call(), range(8))] == [[]] * 8
    assert logins_at(jump) == logins_at(target) == (1, 0)


@pytest.mark.parametrize("asking", ["jump", "site"])
def test_a_login_that_would_prompt_is_tried_once_a_minute(logins, asking, monkeypatch):
    servers = {
        name: logins.server(name, *lines, prompts=name == asking)
        for name, *lines in (["jump"], ["site", "ProxyJump jump"])
    }
    logins.alias("other", servers["site"], "ProxyJump jump")
    with ThreadPoolExecutor(4) as threads:
        errors = list(threads.map(lambda url: call(url=url, code=3).error, ["site", "other"] * 3))
    assert {error["code"] for error in errors} == {"login_needed"}
    assert "`psij-ext connect --executor htcondor --url site`" in errors[0]["message"]
    eventually(lambda: logins_at(servers[asking])[1])
    assert (logins.prompts, logins_at(servers[asking])) == (0, (0, 1))

    monkeypatch.setattr(connection, "_SECONDS_BETWEEN_FAILURES", 0)
    with pytest.raises(Unreachable, match="needs a login"):
        host_of(logins).which("sh")
    eventually(lambda: logins_at(servers[asking]) == (0, 2))
    assert call("connect").json["connected"] and call().json == [] and logins.prompts == 1


def test_a_jump_host_that_refuses_the_key_is_named(logins):
    jump = logins.server("jump")
    logins.server("site", "ProxyJump jump")
    (jump.folder / "user.pub").write_text("")
    error = call(code=3).error
    assert error["code"] == "login_needed" and "Permission denied" in error["message"]


def test_a_master_that_was_killed_needs_a_new_login(logins):
    logins.server(prompts=True)
    call("connect")
    assert (host := host_of(logins)).which("oarsub")
    logins.kill_master()
    with pytest.raises(Unreachable, match="psij-ext connect") as raised:
        host.read("/etc/passwd")
    assert (raised.value.code, raised.value.transient) == (Code.LOGIN_NEEDED, False)
    call("connect")
    assert host.read("/etc/passwd") and logins.prompts == 2
    assert call("connect", "--close").json == {"host": "site", "connected": False, "changed": True}


def test_connect_asks_on_the_terminal_and_a_later_ctrl_c_spares_its_jump_host(logins, monkeypatch):
    def read_until(word):
        said = b""
        while word not in said:
            said += os.read(terminal, 1000)

    logins.server("jump")
    logins.server("site", "ProxyJump jump", prompts=True)
    monkeypatch.delenv("SSH_ASKPASS_REQUIRE")
    terminal, its_end = os.openpty()
    script = f"{sys.executable} {CHECKOUT}/scripts/psij-ext connect --url site; exec sh -c 'echo waiting; read x'"
    command = ["setsid", "-c", "env", "--default-signal=INT", "bash", "-c", script]  # the tests may ignore it
    with subprocess.Popen(command, stdin=its_end, stdout=its_end, stderr=its_end):
        read_until(b"passphrase")
        os.write(terminal, b"one code\n")
        read_until(b"waiting")
        os.write(terminal, b"\x03")
    assert call().json == [] and logins.prompts == 0


def test_a_host_that_refuses_keeps_nobody_from_others_behind_the_same_jump_host(logins):
    logins.server("jump")
    logins.server("second", prompts=True)
    logins.server("far", "ProxyJump jump,second")
    logins.server("site", "ProxyJump jump")
    assert call(url="far", code=3).error["code"] == "login_needed" and call().json == []


def test_a_mended_config_counts_in_the_same_process(logins):
    server, host = logins.server("site", "Oops yes"), host_of(logins)
    with pytest.raises(Unreachable, match="Bad configuration"):
        host.read("/etc/passwd")
    logins.config.write_text(logins.config.read_text().replace("Oops yes", ""))
    assert host.read("/etc/passwd") and call().json == [] and logins_at(server) == (1, 0)


def test_aliases_that_differ_share_nothing(logins):
    server = logins.server("site", "SetEnv COLOUR=red", options=["-oAcceptEnv=COLOUR"])
    logins.alias("other", server, "SetEnv COLOUR=blue")
    for url, colour in (("site", "red\n"), ("other", "blue\n")):
        call(url=url)
        assert (logins.home / "colour").read_text() == colour
    assert logins_at(server) == (2, 0)


def test_the_users_policy_for_host_keys_holds_unless_the_setting_is_given(logins, folder):
    server = logins.server("site", "StrictHostKeyChecking accept-new")
    (server.folder / "known_hosts").write_text("")
    (folder / "strict.ini").write_text((folder / "settings.ini").read_text() + "strict_host_checking = yes\n")
    assert call("nodes", "--config", "strict.ini", code=3).error["code"] == "host_key"
    assert call().json == [] and (server.folder / "known_hosts").read_text()


def test_doctor_tells_the_causes_apart_and_its_advice_mends_each(logins):
    def advice(url):
        (failed,) = (row for row in call("doctor", url=url, code=1).json if row["check"] == "ssh")
        return failed["remedy"]

    unknown, changed, asking = logins.server("unknown"), logins.server("changed"), logins.server(prompts=True)
    (unknown.folder / "known_hosts").write_text("")
    (changed.folder / "known_hosts").write_text(
        f"[127.0.0.1]:{changed.port} {(asking.folder / 'host.pub').read_text()}"
    )
    logins.server("down").stop()
    assert "ssh-keygen -R" in advice("changed") and "`ssh down true`" in advice("down")
    assert "accept the key" in advice("unknown") and "ssh-add" in advice("site")
    for url in ("unknown", "site"):
        subprocess.run(
            [sys.executable, CHECKOUT / "scripts/psij-ext", *advice(url).split("`")[1].split()[1:]], check=True
        )
        assert call(url=url).json == []


# Sessions

WORKER = (
    f"{imports(Route, Item, SshHost)}; FILE = {FILE!r}"
    + """
import sys

folder, name, *ssh = sys.argv[1:]
host = SshHost(Route("ssh://site", tuple(ssh)))
for turn in range(3):
    with host.lock(f"{folder}/{name}.lock", 60) as is_held, host.lock(f"{folder}/count.lock", 60):
        host.receive(folder, [Item(name, FILE, 3 << 20, 0o600, content=[bytes([turn]) * (3 << 20)])])
        count = int(host.shell('cat "$1"', f"{folder}/count").stdout)
        host.write(folder, {"count": str(count + 1)})
        assert is_held() and host.read(f"{folder}/{name}") == bytes([turn]) * (3 << 20)
"""
)


@pytest.mark.parametrize("most", [1, 2])
def test_processes_take_turns_at_few_sessions(logins, folder, most):
    server = logins.server(options=[f"-oMaxSessions={most}"])
    Path("count").write_text("0")
    command = [sys.executable, "-c", WORKER, folder]
    workers = [subprocess.Popen([*command, f"worker{number}", *logins.ssh]) for number in range(4)]
    assert [worker.wait() for worker in workers] == [0] * 4
    assert (Path("count").read_text(), logins_at(server)) == ("12", (1, 0))


def test_threads_take_turns_at_one_session(logins, folder):
    server, host = logins.server(options=["-oMaxSessions=1"]), host_of(logins)

    def work(number):
        with host.lock(f"{folder}/lock{number % 2}", 60):
            return host.shell("echo $1", str(number)).stdout

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(work, range(12))) == [f"{number}\n" for number in range(12)]
    assert logins_at(server) == (1, 0)


def test_neither_a_busy_process_nor_an_idle_one_keeps_the_only_session(logins, monkeypatch):
    monkeypatch.setattr(channel, "_PATIENCE", 2)
    monkeypatch.setattr(channel, "_LONGEST_REST", 0.5)
    logins.server(options=["-oMaxSessions=1"])
    assert (host := host_of(logins)).read("/etc/passwd") and call().json == []
    with ThreadPoolExecutor() as threads:
        other = threads.submit(call)
        while not other.done():
            assert host.read("/etc/passwd")
    assert other.result().json == []


def test_a_connection_that_stays_full_is_named_as_the_cause(logins, folder, monkeypatch):
    monkeypatch.setattr(channel, "_LONGEST_WAIT", 0.2)
    server = logins.server("site", *own_master(folder), options=["-oMaxSessions=1"])
    with subprocess.Popen([*logins.ssh, "site", "echo in; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as own:
        own.stdout.readline()
        with pytest.raises(Unreachable) as raised:
            host_of(logins).which("sh")
    assert raised.value.code is Code.NO_SESSION and "MaxSessions" in raised.value.advice
    assert logins_at(server) == (1, 0)


@pytest.mark.parametrize("option", ["-q", "-oControlMaster=no", "-oControlMaster=yes", "-Jjump"])
def test_options_in_ssh_command_cost_no_second_login(logins, folder, option):
    logins.server("jump")
    server = logins.server(options=["-oMaxSessions=1"])
    with (host := host_of(logins, option)).lock(f"{folder}/lock", 5):
        assert host.shell("echo 1").stdout == "1\n"
    assert logins_at(server) == (1, 0)


@pytest.mark.parametrize("line", ["ControlMaster yes", "ControlMaster no", "ControlMaster auto", "LogLevel QUIET"])
def test_options_in_the_config_cost_no_second_login(logins, folder, line):
    server = logins.server("site", line, f"ControlPath {folder}/own")
    assert call().json == call().json == [] and logins_at(server) == (1, 0)
    assert call("connect", "--close").json == {"host": "site", "connected": False, "changed": True}


def test_locks_that_share_a_session_stay_apart_and_are_checked_during_a_send(logins, folder):
    def content():
        for _ in range(3):
            assert is_held()
            yield bytes(1 << 20)

    logins.server(options=["-oMaxSessions=1"])
    with ExitStack() as first, ExitStack() as second:
        first.enter_context((host := host_of(logins)).lock(f"{folder}/first", 5))
        is_held = second.enter_context(host.lock(f"{folder}/second", 5))
        first.close()
        host.receive(str(folder), [Item("sent", FILE, 3 << 20, 0o600, content())])
        assert [subprocess.call(["flock", "-n", name, "true"]) for name in ("first", "second")] == [0, 1]
    assert Path("sent").stat().st_size == 3 << 20


def test_a_program_that_stays_behind_does_not_keep_a_lock(logins, folder):
    logins.server(options=["-oMaxSessions=1"])
    with (host := host_of(logins)).lock(f"{folder}/lock", 5):
        pid = int(host.shell("sleep 60 >/dev/null 2>&1 & echo $!").stdout)
    assert subprocess.call(["flock", "-n", "lock", "true"]) == 0
    os.kill(pid, 9)


# The variables of a login


@pytest.mark.parametrize(
    "more",
    [
        "echo Welcome; printf 'A=1\\0['; echo oh >&2",
        "sleep 2",
        "exec bash",
        "exec dash -i",
        "bash",
        "read -r answer",
        "exec >>~/log",
        "sleep 20 &",
        "set -eu; IFS=x; export TMOUT=1; cd /",
    ],
)
def test_a_profile_does_no_harm(logins, more):
    logins.server()
    (logins.home / ".profile").write_text(f"PATH=~/oar:$PATH; export COLOUR='sea\ngreen'\n{more}\n")
    (logins.home / ".bash_logout").write_text("touch ~/logged-out\n")
    assert (run := call()).json == [] and run.stderr == ""
    assert (logins.home / "colour").read_text() == "sea\ngreen\n" and not (logins.home / "logged-out").exists()


def test_what_plain_ssh_finds_is_found_whatever_the_profile_does(logins):
    logins.server()
    (logins.home / ".bashrc").write_text("PATH=~/oar:$PATH\n")
    (logins.home / ".profile").write_text("PATH=/usr/bin\n")
    assert host_of(logins).which("oarsub") == f"{logins.home}/oar/oarsub"
    (logins.home / ".profile").write_text("exec false\n")
    assert host_of(logins).which("oarsub") == f"{logins.home}/oar/oarsub"


def test_a_profile_that_hangs_is_an_error_and_the_setting_passes_it_by(logins, monkeypatch):
    logins.server()
    (logins.home / ".profile").write_text("sleep 20\n")
    monkeypatch.setattr(ssh_host, "FILE_TIMEOUT", 2)
    with pytest.raises(Unreachable, match="your profile on site took over"):
        host_of(logins).environment()
    assert host_of(logins, login_shell=False).which("sh")


def test_only_a_process_that_reads_login_afresh_reads_the_profile_afresh(logins):
    def colour(*words):
        call(*words, code=None)
        return (logins.home / "colour").read_text()

    logins.server()
    (logins.home / ".profile").write_text("PATH=~/oar:$PATH; export COLOUR=red API_TOKEN=made-up\n")
    assert colour("nodes") == "red\n" and "made-up" not in host_of(logins).connection.notes.recent("login")
    (logins.home / ".profile").write_text("PATH=~/oar:$PATH; export COLOUR=blue\n")
    assert [colour("nodes"), colour("nodes")] == ["red\n", "red\n"]
    assert [colour("submit", "--", "true"), colour("nodes")] == ["blue\n", "blue\n"]
    (logins.home / ".profile").write_text("PATH=~/oar:$PATH; export COLOUR=green\n")
    assert colour("delete", "5") == "green\n"


def test_a_mended_profile_counts_at_once(logins):
    logins.server()
    (logins.home / "oar/oarnodes").rename(logins.home / "own-nodes")
    Path("settings.ini").write_text(Path("settings.ini").read_text() + 'bin_overrides = {"oarnodes": "own-nodes"}\n')
    assert call("nodes", "--executor", "oar", code=3).error["code"] == "no_such_command"
    (logins.home / ".profile").write_text("PATH=~:$PATH\n")
    assert call("nodes", "--executor", "oar").json == []


def test_the_host_is_asked_which_scheduler_it_has(logins, folder):
    logins.server()
    (folder / "bin").mkdir()
    write_program(folder / "bin/condor_submit", "#!/bin/sh\n")
    assert call(env={**os.environ, "PATH": f"{folder}/bin:/usr/bin"}).json == [] and (logins.home / "colour").exists()


def test_the_clients_side_needs_no_call_that_only_linux_has(logins, folder):
    logins.server()
    program = f"""
import fcntl, os, select, sys
for module, name in (select, "poll"), (select, "epoll"), (fcntl, "F_SETPIPE_SZ"), (os, "pipe2"), (os, "pidfd_open"):
    vars(module).pop(name, None)
opened = []
sys.addaudithook(lambda event, details: opened.append(str(details[0])) if event == "open" else None)
{imports(main, printer, Route, SshHost)}
assert main.main(["nodes", "--url", "site"]) == 0 and not printer.has_no_reader(sys.stdout)
SshHost(Route("site", tuple(sys.argv[1:]))).receive(os.getcwd(), [])
assert not [path for path in opened if path.startswith("/proc")]
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", program, *logins.ssh])) == []
