"""This machine."""

from __future__ import annotations

import os
import pwd
import signal
import stat
import subprocess
import time
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from typing import BinaryIO

from psij_ext.core.errors import BadInput, Interrupted, StorageError, Unreachable, Unreadable
from psij_ext.core.lazy import cached_property
from psij_ext.host.base import (
    FILE,
    FOLDER,
    INCOMING,
    LINK,
    Command,
    Contents,
    Entry,
    Execution,
    Host,
    Identity,
    Item,
    LockCheck,
    require_lock,
)
from psij_ext.host.process import Child

#: Woken for every small write, we would be run on the writer's core and slow it down. So a stream is left to gather.
_GOOD_READ = 1 << 15
#: ValueError is for a path with a NUL, which another tool's job can name.
_ABSENT = (FileNotFoundError, NotADirectoryError, ValueError)
_PIECE_BYTES = 1 << 20
_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}


class LocalHost(Host):
    @property
    def key(self) -> Hashable:
        return LocalHost

    @cached_property
    def identity(self) -> Identity:
        try:
            user = pwd.getpwuid(os.getuid()).pw_name
        except KeyError:
            user = os.environ.get("USER", str(os.getuid()))
        return Identity(user, os.path.expanduser("~"), os.uname().nodename)

    def current_directory(self) -> str:
        try:
            return os.getcwd()
        except FileNotFoundError:
            raise BadInput("the current directory no longer exists") from None

    def environment(self) -> Mapping[str, str]:
        return os.environ

    def which(self, program: str) -> str | None:
        paths = [program] if "/" in program else [f"{folder}/{program}" for folder in os.get_exec_path()]
        return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)

    def _execute(self, command: Command) -> Execution:
        environment = {**os.environ, **command.environment} if command.environment else None
        try:
            child = Child(self.self_limiting(command), environment, command.directory)
        except (FileNotFoundError, PermissionError, NotADirectoryError):
            raise command.missing() from None
        except OSError as error:
            raise Unreachable(f"cannot start {command.tool}: {error.strerror}") from None
        if command.streaming:
            child.widen_pipes()
        complaints = bytearray()
        try:
            for output, complaint in child.exchange(command.timeout, renew=command.streaming):
                complaints += complaint
                yield output
                if command.streaming and len(output) < _GOOD_READ:
                    time.sleep(0.01)
            code = child.wait(command.timeout)
        except TimeoutError:
            child.kill()
            raise command.timed_out() from None
        finally:
            child.close()
        if code == -signal.SIGALRM:
            child.kill()
            raise command.timed_out()
        if code < 0:
            raise Interrupted(f"{command.tool} was killed by signal {-code}")
        return code, bytes(complaints)

    def write(self, folder: str, files: Mapping[str, str], *, atomic: bool = False) -> None:
        path = folder
        try:
            _make_private_folder(folder)
            for name, content in files.items():
                path = f"{folder}/{name}"
                draft = f"{path}.{os.urandom(4).hex()}.tmp" if atomic else path
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                    file.write(os.fsencode(content))
                    if atomic:
                        file.flush()
                        os.fsync(file.fileno())
                if atomic:
                    os.replace(draft, path)
        except OSError as error:
            raise StorageError(f"cannot write {path}: {error.strerror}") from None

    def append(self, additions: Mapping[str, str], *, create: bool = False) -> None:
        for path, text in additions.items():
            try:
                if create:
                    _make_private_folder(os.path.dirname(path))
                with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT * create, 0o600), "wb") as file:
                    file.write(os.fsencode(text))
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise StorageError(f"cannot write {path}: {error.strerror}") from None

    def read(self, path: str, offset: int = 0, limit: int | None = None) -> bytes | None:
        try:
            if not stat.S_ISREG(os.stat(path).st_mode):
                return None
            with open(path, "rb") as file:
                file.seek(offset)
                return file.read(limit)
        except _ABSENT:
            return None
        except OSError as error:
            raise Unreadable(path, str(error.strerror)) from None

    def sizes(self, paths: Sequence[str], *, strict: bool = True) -> list[int]:
        sizes = []
        for path in paths:
            try:
                sizes.append(os.stat(path).st_size)
            except (OSError, ValueError) as error:
                if strict and isinstance(error, OSError) and not isinstance(error, _ABSENT):
                    raise Unreadable(path, str(error.strerror)) from None
                sizes.append(-1)
        return sizes

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder)
        except _ABSENT:
            return []
        except OSError as error:
            raise Unreadable(folder, str(error.strerror)) from None

    def plain_files(self, paths: Mapping[str, Sequence[str]]) -> set[tuple[str, str]]:
        def is_plain(folder: str, name: str) -> bool:
            path = os.path.join(folder, name)
            if not (os.path.isfile(path) and os.access(path, os.R_OK)):
                return False
            return os.path.realpath(path) == os.path.join(os.path.realpath(folder), name)

        return {(folder, name) for folder, names in paths.items() for name in names if is_plain(folder, name)}

    def modified_at(self, path: str) -> float:
        try:
            return os.stat(path).st_mtime
        except OSError as error:
            raise Unreadable(path, str(error.strerror)) from None

    @contextmanager
    def lock(self, path: str, timeout: float) -> Iterator[LockCheck]:
        self.write(os.path.dirname(path), {})
        with ExitStack() as held:
            try:
                held.enter_context(_locked(path, timeout))
            except TimeoutError:
                raise
            except (OSError, NotImplementedError) as error:
                raise StorageError(f"cannot lock {path}: {error}") from None
            yield lambda: True

    def real_paths(self, paths: Sequence[str]) -> list[str]:
        @cache
        def real(path: str) -> str:
            """Many paths have the same folders, which are then looked at once."""
            folder, name = os.path.split(path)
            is_plain = folder and name not in ("", ".", "..") and not os.path.islink(path)
            return os.path.join(real(folder), name) if is_plain else os.path.realpath(path)

        return list(map(real, paths))

    def scan(self, paths: Sequence[str], *, deep: bool = True) -> dict[str, list[Entry]]:
        return {path: entries for path in paths if (entries := list(_entries(path, deep)))}

    def contents(self, paths: Sequence[str]) -> Contents:
        for path in paths:
            try:
                with open(path, "rb") as file:
                    size = os.fstat(file.fileno()).st_size
                    yield size, _pieces(file, size)
            except OSError as error:
                raise Unreadable(path, str(error.strerror)) from None

    def checksums(self, paths: Sequence[str]) -> list[str]:
        return [checksum(content) for _, content in self.contents(paths)]

    def receive(self, folder: str, items: Iterable[Item]) -> None:
        from tempfile import TemporaryDirectory

        path = folder
        try:
            with TemporaryDirectory(prefix=INCOMING, dir=folder) as incoming:
                drafts = {}
                for number, item in enumerate(items):
                    path, draft = os.path.join(folder, item.name), f"{incoming}/{number}"
                    drafts[path] = draft, item
                    if item.kind == FILE:
                        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, item.usable_mode), "wb") as file:
                            file.writelines(item.content)
                        if item.modified is not None:
                            os.utime(draft, ns=(item.modified, item.modified))
                for path, (draft, item) in drafts.items():
                    if item.kind == FOLDER:
                        os.makedirs(path, item.usable_mode, exist_ok=True)
                    else:
                        os.makedirs(os.path.dirname(path), exist_ok=True)
                        os.replace(draft, path)
        except OSError as error:
            raise StorageError(f"cannot write {path}: {error.strerror}") from None

    def make_folders(self, paths: Sequence[str]) -> None:
        for path in paths:
            try:
                os.makedirs(path, exist_ok=True)
            except OSError as error:
                raise StorageError(f"cannot make the folder {path}: {error.strerror}") from None


def _entries(path: str, deep: bool) -> Iterator[Entry]:
    try:
        found = os.lstat(path)
        names = os.listdir(path) if deep and stat.S_ISDIR(found.st_mode) else []
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise Unreadable(path, str(error.strerror)) from None
    kind = _KINDS.get(stat.S_IFMT(found.st_mode), "?")
    yield Entry(path, kind, found.st_size, stat.S_IMODE(found.st_mode), found.st_mtime_ns)
    for name in names:
        yield from _entries(os.path.join(path, name), deep)


def _pieces(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size:
        try:
            piece = file.read(min(size, _PIECE_BYTES))
        except OSError as error:
            raise Unreadable(file.name, str(error.strerror)) from None
        if not piece:
            raise Unreadable(file.name, "it became shorter while it was read")
        size -= len(piece)
        yield piece


def checksum(content: Iterable[bytes]) -> str:
    from hashlib import sha256

    total = sha256()
    for piece in content:
        total.update(piece)
    return total.hexdigest()


def _locked(path: str, timeout: float) -> AbstractContextManager[object]:
    try:
        from filelock import FileLock  # it is slow to import, and most calls take no lock
    except ImportError:  # in a plain copy of the scripts, and in a watcher
        return _locked_by_command(path, timeout)
    return FileLock(path, timeout, mode=0o600)


@contextmanager
def _locked_by_command(path: str, timeout: float) -> Iterator[None]:
    """The lock belongs to the open file, so it outlasts the command."""
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb") as file:
        answer = subprocess.run(["flock", "-w", f"{timeout:f}", "0"], stdin=file, capture_output=True, text=True)
        require_lock(path, answer.returncode, answer.stderr)
        yield


def _make_private_folder(folder: str) -> None:
    # os.makedirs gives its mode to the last folder only.
    if not os.path.isdir(folder):
        _make_private_folder(os.path.dirname(folder))
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
