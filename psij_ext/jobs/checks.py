"""What `doctor` checks, and how to mend each."""

from __future__ import annotations

from typing import Any

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Error, Misconfigured
from psij_ext.core.text import size_in_words, version_numbers
from psij_ext.host import Host
from psij_ext.inputs.settings import Settings
from psij_ext.inputs.specs.spec import read_specs
from psij_ext.jobs.submit.plan import Planner
from psij_ext.schedulers.base import Check, Scheduler, Site
from psij_ext.store.layout import Workdir, new_mark


def row(name: str, detail: object, remedy: str | None = None) -> dict[str, Any]:
    return {"check": name, "ok": remedy is None, "detail": str(detail), "remedy": remedy}


def run_checks(scheduler: Scheduler, settings: Settings, clock: Clock) -> list[dict[str, Any]]:
    rows = []
    for check in _checks(scheduler, settings, clock):
        try:
            rows.append(row(check.name, check.run()))
        except Error as error:
            rows.append(row(check.name, error, check.remedy or error.advice))
            if check.essential:
                break
    return rows


def _checks(scheduler: Scheduler, settings: Settings, clock: Clock) -> list[Check]:
    site, workdir = scheduler.site(), scheduler.workdir
    return [
        Check("ssh", lambda: _login(workdir.host), "", essential=True),  # each cause has its own advice
        Check(
            "work directory",
            lambda: _work_directory(workdir),
            "Set work_directory to a folder with free space that the nodes can read, and keep it at mode 700.",
        ),
        Check(
            "tools", site.locate_tools, f"{_how_to_find_tools(settings)}, or set bin or bin_overrides.", essential=True
        ),
        Check("version", lambda: _version(site), f"Use version {site.oldest_version} or later."),
        Check(
            "scheduler",
            lambda: _answers(scheduler, site),
            "See whether its own commands work in a shell. "
            "If they do, copy their variables to the environment setting.",
            essential=True,
        ),
        *site.own_checks(),
        Check("job settings", lambda: _job_settings(scheduler, settings, clock), "Correct the setting that it names."),
    ]


def _how_to_find_tools(settings: Settings) -> str:
    if not settings.submit_host:
        return "Put them on PATH"
    return "Put them on PATH in your profile on that host" + (
        "" if settings.login_shell else " and set login_shell = true"
    )


def _login(host: Host) -> str:
    if not host.remote:
        return "not used: the scheduler's commands run on this machine"
    host.environment()
    return f"logged in as {host.identity.user} on {host.identity.hostname}"


def _work_directory(workdir: Workdir) -> str:
    root, probe = workdir.root, f"probe-{new_mark(0)}"
    try:
        workdir.write(root, {probe: "probe\n"})
    finally:
        workdir.host.remove([f"{root}/{probe}"])
    mode = workdir.host.shell('stat -L -c %a -- "$1"', root).stdout.strip()
    if not mode.endswith("700"):
        raise Misconfigured(f"{root} has mode {mode}, so others may read what your jobs are given")
    size = size_in_words(workdir.host.bytes_under([f"{root}/"]).get(f"{root}/", 0))
    return f"{root} holds {size}; `psij-ext clean --until 30d` clears the jobs that ended before then, results too"


def _version(site: Site) -> str:
    version = site.version()
    if version_numbers(version) < version_numbers(site.oldest_version):
        raise Misconfigured(f"{version} is older than {site.oldest_version}")
    return version


def _answers(scheduler: Scheduler, site: Site) -> str:
    jobs, nodes = scheduler.jobs.unfinished(scheduler.workdir.owner), site.nodes()
    alive = sum(node.state == "alive" for node in nodes)
    return f"{len(jobs)} unfinished jobs of yours; {alive} of {len(nodes)} nodes alive"


def _job_settings(scheduler: Scheduler, settings: Settings, clock: Clock) -> str:
    Planner(scheduler, clock, read_specs({"executable": "true"}, settings)).preview()
    return "a plain job can be written with them"
