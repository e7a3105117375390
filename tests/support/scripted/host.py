"""A host with its files in a dict, whose programs are functions and whose every call can be broken."""

import os
from contextlib import contextmanager

from psij_ext.core.clock import Clock
from psij_ext.core.errors import StorageError, Unreadable
from psij_ext.host.base import Host, Identity
from psij_ext.host.local import LocalHost

USER = "alice"


class FakeClock(Clock):
    """Time passes only when somebody sleeps."""

    def __init__(self):
        self.now = 1_800_000_000.0
        self._planned = []

    def epoch(self):
        return self.now

    def monotonic(self):
        return self.now

    def cpu_seconds(self):
        return 0

    def after(self, seconds, happen):
        self._planned.append((self.now + seconds, happen))
        self._planned.sort(key=lambda plan: plan[0])

    def sleep(self, seconds):
        until = self.now + max(0, seconds)
        while self._planned and self._planned[0][0] <= until:
            moment, happen = self._planned.pop(0)
            self.now = max(self.now, moment)
            happen()
        self.now = until

    def wait(self, event, seconds):
        if not event.is_set():
            self.sleep(seconds)


class ScriptedHost(Host):
    """A program takes its arguments and directory, and gives its stdout, or (exit code, stdout, stderr)."""

    identity = Identity(USER, f"/home/{USER}", "login")
    # The user's own files are on the real disk.
    real_paths, scan, contents = LocalHost.real_paths, LocalHost.scan, LocalHost.contents
    checksums, receive, make_folders = LocalHost.checksums, LocalHost.receive, LocalHost.make_folders

    def __init__(self, clock, programs=()):
        self.clock = clock
        self.programs = dict(programs)
        self.files = {}
        self.grown_at = {}
        #: For files that have not just been written.
        self.written_at = {}
        self.variables = {"PATH": "/usr/bin"}
        #: The command lines of processes that have outlived their caller.
        self.processes = []
        self.locked = set()
        #: How far the clock is ahead of the file server's.
        self.seconds_fast = 0
        #: Each call so far, as a list of words: a command line, or an operation and its path.
        self.calls = []
        self._intercept = None

    @contextmanager
    def intercepting(self, intercept):
        """`intercept` is given each call's words, and a function that has the call's effect and gives its result."""
        self._intercept = intercept
        try:
            yield
        finally:
            self._intercept = None

    def _call(self, words, effect):
        self.calls.append(words)
        return self._intercept(words, effect) if self._intercept else effect()

    def commands(self, tool):
        return [words[1:] for words in self.calls if words[0] == tool]

    def current_directory(self):
        return self.identity.home

    def environment(self):
        return self.variables

    def which(self, program):
        return f"/usr/bin/{program}" if program in self.programs else None

    def _execute(self, command):
        def run():
            self.clock.sleep(0.01)
            return self.programs[command.tool](list(command.argv[1:]), command.directory)

        answer = self._call([command.tool, *command.argv[1:]], run)
        code, stdout, stderr = (0, answer, "") if isinstance(answer, str) else answer
        yield stdout.encode()
        return code, stderr.encode()

    def write(self, folder, files, *, atomic=False):
        paths = {f"{folder}/{name}": os.fsencode(text) for name, text in files.items()}
        self._call(["write", *paths], lambda: self.files.update(paths))
        for path in paths:
            self.written_at.pop(path, None)

    def append(self, additions, *, create=False):
        def add():
            for path, text in additions.items():
                if path not in self.files and not create:
                    raise StorageError(f"cannot write {path}: No such file or directory")
                self.grow(path, text)

        if additions:
            self._call(["write", *additions, "(appended)"], add)

    def modified_at(self, path):
        return self._call(["modified_at", path], lambda: self.written_at.get(path, self.clock.now) - self.seconds_fast)

    def changed_since(self, paths, epoch):
        return [path for path in paths if self.grown_at.get(path, 0) >= epoch]

    def grow(self, path, text):
        """As a job or a daemon would, so it is no call."""
        self.grown_at[path] = self.clock.now
        if not isinstance(content := self.files.get(path, b""), bytearray):
            self.files[path] = content = bytearray(content)  # which grows in place
        content += text.encode()

    def read(self, path, offset=0, limit=None):
        return self._call(
            ["read", path], lambda: bytes(self.files[path][offset:][:limit]) if path in self.files else None
        )

    def read_each(self, paths):
        return (
            self._call(["read", *paths], lambda: [bytes(self.files.get(path, b"")) for path in paths]) if paths else []
        )

    def under(self, folder):
        return [path for path in self.files if path.startswith(f"{folder}/")]

    def sizes(self, paths, *, strict=True):
        def size(path):
            if path in self.files:
                return len(self.files[path])
            return 4096 if self.under(path.removesuffix("/.")) or path == f"{self.identity.home}/." else -1

        try:
            return self._call(["sizes", *paths], lambda: [size(path) for path in paths])
        except Unreadable:
            if strict:
                raise
        return [self.sizes([path], strict=False)[0] for path in paths] if len(paths) > 1 else [-1]

    def names(self, folder):
        def listing():
            return sorted({path[len(folder) :].split("/")[1] for path in self.under(folder)})

        return self._call(["names", folder], listing)

    def plain_files(self, paths):
        pairs = {(folder, name) for folder, names in paths.items() for name in names}
        return self._call(["plain_files", *paths], lambda: {pair for pair in pairs if "/".join(pair) in self.files})

    def remove(self, paths):
        def remove_all():
            for path in paths:
                for file in (path, *self.under(path)):
                    self.files.pop(file, None)

        if paths:
            self._call(["remove", *paths], remove_all)

    def bytes_under(self, paths):
        files = {path: [file for file in (path, *self.under(path)) if file in self.files] for path in paths}
        return {path: sum(len(self.files[file]) for file in own) for path, own in files.items() if own}

    def is_running(self, word):
        return self._call(["is_running", word], lambda: any(word in line for line in self.processes))

    @contextmanager
    def lock(self, path, timeout):
        if self._call(["lock", path], lambda: path in self.locked):
            raise TimeoutError
        self.locked.add(path)
        try:
            yield lambda: True
        finally:
            self.locked.remove(path)
