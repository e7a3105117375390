"""The verb doctor."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from typing import Any, Callable

from psij_ext.cli import output
from psij_ext.errors import Error, Misconfigured
from psij_ext.schedulers.base import Scheduler
from psij_ext.text import version_numbers
from psij_ext.workdir.layout import new_mark

#: Name, the check itself, how to mend it, and whether the later checks depend on it.
Check = tuple[str, Callable[[], str], str, bool]


def _login(scheduler: Scheduler) -> str:
    if not scheduler.host.remote:
        return "not used: the scheduler's commands run on this machine"
    return f"logged in as {scheduler.host.identity.user} on {scheduler.host.identity.hostname}"


def _tools(scheduler: Scheduler) -> str:
    paths = {tool: scheduler.host.which(scheduler.tool_path(tool)) for tool in scheduler.tools}
    # A PATH in the environment setting is the one that the commands are looked up in.
    for folder in filter(None, scheduler.settings.environment.get("PATH", "").split(":")):
        paths.update((tool, scheduler.host.which(f"{folder}/{tool}")) for tool, path in paths.items() if not path)
    if missing := [scheduler.tool_path(tool) for tool, path in paths.items() if not path]:
        raise Misconfigured(f"not found: {', '.join(missing)}")
    return "found in " + ", ".join(sorted({str(path).rpartition("/")[0] for path in paths.values()}))


def _version(scheduler: Scheduler) -> str:
    version = scheduler.site().version()
    if version_numbers(version) < version_numbers(scheduler.oldest_version):
        raise Misconfigured(f"{version} is older than {scheduler.oldest_version}")
    return version


def _answers(scheduler: Scheduler) -> str:
    jobs, nodes = scheduler.unfinished(scheduler.host.identity.user), scheduler.site().nodes()
    return f"{len(jobs)} unfinished jobs of yours; {sum(n.state == 'alive' for n in nodes)} of {len(nodes)} nodes alive"


def _work_directory(scheduler: Scheduler) -> str:
    store, probe = scheduler.store, f"probe-{new_mark()}"
    try:
        store.write(store.root, {probe: "probe\n"})
    finally:
        store.host.remove([f"{store.root}/{probe}"])
    mode = store.host.shell('stat -L -c %a -- "$1"', store.root).stdout.strip()
    if not mode.endswith("700"):
        raise Misconfigured(f"{store.root} has mode {mode}, so others may read what your jobs are given")
    return store.root


def _checks(scheduler: Scheduler) -> Iterator[Check]:
    address = scheduler.settings.submit_host
    ssh_remedy = f"`ssh {address} true` must work with no prompt: load your key, and accept the host's key once."
    yield "ssh", lambda: _login(scheduler), ssh_remedy, True
    room = "Set work_directory to a folder with free space that the nodes can read, and keep it at mode 700."
    yield "work directory", lambda: _work_directory(scheduler), room, False
    yield "tools", lambda: _tools(scheduler), "Put them on PATH, or set bin or bin_overrides.", True
    yield "version", lambda: _version(scheduler), f"Use version {scheduler.oldest_version} or later.", False
    down = "See whether its own commands work in a shell. If they do, copy their variables to the environment setting."
    yield "scheduler", lambda: _answers(scheduler), down, False


def _row(name: str, detail: object, remedy: str | None = None) -> dict[str, Any]:
    return {"check": name, "ok": remedy is None, "detail": str(detail), "remedy": remedy}


def doctor(connect: Callable[[], Scheduler], options: Namespace) -> int:
    try:
        scheduler = connect()
    except Error as error:
        rows = [_row("settings", error, "Correct that setting.")]
    else:
        rows = [_row("settings", "read without error")]
        for name, check, remedy, essential in _checks(scheduler):
            try:
                rows.append(_row(name, check()))
            except Error as error:
                rows.append(_row(name, error, remedy))
                if essential:
                    break
    output.result(options, rows)
    return 0 if all(row["ok"] for row in rows) else 1
