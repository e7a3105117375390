"""Another machine, reached with the system's ssh. It needs bash and the GNU tools, and no Python."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Callable

from psij_ext.core import forks
from psij_ext.core.errors import Interrupted, Misconfigured, StorageError, Unreachable, Unreadable
from psij_ext.core.lazy import cached_property
from psij_ext.core.log import warn
from psij_ext.core.text import chunks, quote, quote_all
from psij_ext.host.base import (
    FILE_TIMEOUT,
    LONGEST_SILENCE,
    Command,
    Contents,
    EarlyReader,
    Entry,
    Execution,
    Host,
    Identity,
    Item,
    LockCheck,
    Result,
    require_lock,
)
from psij_ext.host.ssh import login
from psij_ext.host.ssh.channel import Channel, Channels, LinkLost
from psij_ext.host.ssh.connection import LOGIN, Connection, Route

#: Seconds of silence after which a lock's session ends. sshd can take hours to notice that a laptop has gone.
_LOCK_LEASE = 120
_FILE_TOOL_COMPLAINT = re.compile(r"(?m)^(?:bash: .*)?(?:tail|head|grep|stat|ls):(?: .*:)? (.*)$")
_ABSENT = ("No such file or directory", "Not a directory")
#: A broken pipe only means that `head` has had enough.
_NO_FAILURE = (*_ABSENT, "Broken pipe")
_PATHS_PER_CALL = 500
_PRINT_PLAIN_FILES = """plain() { # FOLDER PATH...
    for path in "${@:2}"; do
        part=$path
        while [[ ! -L $1/$part && $part == */* ]]; do part=${part%/*}; done
        [[ -L $1/$part || ! -f $1/$path || ! -r $1/$path ]] || printf '%s\\0' "$1" "$path"
    done
}"""


@cache
def shared_host(route: Route, login_shell: bool) -> SshHost:
    return SshHost(route, login_shell=login_shell)


class SshHost(Host):
    address: str

    def __init__(self, route: Route, *, login_shell: bool = True) -> None:
        self.connection = Connection(route)
        self.address = self.connection.address
        self._login_shell, self._may_recall_login = login_shell, True
        self._programs: dict[str, str] = {}
        self._start_afresh()
        forks.in_each_child(self._start_afresh)

    def _start_afresh(self) -> None:
        self._channels = Channels(self.connection)

    # The variables of a login

    @cached_property
    def _login(self) -> login.Changes:
        if not self._login_shell:
            return {}
        if not self._may_recall_login or (changes := login.recalled(self.connection.notes)) is None:
            login.remember(self.connection.notes, changes := self._read_login())
        return changes

    def read_login_afresh(self) -> None:
        """Once in this process, and not before it is needed."""
        if self._may_recall_login:
            self._may_recall_login = False
            for name in ("_login", "_environment"):
                vars(self).pop(name, None)

    def _read_login(self) -> login.Changes:
        entries = self._fields(login.script(FILE_TIMEOUT - 1), "read the variables of a login")
        if entries[-1] == login.TOO_SLOW:
            error = Unreachable(f"your profile on {self.address} took over {FILE_TIMEOUT - 1} s")
            raise error.advised("Try again later, or set login_shell = false.")
        if (changes := login.changes_in(entries)) is None:
            warn(f"your profile on {self.address} ends its shell when there is no terminal, so it sets no variables")
        return changes or {}

    @cached_property
    def _environment(self) -> dict[str, str]:
        return login.applied(self._login, login.variables(self._fields("env -0", "env")))

    def environment(self) -> Mapping[str, str]:
        return self._environment

    def which(self, program: str) -> str | None:
        if not self._programs.get(program):
            found = self._builtin(f"(psij_login; type -P -- {quote(program)})", "which", program, as_login=True)
            self._programs[program] = found.stdout.strip()
        return self._programs[program] or None

    def _missing(self, command: Command) -> Misconfigured:
        self.connection.notes.forget(LOGIN)  # the user may mend their profile, and the next process must see that
        return command.missing()

    # Commands

    def _execute_script(self, script: str, command: Command, *, as_login: bool = False) -> Execution:
        changes = self._login if as_login else None
        with self._channels.one(for_long=command.streaming) as channel:
            if changes is not None and channel.login is not changes:
                script, channel.login = login.function(changes) + script, changes
            started = time.monotonic()
            try:
                code, stderr = yield from channel.execute(script, command.timeout + 2, command.streaming)
            except TimeoutError:
                raise command.timed_out() from None
        if code > 128 and not command.streaming and time.monotonic() - started >= command.timeout:
            raise command.timed_out()
        return code, stderr

    def _execute(self, command: Command) -> Execution:
        steps = ["psij_login", *(f"export {name}={quote(value)}" for name, value in command.environment.items())]
        if command.directory:
            steps.append(f"cd -- {quote(command.directory)}")
        limit = "" if command.streaming else f"timeout -s KILL {command.timeout:f} "
        steps.append(f"exec {limit}{quote_all(self.self_limiting(command))}")
        code, stderr = yield from self._execute_script(f"({' && '.join(steps)})", command, as_login=True)
        if code in (126, 127) and not self.which(command.argv[0]):
            raise self._missing(command)
        if code in (129, 137, 143):
            raise Interrupted(f"{command.tool} was killed by signal {code - 128}")
        return code, stderr

    def _pipe_through(self, script: str, given: Iterable[bytes], command: Command) -> Execution:
        """Runs a script on this input, and never twice. `command` has its name for a trace, and its longest silence."""

        def execution() -> Execution:
            with self._channels.one(for_long=True) as channel:
                try:
                    return (yield from channel.execute_on(given, f"({script})", command.timeout))
                except TimeoutError:
                    raise LinkLost(f"ssh to {self.address} was silent for {command.timeout:g} s") from None

        return self._traced(command, execution())

    def _reconnecting(self, command: Command, start: Callable[[], Execution]) -> Result:
        try:
            return self._collect(command.tool, start())
        except LinkLost as lost:
            self._channels.close_idle()  # they shared that connection, though their clients may not know yet
            if not command.repeatable:
                raise
            try:
                return self._collect(command.tool, start())
            except Unreachable as error:  # which alone would say that the command had no effect
                both = LinkLost(f"{lost}; then {error}")
                both.code, both.advice, both.transient = error.code, error.advice, error.transient
                raise both from None

    def run(self, command: Command, reader: EarlyReader | None = None) -> Result:
        """The reader is given nothing, as a command that is sent again would give it two answers."""
        return self._reconnecting(command, lambda: self.execute(command))

    def _builtin(self, script: str, *shown: str, as_login: bool = False) -> Result:
        """Runs in the session's own bash, which saves starting a program. A trace has `shown`, never the script."""
        command = Command(["ssh"], shown=shown)
        return self._reconnecting(
            command, lambda: self._traced(command, self._execute_script(script, command, as_login=as_login))
        )

    def _fields(self, script: str, *shown: str) -> list[str]:
        return _split(self._builtin(script, *shown))

    def _reading(self, script: str, verb: str, *paths: str, strict: bool = True) -> Result:
        """The script's tools must run under LC_ALL=C, as only their words tell an absent file from a failure."""
        result = self._builtin(script, verb, *paths)
        problems = [why for why in _FILE_TOOL_COMPLAINT.findall(result.stderr) if why not in _NO_FAILURE]
        if result.code > 2 or (problems and strict):
            raise Unreadable(_named(paths), problems[0] if problems else result.complaint)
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

    # Files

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

    def append(self, additions: Mapping[str, str], *, create: bool = False) -> None:
        steps = ["umask 077"]
        for path, text in additions.items():
            folder = quote(os.path.dirname(path))
            is_ready = f"{{ [[ -d {folder} ]] || mkdir -p -- {folder}; }}" if create else f"[[ -f {quote(path)} ]]"
            steps.append(f"{is_ready} && {_printing(text)} >>{quote(path)} || exit")
        if additions and (result := self._builtin(f"({'; '.join(steps)})", "append", *additions)).code:
            why = result.stderr.strip().rpartition(": ")[2] or "it is gone"
            raise StorageError(f"cannot write {_named([*additions])}: {why}")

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

    def read_each(self, paths: Sequence[str]) -> list[bytes]:
        found: dict[bytes, list[bytes]] = {}
        for some in chunks(list(dict.fromkeys(paths)), 2000):
            # It prints each stretch between NULs after its file's name, with a NUL after both.
            script = f"LC_ALL=C grep -aHZz --color=never -D skip -e '' -- {quote_all(some)}"
            fields = self._reading(script, "read", *some).output.split(b"\0")
            for path, stretch in zip(fields[::2], fields[1::2]):
                found.setdefault(path, []).append(stretch)
        return [b"\0".join(found.get(os.fsencode(path), ())) for path in paths]

    def read_ends(self, paths: Sequence[str], most: int) -> list[bytes]:
        ends, mark = [], os.urandom(16).hex()
        for some in chunks(paths, _PATHS_PER_CALL):
            each = f'[[ ! -f $path ]] || tail -c {most} -- "$path"; printf {mark}'
            result = self._builtin(f"(for path in {quote_all(some)}; do {each}; done)", "tail", *some)
            ends += result.checked().output.split(mark.encode())[:-1]
        return ends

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

    def real_paths(self, paths: Sequence[str]) -> list[str]:
        commands = (Command(["realpath", "-m", "-z", "--", *some]) for some in chunks(paths, _PATHS_PER_CALL))
        return os.fsdecode(b"".join(self.run(command).checked().output for command in commands)).split("\0")[:-1]

    def scan(self, paths: Sequence[str], *, deep: bool = True) -> dict[str, list[Entry]]:
        from decimal import Decimal

        found: dict[str, list[Entry]] = {}
        options = [*([] if deep else ["-maxdepth", "0"]), "-printf", r"%H\0%p\0%y\0%s\0%m\0%T@\0"]
        for some in chunks(list(dict.fromkeys(paths)), _PATHS_PER_CALL):
            answer = self.run(Command(["find", *some, *options], LONGEST_SILENCE, {"LC_ALL": "C"}))
            problems = [line for line in answer.stderr.splitlines() if not line.endswith(_ABSENT)]
            if answer.code and problems:
                raise Unreadable("the files", problems[0])
            fields = iter(os.fsdecode(answer.output).split("\0"))
            for start, path, kind, size, mode, modified in zip(*[fields] * 6):
                entry = Entry(path, kind, int(size), int(mode, 8), int(Decimal(modified).scaleb(9)))
                found.setdefault(start, []).append(entry)
        return found

    def contents(self, paths: Sequence[str]) -> Contents:
        from psij_ext.host.ssh import tar

        return tar.contents(self._pipe_through, paths)

    def checksums(self, paths: Sequence[str]) -> list[str]:
        commands = (Command(["sha256sum", "--", *some], LONGEST_SILENCE) for some in chunks(paths, _PATHS_PER_CALL))
        output = b"".join(self.run(command).checked().output for command in commands)
        return [line.lstrip(b"\\")[:64].decode() for line in output.split(b"\n")[:-1]]  # an odd name is escaped

    def receive(self, folder: str, items: Iterable[Item]) -> None:
        from psij_ext.host.ssh import tar

        tar.send(self._pipe_through, folder, items)

    def make_folders(self, paths: Sequence[str]) -> None:
        for some in chunks(paths, _PATHS_PER_CALL):
            if (answer := self.run(Command(["mkdir", "-p", "--", *some]))).code:
                raise StorageError(answer.stderr.partition("\n")[0])

    # Locks

    @contextmanager
    def lock(self, path: str, timeout: float) -> Iterator[LockCheck]:
        """A session holds it, so it goes with the connection."""
        channel, descriptor = self._locked(path, timeout)

        def check() -> bool:
            nonlocal channel, descriptor
            if self._channels.renew(channel):
                return True
            channel, descriptor = self._locked(path, timeout)
            return False

        try:
            yield check
        finally:
            self._channels.unlock(channel, descriptor)

    def _locked(self, path: str, timeout: float) -> tuple[Channel, int]:
        self.write(os.path.dirname(path), {os.path.basename(path): ""})
        command = Command(["flock", path], timeout + FILE_TIMEOUT)
        with self._channels.one(for_long=True) as channel:
            descriptor = max(set(range(3, 10)) - channel.locks)
            take = f"exec {descriptor}>>{quote(path)} && flock -w {timeout:f} {descriptor}"
            script = f"{take} && psij_patience={_LOCK_LEASE} || {{ set -- $?; exec {descriptor}>&-; (exit $1); }}"
            answer = self._collect("flock", self._traced(command, channel.execute(script, command.timeout)))
            if not answer.code:
                channel.locks.add(descriptor)
        require_lock(path, answer.code, answer.stderr)
        return channel, descriptor


def _named(paths: Sequence[str]) -> str:
    return paths[0] if len(paths) == 1 else f"files such as {paths[0]}"


def _printing(text: str) -> str:
    """No word of bash can hold a NUL, so each goes into the format."""
    parts = text.split("\0")
    return "printf '" + "\\0".join(["%s"] * len(parts)) + f"' {quote_all(parts)}"


def _split(result: Result) -> list[str]:
    return os.fsdecode(result.output).split("\0")[:-1]
