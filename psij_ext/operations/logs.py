"""The last lines of a job's output."""

from __future__ import annotations

from psij_ext.errors import Refused, Unreadable
from psij_ext.host import Host

MAX_TAIL_BYTES = 8 * 2**20


def tail(host: Host, path: str | None, lines: int) -> str | None:
    """None if there is no such file, as before the job starts."""
    try:
        return _tail(host, path, lines)
    except Unreadable as error:
        if error.transient:
            raise
        raise Refused(str(error)) from None


def _tail(host: Host, path: str | None, lines: int) -> str | None:
    if not path or (size := host.sizes([path])[0]) < 0:
        return None
    window = 1 << 16
    while True:
        content = host.read(path, max(0, size - window), min(size, window))
        if content is None:
            return None
        pieces = content.split(b"\n")
        wanted = lines + (pieces[-1] == b"")
        if len(pieces) > wanted or window >= min(size, MAX_TAIL_BYTES):
            return b"\n".join(pieces[-wanted:] if lines else []).decode(errors="replace")
        window = min(window * 8, MAX_TAIL_BYTES)
