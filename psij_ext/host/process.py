"""Child processes that never outlive their use."""

from __future__ import annotations

import atexit
import fcntl
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from psij_ext.core import forks
from psij_ext.core.clock import SYSTEM_CLOCK
from psij_ext.core.log import mute_other_threads

#: A site's wrapper may exit while a filter of its output, such as `>(tee log)`, is still writing.
_LATE_OUTPUT_SECONDS = 0.5

_children: set[Child] = set()


def _disown_all() -> None:
    for child in list(_children):
        child.disown()


forks.in_each_child(_disown_all)


@atexit.register
def _stop_all() -> None:
    mute_other_threads()  # their commands are about to fail, and that is no news
    # Pipes too, as Python 3.9 can crash when it finds one open during its own shutdown.
    for child in list(_children):
        child.close()


def _write_when_ready(pipe: int, pieces: Iterable[bytes]) -> Iterator[bool]:
    """Each step writes as much as the pipe takes. It ends early if the reader has gone."""
    os.set_blocking(pipe, False)
    for piece in pieces:
        unsent = memoryview(piece)
        while unsent:
            try:
                unsent = unsent[os.write(pipe, unsent) :]
            except BrokenPipeError:
                return
            yield True


def _wait(process: subprocess.Popen[bytes], timeout: float) -> int:
    # Popen.wait with a time-out sleeps for longer than most commands take to exit.
    for _ in SYSTEM_CLOCK.rounds(timeout, 0.00005, 0.05):
        if (code := process.poll()) is not None:
            return code
    raise TimeoutError


def run_leaving_daemon(
    argv: Sequence[str], timeout: float, environment: Mapping[str, str], log: str
) -> tuple[int, str]:
    """Gives its exit code and output, which passes through that file. What it leaves behind is never killed."""
    with open(log, "w+b") as said:
        os.remove(log)
        with forks.held_off:
            process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=said, stderr=said, env=environment, start_new_session=True
            )
        try:
            code = _wait(process, timeout)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        return code, os.pread(said.fileno(), 1 << 20, 0).decode(errors="replace")


def run_for_the_user(argv: Sequence[str]) -> int:
    """With our terminal, if there is one, but not in our process group: a later Ctrl-C must spare what it leaves."""
    try:
        terminal = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        return subprocess.call(argv, stdout=subprocess.DEVNULL, start_new_session=True)

    def take_terminal() -> None:
        os.setpgid(0, 0)
        os.tcsetpgrp(terminal, os.getpid())
        signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # no shell would know to go on with it

    os.tcsetpgrp(terminal, os.getpgrp())  # in the background, this stops us until we are brought forward
    usual = signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    try:
        code = subprocess.call(argv, stdout=subprocess.DEVNULL, preexec_fn=take_terminal)
    finally:
        with suppress(OSError):
            os.tcsetpgrp(terminal, os.getpgrp())
        signal.signal(signal.SIGTTOU, usual)
        os.close(terminal)
    if code == -signal.SIGINT:
        raise KeyboardInterrupt
    return code


class Child:
    """A process in a session of its own: it cannot prompt, and its whole group can be killed."""

    def __init__(
        self,
        argv: Sequence[str],
        environment: Mapping[str, str] | None = None,
        directory: str | None = None,
        *,
        takes_input: bool = False,
    ) -> None:
        with forks.held_off:  # a fork would inherit the child's ends of the pipes, and keep them open
            self.process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE if takes_input else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                env=environment,
                cwd=directory,
                start_new_session=True,
            )
            _children.add(self)

    @property
    def alive(self) -> bool:
        return self in _children and self.process.poll() is None

    def widen_pipes(self) -> None:
        """Lets it work on for a while when we neither read nor write."""
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with suppress(OSError, AttributeError):  # only Linux can, from Python 3.10 on
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)

    def exchange(
        self, timeout: float, *, renew: bool = False, send: Iterable[bytes] = (), then_close: bool = False
    ) -> Iterator[tuple[bytes, bytes]]:
        """Pieces of (stdout, stderr) until both end. Raises TimeoutError; `renew` times silences only."""
        stdin, stdout, stderr = self.process.stdin, self.process.stdout, self.process.stderr
        assert stdout and stderr
        with selectors.DefaultSelector() as pipes:
            reading, deadline = 2, time.monotonic() + timeout
            pipes.register(stdout, selectors.EVENT_READ)
            pipes.register(stderr, selectors.EVENT_READ)
            writes: Iterator[bool] = iter(())
            if stdin:
                writes = _write_when_ready(stdin.fileno(), send)
                pipes.register(stdin, selectors.EVENT_WRITE)
            while reading:
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                gone = self.process.poll() is not None
                ready = pipes.select(min(left, _LATE_OUTPUT_SECONDS if gone else 0.5))
                if gone and not ready:
                    return  # something that it left behind holds the pipes
                for pipe, _ in ready:
                    if pipe.fileobj is stdin:
                        if not next(writes, False):
                            pipes.unregister(pipe.fileobj)
                            if stdin and then_close:
                                stdin.close()
                    elif data := os.read(pipe.fd, 1 << 16):
                        yield (data, b"") if pipe.fileobj is stdout else (b"", data)
                    else:
                        pipes.unregister(pipe.fileobj)
                        reading -= 1
                if ready and renew:
                    deadline = time.monotonic() + timeout

    def wait(self, timeout: float) -> int:
        return _wait(self.process, timeout)

    def kill(self) -> None:
        with suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        if self.alive:
            self.kill()
        self.disown()
        with suppress(TimeoutError):
            self.wait(2.5)  # long enough for the alarm of one that we may not kill

    def disown(self) -> None:
        _children.discard(self)
        for pipe in (self.process.stdin, self.process.stdout, self.process.stderr):
            if pipe:
                pipe.close()
