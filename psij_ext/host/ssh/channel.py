"""Sessions on an ssh connection. Each has a bash at its far end, which runs one script after another.

A server allows only so many sessions, to all of the user's processes together. So a thread can do all of its work in
one, and gives that up when it is idle or when others are waiting.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain

from psij_ext.core.errors import Code, Interrupted, Unreachable
from psij_ext.host.base import FILE_TIMEOUT, Execution
from psij_ext.host.process import Child
from psij_ext.host.ssh.connection import CONNECT_TIMEOUT, Connection
from psij_ext.host.trace import Trace

#: Seconds of silence after which the far end leaves. We stop using a session well before, so as never to race that.
_PATIENCE, _LONGEST_REST = 10, 5
#: For one process. sshd allows ten unless it is told otherwise.
_MOST_AT_ONCE = 4
#: Seconds: how long a session is kept while others wait, and how long one is waited for.
_TURN, _LONGEST_WAIT = 1, 120
_NO_ROOM = "session request failed"

# A request is a length and that much script. After each answer both streams get a mark, and the
# first mark cuts off whatever a banner or a login script printed. With a word after the length,
# what follows the script is its input: all the rest, or pieces that each have their length.
_SERVER = (
    "psij_mark() {{ printf '{mark} %d\\n' $1; printf '{mark}\\n' >&2; }}; "
    "psij_pieces() {{ while read -r psij_size && ((psij_size)); do head -c $psij_size; done; }}; "
    "unset TMOUT; psij_patience={patience}; psij_mark 0; "
    'while read -r -t $psij_patience psij_size psij_input && read -r -N "$psij_size" psij_script; do '
    'case $psij_input in rest) eval "$psij_script"; psij_mark $?; exit ;; '
    'pieces) psij_pieces | (eval "$psij_script"; code=$?; cat >/dev/null; exit $code) ;; '
    '*) eval "$psij_script" </dev/null ;; esac; psij_mark $?; done; exit\n'
)


class LinkLost(Interrupted):
    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.code, self.said = Code.NO_CONNECTION, said


class Channel:
    def __init__(self, ssh: Sequence[str], destination: str) -> None:
        self._destination = destination
        self._mark = os.urandom(16).hex().encode()
        #: The far end's descriptors that hold a lock.
        self.locks: set[int] = set()
        #: The variables of a login that the far end has been told.
        self.login: object = None
        self.is_busy = False
        self._child = Child([*ssh, "exec bash --noprofile --norc -s"], takes_input=True)
        server = _SERVER.format(mark=self._mark.decode(), patience=_PATIENCE).encode()
        trace = Trace(["ssh", destination])  # not ssh_command, which could hold a password
        try:
            for _ in self._answer(self._child.exchange(CONNECT_TIMEOUT, send=[server])):
                pass
        except BaseException as error:
            self.close()
            trace.failed(error)
            raise
        trace.ended("connected")
        self.opened_at = self.used_at = time.time()  # unlike a monotonic clock, it goes on while a laptop sleeps

    @property
    def alive(self) -> bool:
        return self._child.alive

    def close(self) -> None:
        self._child.close()

    def _request(self, script: str, kind: str = "") -> bytes:
        """The script must be ASCII, so that its length is the same in every locale."""
        if self.locks:  # a program that stays behind must not keep them
            script = f"{{ {script}\n}} " + " ".join(f"{descriptor}>&-" for descriptor in self.locks)
        return f"{len(script)} {kind}\n{script}".encode("ascii")

    def execute(self, script: str, timeout: float, streaming: bool = False) -> Execution:
        return self._answer(self._child.exchange(timeout, renew=streaming, send=[self._request(script)]))

    def execute_on(self, given: Iterable[bytes], script: str, silence: float) -> Execution:
        """For a script that reads its input. The quickest way ends the session, so it is not for one with a lock."""
        self._child.widen_pipes()
        if self.locks:
            pieces = (b"%d\n%b" % (len(piece), piece) for piece in _gathered(given))
            request = chain([self._request(script, "pieces")], pieces, [b"0\n"])
        else:
            request = chain([self._request(script, "rest")], given)
        answer = yield from self._answer(
            self._child.exchange(silence, renew=True, send=request, then_close=not self.locks)
        )
        if not self.locks:
            self.close()
        return answer

    def _answer(self, pieces: Iterable[tuple[bytes, bytes]]) -> Execution:
        output, complaints, code = b"", b"", None
        held_back = len(self._mark) + len(" 255\n")
        for more_output, complaint in pieces:
            output += more_output
            complaints += complaint
            before, mark, after = output.partition(self._mark)
            if mark and b"\n" in after:
                code, output = int(after.split()[0]), b""
                yield before
            elif len(output) > held_back:
                yield output[:-held_back]
                output = output[-held_back:]
            if code is not None and self._mark + b"\n" in complaints:
                return code, complaints.partition(self._mark)[0]
        said = complaints.decode(errors="replace")
        words = " ".join(said.split())[-500:] or "the connection closed"
        raise LinkLost(f"ssh to {self._destination} failed: {words}", said)


def _gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Into large ones, as each costs the far end a process."""
    gathered = bytearray()
    for piece in pieces:
        gathered += piece
        if len(gathered) >= 1 << 20:
            yield bytes(gathered)
            gathered.clear()
    if gathered:
        yield bytes(gathered)


class Channels:
    """Those of one process on one connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._idle: list[Channel] = []
        #: Those that hold a lock, each with the thread that took it.
        self._locking: dict[Channel, int] = {}
        self._places = threading.BoundedSemaphore(_MOST_AT_ONCE)

    @contextmanager
    def one(self, *, for_long: bool = False) -> Iterator[Channel]:
        """One that is wanted for long, as by a stream that is read at its caller's pace, takes none of the places."""
        deadline = time.monotonic() + _LONGEST_WAIT
        while True:
            with nullcontext() if for_long else self._places:
                if channel := self._at_rest() or self._opened() or self._at_rest():
                    with self._using(channel, for_long=for_long):
                        yield channel
                    return
            if time.monotonic() > deadline:
                error = Unreachable(
                    f"the connection to {self._connection.address} has had no room for a session for {_LONGEST_WAIT} s",
                    code=Code.NO_SESSION,
                )
                raise error.advised("Close some of your shells on it, as the server's MaxSessions is reached.")
            time.sleep(0.05 + os.urandom(1)[0] / 600)  # out of step with the others that wait

    @contextmanager
    def _using(self, channel: Channel, *, for_long: bool = False) -> Iterator[None]:
        """It is closed if its answer may have been left half read."""
        channel.is_busy, channel.used_at = True, time.time()
        try:
            yield
        except BaseException:
            self._locking.pop(channel, None)
            channel.close()
            raise
        finally:
            channel.is_busy = False
        if not for_long:  # a stream's far end may have been idle for long before its end was read
            channel.used_at = time.time()
        if channel.locks:
            self._locking.setdefault(channel, threading.get_ident())
            return
        self._locking.pop(channel, None)
        if time.time() - channel.opened_at > _TURN and self._is_crowded():
            channel.close()
            self.close_idle()
            time.sleep(0.5)  # or we would be first at the place that we have just left
        else:
            self._idle.append(channel)

    def renew(self, channel: Channel) -> bool:
        """Whether it still holds its locks. No lease runs out during a command."""
        return channel.alive if channel.is_busy else self._answers(channel, ":")

    def unlock(self, channel: Channel, descriptor: int) -> None:
        channel.locks.discard(descriptor)
        self._answers(channel, f"exec {descriptor}>&-" + ("" if channel.locks else f"; psij_patience={_PATIENCE}"))

    def _answers(self, channel: Channel, script: str) -> bool:
        with suppress(LinkLost, TimeoutError), self._using(channel):
            if not channel.alive:
                raise LinkLost("it has been closed")
            list(channel.execute(script, FILE_TIMEOUT))
            return True
        return False

    def close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _is_crowded(self) -> bool:
        return self._connection.notes.recent("crowded", _TURN) is not None

    def _at_rest(self) -> Channel | None:
        with suppress(IndexError):
            while not ((channel := self._idle.pop()).alive and abs(time.time() - channel.used_at) < _LONGEST_REST):
                channel.close()
            return channel
        # Only as a last resort, since a command that times out takes its session's lock with it.
        own = (channel for channel, thread in self._locking.copy().items() if thread == threading.get_ident())
        return next((channel for channel in own if channel.alive and not channel.is_busy and self._is_crowded()), None)

    def _opened(self) -> Channel | None:
        """None if the server has no room."""
        connection, said = self._connection, ""
        # The first socket may be that of a dead master, and the second that of one which is dying.
        for attempt in range(3):
            socket = (None if attempt else connection.likely_socket()) or connection.open()
            try:
                return Channel(connection.session_command(socket), connection.address)
            except LinkLost as lost:
                said = lost.said
            except TimeoutError:
                raise connection.failure(f"no answer within {CONNECT_TIMEOUT} s") from None
            except OSError as error:
                raise Unreachable(f"cannot start ssh: {error.strerror}") from None
            if not socket:
                raise connection.failed_login(said)
            if _NO_ROOM in said:
                connection.notes.write("crowded", "")
                return None
        raise connection.failure(said)
