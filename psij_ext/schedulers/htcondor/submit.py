"""Submits a batch as one cluster."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from psij_ext.errors import BadInput, CannotStart, Error, Unsupported
from psij_ext.lazy import cached_property
from psij_ext.model import Request
from psij_ext.schedulers.base import Batch, Plan, Submitter
from psij_ext.schedulers.htcondor import ads, archive, dependencies, eventlog, ids, native, render, transfer
from psij_ext.schedulers.htcondor.render import SubmitDescription
from psij_ext.schedulers.htcondor.settings import HTCondorSettings
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.schedulers.htcondor.transfer import TransferList
from psij_ext.text import version_numbers
from psij_ext.workdir import label
from psij_ext.workdir.layout import Workdir, marked_at
from psij_ext.wrapper import bash, jobscript

SUBMIT_FILE = "batch.sub"

_SURELY_SPELT_RIGHT = re.compile(
    r"\+.*|request_\w+|requirements|rank|universe|(docker|container)_image|transfer_(in|out)put_files|batch_name"
).fullmatch


class JobOptions(NamedTuple):
    description: SubmitDescription
    #: None on a shared disk.
    transfer_list: TransferList | None


class CondorSubmitter(Submitter[JobOptions]):
    batch_limit = 20_000

    def __init__(self, tools: CondorTools, settings: HTCondorSettings, workdir: Workdir) -> None:
        self._tools = tools
        self._settings = settings
        self._workdir = workdir
        #: One copy of each, which keeps a large batch small in memory.
        self._descriptions: dict[tuple[object, ...], SubmitDescription] = {}
        self._spelt_right: set[str] = set()
        self._check_work_directory = cache(lambda banned: native.safe_path(workdir.batches, "work_directory", banned))

    @cached_property
    def _version(self) -> str:
        return self._tools.version()

    def plan(self, request: Request) -> Plan[JobOptions]:
        description = render.describe(request, self._settings)
        description = self._descriptions.setdefault(description.key(), description)
        transfer_list = None
        if description.transfer != "no":
            transfer_list = transfer.list_for(request, description, self._workdir.host)
        if "start" in request.email_on and version_numbers(self._version) < [24, 10]:
            raise Unsupported(f"email_on: mail at the start needs HTCondor 24.10, and this is {self._version}")
        banned = "" if description.transfer == "no" else "," + transfer.banned_in_outputs(description)
        self._check_work_directory(banned)
        if request.native:
            self._check_spelling(request, description)
        request = request._replace(queue_name=description.schedd)
        return Plan(request, render.group(description), JobOptions(description, transfer_list))

    def _check_spelling(self, request: Request, description: SubmitDescription) -> None:
        """condor_submit only warns of a misspelt command, and by then the job is in: so try it dry."""
        given = native.commands(request.native).keys() & description.commands.keys()
        doubtful = {key for key in given - self._spelt_right if not _SURELY_SPELT_RIGHT(key)}
        if not doubtful:
            return
        trial = {"executable": "/bin/bash", "initialdir": "/", **description.commands}
        for key in self._tools.unused_commands(render.submit_file([trial])):
            if key.lower() in doubtful:
                raise BadInput(f"custom attribute {key} is no submit command: use +{key} for a job attribute")
        self._spelt_right |= doubtful

    def files(self, batch: Batch[JobOptions]) -> dict[str, str]:
        shared = batch.options[0].description
        log = eventlog.SPOOLED_FILE if shared.spooled else eventlog.FILE
        return {
            SUBMIT_FILE: _submit_file(batch, log),
            log: "",  # HTCondor would run the job in silence if it could not make the log itself
            **self._wrappers(batch),
        }

    def _wrappers(self, batch: Batch[JobOptions]) -> dict[str, str]:
        shared = batch.options[0].description
        requests = [
            transfer.on_node(request, options.transfer_list) if options.transfer_list else request
            for request, options in zip(batch.requests, batch.options)
        ]
        own_part = bash.assignments({"_psij_transferred": None if shared.transfer == "no" else 1})
        own_part += bash.source("schedulers/htcondor/job.sh")
        inherited = self._workdir.host.environment()
        return jobscript.wrappers(requests, batch.folder, own_part, inherited, in_image=shared.in_image)

    def preview(self, batch: Batch[JobOptions]) -> str:
        shared = batch.options[0].description
        return self._tools.submit_line(shared.schedd, f"{batch.folder}/{SUBMIT_FILE}", spool=shared.spooled)

    def send(self, batch: Batch[JobOptions]) -> list[str]:
        shared, path = batch.options[0].description, f"{batch.folder}/{SUBMIT_FILE}"
        jobs = self._tools.submit(shared.schedd, path, len(batch.requests), spool=shared.spooled)
        return [ids.join(job, shared.schedd) for job in jobs]

    def is_sending(self, folder: str) -> bool:
        return any(self._tools.is_submitting(f"{folder}/{name}") for name in (SUBMIT_FILE, dependencies.SUBMIT_FILE))

    def find(self, folder: str, queue_name: str | None) -> list[str]:
        marked = f'PsijBatch =?= "{label.escape(folder)}"'
        jobs = {*self._tools.queued_where(queue_name, marked, ads.BRIEF), *archive.logged_events(self._workdir, folder)}
        if not jobs:
            # A day's margin: the clocks may differ, and the history is only roughly in order.
            jobs = set(self._tools.ended_where(queue_name, marked, since=(marked_at(folder) or 0) - 86400))
        return [ids.join(job, queue_name) for job in sorted(jobs, key=ids.proc_of)]

    def finish(self, batch: Batch[JobOptions], native_ids: Sequence[str], /, *, recovered: bool) -> None:
        shared = batch.options[0].description
        cluster = ids.cluster_of(native_ids[0])
        if recovered:
            queued = self._tools.queued_where(shared.schedd, f"ClusterId == {cluster}", ads.FULL)
            if any(ad.get("PsijBatch") != label.escape(batch.folder) for ad in queued.values()):
                return  # the schedd has lost the batch, and given its number to another
            if shared.spooled and self._lacks_input(shared.schedd, cluster, queued):
                raise CannotStart("condor_submit was cut short before it had sent the input files")
        if batch.first.dependencies:
            watcher = dependencies.Watcher(self._tools, self._workdir, shared, cluster)
            if not recovered or watcher.is_missing():
                watcher.start(batch.folder, batch.first)
        with suppress(Error):  # only a job that the history has forgotten is looked up there
            self._workdir.write(archive.index_folder(self._workdir), {archive.index_name(native_ids[0]): batch.folder})

    def _lacks_input(self, schedd: str | None, cluster: str, queued: dict[str, ads.Ad]) -> bool:
        """The schedd holds such jobs, or removes them if it saw the transfer fail."""
        found = queued or self._tools.ended(schedd, [f"{cluster}.0"])
        if not found or any("JobCurrentStartDate" in ad for ad in found.values()):
            return False
        return any("StageInFinish" not in ad for ad in found.values())

    def leftovers(self, folder: str, native_ids: Sequence[str], /) -> list[str]:
        if not native_ids:
            return []
        entry = f"{archive.index_folder(self._workdir)}/{archive.index_name(native_ids[0])}"
        return [entry] if self._workdir.read(entry) == folder else []


def _submit_file(batch: Batch[JobOptions], log: str) -> str:
    folder = batch.folder
    defaults = {
        "executable": ["/bin/bash"],
        "transfer_executable": ["false"],
        "arguments": [native.arguments(f"{folder}/{jobscript.file_name(0)}", "$(Process)")],
        "initialdir": [folder],
        "log": [f"{folder}/{log}"],
        "+PsijBatch": [f'"{label.escape(folder)}"'],
        **render.names(batch.requests),
    }
    jobs = []
    for member, (request, (description, transfer_list)) in enumerate(zip(batch.requests, batch.options)):
        commands = description.commands
        if transfer_list:
            wrapper = jobscript.file_name(member)
            carried = transfer.commands(request, transfer_list, f"{folder}/{wrapper}", description.listed_inputs)
            commands = {**commands, **carried, "arguments": native.arguments(wrapper, "$(Process)")}
        jobs.append(commands)
    return render.submit_file(jobs, defaults)
