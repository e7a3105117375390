"""A `concurrent.futures` executor whose calls run as jobs."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from datetime import timedelta
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from psij_ext.bridge.exceptions import as_psij_exceptions
from psij_ext.bridge.executor import AnyPath, SchedulerExecutor, session_of
from psij_ext.core.request import Request
from psij_ext.core.text import chunks, quote
from psij_ext.functions.start import PYTHON
from psij_ext.host.base import is_inside
from psij_ext.inputs import values
from psij_ext.inputs.specs.spec import read_spec, throttled
from psij_ext.jobs.files.parcel import name_of

if TYPE_CHECKING:
    from psij_ext.functions.task import CallFuture, Task

T = TypeVar("T")

#: dask keeps only so many calls in flight as its executor has workers.
_WORKERS_WITH_NO_THROTTLE = 1000


class FunctionExecutor(Executor):
    """docs/functions.md describes it."""

    def __init__(
        self,
        scheduler: str | SchedulerExecutor,
        *,
        url: str | None = None,
        cores: int | None = None,
        gpus: int | None = None,
        memory: int | str | None = None,
        duration: timedelta | float | str | None = None,
        account: str | None = None,
        queue: str | None = None,
        group: str | None = None,
        token: str | None = None,
        send: AnyPath | Iterable[AnyPath] | None = None,
        max_running: int | None = None,
        custom_attributes: Mapping[str, object] | None = None,
        python: AnyPath | None = None,
    ) -> None:
        if not find_spec("cloudpickle"):
            raise ImportError('FunctionExecutor needs cloudpickle: install psij-ext with `pip install ".[functions]"`')
        from psij_ext.functions.bundles import RUNNER
        from psij_ext.functions.pool import Pool

        session = session_of(scheduler, url)
        with as_psij_exceptions():
            own = {
                "group": group,
                "send": list(send) if isinstance(send, Iterable) and not isinstance(send, str) else send,
            }
            custom = {**(custom_attributes or {}), **{key: value for key, value in own.items() if value is not None}}
            billing = {"account": account, "queue_name": queue}
            spec = {
                "executable": "/bin/bash",
                "resources": {"cpu_cores_per_process": cores, "gpu_cores_per_process": gpus, "memory": memory},
                "attributes": {**billing, "duration": duration, "custom_attributes": custom},
            }
            (request,) = throttled([read_spec(spec, session.settings)], max_running)
            pythons = _usual_pythons(session.host.remote) if python is None else [values.short(python, "python")]
            arguments = ("-c", _starting(pythons), "python", "-B", RUNNER, PYTHON, *_import_folders(request))
            start = session.own_host.current_directory() if request.send else None
            request = request._replace(arguments=arguments, output_is_result=False, send_start=start)
            self._pool = Pool(session, request, None if token is None else values.short(token, "token"))
        self._max_workers = request.max_running or _WORKERS_WITH_NO_THROTTLE

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> CallFuture[T]:
        return self._pool.add(fn, [[(args, kwargs)]])[0]

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[T]:
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        calls = [(arguments, dict[str, object]()) for arguments in zip(*iterables)]
        return self._results(self._pool.add(fn, chunks(calls, chunksize))[::-1], deadline)

    def _results(self, last_first: list[Task], deadline: float | None) -> Iterator[Any]:
        try:
            while last_first:
                error = last_first[-1].exception(None if deadline is None else deadline - time.monotonic())
                yield from last_first.pop().values
                if error is not None:
                    raise error
        finally:
            self._pool.cancel_soon(last_first)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.shutdown(wait=wait, cancel_futures=cancel_futures)


def _usual_pythons(is_remote: bool) -> list[str]:
    """The caller's own has its packages. On another machine, that path says nothing."""
    on_path = [f"python3.{sys.version_info.minor}", "python3"]
    return on_path if is_remote else [sys.executable, *on_path]


def _starting(pythons: Sequence[str]) -> str:
    """Bash that runs the first of these that the node has."""
    words = " ".join(f"~/{quote(one[2:])}" if one.startswith("~/") else quote(one) for one in pythons)
    missing = f"psij-ext: the node has no {' or '.join(pythons)}: set python= to the path of a {PYTHON}."
    attempt = 'type -P -- "$python" >/dev/null && exec -- "$python" "$@"'
    return f"for python in {words}; do {attempt}; done; echo {quote(missing)} >&2; exit 127"


def _import_folders(request: Request) -> list[str]:
    """Where in the job's directory the sent parts of this program's `sys.path` arrive."""
    folders = [
        os.path.normpath(os.path.join(name_of(sent), os.path.relpath(folder, path)))
        for folder in map(os.path.abspath, sys.path)
        for sent in request.send
        if is_inside(folder, path := os.path.abspath(sent)) or is_inside(path, folder)
    ]
    return [folder for folder in dict.fromkeys([*folders, "."]) if ".." not in folder.split("/")]
