"""The one ssh connection to a host that all of a user's processes share: their own, or else one that we open.

A login is a step of its own, under a lock. Sessions only ever ride on a connection that is open.
"""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from hashlib import sha256
from typing import NamedTuple

from psij_ext.errors import Code, Interrupted, Misconfigured, Unreachable
from psij_ext.host import process
from psij_ext.host.base import Command, Result
from psij_ext.host.local import LocalHost
from psij_ext.host.trace import Trace
from psij_ext.inputs import values
from psij_ext.lazy import cached_property

CONNECT_TIMEOUT = 30
#: Sites ban an address from which many logins fail.
_SECONDS_BETWEEN_FAILURES = 60
#: Idle seconds after which a connection of ours closes. One that took a prompt is worth keeping.
_KEPT, _KEPT_AFTER_A_PROMPT = 60, 12 * 3600

_ADDRESS = re.compile(
    r"(?:ssh://)?(?P<user>[A-Za-z0-9_][A-Za-z0-9_.@-]*@)?"
    r"(?:(?P<host>[A-Za-z0-9_][A-Za-z0-9_.-]*)|\[(?P<ipv6>[0-9A-Fa-f:.]+)\])(?::(?P<port>[0-9]{1,5}))?/?"
)
_NO_EXTRAS = ("-T", "-oClearAllForwardings=yes", "-oRemoteCommand=none")
_NAMES_A_PROXY = r"(?i)-J|-o ?Proxy(Jump|Command)\b"
_VERBOSE_LINE = r"debug\d:|OpenSSH_|Authenticated to |Transferred: |Bytes per second|Warning: Permanently|@+$"
_DENIED = r"Permission denied [(,]|Too many authentication failures|Authentication failed|ssh would ask: "
_CHANGED_KEY = r"IDENTIFICATION HAS CHANGED|REVOKED HOST KEY"
_UNKNOWN_KEY = r"Host key verification failed|The authenticity of host"
_BAD_CONFIG = r"(?i)bad configuration|Can't open user|Bad owner or permissions|unix_listener|ControlPath too long"


class Route(NamedTuple):
    """How the settings say to reach a host."""

    url: str
    ssh_command: tuple[str, ...] = ("ssh",)
    #: None leaves it to the user's config.
    strict: bool | None = None
    #: What `psij-ext connect` needs, besides the URL, to find the same settings.
    flags: str = ""


def _private_folder() -> str:
    """Short, as a socket's path must be, and seldom on a file server."""
    folder = f"/tmp/psij-ext-{os.getuid()}"
    with suppress(OSError):
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        found = os.lstat(folder)
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
            return folder
    LocalHost().write(folder := os.path.expanduser("~/.psij/ssh"), {})
    return folder


def _path_for(subject: object) -> str:
    return f"{_private_folder()}/{sha256(ascii(subject).encode()).hexdigest()[:20]}"


def _through(socket: str) -> list[str]:
    return ["-S", socket.replace("%", "%%")]


def _without_proxy(ssh_command: Sequence[str]) -> Iterator[str]:
    """ssh takes the first proxy that it is given."""
    words = list(ssh_command)
    while words:
        option = [words.pop(0)]
        if option[0] in ("-J", "-o") and words:
            option.append(words.pop(0))
        if not re.match(_NAMES_A_PROXY, " ".join(option)):
            yield from option


class Connection:
    def __init__(self, route: Route) -> None:
        parts = _ADDRESS.fullmatch(route.url)
        if not parts:
            raise values.wrong("url", "ssh://[user@]host[:port]", route.url)
        self._route = route
        self.address: str = (parts["user"] or "") + (parts["host"] or parts["ipv6"])
        self._port = ["-p", parts["port"]] if parts["port"] else []
        self._how_to_log_in = f"`psij-ext connect {route.flags}--url {route.url}`"

    # What the user has set

    def _ask_ssh(self, *words: str) -> Result:
        """For what needs no login. A trace never shows ssh_command, which could hold a password."""
        argv = [*self._route.ssh_command, *words]
        try:
            return LocalHost().run(Command(argv, CONNECT_TIMEOUT, shown=["ssh", *words]))
        except Misconfigured:
            error = Misconfigured(f"cannot run {argv[0]} (ssh_command)", code=Code.NO_SUCH_COMMAND)
            raise error.advised("Install OpenSSH's client, or correct ssh_command.") from None
        except Interrupted:
            raise self.failure(f"no answer within {CONNECT_TIMEOUT} s") from None

    def _config_lines(self, *destination: str) -> list[str]:
        answer = self._ask_ssh("-G", *destination)
        return [] if answer.code else answer.stdout.splitlines()

    @cached_property
    def _lines(self) -> list[str]:
        return self._config_lines(*self._port, "--", self.address)

    @cached_property
    def _config(self) -> dict[str, str]:
        return dict(line.partition(" ")[::2] for line in self._lines)

    @property
    def can_be_shared(self) -> bool:
        """Not if ssh_command is some other program than OpenSSH."""
        return "hostname" in self._config

    @cached_property
    def own_path(self) -> str:
        """Of our socket; other files about this connection add an ending. Aliases that differ at all share nothing."""
        return _path_for((self._lines or self._route, self._route.strict is False))

    @property
    def _users_socket(self) -> str | None:
        return self._config.get("controlpath")

    def _options(self) -> list[str]:
        options = [*_NO_EXTRAS, *self._port]
        if self._route.strict is not None:
            options.append(f"-oStrictHostKeyChecking={'yes' if self._route.strict else 'no'}")
        if self._config.get("connecttimeout", "none") == "none":
            options.append("-oConnectTimeout=20")
        if self._config.get("serveraliveinterval", "0") == "0":
            options.append("-oServerAliveInterval=10")
        return options

    # Sessions

    def _sockets(self) -> list[str]:
        return [path for path in (self._users_socket, self.own_path) if path and os.path.exists(path)]

    def likely_socket(self) -> str | None:
        """One that is there, though its master may have died."""
        return next(iter(self._sockets()), None)

    def session_command(self, socket: str | None) -> list[str]:
        if not socket:
            return [*self._route.ssh_command, "-oBatchMode=yes", *self._options(), "--", self.address]
        # When a master has gone or has no room, ssh would log in by itself. With this proxy it gets nowhere.
        options = [*_through(socket), "-oControlMaster=no", "-oProxyCommand=false", "-oLogLevel=ERROR", *_NO_EXTRAS]
        return [*_without_proxy(self._route.ssh_command), *options, *self._port, "--", self.address]

    def _tell_master(self, socket: str, order: str) -> str | None:
        """What it answers, if it is alive."""
        answer = self._ask_ssh(*_through(socket), "-O", order, *self._port, "--", self.address)
        return None if answer.code else answer.stderr

    def live_socket(self) -> str | None:
        return next((path for path in self._sockets() if self._tell_master(path, "check") is not None), None)

    # Logging in

    def _hosts_on_the_way(self) -> list[str]:
        """The target is last. A ProxyCommand stands for whatever host it logs in to."""

        def name(lines: Sequence[str]) -> str:
            config = dict(line.partition(" ")[::2] for line in lines)
            return f"{config.get('hostname')}:{config.get('port')}"

        hops = filter(None, self._config.get("proxyjump", "").split(","))
        jumps = [name(self._config_lines("--", f"ssh://{hop}")) for hop in hops]
        return [*jumps, *filter(None, [self._config.get("proxycommand")]), name(self._lines)]

    def _master(self, kept: int) -> tuple[str, list[str]]:
        """Its socket and its command. It takes the user's path if their own ssh would open one there unasked."""
        socket = self.own_path
        if self._users_socket and self._config["controlmaster"] == "auto" and self._route.strict is not False:
            socket = self._users_socket
        has_own_time = socket != self.own_path and self._config.get("controlpersist", "no") != "no"
        options = [*_through(socket), "-oControlMaster=auto", *([] if has_own_time else [f"-oControlPersist={kept}"])]
        return socket, [*self._route.ssh_command, "-N", "-f", *options, *self._options()]

    def _note_login(self, socket: str) -> None:
        LocalHost().remove([f"{self.own_path}.login", f"{self.own_path}.opened"])
        if socket != self.own_path:
            note(f"{self.own_path}.opened", self._pid_at(socket) or "")

    def _pid_at(self, socket: str) -> str | None:
        found = re.search(r"pid=([0-9]+)", self._tell_master(socket, "check") or "")
        return found[1] if found else None

    def open(self) -> str:
        """Logs in with no prompt, unless a connection is open. Gives its socket."""
        if socket := self.live_socket():
            return socket
        hosts = self._hosts_on_the_way()
        with ExitStack() as held:
            try:
                for host in sorted(set(hosts)):
                    held.enter_context(LocalHost().lock(f"{_path_for(host)}.lock", CONNECT_TIMEOUT))
            except TimeoutError:
                raise self.failure("another process is still logging in") from None
            if socket := self.live_socket():
                return socket
            for host in hosts:
                if (said := recent(f"{_path_for(host)}.failed", _SECONDS_BETWEEN_FAILURES)) is not None:
                    raise self._login_needed(f"a login to {host} failed less than a minute ago: {said}")
            return self._log_in(hosts)

    def _log_in(self, hosts: Sequence[str]) -> str:
        socket, command = self._master(_KEPT)
        no_prompts = os.path.join(os.path.dirname(os.path.abspath(__file__)), "no_prompts.sh")
        environment = {**os.environ, "SSH_ASKPASS": no_prompts, "SSH_ASKPASS_REQUIRE": "force"}
        trace = Trace(["ssh", "-N", self.address])
        command += ["-v", "-oBatchMode=yes", "--", self.address]  # without -v, a master hides what its proxy says
        try:
            code, log = process.run_leaving_daemon(command, CONNECT_TIMEOUT, environment)
        except TimeoutError:
            code, log = 255, f"no answer within {CONNECT_TIMEOUT} s"
        trace.ended(f"exit {code}")
        if not code:
            self._note_login(socket)
            return socket
        said = "\n".join(line for line in log.splitlines() if not re.match(_VERBOSE_LINE, line))
        failure = self.failure(said)
        if failure.code is Code.LOGIN_NEEDED:
            reached_target = f"authenticating to {hosts[-1]} ".lower() in log.lower()
            for host in hosts[-1:] if reached_target else hosts[:-1] or hosts:
                note(f"{_path_for(host)}.failed", _gist(said))
        raise failure

    def _login_needed(self, why: str) -> Misconfigured:
        message = f"ssh to {self.address} needs a login ({why}): run {self._how_to_log_in}"
        error = Misconfigured(message, code=Code.LOGIN_NEEDED)
        error.advice = (
            f"Log in with {self._how_to_log_in}. If that should need no prompt, first load your key with ssh-add, "
            "or renew your ticket with kinit."
        )
        return error

    def failure(self, said: str) -> Unreachable:
        """What these words of ssh's amount to."""
        message = f"ssh to {self.address} failed: {_gist(said) or 'the connection closed'}"
        if re.search(_CHANGED_KEY, said):
            error: Unreachable = Misconfigured(f"{message} (a host's key has changed)", code=Code.HOST_KEY)
            error.advice = "Ask the site whether that is so. If it is, delete the old key with `ssh-keygen -R HOST`."
        elif re.search(_UNKNOWN_KEY, said):
            error = Misconfigured(message, code=Code.HOST_KEY)
            error.advice = f"Run {self._how_to_log_in} and accept the key, or add it to your known_hosts file."
        elif re.search(_DENIED, said):
            error = self._login_needed(_gist(said))
        elif re.search(_BAD_CONFIG, said):
            error = Misconfigured(message)
            error.advice = "Correct your ssh config, or ssh_command."
        else:
            error = Unreachable(message, code=Code.NO_CONNECTION)
            error.advice = f"Check the host's name and your network, until `ssh {self.address} true` works."
        return error

    def open_with_prompts(self) -> bool:
        """ssh talks to the user itself. False if a connection was open already."""
        if not self.can_be_shared:
            raise self.failure(self._ask_ssh("-G", "--", self.address).stderr or "ssh_command does not know ssh -G")
        if self.live_socket():
            return False
        socket, command = self._master(_KEPT_AFTER_A_PROMPT)
        if process.run_for_the_user([*command, "--", self.address]):
            error = Misconfigured(f"the login to {self.address} failed", code=Code.LOGIN_NEEDED)
            raise error.advised("ssh has said why.")
        self._note_login(socket)
        LocalHost().remove([f"{_path_for(host)}.failed" for host in self._hosts_on_the_way()])
        return True

    def close(self) -> bool:
        """Only one that we opened. At the user's own path, their sessions may ride on it, and are let finish."""
        was_ours = os.path.exists(self.own_path) and self._tell_master(self.own_path, "exit") is not None
        pid, socket = LocalHost().read(f"{self.own_path}.opened"), self._users_socket
        if pid and socket and pid.decode() == self._pid_at(socket):
            was_ours |= self._tell_master(socket, "stop") is not None
        LocalHost().remove([f"{self.own_path}.login"])
        return was_ours


def _gist(said: str) -> str:
    """Without the banner before the cause, or what ssh makes of a proxy's end."""
    lines = [line for line in said.splitlines() if not re.search("by UNKNOWN port 65535", line)]
    telling = [line for line in lines if re.search(f"{_DENIED}|{_UNKNOWN_KEY}", line)]
    return " ".join(" ".join(telling or lines).split())[-500:]


def note(path: str, text: str) -> None:
    LocalHost().write(os.path.dirname(path), {os.path.basename(path): text}, atomic=True)


def recent(path: str, seconds: float) -> str | None:
    """The text of a file that was written within that time."""
    with suppress(OSError):
        if abs(time.time() - os.stat(path).st_mtime) < seconds:
            return os.fsdecode(LocalHost().read(path) or b"")
    return None
