"""The last lines of a job's output."""

from __future__ import annotations

from psij_ext.errors import Refused, Unreachable, Unreadable
from psij_ext.host import Host
from psij_ext.model import Record, State
from psij_ext.schedulers.base import Jobs

MAX_TAIL_BYTES = 8 * 2**20
_MAX_BYTES_FROM_NODE = 2**20


def logs(jobs: Jobs, host: Host, record: Record, lines: int) -> dict[str, str | None]:
    paths = {"stdout": record.stdout_path, "stderr": record.stderr_path}
    texts, notes = {}, {}
    for stream, path in paths.items():
        texts[stream] = tail(host, path, lines)
        if record.current_state in State.STARTED and record.owner == host.identity.user:
            try:
                if (content := jobs.output_on_node(record, stream, _MAX_BYTES_FROM_NODE)) is not None:
                    texts[stream] = last_lines(content, lines).decode(errors="replace")
            except Unreachable as error:
                notes["note"] = f"Output that is still on the job's node could not be read: {error}"
    return {**texts, "stdout_path": record.stdout_path, "stderr_path": record.stderr_path, **notes}


def last_lines(content: bytes, lines: int) -> bytes:
    pieces = content.split(b"\n")
    return b"\n".join(pieces[-(lines + (pieces[-1] == b"")) :] if lines else [])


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
        end = last_lines(content, lines)
        if len(end) < len(content) or window >= min(size, MAX_TAIL_BYTES):
            return end.decode(errors="replace")
        window = min(window * 8, MAX_TAIL_BYTES)
