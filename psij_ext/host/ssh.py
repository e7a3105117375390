"""Another machine, reached with the system's ssh. It needs bash and coreutils, and no Python."""

from __future__ import annotations

import os
import re
import stat
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import cache
from threading import BoundedSemaphore
from typing import Callable

from psij_ext.errors import Interrupted, StorageError, Unreachable, Unreadable
from psij_ext.host.base import (
    FILE_TIMEOUT,
    Command,
    EarlyReader,
    Execution,
    Host,
    Identity,
    LockCheck,
    Result,
    require_lock,
)
from psij_ext.host.channel import Channel, LinkLost
from psij_ext.inputs import values
from psij_ext.lazy import cached_property
from psij_ext.text import chunks, quote, quote_all

_ADDRESS = re.compile(
    r"(?:ssh://)?(?P<user>[A-Za-z0-9_][A-Za-z0-9_.@-]*@)?"
    r"(?:(?P<host>[A-Za-z0-9_][A-Za-z0-9_.-]*)|\[(?P<ipv6>[0-9A-Fa-f:.]+)\])(?::(?P<port>[0-9]{1,5}))?/?"
)
#: sshd allows ten sessions on a connection, and other processes share ours.
_MAX_CHANNELS = 4
#: Seconds of silence after which a lock's session ends. sshd can take hours to notice that a laptop has gone.
_LOCK_LEASE = 120
_FILE_TOOL_COMPLAINT = re.compile(r"(?m)^(?:bash: .*)?(?:tail|head|stat|ls):(?: .*:)? (.*)$")
#: A broken pipe only means that `head` has had enough.
_NO_FAILURE = ("No such file or directory", "Not a directory", "Broken pipe")
_PRINT_PLAIN_FILES = """plain() { # FOLDER PATH...
    for path in "${@:2}"; do
        part=$path
        while [[ ! -L $1/$part && $part == */* ]]; do part=${part%/*}; done
        [[ -L $1/$part || ! -f $1/$path || ! -r $1/$path ]] || printf '%s\\0' "$1" "$path"
    done
}"""


@cache
def shared_host(address: str, ssh_command: tuple[str, ...], strict: bool) -> SshHost:
    return SshHost(address, ssh_command, strict)


class SshHost(Host):
    address: str

    def __init__(self, address: str, ssh_command: tuple[str, ...], strict: bool) -> None:
        parts = _ADDRESS.fullmatch(address)
        if not parts:
            raise values.wrong("url", "ssh://[user@]host[:port]", address)
        self.address = (parts["user"] or "") + (parts["host"] or parts["ipv6"])
        options = [
            "BatchMode=yes",
            f"StrictHostKeyChecking={'yes' if strict else 'no'}",
            "ConnectTimeout=20",
            "ServerAliveInterval=10",
            "ClearAllForwardings=yes",
            "RemoteCommand=none",
            *_sharing_options(repr((ssh_command, strict))),
        ]
        port = ["-p", parts["port"]] if parts["port"] else []
        self._ssh = [*ssh_command, "-T", *port, *(f"-o{option}" for option in options)]
        self._programs: dict[str, str] = {}
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._idle: list[Channel] = []
        self._places = BoundedSemaphore(_MAX_CHANNELS)

    def _channel(self) -> Channel:
        with suppress(IndexError):
            while not (channel := self._idle.pop()).alive:
                channel.close()
            return channel
        return Channel(self._ssh, self.address)

    def _execute_script(self, script: str, command: Command) -> Execution:
        # A stream is read at its caller's pace, so it must not keep others waiting for a place.
        with nullcontext() if command.streaming else self._places:
            channel, started = self._channel(), time.monotonic()
            try:
                code, stderr = yield from channel.execute(script, command.timeout + 2, command.streaming)
                if code > 128 and not command.streaming and time.monotonic() - started >= command.timeout:
                    raise TimeoutError
            except BaseException as error:
                channel.close()
                if isinstance(error, TimeoutError):
                    raise command.timed_out() from None
                raise
            self._idle.append(channel)
        return code, stderr

    def _execute(self, command: Command) -> Execution:
        steps = [f"export {name}={quote(value)}" for name, value in command.environment.items()]
        if command.directory:
            steps.append(f"cd -- {quote(command.directory)}")
        limit = "" if command.streaming else f"timeout -s KILL {command.timeout:f} "
        steps.append(f"exec {limit}{quote_all(self.self_limiting(command))}")
        code, stderr = yield from self._execute_script(f"({' && '.join(steps)})", command)
        if code in (126, 127) and not self.which(command.argv[0]):
            raise command.missing()
        if code in (129, 137, 143):
            raise Interrupted(f"{command.tool} was killed by signal {code - 128}")
        return code, stderr

    def pipe_through(self, script: str, given: Iterable[bytes], command: Command) -> Execution:
        """Runs a script on this input, and never twice. `command` has its name for a trace, and its longest silence."""

        def execution() -> Execution:
            with closing(Channel(self._ssh, self.address)) as channel:
                try:
                    return (yield from channel.execute_last(f"({script})", given, command.timeout))
                except TimeoutError:
                    raise LinkLost(f"ssh to {self.address} was silent for {command.timeout:g} s") from None

        return self._traced(command, execution())

    def _reconnecting(self, command: Command, start: Callable[[], Execution]) -> Result:
        try:
            return self._collect(command.tool, start())
        except LinkLost as lost:
            # The idle sessions shared that connection, though their clients may not know yet.
            with suppress(IndexError):
                while True:
                    self._idle.pop().close()
            if not command.repeatable:
                raise
            try:
                return self._collect(command.tool, start())
            except Unreachable as error:  # which alone would say that the command had no effect
                raise LinkLost(f"{lost}; then {error}") from None

    def run(self, command: Command, reader: EarlyReader | None = None) -> Result:
        """The reader is given nothing, as a command that is sent again would give it two answers."""
        return self._reconnecting(command, lambda: self.execute(command))

    def _builtin(self, script: str, *shown: str) -> Result:
        """Runs in the session's own bash, which saves starting a program. A trace has `shown`, never the script."""
        command = Command(["ssh"], shown=shown)
        return self._reconnecting(command, lambda: self._traced(command, self._execute_script(script, command)))

    def _fields(self, script: str, *shown: str) -> list[str]:
        return _split(self._builtin(script, *shown))

    def _reading(self, script: str, verb: str, *paths: str, strict: bool = True) -> Result:
        """The script's tools must run under LC_ALL=C, as only their words tell an absent file from a failure."""
        result = self._builtin(script, verb, *paths)
        problems = [why for why in _FILE_TOOL_COMPLAINT.findall(result.stderr) if why not in _NO_FAILURE]
        if result.code > 2 or (problems and strict):
            what = paths[0] if len(paths) == 1 else f"files such as {paths[0]}"
            raise Unreadable(what, problems[0] if problems else result.complaint)
        return result

    @cached_property
    def identity(self) -> Identity:
        script = 'printf "%s\\0%s\\0%s\\0%(%s)T\\0" "${USER:-$(id -un)}" "$HOME" "$HOSTNAME" -1'
        user, home, hostname, epoch = self._fields(script, "id")
        offset = int(epoch) + 0.5 - time.time()
        # Less than this cannot be told from the rounding and the journey.
        return Identity(user, home, hostname, offset if abs(offset) > 2 else 0)

    def current_directory(self) -> str:
        return self.identity.home

    @cached_property
    def _environment(self) -> dict[str, str]:
        return dict(entry.partition("=")[::2] for entry in self._fields("env -0", "env"))

    def environment(self) -> Mapping[str, str]:
        return self._environment

    def which(self, program: str) -> str | None:
        if not self._programs.get(program):
            self._programs[program] = self._builtin(f"type -P -- {quote(program)}", "which", program).stdout.strip()
        return self._programs[program] or None

    def write(self, folder: str, files: Mapping[str, str], *, atomic: bool = False) -> None:
        steps = ["umask 077", f"{{ [[ -d {quote(folder)} ]] || mkdir -p -- {quote(folder)}; }}"]
        for name, content in files.items():
            path = quote(f"{folder}/{name}")
            draft = f"{path}.{os.urandom(4).hex()}.tmp" if atomic else path
            steps.append(f"{_printing(content)} >{draft}")
            if atomic:
                steps.append(f"mv -f -- {draft} {path}")
        result = self._builtin(f"({' && '.join(steps)})", "write", f"{folder}/", *files)
        if result.code:
            raise StorageError(f"cannot write in {folder}: {result.stderr.strip().rpartition(': ')[2]}")

    def append(self, path: str, text: str) -> None:
        result = self._builtin(f"[[ -f {quote(path)} ]] && {_printing(text)} >>{quote(path)}", "append", path)
        if result.code:
            raise StorageError(f"cannot write {path}: {result.stderr.strip().rpartition(': ')[2] or 'it is gone'}")

    def read(self, path: str, offset: int = 0, limit: int | None = None) -> bytes | None:
        file, cut = quote(path), "" if limit is None else f" | LC_ALL=C head -c {limit}"
        content = f"LC_ALL=C tail -c +{offset + 1} -- {file}{cut}"
        # `-f` is false after any error too, so `stat` has the last word.
        is_file = f"[[ -f {file} || $(LC_ALL=C stat -L -c %F -- {file}) == regular* ]]"
        result = self._reading(f"{is_file} && {content}", "read", path)
        return None if result.code else result.output

    def sizes(self, paths: Sequence[str], *, strict: bool = True) -> list[int]:
        found: dict[str, str] = {}
        for some in chunks(paths, 2000):
            script = f"LC_ALL=C stat -L --printf '%n\\0%s\\0' -- {quote_all(some)}"
            shown = some if strict else [f"({len(some)} paths)"]  # they may be guesses from a job's arguments
            fields = _split(self._reading(script, "stat", *shown, strict=strict))
            found.update(zip(fields[::2], fields[1::2]))
        return [int(found.get(path, -1)) for path in paths]

    def names(self, folder: str) -> list[str]:
        listing = f'for psij_name in {quote(folder)}/*; do [[ -e $psij_name ]] && printf "%s\\0" "$psij_name"; done'
        # A pattern hides errors, and `ls` cannot print every name safely.
        script = f"LC_ALL=C ls -f -- {quote(folder)}/ >/dev/null && {listing}"
        return [os.path.basename(path) for path in _split(self._reading(script, "ls", folder))]

    def read_together(self, paths: Sequence[str]) -> bytes:
        scripts = [(f"LC_ALL=C tail -q -c +1 -- {quote_all(some)}", some) for some in chunks(paths, 2000)]
        return b"".join(self._reading(script, "read", *some).output for script, some in scripts)

    def plain_files(self, paths: Mapping[str, Sequence[str]]) -> set[tuple[str, str]]:
        if not paths:
            return set()
        calls = "".join(f"plain {quote_all([folder, *names])}\n" for folder, names in paths.items())
        fields = self._fields(f"({_PRINT_PLAIN_FILES}\n{calls})", "find files in", *paths)
        return set(zip(fields[::2], fields[1::2]))

    def modified_at(self, path: str) -> float:
        result = self._reading(f"LC_ALL=C stat -L -c %Y -- {quote(path)}", "stat", path)
        if result.code:
            raise Unreadable(path, "it is gone")
        return int(result.stdout)

    @contextmanager
    def lock(self, path: str, timeout: float) -> Iterator[LockCheck]:
        """A session of its own holds it, so it goes with the connection."""
        channel = self._locking_channel(path, timeout)

        def check() -> bool:
            nonlocal channel
            if _answers(channel, ":"):
                return True
            channel = self._locking_channel(path, timeout)
            return False

        try:
            yield check
        finally:
            if _answers(channel, "exec 9>&-; unset TMOUT"):
                self._idle.append(channel)

    def _locking_channel(self, path: str, timeout: float) -> Channel:
        self.write(os.path.dirname(path), {os.path.basename(path): ""})
        script = f"TMOUT={_LOCK_LEASE}; exec 9>>{quote(path)} && flock -w {timeout:f} 9"
        command, channel = Command(["flock", path], timeout + FILE_TIMEOUT), self._channel()
        try:
            answer = self._collect("flock", self._traced(command, channel.execute(script, command.timeout, False)))
            require_lock(path, answer.code, answer.stderr)
        except BaseException:
            channel.close()
            raise
        return channel


def _answers(channel: Channel, script: str) -> bool:
    """If it does not, it is closed."""
    with suppress(LinkLost, TimeoutError):
        if channel.alive:
            list(channel.execute(script, FILE_TIMEOUT, False))
            return True
    channel.close()
    return False


def _printing(text: str) -> str:
    """No word of bash can hold a NUL, so each goes into the format."""
    parts = text.split("\0")
    return "printf '" + "\\0".join(["%s"] * len(parts)) + f"' {quote_all(parts)}"


def _split(result: Result) -> list[str]:
    return os.fsdecode(result.output).split("\0")[:-1]


def _sharing_options(flavour: str) -> list[str]:
    """Lets later processes use this connection, through a socket in a folder that is ours alone."""
    folder = f"/tmp/psij-ext-{os.getuid()}"
    with suppress(OSError):
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        found = os.lstat(folder)
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
            socket = f"{folder}/{zlib.crc32(os.fsencode(flavour)):08x}-%C"
            return ["ControlMaster=auto", f"ControlPath={socket}", "ControlPersist=60"]
    return []
