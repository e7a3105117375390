"""Submits a batch as one array, and its watcher if it has dependencies."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from psij_ext.errors import Error, Interrupted, Refused, TooManyJobs, Unreachable, Unsupported
from psij_ext.host import Command, Result
from psij_ext.lazy import cached_property
from psij_ext.log import warn
from psij_ext.model import Request
from psij_ext.schedulers.base import Batch, Plan, Submitter
from psij_ext.schedulers.oar import actions, dependencies, parse, render
from psij_ext.schedulers.oar.follow import PROGRESS_FILE
from psij_ext.workdir import label
from psij_ext.workdir.layout import marked_at
from psij_ext.wrapper import jobscript

if TYPE_CHECKING:
    from psij_ext.schedulers.oar.client import Client

# OAR's own directory and output options cannot take every path, and one quote in `-d` takes the node
# out of service. So they get fixed values, and the wrapper does that work.
_NO_PATHS = ("-d", "/", "-O", "/dev/null", "-E", "/dev/null")
_PARAMETERS = "members"
_SERVER_DOWN, _RESERVATION_REFUSED = 9, 10
_DATABASE_TROUBLE = re.compile(r"DB connection|could not connect|[Cc]onnection (refused|to server)|OperationalError")
_ARRAY_TOO_LARGE = re.compile(r"(?is)array.{0,80}(limit|too (many|large|big)|more than|exceed)|more than.{0,40}array")


class OarSubmitter(Submitter):
    batch_limit = 10_000

    def __init__(self, client: Client) -> None:
        self._client = client
        self._cluster_time = cache(client.local_time)
        self._warned_of_memory = False

    @cached_property
    def _gpus(self) -> dict[str, dict[str, str]]:
        from psij_ext.schedulers.oar.site import Cluster

        return Cluster(self._client).gpu_devices()

    def plan(self, request: Request) -> Plan:
        request, site = render.normalised(request), self._client.settings
        if request.memory and not site.memory_property and not self._warned_of_memory:
            warn("resources.memory is not passed to OAR, as the memory_property setting names no property for it")
            self._warned_of_memory = True
        hosts = None
        if request.exclusive_node_use and request.gpus_per_node:
            # `-l` cannot ask for whole nodes and for a number of GPUs at once.
            hosts = [h for h, own in self._gpus.items() if len(own) >= request.gpus_per_node and "'" not in h]
            if not hosts:
                raise Unsupported(f"resources.gpu_cores_per_process: no node has {request.gpus_per_node} GPUs")
        start = (
            self._cluster_time(request.start_time) if request.start_time and request.start_time > time.time() else None
        )
        options = render.options(request, site, start, hosts)
        alone = object() if "reservation" in request.native else None  # OAR has no arrays of reservations
        return Plan(request, (options, request.hold, alone), options)

    def _members(self, batch: Batch) -> list[str]:
        return [f"{member} {label.encode(plan.request)}" for member, plan in enumerate(batch.plans)]

    def files(self, batch: Batch) -> dict[str, str]:
        site, first = self._client.settings, batch.first
        if re.search(r"[\x00-\x1f]", batch.folder):
            raise Unsupported("work_directory: OAR cannot be given a path with a control character")
        wants_gpus = any(f"{site.gpu_property}=" in choice for choice in render.resources(first, site))
        devices = self._gpus if wants_gpus or first.gpus_per_node else {}
        variables = {
            "_psij_remote_shell": site.remote_shell,
            "_psij_has_parents": 1 if first.dependencies else None,
            "_psij_checkpoint_signal": " ".join(s for s in first.native.get("signal", ()) if s.isalnum()),
            "_psij_gpu_property": site.gpu_property,
            "_psij_gpu_devices": [f"{host}/{gpu}={n}" for host, own in devices.items() for gpu, n in own.items()],
        }
        own_part = jobscript.assignments(variables) + jobscript.shell_source("schedulers/oar/job.sh")
        requests = [plan.request for plan in batch.plans]
        files = jobscript.wrappers(requests, batch.folder, own_part, self._client.host.environment())
        if len(requests) > 1:
            files[_PARAMETERS] = "\n".join(self._members(batch)) + "\n"
        return {**files, PROGRESS_FILE: ""}

    def trace(self, folder: str) -> str:
        return f"{os.path.basename(folder)}/job-0.sh'"

    def command(self, batch: Batch) -> Command:
        names = {label.plain_name(plan.request.name or "") for plan in batch.plans}
        options = [
            f"--name={names.pop() if len(names) == 1 else 'psij-ext-batch'}",
            *_NO_PATHS,
            *batch.plans[0].options,
        ]
        start = parse.our_command(batch.folder)
        if len(batch.plans) == 1:
            return self._client.command("oarsub", *options, f"{start} {self._members(batch)[0]}")
        # The file's name reaches a shell unquoted, so it is given from inside its folder.
        command = self._client.command("oarsub", *options, "--array-param-file", _PARAMETERS, start)
        return command._replace(directory=batch.folder)

    def read_ids(self, batch: Batch, result: Result) -> list[str]:
        return _submitted(result, len(batch.plans))

    def find(self, folder: str, queue_name: str | None) -> list[str]:
        mark = os.path.basename(folder)
        since = (marked_at(mark) or 0) - 86400  # the clocks may differ
        jobs = self._client.jobs_since(since, self._client.host.identity.user, f"command LIKE '%/{mark}/job-0.sh%'")
        members: dict[int, str] = {}
        for job_id in sorted(jobs, key=int):  # a resubmitted job has the same command and a higher id
            if (origin := parse.origin(jobs[job_id])) and os.path.basename(origin[0]) == mark:
                members.setdefault(origin[1], job_id)
        return [members[member] for member in sorted(members)]

    def settle(self, batch: Batch, ids: Sequence[str], /, *, recovered: bool) -> None:
        if batch.first.dependencies:
            self._start_watcher(batch, ids)
        elif recovered and not batch.first.hold:
            # oarsub makes a job on hold and releases it as its last step, which it may not have reached.
            with suppress(Error):
                actions.request(
                    self._client, "release", [i for i, w in self._client.states(ids).items() if w == "Hold"]
                )

    def _start_watcher(self, batch: Batch, ids: Sequence[str]) -> None:
        client, first = self._client, batch.first
        if client.store.read(f"{batch.folder}/{dependencies.WATCHER}") is not None:
            return
        dependencies.close(client.store, batch.folder, ids, held=first.hold)
        billing = render.billing(first._replace(queue_name=None) if first.queue_name == "besteffort" else first)
        script = parse.our_command(batch.folder).replace("/job-0.sh'", "/watch.sh'")
        options = [f"--name={parse.WATCHER_NAME}", *_NO_PATHS, *billing, "-l", "/resource_id=1,walltime=0:10:00"]
        variables = {
            "batch": batch.folder,
            "children": ids,
            "options": options,
            "again": script,
            "born": int(time.time()),
        }
        tools = {tool: client.tool_path(tool) for tool in ("oarstat", "oarsub", "oardel", "oarresume")}
        text = jobscript.watcher(first, "oar", variables, client.tool_environment(), tools)
        client.store.write(batch.folder, {"watch.sh": text}, atomic=True)
        command = client.command("oarsub", *options, script)._replace(repeatable=False)
        watcher = _submitted(client.host.run(command), 1)[0]
        with suppress(Error):
            if client.store.read(f"{batch.folder}/{dependencies.WATCHER}") is None:
                client.store.write(batch.folder, {dependencies.WATCHER: watcher})


def _submitted(result: Result, count: int) -> list[str]:
    ids, said = parse.submitted_ids(result.stdout), f"{result.stdout}\n{result.stderr}"
    # With the server down, oarsub says that the job is killed. It is not: it waits.
    if len(ids) == count and result.code in (0, _SERVER_DOWN):
        return ids
    news = [line for line in said.split("\n") if not re.match(r"\[ADMISSION RULE\] (Set|Modify)|OAR_JOB_ID", line)]
    complaint = result._replace(stderr="\n".join(news)).complaint
    if result.code == _RESERVATION_REFUSED:
        raise Refused(complaint)
    if ids or not result.code or _DATABASE_TROUBLE.search(said):
        raise Interrupted(complaint, Unreachable if not ids else Refused)
    raise (TooManyJobs if count > 1 and _ARRAY_TOO_LARGE.search(said) else Refused)(complaint)
