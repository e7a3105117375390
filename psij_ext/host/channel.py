"""One ssh session with a bash at its far end, which runs one script after another."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain

from psij_ext.errors import Interrupted, Misconfigured, Unreachable
from psij_ext.host.base import Execution
from psij_ext.host.process import Child
from psij_ext.host.trace import Trace

CONNECT_TIMEOUT = 30

# A request is a length and that much script. After each answer both streams get a mark, and the
# first mark cuts off whatever a banner or a login script printed. With a word after the length,
# all that follows the script is its input, and the session ends with it.
_SERVER = (
    "psij_mark() {{ printf '{mark} %d\\n' $1; printf '{mark}\\n' >&2; }}; psij_mark 0; "
    'while read -r psij_size psij_input && read -r -N "$psij_size" psij_script; do '
    'if [[ $psij_input ]]; then eval "$psij_script"; psij_mark $?; exit; fi; '
    'eval "$psij_script" </dev/null; psij_mark $?; done; exit\n'
)
_NEEDS_A_PERSON = re.compile("Permission denied|Host key verification failed|Bad configuration|Can't open user")


class LinkLost(Interrupted):
    pass


class Channel:
    def __init__(self, ssh: Sequence[str], destination: str) -> None:
        self._destination = destination
        self._mark = os.urandom(16).hex().encode()
        try:
            self._child = Child([*ssh, "--", destination, "exec bash --noprofile --norc -s"], takes_input=True)
        except OSError as error:
            raise Misconfigured(f"cannot run {ssh[0]} (ssh_command): {error.strerror}") from None
        server = _SERVER.format(mark=self._mark.decode()).encode()
        trace = Trace(["ssh", destination])  # not ssh_command, which could hold a password
        try:
            for _ in self._answer(self._child.exchange(CONNECT_TIMEOUT, send=[server])):
                pass
        except (LinkLost, TimeoutError) as error:
            self.close()
            problem = str(error) or f"ssh to {destination} gave no answer within {CONNECT_TIMEOUT} s"
            failure = Misconfigured(problem) if _NEEDS_A_PERSON.search(problem) else Unreachable(problem)
            trace.failed(failure)
            raise failure from None
        trace.ended("connected")

    @property
    def alive(self) -> bool:
        return self._child.alive

    def close(self) -> None:
        self._child.close()

    def execute(self, script: str, timeout: float, streaming: bool) -> Execution:
        """The script must be ASCII, so that its length is the same in every locale."""
        request = f"{len(script)}\n{script}".encode("ascii")
        return self._answer(self._child.exchange(timeout, renew=streaming, send=[request]))

    def execute_last(self, script: str, given: Iterable[bytes], silence: float) -> Execution:
        """For a script that reads its input, after which the channel is of no more use."""
        self._child.widen_pipes()
        request = chain([f"{len(script)} input\n{script}".encode("ascii")], given)
        return self._answer(self._child.exchange(silence, renew=True, send=request, then_close=True))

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
        said = " ".join(complaints.decode(errors="replace").split())[-500:]
        raise LinkLost(f"ssh to {self._destination} failed: {said or 'the connection closed'}")
