"""Submits a batch as one array."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from functools import cache

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Error, Refused, Unreachable, Unreadable, Unsupported
from psij_ext.core.lazy import cached_property
from psij_ext.core.log import warn
from psij_ext.core.model import Action, Effect, Submitted
from psij_ext.core.request import Request
from psij_ext.core.text import excerpt
from psij_ext.host import Command
from psij_ext.schedulers.base.submitter import Batch, Plan, Submitter
from psij_ext.schedulers.oar.formats import nodes, parse
from psij_ext.schedulers.oar.formats.parse import Job
from psij_ext.schedulers.oar.formats.replies import UnreadParameters
from psij_ext.schedulers.oar.query.follow import PROGRESS_FILE
from psij_ext.schedulers.oar.settings import NO_PROPERTY, OARSettings
from psij_ext.schedulers.oar.submit import render
from psij_ext.schedulers.oar.tools import OarsubCall, OarTools, job_command
from psij_ext.schedulers.oar.watcher.process import WatcherProcess
from psij_ext.store import label, tally, upgrade, waits
from psij_ext.store.batch import StoredBatch
from psij_ext.store.layout import Workdir, marked_at, new_mark
from psij_ext.wrapper import bash, jobscript

#: Words for oarsub.
Options = tuple[str, ...]

_MEMORY_IS_IGNORED = (
    "OAR cannot be asked for memory here, as the nodes have no property memnode or mem: "
    "set memory_property to their own, or to none"
)
_NO_POSTPONING = (
    "start_time: this OAR cannot make a job wait for a time, as it lacks the job type postpone; "
    "the custom attribute reservation books an exact start instead"
)
_PARAMETERS = "members"
_FIRST_WRAPPER = jobscript.file_name(0)
_NAMES_JOB_ID = re.compile(r"(?!\s*#).*\bOAR_JOB_?ID\b").match
#: In a pack, OAR_ARRAY_ID differs from row to row as well.
_NAMES_ROW = re.compile(r"\b(OAR_ARRAY_?(INDEX|ID)|PSIJ_ARRAY_INDEX)\b").search


class OarSubmitter(Submitter[Options]):
    batch_limit = 10_000
    is_atomic = False

    def __init__(
        self, tools: OarTools, settings: OARSettings, watcher: WatcherProcess, workdir: Workdir, clock: Clock
    ) -> None:
        self._watcher = watcher
        self._tools = tools
        self._settings = settings
        self._workdir = workdir
        self._clock = clock
        self._local_time = cache(tools.local_time)

    @cached_property
    def _gpus(self) -> dict[str, dict[str, str]]:
        return nodes.gpu_devices(self._tools.resources_by_host(), self._settings.gpu_property)

    @cached_property
    def _memory(self) -> tuple[str, int] | None:
        if (given := self._settings.memory_property) == NO_PROPERTY:
            return None
        return nodes.memory_property(self._tools.one_resource_by_host, given) or ((given, 1) if given else None)

    def plan(self, request: Request) -> Plan[Options]:
        request = render.normalised(request)
        if request.memory and not self._memory and not self._settings.memory_property:
            request = request._replace(warnings=(*request.warnings, _MEMORY_IS_IGNORED))
        options = self._options(request, self._settings)
        # OAR has no arrays of reservations, or of jobs with several sizes to choose from.
        alone = object() if "reservation" in request.native or options.count("-l") > 1 else None
        return Plan(request, (options, request.hold, alone), options)

    def plan_pack(self, job: Request, rows: Sequence[Plan[Options]]) -> Plan[Options]:
        if any("walltime=" in choice for choice in job.native.get("resource", ())):
            raise Unsupported("--pack: give a row's time limit with -t, and not as a walltime in -l")
        if "checkpoint" in job.native:
            raise Unsupported("--pack does not go with checkpoint, as a row that is stopped starts afresh")
        _refuse_use_of_job_id([row.request for row in rows])
        return self.plan(job)

    def _options(self, request: Request, settings: OARSettings) -> Options:
        start = None
        if request.start_time and request.start_time > self._clock.epoch():
            if not self._tools.is_version_2:  # where its rules let the type pass, OAR 3 would ignore it
                raise Unsupported(_NO_POSTPONING)
            # OAR plans each pass for a time that is one or two seconds ahead, and launches all that is due by then.
            start = self._local_time(request.start_time + 2)
        return render.options(request, settings, start, self._node_filters(request))

    def _node_filters(self, request: Request) -> list[str]:
        filters = []
        if (mebibytes := request.mebibytes_per_node) and self._memory:
            name, unit = self._memory
            filters.append(f"{name}>={-(-mebibytes // unit)}")
        if hosts := self._fitting_hosts(request):
            filters.append("network_address IN ({})".format(",".join(f"'{host}'" for host in hosts)))
        return filters

    def _fitting_hosts(self, request: Request) -> list[str] | None:
        """`-l` cannot ask for whole nodes and for a number of GPUs at once."""
        if not (request.exclusive_node_use and request.gpus_per_node):
            return None
        hosts = [host for host, gpus in self._gpus.items() if len(gpus) >= request.gpus_per_node and "'" not in host]
        if not hosts:
            raise Unsupported(
                f"resources.gpu_cores_per_process: no node has {request.gpus_per_node} GPUs",
                field="resources.gpu_cores_per_process",
            )
        return hosts

    def files(self, batch: Batch[Options]) -> dict[str, str]:
        if re.search(r"[\x00-\x1f]", batch.folder):
            raise Unsupported("work_directory: OAR cannot be given a path with a control character")
        if "\\" in batch.folder and not self._tools.is_version_2:
            raise Unsupported("work_directory: OAR 3 cannot start a job from a path with a backslash")
        own_part = bash.assignments(self._wrapper_variables(batch.first)) + bash.source("schedulers/oar/submit/job.sh")
        files = jobscript.wrappers(batch.requests, batch.folder, own_part, batch.inherited, rows=batch.rows)
        files.update(batch.rows_files(lambda row: {"_psij_label": label.encode(row)}))
        files.update(dict.fromkeys(map(tally.file_name, batch.packs), ""))
        if len(batch.requests) > 1:
            files[_PARAMETERS] = _parameter_file(batch)
        if batch.first.is_gated:
            files.update(waits.files(batch.requests, batch.throttle))
        return {**files, PROGRESS_FILE: ""}

    def _wrapper_variables(self, request: Request) -> dict[str, object]:
        settings = self._settings
        names_gpus = any(f"{settings.gpu_property}=" in choice for choice in render.resources(request, settings))
        devices = self._gpus if names_gpus or request.gpus_per_node else {}
        return {
            "_psij_remote_shell": settings.remote_shell,
            "_psij_is_gated": 1 if request.is_gated else None,
            "_psij_is_throttled": 1 if request.max_running else None,
            "_psij_checkpoint_signal": " ".join(name for name in request.native.get("signal", ()) if name.isalnum()),
            "_psij_gpu_property": settings.gpu_property,
            "_psij_gpu_devices": [
                f"{host}/{gpu}={device}" for host, gpus in devices.items() for gpu, device in gpus.items()
            ],
        }

    def preview(self, batch: Batch[Options]) -> str:
        return f"# Command\n{self._tools.submit_line(_oarsub_call(batch))}\n"

    def send(self, batch: Batch[Options]) -> Submitted:
        if batch.first.is_gated:
            if batch.first.hold:
                waits.set_holds(self._workdir, batch.folder, range(len(batch.requests)), held=True)
            self._announce(batch)
            self._watcher.ensure()
        try:
            return self._submit(batch, batch.options[0])
        except Refused as error:
            if batch.first.start_time and "unknown job type: postpone" in str(error):
                raise Unsupported(_NO_POSTPONING) from None
            if not self._site_lacks_cores(str(error)):
                raise
        # Every site has this level, and a bare oarsub counts in it.
        settings = copy(self._settings)
        settings.core_property = "resource_id"
        return self._submit(batch, self._options(batch.first, settings))

    def _announce(self, batch: Batch[Options]) -> None:
        waits.announce(self._workdir, batch.folder, batch.throttle, batch.first.max_running)

    def _site_lacks_cores(self, refusal: str) -> bool:
        if self._settings.is_given("core_property") or not re.search(r"\bcore\b", refusal):
            return False
        try:
            hosts = self._tools.resources_by_host()
        except Unreachable:
            return False  # the refusal says more
        return bool(hosts) and not nodes.has_property(hosts, "core")

    def _submit(self, batch: Batch[Options], options: Options) -> Submitted:
        call = _oarsub_call(batch)._replace(options=options)
        try:
            return self._tools.submit(call)
        except UnreadParameters:
            # OAR reads the file as root, whom NFS may treat as a stranger. So it gets a copy that anybody can read.
            folder = f"/tmp/psij-ext-{new_mark(self._clock.epoch())}"
        try:
            self._workdir.write(folder, {_PARAMETERS: _parameter_file(batch)})
            # Nothing is given away: oarstat shows these lines to everybody.
            self._workdir.host.run(Command(["chmod", "-R", "go+rX", folder])).checked()
            return self._tools.submit(call._replace(parameter_file=f"{folder}/{_PARAMETERS}"))
        finally:
            with suppress(Error):
                self._workdir.host.remove([folder])

    def is_sending(self, folder: str) -> bool:
        return self._tools.is_submitting(f"{folder}/{_FIRST_WRAPPER}")

    def find(self, folder: str, queue_name: str | None) -> list[str]:
        jobs = self._jobs_of(folder)
        for job_id in self._half_written(jobs, "Hold", "toError", "Error"):
            del jobs[job_id]
        members: dict[int, str] = {}
        for job_id in sorted(jobs, key=int):  # a resubmitted job has the same command and a higher id
            if found := parse.origin_and_label(jobs[job_id]):
                members.setdefault(found[0].member, job_id)
        return [members[member] for member in sorted(members)]

    def _half_written(self, jobs: dict[str, Job], *states: str) -> list[str]:
        return self._tools.half_written([job_id for job_id, job in jobs.items() if job["state"] in states])

    def settle(self, batch: Batch[Options], found: Sequence[str], /, *, was_refused: bool) -> None:
        half_written = self._half_written(self._jobs_of(batch.folder), "Hold")
        for outcome in self._tools.request(Action.DELETE, half_written).values():
            if outcome.outcome not in (Effect.DONE, Effect.ALREADY):
                raise Unreachable(f"job {outcome.native_id} is half written, and was not deleted: {outcome.message}")

    def _jobs_of(self, folder: str) -> dict[str, Job]:
        made = marked_at(folder) or 0
        with suppress(Unreadable):  # a second opinion, from the clock of the disk
            made = min(made, int(self._workdir.host.modified_at(f"{folder}/{_FIRST_WRAPPER}")))
        since = made - 86400  # OAR's clock may differ from both
        jobs = self._tools.jobs_running_script(f"{folder}/{_FIRST_WRAPPER}", self._workdir.host.identity.user, since)
        named = f"/{os.path.basename(folder)}/{_FIRST_WRAPPER}'"
        return {job_id: job for job_id, job in jobs.items() if named in str(job.get("command"))}

    def finish(self, batch: Batch[Options], ids: Sequence[str], /, *, recovered: bool) -> None:
        if batch.first.is_gated:
            self._hand_over(batch, ids, recovered)
        elif recovered and not batch.first.hold:
            self._release_unfinished(batch.folder, ids)

    def _hand_over(self, batch: Batch[Options], ids: Sequence[str], recovered: bool) -> None:
        if recovered and not waits.read_plan(self._workdir, batch.folder):
            upgrade.OwnWatcher(self._workdir, batch.folder).replace(dict(zip(ids, batch.requests)), batch.throttle)
        StoredBatch(self._workdir, batch.folder).write_receipt(ids)
        self._announce(batch)  # again, as the watcher may have given up on it
        if trouble := self._watcher.ensure():
            warn(f"the watcher of dependencies and throttles is in trouble: {trouble}")
        waits.watcher_folder(self._workdir, batch.folder).tell()

    def leftovers(self, folder: str, ids: Sequence[str], /) -> list[str]:
        return [waits.announcement(self._workdir, folder)]

    def _release_unfinished(self, folder: str, ids: Sequence[str]) -> None:
        """oarsub makes a job on hold and releases it as its last step, which it may not have reached."""
        jobs = self._tools.with_events(self._tools.jobs(self._on_hold(ids)))
        wanted_held = {ids[member] for member in waits.held_members(self._workdir, folder) if member < len(ids)}
        left = [job_id for job_id, job in jobs.items() if job_id not in wanted_held and not parse.was_put_on_hold(job)]
        refusals = self._tools.request(Action.RELEASE, left)
        if stuck := self._on_hold([job_id for job_id, outcome in refusals.items() if not outcome.ok]):
            raise Unreachable(f"job {stuck[0]} was left on hold: {refusals[stuck[0]].message}")

    def _on_hold(self, ids: Sequence[str]) -> list[str]:
        return [job_id for job_id, word in self._tools.states(ids).items() if word == "Hold"]


def _refuse_use_of_job_id(rows: Sequence[Request]) -> None:
    """The rows share it, so they would write over each other's files, or all take one seed."""
    texts = {text for row in rows for text in (row.script, row.parameter_line, *row.arguments) if text}
    for text in texts.union(*(row.environment.values() for row in rows)):
        for line in text.splitlines() if "OAR_JOB" in text else ():
            if _NAMES_JOB_ID(line) and not _NAMES_ROW(line):
                error = Unsupported(f"--pack: the rows of a pack share the OAR_JOB_ID in {excerpt(line.strip())}")
                raise error.advised("Write ${OAR_JOB_ID}_$OAR_ARRAY_INDEX there, which is each row's own.")


def _parameters(batch: Batch[Options]) -> list[str]:
    """What each member's command has after the wrapper's path."""
    return [f"{member} {label.encode(request)}" for member, request in enumerate(batch.requests)]


def _parameter_file(batch: Batch[Options]) -> str:
    return "".join(f"{line}\n" for line in _parameters(batch))


def _oarsub_call(batch: Batch[Options]) -> OarsubCall:
    names = {label.plain_name(request.name or "") for request in batch.requests}
    name = names.pop() if len(names) == 1 else "psij-ext-batch"
    command = job_command(f"{batch.folder}/{_FIRST_WRAPPER}")
    if len(batch.requests) == 1:
        command += f" {_parameters(batch)[0]}"
        return OarsubCall(name, batch.options[0], command, is_unattended=batch.first.is_gated)
    return OarsubCall(name, batch.options[0], command, f"{batch.folder}/{_PARAMETERS}", len(batch.requests))
