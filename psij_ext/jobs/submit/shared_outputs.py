"""Output files that several jobs of one submit append to. The submit empties them, as no one job may."""

from __future__ import annotations

from collections.abc import Iterable

from psij_ext.core.errors import StorageError
from psij_ext.core.request import Request
from psij_ext.host import Host

_EMPTY = """while (($#)); do # FILE COPY, over and over
    [[ ! -f $1 ]] || { (umask 077 && cat -- "$1" >"$2") && : >|"$1"; } || exit
    shift 2
done"""
_RESTORE = 'while (($#)); do [[ -s $1 || ! -f $2 ]] || cat -- "$2" >|"$1" || exit; shift 2; done'


class SharedOutputs:
    """What they held waits in the folder of the first batch, until it is known whether that went in."""

    def __init__(self, host: Host, requests: Iterable[Request]) -> None:
        self._host = host
        self._paths = sorted({path for request in requests for path in request.shared_outputs})

    def _copies(self, folder: str) -> list[str]:
        return [f"{folder}/emptied-{number}" for number in range(len(self._paths))]

    def empty(self, folder: str) -> None:
        self._run(_EMPTY, folder, self._paths)

    def restore(self, folder: str) -> None:
        self._run(_RESTORE, folder, self._copies(folder))

    def forget(self, folder: str) -> None:
        self._host.remove(self._copies(folder))

    def _run(self, script: str, folder: str, sources: list[str]) -> None:
        sizes = self._host.sizes(sources, strict=False) if sources else []
        words = [word for *pair, size in zip(self._paths, self._copies(folder), sizes) if size > 0 for word in pair]
        if words and (answer := self._host.shell(script, *words)).code:
            raise StorageError(f"cannot empty an output file that the jobs share: {answer.complaint}")
