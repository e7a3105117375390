"""The one ssh connection to a host that all of a user's processes share: their own, or else one that we open.

A login is a step of its own, under a lock. Sessions only ever ride on a connection that is open. So a killed call
cannot take a jump host's proxy with it, and failed logins can be counted.
"""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from psij_ext.core.errors import Code, Interrupted, Misconfigured, Unreachable
from psij_ext.core.lazy import cached_property
from psij_ext.host import process
from psij_ext.host.base import Command, Result
from psij_ext.host.local import LocalHost
from psij_ext.host.ssh.notes import Notes
from psij_ext.host.trace import Trace
from psij_ext.inputs import values

CONNECT_TIMEOUT = 30
#: The note with the variables of a login, which a new connection outdates.
LOGIN = "login"
#: Sites ban an address from which many logins fail.
_SECONDS_BETWEEN_FAILURES = 60
#: Idle seconds after which a connection of ours closes. One that took a prompt is worth keeping.
_KEPT, _KEPT_AFTER_A_PROMPT = 60, 12 * 3600

_ADDRESS = re.compile(
    r"(?:ssh://)?(?P<user>[A-Za-z0-9_][A-Za-z0-9_.@-]*@)?"
    r"(?:(?P<host>[A-Za-z0-9_][A-Za-z0-9_.-]*)|\[(?P<ipv6>[0-9A-Fa-f:.]+)\])(?::(?P<port>[0-9]{1,5}))?/?"
)
_NO_EXTRAS = ("-T", "-oClearAllForwardings=yes", "-oRemoteCommand=none")
#: Options of ssh_command that would undo ours.
_MASTER_OPTIONS = r"-[Mq]$|-o ?(?i:ControlMaster|LogLevel)\b"
_SESSION_OPTIONS = rf"{_MASTER_OPTIONS}|-J|-o ?(?i:Proxy(Jump|Command))\b"
_NO_PROMPTS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "no_prompts.sh")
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

    @property
    def is_plain(self) -> bool:
        return self == Route(self.url)


def _as_mapping(lines: Sequence[str]) -> dict[str, str]:
    return dict(line.partition(" ")[::2] for line in lines)


def _through(socket: str) -> list[str]:
    return ["-S", socket.replace("%", "%%")]


def _without(pattern: str, ssh_command: Sequence[str]) -> Iterator[str]:
    """ssh takes the first value that it is given for an option, and ours come after these."""
    words = list(ssh_command)
    while words:
        option = [words.pop(0)]
        if option[0] in ("-J", "-o") and words:
            option.append(words.pop(0))
        if not re.match(pattern, " ".join(option)):
            yield from option


class Connection:
    def __init__(self, route: Route) -> None:
        parts = _ADDRESS.fullmatch(route.url)
        if not parts:
            raise values.wrong("url", "ssh://[user@]host[:port]", route.url)
        self._route = route
        self.address: str = (parts["user"] or "") + (parts["host"] or parts["ipv6"])
        self._port = ["-p", parts["port"]] if parts["port"] else []
        #: What `psij-ext connect` needs, besides the URL, to find the same settings.
        self.flags = ""

    @property
    def _how_to_log_in(self) -> str:
        return f"`psij-ext connect {self.flags}--url {self._route.url}`"

    # What the user has set

    def _ask_ssh(self, argv: Sequence[str], about: str) -> Result:
        """For what needs no login. A trace never shows ssh_command, which could hold a password."""
        try:
            return LocalHost().run(Command(argv, CONNECT_TIMEOUT, shown=["ssh", about, self.address]))
        except Misconfigured:
            error = Misconfigured(f"cannot run {argv[0]} (ssh_command)", code=Code.NO_SUCH_COMMAND)
            raise error.advised("Install OpenSSH's client, or correct ssh_command.") from None
        except Interrupted:
            raise self.failure(f"no answer within {CONNECT_TIMEOUT} s") from None

    def _config_lines(self, *destination: str) -> list[str]:
        answer = self._ask_ssh([*self._route.ssh_command, "-G", *destination], "-G")
        return [] if answer.code else answer.stdout.splitlines()

    @cached_property
    def _lines(self) -> list[str]:
        return self._config_lines(*self._port, "--", self.address)

    @cached_property
    def _config(self) -> dict[str, str]:
        return _as_mapping(self._lines)

    @cached_property
    def _can_be_shared(self) -> bool:
        """Not if ssh_command is some other program than OpenSSH."""
        return "hostname" in self._config

    @cached_property
    def notes(self) -> Notes:
        """Aliases that differ at all share nothing."""
        return Notes((self._lines or self._route, self._route.strict is False))

    @property
    def _own_socket(self) -> str:
        return self.notes.path("ssh")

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
        return [path for path in (self._users_socket, self._own_socket) if path and os.path.exists(path)]

    def likely_socket(self) -> str | None:
        """One that is there, though its master may have died."""
        return next(iter(self._sockets()), None)

    def session_command(self, socket: str | None, *more: str) -> list[str]:
        if not socket:
            return [*self._route.ssh_command, "-oBatchMode=yes", *self._options(), "--", self.address]
        # When a master has gone or has no room, ssh would log in by itself. With this proxy it gets nowhere.
        options = [*_through(socket), "-oControlMaster=no", "-oProxyCommand=false", "-oLogLevel=ERROR", *_NO_EXTRAS]
        return [*_without(_SESSION_OPTIONS, self._route.ssh_command), *options, *more, *self._port, "--", self.address]

    def _tell_master(self, socket: str, order: str) -> str | None:
        """What it answers, if it is alive."""
        answer = self._ask_ssh(self.session_command(socket, "-O", order), order)
        return None if answer.code else answer.stderr

    def live_socket(self) -> str | None:
        return next((path for path in self._sockets() if self._tell_master(path, "check") is not None), None)

    # Logging in

    def _hosts_on_the_way(self) -> list[str]:
        """The target is last. A ProxyCommand stands for whatever host it logs in to."""

        def name(config: Mapping[str, str]) -> str:
            return f"{config['hostname']}:{config.get('port')}" if "hostname" in config else self._route.url

        hops = filter(None, self._config.get("proxyjump", "").split(","))
        jumps = [name(_as_mapping(self._config_lines("--", f"ssh://{hop}"))) for hop in hops]
        if command := self._config.get("proxycommand"):  # which could hold a password
            jumps.append(f"the host of ProxyCommand {zlib.crc32(command.encode()):08x}")
        return [*jumps, name(self._config)]

    def _master(self, kept: int) -> tuple[str, list[str]]:
        """Its socket and its command. It takes the user's path if their own ssh would open one there unasked."""
        socket = self._own_socket
        if self._users_socket and self._config["controlmaster"] == "auto" and self._route.strict is not False:
            socket = self._users_socket
        has_own_time = socket != self._own_socket and self._config.get("controlpersist", "no") != "no"
        options = [*_through(socket), "-oControlMaster=auto", *([] if has_own_time else [f"-oControlPersist={kept}"])]
        return socket, [*_without(_MASTER_OPTIONS, self._route.ssh_command), "-N", "-f", *options, *self._options()]

    def _pid_at(self, socket: str) -> str | None:
        found = re.search(r"pid=([0-9]+)", self._tell_master(socket, "check") or "")
        return found[1] if found else None

    def _note_login(self, socket: str) -> str | None:
        """Gives the socket, unless the master has gone with a program that wraps ssh."""
        pid = self._pid_at(socket)
        self.notes.forget(LOGIN)
        self.notes.write("opened", pid or "")
        return pid and socket

    def open(self) -> str | None:
        """Logs in with no prompt, unless a connection is open. Gives its socket, or None if it cannot be shared."""
        if socket := self.live_socket():
            return socket
        hosts = self._hosts_on_the_way()
        with ExitStack() as held:
            try:
                for host in sorted(set(hosts)) if self._can_be_shared else ():
                    held.enter_context(Notes(host).lock(CONNECT_TIMEOUT))
            except TimeoutError:
                raise self.failure("another process is still logging in") from None
            if socket := self.live_socket():
                return socket
            for host in hosts:
                if (said := Notes(host).recent("failed", _SECONDS_BETWEEN_FAILURES)) is not None:
                    raise self._login_needed(f"a login to {host} failed less than a minute ago: {said}")
            return self._log_in() if self._can_be_shared else None

    def _log_in(self) -> str | None:
        socket, command = self._master(_KEPT)
        command += ["-v", "-oBatchMode=yes", "--", self.address]  # without -v, a master hides what its proxy says
        # An ssh with no terminal turns to SSH_ASKPASS if there is a DISPLAY. One under sshpass has a terminal.
        environment = {"DISPLAY": "none", **os.environ, "SSH_ASKPASS": _NO_PROMPTS, "SSH_ASKPASS_REQUIRE": ""}
        trace = Trace(["ssh", "-N", self.address])
        try:
            code, log = process.run_leaving_daemon(command, CONNECT_TIMEOUT, environment, self.notes.path("log"))
        except TimeoutError:
            code, log = 255, f"no answer within {CONNECT_TIMEOUT} s"
        trace.ended(f"exit {code}")
        if code:
            raise self.failed_login(log)
        self._can_be_shared = bool(self._note_login(socket))
        return socket if self._can_be_shared else None

    def failed_login(self, log: str) -> Unreachable:
        """Notes which host turned us away, if one did."""
        said = "\n".join(line for line in log.splitlines() if not re.match(_VERBOSE_LINE, line))
        failure, hosts = self.failure(said), self._hosts_on_the_way()
        last_try = log.rpartition("Authenticated to ")[2]
        if failure.code is Code.LOGIN_NEEDED or "Authentications that can continue" in last_try:
            named = [host for host in hosts if f"authenticating to {host} ".lower() in last_try.lower()]
            for host in named[-1:] or hosts[:-1] or hosts:
                Notes(host).write("failed", _gist(said))
        for name in ("_lines", "_config", "_can_be_shared", "notes"):  # the user may mend their config
            vars(self).pop(name, None)
        return failure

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
        if not self._can_be_shared:
            said = self._ask_ssh([*self._route.ssh_command, "-G", "--", self.address], "-G").stderr
            raise self.failure(said or "ssh_command is not OpenSSH")
        if self.live_socket():
            return False
        socket, command = self._master(_KEPT_AFTER_A_PROMPT)
        if process.run_for_the_user([*command, "--", self.address]):
            raise Misconfigured(f"the login to {self.address} failed, and ssh has said why", code=Code.LOGIN_NEEDED)
        for host in self._hosts_on_the_way():
            Notes(host).forget("failed")
        if not self._note_login(socket):
            raise Misconfigured(f"the connection to {self.address} ended with ssh_command").advised("Use ssh itself.")
        return True

    def close(self) -> bool:
        """Only one that we opened. At the user's own path, their sessions may ride on it, and are let finish."""
        self.notes.forget(LOGIN)
        orders = {self._own_socket: "exit"}
        if self._users_socket and (self._pid_at(self._users_socket) or "none") == self.notes.recent("opened"):
            orders[self._users_socket] = "stop"
        answers = [self._tell_master(socket, order) for socket, order in orders.items()]
        return any(answer is not None for answer in answers)


def _gist(said: str) -> str:
    """Without the banner before the cause, or what ssh makes of a proxy's end."""
    lines = [line for line in said.splitlines() if not re.search("by UNKNOWN port 65535", line)]
    telling = [line for line in lines if re.search(f"{_DENIED}|{_UNKNOWN_KEY}", line)]
    return " ".join(" ".join(telling or lines).split())[-500:]
