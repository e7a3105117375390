"""What `doctor` checks, and how to mend each. The last check is one small job, from its submit to its output."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from psij_ext.core.errors import Error, Misconfigured
from psij_ext.core.model import Action, Effect, Record, State
from psij_ext.core.text import size_in_words, version_numbers
from psij_ext.host import Host
from psij_ext.inputs.settings import Settings
from psij_ext.inputs.specs.spec import read_spec, read_specs
from psij_ext.jobs import control
from psij_ext.jobs.output import read_logs
from psij_ext.jobs.query.find import find
from psij_ext.jobs.query.selection import Selection
from psij_ext.jobs.submit.plan import Planner
from psij_ext.jobs.submit.submission import Submission
from psij_ext.schedulers.base.scheduler import Scheduler
from psij_ext.schedulers.base.site import Check, Site
from psij_ext.session import Session
from psij_ext.store.layout import Workdir, new_mark


def row(name: str, detail: object, remedy: str | None = None) -> dict[str, Any]:
    return {"check": name, "ok": remedy is None, "detail": str(detail), "remedy": remedy}


def run_checks(session: Session) -> list[dict[str, Any]]:
    rows = []
    for check in _checks(session):
        try:
            rows.append(row(check.name, check.run()))
        except Error as error:
            rows.append(row(check.name, error, check.remedy or error.advice))
            if check.essential:
                break
    return rows


def _checks(session: Session) -> list[Check]:
    scheduler, settings = session.scheduler, session.settings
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
        Check("job settings", lambda: _job_settings(session), "Correct the setting that it names."),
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


def _job_settings(session: Session) -> str:
    Planner(session.scheduler, session.clock, read_specs({"executable": "true"}, session.settings)).preview()
    return "a plain job can be written with them"


_CHECK = "test job"
_NAME = "psij-ext-doctor"
_SECONDS_TO_LEAVE = 60
_UNREADABLE_WRAPPER = (126, 127)


class TrialJob:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._clock = session.own_clock

    def run(self, timeout: float) -> dict[str, Any]:
        """Gives its row. However this is left, the job is taken out of the queue."""
        word = os.urandom(4).hex()
        spec = {"name": _NAME, "script": f"echo {word}", "attributes": {"duration": 120}}
        try:
            request = read_spec(spec, self._session.settings)._replace(output_is_result=False)
            submission = Submission(self._session, [request])
        except Error as error:
            return row(_CHECK, error, "Correct the setting that it names.")
        try:
            (record,) = submission.send()
            result = self._judge(self._await_end(record, timeout), word, timeout)
        except Error as error:
            result = row(_CHECK, error, "Put what the site demands of every job in additional_attributes.")
        finally:
            left = self._remove(submission)
        return row(_CHECK, f"{result['detail']} {left}", "Delete that job.") if left else result

    def _await_end(self, record: Record, timeout: float) -> Record:
        for _ in self._clock.rounds(timeout, 0.5, 30):
            with suppress(Error):  # an outage that lasts shows as a job that does not run
                record = find(self._session, Selection([record])).by_id.get(record.native_id, record)
            if record.ended:
                break
        return record

    def _judge(self, record: Record, word: str, timeout: float) -> dict[str, Any]:
        job = f"job {record.native_id}"
        if not record.ended:
            reasons = [record.reason.rstrip(".")] if record.reason else []
            if record.current_state == State.QUEUED:
                with suppress(Error):
                    reasons += self._session.scheduler.jobs.why_waiting(record)
            why = "; ".join(reasons) or "the scheduler gives no reason"
            remedy = "Mend that cause. If the cluster is only busy, give the job longer with --timeout."
            return row(_CHECK, f"{job} was still {record.current_state} after {timeout:g} s: {why}.", remedy)
        if record.current_state != State.COMPLETED:
            remedy = f"See `psij-ext logs --id {record.native_id}`, and docs/sites.md for settings that sites need."
            if record.exit_code in _UNREADABLE_WRAPPER:
                remedy = "The node cannot read the work directory: move it, or on HTCondor set file_transfer = yes."
            return row(_CHECK, f"{job} ended {record.current_state}: {record.reason}", remedy)
        if not self._has_printed(record, word):
            remedy = "Set work_directory to a folder that the nodes write to, and that this machine sees."
            return row(_CHECK, f"{job} completed, but its output is not in {record.stdout_path}.", remedy)
        return row(_CHECK, f"{job} ran, and its output came back.")

    def _has_printed(self, record: Record, word: str) -> bool:
        rounds = self._clock.rounds(self._session.settings.command_timeout, 1)  # a shared disk can be slow to show it
        return any(word in (read_logs(self._session, record, 10, {})["stdout"] or "") for _ in rounds)

    def _remove(self, submission: Submission) -> str | None:
        """Says so if the job may be left in the queue."""
        if not (record := submission.records[0]):
            return f"A job named {_NAME} may have gone in." if submission.is_in_doubt else None
        with suppress(Error):
            (outcome,) = control.act(self._session, Action.DELETE, Selection([record]))
            if outcome.outcome == Effect.FINISHED or self._await_end(record, _SECONDS_TO_LEAVE).ended:
                return None
        return f"Job {record.native_id} could not be removed."
