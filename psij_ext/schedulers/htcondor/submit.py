"""Submits a batch as one cluster, and its watcher if it has dependencies."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from psij_ext.errors import BadInput, Error, Interrupted, Refused, TooManyJobs, Unreachable, Unsupported
from psij_ext.host import Command, Result
from psij_ext.model import Request
from psij_ext.schedulers.base import Batch, Plan, Submitter
from psij_ext.schedulers.htcondor import ads, archive, eventlog, ids, native, render, states, transfer
from psij_ext.schedulers.htcondor.render import Design
from psij_ext.text import version_numbers
from psij_ext.workdir import label
from psij_ext.workdir.layout import marked_at
from psij_ext.wrapper import jobscript

if TYPE_CHECKING:
    from psij_ext.schedulers.htcondor.client import Client

_NOT_REACHED = re.compile(r"Failed to connect|Can't find address|Unable to (connect|locate)|Couldn't contact")
_QUEUE_FULL = re.compile("MAX_JOBS_PER_OWNER|MAX_JOBS_SUBMITTED")
# Past this point the cause may be a broken connection, with the commit made.
_MAYBE_COMMITTED = re.compile(r"Failed to (commit|spool|create|set|queue|send)|CEDAR|timed? ?out", re.I)
_SURELY_SPELT_RIGHT = re.compile(
    r"\+.*|request_\w+|requirements|rank|universe|(docker|container)_image|transfer_(in|out)put_files|batch_name"
).fullmatch
_WATCHER_PAUSE = "ifThenElse(time() - QDate < 600, 4, 15)"
_WATCHER_TOOLS = ("condor_q", "condor_history", "condor_qedit", "condor_rm", "condor_reschedule")


class CondorSubmitter(Submitter):
    batch_limit = 20_000

    def __init__(self, client: Client) -> None:
        self._client = client
        #: One copy of each, which keeps a large batch small in memory.
        self._designs: dict[tuple[object, ...], Design] = {}
        self._spelt_right: set[str] = set()
        self._can_mail_at_start = False

    def plan(self, request: Request) -> Plan:
        job = render.design(request, self._client.settings)
        job = self._designs.setdefault((*job.commands.items(), *job[1:]), job)
        load = None
        if job.transfer != "no":
            load = transfer.cargo(request, job, self._client.host)
        if "start" in request.email_on:
            self._check_mail_at_start()
        if request.native:
            self._check_spelling(request, job)
        return Plan(request._replace(queue_name=job.schedd), render.group(job), (job, load))

    def _check_mail_at_start(self) -> None:
        if not self._can_mail_at_start:
            version = self._client.site().version()
            if version_numbers(version) < [24, 10]:
                raise Unsupported(f"email_on: mail at the start needs HTCondor 24.10, and this is {version}")
            self._can_mail_at_start = True

    def _check_spelling(self, request: Request, job: Design) -> None:
        """condor_submit only warns of a misspelt command, and by then the job is in: so try it dry."""
        doubtful = (native.commands(request.native).keys() & job.commands.keys()) - self._spelt_right
        if doubtful := {key for key in doubtful if not _SURELY_SPELT_RIGHT(key)}:
            trial = {"executable": "/bin/bash", "initialdir": "/", **job.commands}
            script = 'printf %s "$1" | "$2" -dry-run /dev/null -'
            command = self._client.command("condor_submit")
            argv = ["bash", "--norc", "-c", script, "bash", render.submit_file([trial]), *command.argv]
            warnings = self._client.host.run(command._replace(argv=argv)).stderr
            for key in re.findall(r"the line '(\w+) ?=.*was unused", warnings):
                if key.lower() in doubtful:
                    raise BadInput(f"custom attribute {key} is no submit command: use +{key} for a job attribute")
            self._spelt_right |= doubtful

    def files(self, batch: Batch) -> dict[str, str]:
        first: Design = batch.plans[0].options[0]
        banned = "" if first.transfer == "no" else "," + transfer.banned_in_outputs(first)
        folder = native.safe_path(batch.folder, "work_directory", banned)
        log = eventlog.SPOOLED_FILE if first.transfer == "spool" else eventlog.FILE
        shared = {
            "executable": "/bin/bash",
            "transfer_executable": "false",
            "arguments": native.arguments(f"{folder}/{jobscript.file_name(0)}", "$(Process)"),
            "initialdir": folder,
            "log": f"{folder}/{log}",
            "+PsijBatch": f'"{label.escape(folder)}"',
        }
        jobs, requests = [], []
        for member, (request, _, (job, load)) in enumerate(batch.plans):
            jobs.append(job.commands)
            if load:
                wrapper = jobscript.file_name(member)
                carried = transfer.commands(request, load, f"{folder}/{wrapper}", job.listed_inputs)
                jobs[-1] = {**job.commands, **carried, "arguments": native.arguments(wrapper, "$(Process)")}
            requests.append(transfer.on_node(request, load) if load else request)
        own_part = jobscript.assignments({"_psij_transferred": None if first.transfer == "no" else 1})
        own_part += jobscript.shell_source("schedulers/htcondor/job.sh")
        environment, names = self._client.host.environment(), render.names([plan.request for plan in batch.plans])
        return {
            "batch.sub": render.submit_file(jobs, {**{key: [value] for key, value in shared.items()}, **names}),
            log: "",  # HTCondor would run the job in silence if it could not make the log itself
            **jobscript.wrappers(requests, folder, own_part, environment, in_image=first.in_image),
        }

    def trace(self, folder: str) -> str:
        return f"{os.path.basename(folder)}/batch.sub"

    def _submit_command(self, batch: Batch, file: str) -> Command:
        job: Design = batch.plans[0].options[0]
        options = [*self._client.schedd_options(job.schedd), *(["-spool"] if job.transfer == "spool" else [])]
        return self._client.command("condor_submit", *options, "-terse", f"{batch.folder}/{file}")

    def command(self, batch: Batch) -> Command:
        return self._submit_command(batch, "batch.sub")

    def read_ids(self, batch: Batch, result: Result) -> list[str]:
        found = _submitted(result)
        if len(found) != len(batch.plans):
            raise Interrupted(f"condor_submit did not name the jobs that it made: {result.complaint}")
        return [ids.join(job, batch.first.queue_name) for job in found]

    def find(self, folder: str, queue_name: str | None) -> list[str]:
        marked = ["-constraint", f'PsijBatch =?= "{label.escape(folder)}"']
        jobs = {*self._client.queue_ads(queue_name, marked, ads.BRIEF), *archive.stories(self._client.store, folder)}
        if not jobs:
            # A day's margin: the clocks may differ, and the history is only roughly in order.
            before = (marked_at(os.path.basename(folder)) or 0) - 86400
            since = ["-since", f"EnteredCurrentStatus < {before}", "-scanlimit", "10000"]
            jobs = set(self._client.history_ads(queue_name, [*marked, *since]))
        return [ids.join(job, queue_name) for job in sorted(jobs, key=lambda job: int(job.partition(".")[2]))]

    def settle(self, batch: Batch, native_ids: Sequence[str], /, *, recovered: bool) -> None:
        store, job = self._client.store, batch.plans[0].options[0]
        cluster = ids.cluster_of(native_ids[0])
        if recovered and job.transfer == "spool":
            stuck = f"ClusterId == {cluster} && HoldReasonCode =?= {states.SPOOLING}"
            if self._client.queue_ads(job.schedd, ["-constraint", stuck], ads.BRIEF):
                raise Unreachable("condor_submit was cut short before it had sent the input files")
        if batch.first.dependencies:
            self._start_watcher(batch, cluster)
        with suppress(Error):  # only a job that the history has forgotten is looked up there
            store.write(archive.index_folder(store), {archive.index_name(native_ids[0]): batch.folder})

    def leftovers(self, folder: str, native_ids: Sequence[str], /) -> list[str]:
        store = self._client.store
        entries = [f"{archive.index_folder(store)}/{archive.index_name(native_id)}" for native_id in native_ids[:1]]
        return [path for path in entries if store.read(path) == folder]

    def _start_watcher(self, batch: Batch, cluster: str) -> None:
        client, job = self._client, batch.plans[0].options[0]
        children = f"ClusterId == {cluster} && PsijReady =?= false && JobStatus != {states.REMOVED}"
        variables = {
            "batch": batch.folder,
            "children": children,
            "own_schedd": client.schedd_options(job.schedd),
            "pool": client.pool_options(),
            "index": archive.index_folder(client.store),
        }
        script = f"{batch.folder}/watch.sh"
        # A spooled program is made executable; on a shared disk ours stays private, so bash reads it.
        start = {"executable": script, "leave_in_queue": "false"}
        if job.transfer != "spool":
            start = {"executable": "/bin/bash", "transfer_executable": "false", "arguments": native.arguments(script)}
        watcher = {
            "universe": "local",
            **start,
            "initialdir": batch.folder,
            "batch_name": "psij-ext-watcher",
            "notification": "Never",
            "requirements": f"NumJobStarts =?= 0 || time() - EnteredCurrentStatus >= {_WATCHER_PAUSE}",
            "on_exit_remove": "ExitCode =?= 0",
            "periodic_release": f"!member(HoldReasonCode, {{{', '.join(map(str, states.HARMLESS_HOLDS))}}})",
            "+OtherJobRemoveRequirements": f'"{children}"',
            "+PsijWatcher": "true",
        }
        tools = {tool: client.tool_path(tool) for tool in _WATCHER_TOOLS}
        environment = client.tool_environment("CONDOR_CONFIG")
        files = {
            "watch.sh": jobscript.watcher(batch.first, "htcondor", variables, environment, tools),
            "watcher.sub": render.submit_file([watcher]),
        }
        client.store.write(batch.folder, files, atomic=True)
        _submitted(client.host.run(self._submit_command(batch, "watcher.sub")))


def _submitted(result: Result) -> list[str]:
    """The jobs that `condor_submit -terse` names."""
    ranges = re.findall(r"(?m)^([0-9]+)\.([0-9]+) - \1\.([0-9]{1,6})$", result.stdout)
    if not result.code:
        return [f"{cluster}.{proc}" for cluster, first, last in ranges for proc in range(int(first), int(last) + 1)]
    if "MAX_JOBS_PER_SUBMISSION" in result.stderr:
        raise TooManyJobs(result.complaint)
    if _QUEUE_FULL.search(result.stderr) or "SUBMIT_REQUIREMENT" in result.stderr:
        raise Refused(result.complaint)
    if not ranges and _NOT_REACHED.search(result.stderr) and "Failed to spool" not in result.stderr:
        raise Unreachable(result.complaint)
    if ranges or "ERROR" not in result.stderr or _MAYBE_COMMITTED.search(result.stderr):
        raise Interrupted(result.complaint, otherwise=Refused if _refusal(result.stderr) else Unreachable)
    raise Refused(result.complaint)


def _refusal(stderr: str) -> bool:
    """A failed commit has a second ERROR line, with the schedd's reason, only if the schedd answered."""
    return stderr.count("ERROR") > 1 and not re.search("CEDAR|timed? ?out|[Cc]onnection", stderr)
