"""What every host can do."""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Callable, NamedTuple

from psij_ext.core.errors import Code, Interrupted, Misconfigured, StorageError, Unreachable, Unreadable
from psij_ext.core.text import chunks
from psij_ext.host.trace import Trace

FILE_TIMEOUT = 60
#: Seconds. A file server can take minutes to close a large file, and ssh itself notices a dead link.
LONGEST_SILENCE = 900

_START_WITH_ALARM = "alarm shift; exec {$ARGV[0]} @ARGV; exit 127"
# A submit command may take these signals for a Ctrl-C and delete the jobs that it has just made, although they only
# mean that we, or our connection, died. It can replace a handler, but does not think of unblocking.
_OUTLAST_CALLER = "use POSIX 'signal_h'; sigprocmask SIG_BLOCK, POSIX::SigSet->new(SIGPIPE, SIGHUP); "


class Command(NamedTuple):
    argv: Sequence[str]
    timeout: float = FILE_TIMEOUT
    environment: Mapping[str, str] = {}
    directory: str | None = None
    #: The program takes another user's identity, so our signals cannot reach it.
    setuid: bool = False
    #: Running it twice does no harm, so it may be sent again when a connection breaks.
    repeatable: bool = True
    #: The time-out is for a silence, not for the whole run.
    streaming: bool = False
    #: What a trace shows in place of a command line that may hold a secret.
    shown: Sequence[str] | None = None

    @property
    def tool(self) -> str:
        return os.path.basename(self.argv[0])

    def timed_out(self) -> Interrupted:
        return Interrupted(f"{self.tool} gave no answer within {self.timeout:g} s (command_timeout)")

    def missing(self) -> Misconfigured:
        return Misconfigured(
            f"cannot run {self.argv[0]}: put it on PATH, or name its folder in the bin setting",
            code=Code.NO_SUCH_COMMAND,
        )


class Result(NamedTuple):
    tool: str
    code: int
    output: bytes
    stderr: str

    @property
    def stdout(self) -> str:
        return self.output.decode(errors="replace")

    @property
    def complaint(self) -> str:
        words = " ".join((self.stderr.strip() or self.stdout).split())
        return f"{self.tool} exited with {self.code}: {words[:1000] or 'no output'}"

    def checked(self) -> Result:
        """For queries: a failure says nothing about any job."""
        if self.code:
            raise Unreachable(self.complaint)
        return self


class Identity(NamedTuple):
    user: str
    home: str
    hostname: str
    #: Seconds by which its clock is ahead of this process's.
    clock_offset: float = 0


FILE, FOLDER, LINK = "f", "d", "l"
#: The start of the name of a folder in which files gather until all of them are whole.
INCOMING = ".psij-ext-incoming."


class Entry(NamedTuple):
    path: str
    #: FILE, FOLDER or LINK. Any other letter is a pipe, a socket or a device.
    kind: str
    size: int
    mode: int
    #: In nanoseconds.
    modified: int

    @property
    def stamp(self) -> list[int]:
        """It changes with the content, and a copy has the same."""
        return [self.size, self.modified]


class Item(NamedTuple):
    """A file or folder on its way to a disk."""

    #: Relative to the folder that takes it.
    name: str
    kind: str
    size: int
    mode: int
    #: Must be used up before the next item is asked for.
    content: Iterable[bytes] = ()
    #: In nanoseconds. None stands for the time of its arrival.
    modified: int | None = None

    @property
    def usable_mode(self) -> int:
        """Its owner can always replace and remove it."""
        return self.mode & 0o777 | (0o700 if self.kind == FOLDER else 0o600)


#: Of each file in turn: its size, and exactly that many bytes.
Contents = Generator[tuple[int, Iterable[bytes]], None, None]


def is_inside(path: str, folder: str) -> bool:
    """For real paths. A folder is inside itself."""
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


#: Yields a command's output as it comes, then returns its exit code and error output.
Execution = Generator[bytes, None, tuple[int, bytes]]
#: Works on the output so far, and gives back what it has left unread.
EarlyReader = Callable[[bytes], bytes]
#: Makes sure that a lock is held. False if it had to be taken again, so that another may have had it meanwhile.
LockCheck = Callable[[], bool]


def require_lock(path: str, code: int, complaint: str) -> None:
    """Reads the answer of the command `flock`, which says nothing when its time is up."""
    if code == 1 and not complaint:
        raise TimeoutError
    if code:
        raise StorageError(f"cannot lock {path}: {complaint.strip()}")


class Host(ABC):
    #: The ssh destination, or None for this machine.
    address: str | None = None

    @property
    def remote(self) -> bool:
        return self.address is not None

    @property
    def key(self) -> Hashable:
        """Equal for objects that reach the same machine in the same way."""
        return self

    @property
    @abstractmethod
    def identity(self) -> Identity: ...

    @abstractmethod
    def current_directory(self) -> str: ...

    @abstractmethod
    def environment(self) -> Mapping[str, str]: ...

    @abstractmethod
    def which(self, program: str) -> str | None: ...

    @abstractmethod
    def _execute(self, command: Command) -> Execution: ...

    # The work directory's own files, which are small and private

    @abstractmethod
    def write(self, folder: str, files: Mapping[str, str], *, atomic: bool = False) -> None:
        """Writes private files, making private folders on the way. Raises StorageError."""

    @abstractmethod
    def append(self, additions: Mapping[str, str], *, create: bool = False) -> None:
        """By path. Without `create`, a file must be there. Raises StorageError."""

    @abstractmethod
    def read(self, path: str, offset: int = 0, limit: int | None = None) -> bytes | None:
        """None only if it is certain that there is no regular file. Raises Unreadable, as do the next three."""

    @abstractmethod
    def sizes(self, paths: Sequence[str], *, strict: bool = True) -> list[int]:
        """-1 for a file that is not there; unless strict, also for one that cannot be reached."""

    @abstractmethod
    def names(self, folder: str) -> list[str]: ...

    @abstractmethod
    def plain_files(self, paths: Mapping[str, Sequence[str]]) -> set[tuple[str, str]]:
        """Of these relative paths by folder, those of readable regular files with no symbolic link on the way."""

    @abstractmethod
    def modified_at(self, path: str) -> float:
        """By the clock of the machine that stores the file."""

    @abstractmethod
    def lock(self, path: str, timeout: float) -> AbstractContextManager[LockCheck]:
        """Keeps out all others who lock this file, from any machine, until it is left. Raises TimeoutError."""

    def changed_since(self, paths: Sequence[str], epoch: int) -> list[str]:
        """Those of these files that are there, and were written at or after that time."""
        changed = []
        for some in chunks(paths, 2000):
            fields = os.fsdecode(self.run(Command(["stat", "--printf", r"%n\0%Y\0", "--", *some])).output).split("\0")
            changed += [path for path, written in zip(fields[::2], fields[1::2]) if int(written) >= epoch]
        return changed

    def read_each(self, paths: Sequence[str]) -> list[bytes]:
        """In one call. A missing file is empty, and a NUL at a file's very end may be left out."""
        return [self.read(path) or b"" for path in paths]

    def read_ends(self, paths: Sequence[str], most: int) -> list[bytes]:
        """The last bytes of each, in a few calls. Empty for all but a regular file that can be read."""
        ends = dict.fromkeys(paths, b"")
        for path, size in zip(paths, self.sizes(paths, strict=False) if paths else ()):
            with suppress(Unreadable):
                ends[path] = self.read(path, max(0, size - most), most) or b""
        return [ends[path] for path in paths]

    # The user's own files, which may be large. Paths are absolute, and many cost about one round trip.

    @abstractmethod
    def real_paths(self, paths: Sequence[str]) -> list[str]:
        """With every link followed, as far as the path exists."""

    @abstractmethod
    def scan(self, paths: Sequence[str], *, deep: bool = True) -> dict[str, list[Entry]]:
        """For each path that exists: its entry, and then all below it. It follows no link. Raises Unreadable."""

    @abstractmethod
    def contents(self, paths: Sequence[str]) -> Contents:
        """Of regular files. It can still raise after the last one, so it must be run to its end."""

    @abstractmethod
    def checksums(self, paths: Sequence[str]) -> list[str]:
        """SHA-256, of regular files. Raises Unreadable."""

    @abstractmethod
    def receive(self, folder: str, items: Iterable[Item]) -> None:
        """Into a folder that exists. No file gets its name until all are whole. Raises StorageError."""

    @abstractmethod
    def make_folders(self, paths: Sequence[str]) -> None:
        """With the user's usual mode. Raises StorageError."""

    # Commands

    def execute(self, command: Command) -> Execution:
        return self._traced(command, self._execute(command))

    def _traced(self, command: Command, execution: Execution) -> Execution:
        trace = Trace(command.shown or command.argv, self.address)
        try:
            code, stderr = yield from execution
        except BaseException as error:
            trace.failed(error)
            raise
        trace.ended(f"exit {code}")
        return code, stderr

    def run(self, command: Command, reader: EarlyReader | None = None) -> Result:
        """The result has what `reader` left of the output."""
        return self._collect(command.tool, self.execute(command), reader)

    @staticmethod
    def _collect(tool: str, execution: Execution, reader: EarlyReader | None = None) -> Result:
        pieces = []
        try:
            while True:
                pieces.append(next(execution))
                if reader:
                    pieces = [reader(b"".join(pieces))]
        except StopIteration as end:
            code, stderr = end.value
        finally:
            execution.close()
        return Result(tool, code, b"".join(pieces), stderr.decode(errors="replace"))

    def stream(self, command: Command) -> Iterator[bytes]:
        code, stderr = yield from self.execute(command._replace(streaming=True))
        Result(command.tool, code, b"", stderr.decode(errors="replace")).checked()

    def shell(self, script: str, *arguments: str) -> Result:
        return self.run(Command(["bash", "--norc", "-c", script, "bash", *arguments]))

    def remove(self, paths: Sequence[str]) -> None:
        for some in chunks(paths, 2000):
            self.run(Command(["rm", "-rf", "--", *some]))

    def bytes_under(self, paths: Sequence[str]) -> dict[str, int]:
        """For those of these files and folders that are there. A file with several names counts once."""
        found = {}
        for some in chunks(paths, 2000):
            for line in os.fsdecode(self.run(Command(["du", "-s", "-b", "-0", "--", *some])).output).split("\0")[:-1]:
                size, _, path = line.partition("\t")
                found[path] = int(size)
        return found

    def is_running(self, word: str) -> bool:
        """Whether some process has this word in its command line."""
        # Passed in two halves, or the search would find itself.
        script = 'printf %s%s "$1" "$2" | grep -qsaFf - /proc/[0-9]*/cmdline'
        answer = self.shell(script, word[:4], word[4:])
        if answer.code > 2:  # 2 only says that some process ended during the search
            raise Unreachable(answer.complaint)
        return answer.code == 0

    def absolute(self, path: str, start: str) -> str:
        if path == "~" or path.startswith("~/"):
            return self.identity.home + path[1:]
        return os.path.join(start, path)

    def resolve(self, path: str) -> str:
        """A path as the user typed it."""
        return self.absolute(path, "/" if path.startswith(("/", "~/")) else self.current_directory())

    def _missing(self, command: Command) -> Misconfigured:
        return command.missing()

    def self_limiting(self, command: Command) -> Sequence[str]:
        """The command line, with an alarm where we could not kill it: an alarm outlasts exec and setuid."""
        if not command.setuid or command.streaming or not (perl := self.which("perl")):
            return command.argv
        if "PATH" not in command.environment and not self.which(command.argv[0]):
            raise self._missing(command)
        start = _START_WITH_ALARM if command.repeatable else _OUTLAST_CALLER + _START_WITH_ALARM
        # After the time-out's own kill, which reaches the whole group where it may.
        return [perl, "-e", start, str(math.ceil(command.timeout) + 1), *command.argv]
