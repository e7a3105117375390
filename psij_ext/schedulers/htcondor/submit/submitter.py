"""Submits a batch as one cluster."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from psij_ext.core.clock import Clock
from psij_ext.core.errors import BadInput, CannotStart, Code, Error, Refused, Unreachable, Unsupported
from psij_ext.core.lazy import cached_property, once_for_each_object
from psij_ext.core.log import warn
from psij_ext.core.model import Submitted
from psij_ext.core.request import Request
from psij_ext.core.text import chunks, version_numbers
from psij_ext.host import Command
from psij_ext.inputs.specs.attributes import custom_field
from psij_ext.inputs.specs.spec import parents_of
from psij_ext.schedulers.base.submitter import Batch, Plan, Submitter
from psij_ext.schedulers.htcondor.formats import ads, ids, native, states
from psij_ext.schedulers.htcondor.query import archive, history_search
from psij_ext.schedulers.htcondor.settings import HTCondorSettings
from psij_ext.schedulers.htcondor.submit import render, transfer
from psij_ext.schedulers.htcondor.submit.named_files import NamedFiles
from psij_ext.schedulers.htcondor.submit.placement import IF_NEEDED
from psij_ext.schedulers.htcondor.submit.render import SubmitDescription
from psij_ext.schedulers.htcondor.submit.surroundings import Surroundings
from psij_ext.schedulers.htcondor.submit.transfer import TransferList
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.schedulers.htcondor.watcher import parents_files, waits
from psij_ext.store import label, tally, upgrade
from psij_ext.store.batch import StoredBatch
from psij_ext.store.layout import RETURNED_NOTES, Workdir, marked_at
from psij_ext.wrapper import bash, inheritance, jobscript, script_place

if TYPE_CHECKING:
    from psij_ext.schedulers.htcondor.watcher.job import WatcherJob

SUBMIT_FILE = "batch.sub"

_SURELY_SPELT_RIGHT = re.compile(r"\+.*|request_\w+").fullmatch
_ONLY_IN_WRAPPER: dict[str, Any] = {
    **dict.fromkeys(("executable", "script", "name", "stdin_path", "stdout_path", "stderr_path", "array_index")),
    "parameter_line": None,
    "arguments": (),
    "environment": {},
    "shared_outputs": (),
    "cells": None,
}
_SOME_PARENT = (("after_any", "#0"),)


class JobOptions(NamedTuple):
    description: SubmitDescription
    #: None on a shared disk.
    transfer_list: TransferList | None


class CondorSubmitter(Submitter[JobOptions]):
    batch_limit = 20_000

    def __init__(
        self, tools: CondorTools, settings: HTCondorSettings, workdir: Workdir, pool: Surroundings, clock: Clock
    ) -> None:
        self._clock = clock
        self._pool = pool
        self._tools = tools
        self._settings = settings
        self._workdir = workdir
        #: One copy of each, which keeps a large batch small in memory.
        self._descriptions: dict[tuple[object, ...], SubmitDescription] = {}
        self._last: tuple[Request, SubmitDescription] | None = None
        self._groups: dict[int, tuple[object, ...]] = {}
        self._spelt_right: set[str] = set()
        self._check_work_directory = cache(lambda banned: native.safe_path(workdir.batches, "work_directory", banned))
        self._exists = cache(lambda path: workdir.host.sizes([path])[0] >= 0)
        #: Of the last batch: its folder, its members' lists, and the plan of what they await.
        self._transfer_lists: tuple[str, list[TransferList], str] = ("", [], "")
        self._secrets_told: set[str] = set()
        self._calls = waits.Calls()
        #: The ids of parents that this submit has sent with keep_claim_idle.
        self._keep_their_slots: set[str] = set()

    @cached_property
    def _version(self) -> str:
        return self._tools.version()

    def look_around(self) -> None:
        _ = self._pool.default_schedd

    def plan_pack(self, job: Request, rows: Sequence[Plan[JobOptions]]) -> Plan[JobOptions]:
        from psij_ext.schedulers.htcondor.submit import packs

        packs.check_commands(job, rows[0].options.description, self._settings)
        return self.plan(job, rows)

    def plan(self, request: Request, rows: Sequence[Plan[JobOptions]] = ()) -> Plan[JobOptions]:
        description = self._describe(request)
        try:
            transfer_list = self._transfer_list(request, description)
            if rows and transfer_list:
                from psij_ext.schedulers.htcondor.submit import packs

                packs.check_transfer([(row.request, row.options.transfer_list) for row in rows], description)
        except (BadInput, Unsupported) as error:
            if description.transfer != IF_NEEDED:
                why = " (the pool's nodes cannot use your files)" if description.placement.is_automatic else ""
                error.args = (f"{error}{why}",)
                raise
            # The pool may yet have a shared disk, and this job can run on nothing else.
            description = render.describe(request, self._settings, self._pool, without_transfer=True)
            description = self._descriptions.setdefault(description.key(), description)
            transfer_list = self._transfer_list(request, description)
        if "start" in request.email_on and version_numbers(self._version) < [24, 10]:
            raise Unsupported(
                f"email_on: mail at the start needs HTCondor 24.10, and this is {self._version}",
                field=custom_field("email_on"),
            )
        warnings = request.warnings
        if request.native:
            self._check_spelling(request, description)
            overridden = native.overridden(description.commands)
            warnings += tuple(f"custom attribute {key} takes one value, so only the last counts" for key in overridden)
        request = request._replace(queue_name=description.schedd, warnings=warnings)
        return Plan(request, self._group(description), JobOptions(description, transfer_list))

    def _group(self, description: SubmitDescription) -> tuple[object, ...]:
        # Each description is kept, so its id stays its own. A parallel job shares a cluster with no other.
        if id(description) not in self._groups or description.commands["universe"] == "parallel":
            self._groups[id(description)] = render.group(description)
        return self._groups[id(description)]

    def watcher_of(self, options: JobOptions) -> tuple[str | None, bool]:
        return options.description.schedd, options.description.spooled

    def _describe(self, request: Request) -> SubmitDescription:
        """The jobs of a sweep differ only in what the wrapper alone sees, so the last description usually serves."""
        shape = request._replace(**_ONLY_IN_WRAPPER, dependencies=request.dependencies and _SOME_PARENT)
        if not self._last or self._last[0] != shape:
            description = render.describe(shape, self._settings, self._pool)
            self._last = shape, self._descriptions.setdefault(description.key(), description)
        return self._last[1]

    def _transfer_list(self, request: Request, description: SubmitDescription) -> TransferList | None:
        if description.transfer == "no":
            self._check_work_directory("")
            return None
        will_exist = request.create_directory or request.delivered
        if description.transfer == IF_NEEDED and not (will_exist or self._exists(request.directory)):
            raise Unsupported("directory: HTCondor demands that it exists at the submit", field="directory")
        self._check_work_directory("," + transfer.banned_in_outputs(description))
        return transfer.list_for(request, description, self._exists)

    def _check_spelling(self, request: Request, description: SubmitDescription) -> None:
        """condor_submit only warns of a misspelt command, and by then the job is in: so try it dry."""
        given = native.commands(request.native).keys() & description.commands.keys()
        doubtful = {key for key in given if not _SURELY_SPELT_RIGHT(key) and key not in native.COMMON}
        if not (doubtful := doubtful - self._spelt_right):
            return
        trial = {"executable": "/bin/bash", "initialdir": "/", **description.commands}
        unused = doubtful & {key.lower() for key in self._tools.unused_commands(render.submit_file([trial]))}
        if unused and (unknown := unused - set(self._tools.extended_commands(description.schedd))):
            raise native.no_such_command(min(unknown))
        self._spelt_right |= doubtful

    def _carried(self, batch: Batch[JobOptions]) -> list[TransferList]:
        """For each member, rows too; none on a shared disk."""
        if self._transfer_lists[0] != batch.folder:
            self._transfer_lists = (
                batch.folder,
                *(self._list_inputs(batch) if batch.options[0].transfer_list else ([], "")),
            )
        return self._transfer_lists[1]

    def _list_inputs(self, batch: Batch[JobOptions]) -> tuple[list[TransferList], str]:
        requests, lists = [*batch.requests, *batch.rows], list[TransferList]()
        options = [*batch.options, *(row.options for rows in batch.packs.values() for row in rows.values())]
        named = NamedFiles(self._workdir.host, requests)
        for request, (job, transfer_list) in zip(requests, options):
            lists += [named.added_to(transfer_list, request, job)] if transfer_list else []
            if request.neighbours:
                listed = (os.path.basename(name.strip()) for name in (job.listed_inputs or "").split(","))
                script_place.require_neighbours(request, [*request.delivered, *lists[-1].inputs, *listed])
        for pack, rows in batch.packs.items():
            from psij_ext.schedulers.htcondor.submit.packs import PackTransfer

            own = {member: (row.request, lists[member]) for member, row in rows.items()}
            lists[pack] = PackTransfer(batch.folder, pack, own).transfer_list()
        jobs = [one.description for one in batch.options]
        return parents_files.plan(batch.folder, batch.requests, jobs, lists)

    def files(self, batch: Batch[JobOptions]) -> dict[str, str]:
        shared, carried = batch.options[0].description, self._carried(batch)
        log = archive.SPOOLED_LOG if shared.spooled else archive.LOG
        # HTCondor would run the job in silence if it could not make the log itself.
        files = {SUBMIT_FILE: _submit_file(batch, carried, log, self._gates(batch)), log: ""}
        if shared.transfer in ("no", IF_NEEDED):
            files.update(self._wrappers(batch, batch.requests, transferred=False))
            files.update(batch.rows_files())
        files.update((tally.file_name(pack), tally.AWAY if carried else "") for pack in batch.packs)
        if carried:
            wrappers = self._wrappers(batch, list(map(transfer.on_node, batch.requests, carried)), transferred=True)
            files.update((transfer.WRAPPER_PREFIX + name, text) for name, text in wrappers.items())
            files.update((transfer.rows_file_name(pack), carried[pack].rows_file) for pack in batch.packs)
            if awaited := self._transfer_lists[2]:
                files[parents_files.PLAN] = awaited
        return files

    def _gates(self, batch: Batch[JobOptions]) -> list[dict[str, str]]:
        """For each member of a gated batch: what its watcher reads in its ad."""
        if not batch.first.is_gated:
            return []
        shared, places, gates = batch.options[0].description, batch.free_places, []
        key = waits.folder_of(self._workdir, shared.schedd, spooled=shared.spooled).key
        encode = once_for_each_object(waits.encode)
        for request in self._with_schedds_named(batch.requests) if shared.schedd else batch.requests:
            gates.append(waits.attributes(request, encode(request.dependencies), key, batch.throttle))
            if places and not (request.dependencies or request.hold):
                gates[-1][waits.READY], places = "true", places - 1
        return gates

    def _with_schedds_named(self, requests: Sequence[Request]) -> Sequence[Request]:
        """On the watcher's machine, an id with no schedd would mean another job."""
        bare = min((parent for parent in parents_of(requests) if "@" not in parent and parent[0] != "#"), default=None)
        if not bare:
            return requests
        name = (history_search.queued_or_ended(self._tools, None, bare) or {}).get("GlobalJobId", "").partition("#")[0]
        if not name:
            raise Refused(
                f"job {bare} is on another schedd than its child, and that one no longer knows it", code=Code.UNKNOWN_ID
            )
        named = once_for_each_object(
            lambda conditions: tuple((kind, p if "@" in p else f"{p}@{name}") for kind, p in conditions)
        )
        return [request._replace(dependencies=named(request.dependencies)) for request in requests]

    def _wrappers(self, batch: Batch[JobOptions], requests: Sequence[Request], *, transferred: bool) -> dict[str, str]:
        shared = batch.options[0].description
        variables: dict[str, object] = {
            "_psij_in_steps": 1 if _runs_in_steps(shared) else None,
            "_psij_transferred": None,
        }
        code, inherited = bash.source("schedulers/htcondor/submit/job.sh"), batch.inherited
        if transferred:
            variables.update(transfer.wrapper_variables(shared))
            code, inherited = bash.source("schedulers/htcondor/submit/results.sh") + code, self._without_secrets(batch)
        place = (
            inheritance.IMAGE if shared.in_image else inheritance.SCRATCH if transferred else inheritance.SHARED_DISK
        )
        code += bash.source("schedulers/htcondor/submit/pack.sh") if batch.packs else ""
        return jobscript.wrappers(
            requests, batch.folder, bash.assignments(variables) + code, inherited, place, batch.rows
        )

    def _without_secrets(self, batch: Batch[JobOptions]) -> dict[str, str]:
        """With file transfer, the node may be another institution's."""
        heirs = [request for request in batch.requests if request.inherit_environment]
        missed = {name for name in batch.secrets if any(name not in request.environment for request in heirs)}
        if untold := sorted(missed - self._secrets_told):
            self._secrets_told |= missed
            warn(
                f"not sent to the nodes, as they look like secrets: {', '.join(untold)}. If a job needs one, name it "
                "with --env NAME, or in the spec's environment"
            )
        return {name: value for name, value in batch.inherited.items() if name not in batch.secrets}

    def _inputs(self, batch: Batch[JobOptions]) -> list[str]:
        found: dict[str, None] = {}
        for member, carried in enumerate(self._carried(batch)[: len(batch.requests)]):
            request, description = batch.requests[member], batch.options[member].description
            for path in transfer.everything_sent(request, description, carried, batch.folder, member):
                found[path if "://" in path else os.path.join(request.directory or "", path)] = None
        return list(found)

    def preview(self, batch: Batch[JobOptions]) -> str:
        shared = batch.options[0].description
        line = self._tools.submit_line(shared.schedd, f"{batch.folder}/{SUBMIT_FILE}", spool=shared.spooled)
        inputs = "".join(f"{path}\n" for path in self._inputs(batch))
        return f"# Command\n{line}\n" + (inputs and f"\n# Sent to the nodes\n{inputs}")

    def send(self, batch: Batch[JobOptions]) -> Submitted:
        shared, path = batch.options[0].description, f"{batch.folder}/{SUBMIT_FILE}"
        if shared.transfer != "no":
            awaited = {carried.awaited for carried in self._carried(batch) if carried.awaited}
            for folder in (f"{batch.folder}/{RETURNED_NOTES}", f"{batch.folder}/{transfer.RESULTS}", *awaited):
                self._workdir.write(folder, {})
            self._make_output_folders(batch)
        if watcher := self._watcher(shared) if batch.first.is_gated else None:
            watcher.expect(batch.first)
            self._keep_slots_of_parents(batch)
        is_alike = all(options.description is shared for options in batch.options)
        is_plain = is_alike and not (watcher or shared.spooled or batch.first.hold)
        try:
            jobs, notices = self._tools.submit(
                shared.schedd, path, len(batch.requests), spool=shared.spooled, is_plain=is_plain
            )
        except Refused:
            if watcher:
                watcher.expect_no_more()
            raise
        return Submitted([ids.join(job, shared.schedd) for job in jobs], notices)

    def _make_output_folders(self, batch: Batch[JobOptions]) -> None:
        """On a shared disk the wrapper does it, but here HTCondor writes the files."""
        paths = (path or "" for one in (*batch.requests, *batch.rows) for path in (one.stdout_path, one.stderr_path))
        folders = sorted({os.path.dirname(path) for path in paths} - {batch.folder, batch.first.directory, "/dev"})
        for some in chunks(folders, 500):
            if (answer := self._workdir.host.run(Command(["mkdir", "-p", "--", *some]))).code:
                raise Refused(f"cannot make the folder of an output file: {answer.complaint}")

    def _watcher(self, children: SubmitDescription) -> WatcherJob:
        from psij_ext.schedulers.htcondor.watcher.job import WatcherJob

        return WatcherJob(self._tools, self._settings, self._workdir, self._clock, children, self._calls)

    def _keep_slots_of_parents(self, batch: Batch[JobOptions]) -> None:
        """A child then starts without the negotiator. It works only for a parent that has not started yet."""
        schedd = batch.options[0].description.schedd
        parents = ids.by_schedd(parents_of(batch.requests) - self._keep_their_slots)
        ours = f"PsijBatch =!= undefined && Owner =?= {native.string(self._workdir.owner_at(ids.join('', schedd)))}"
        wanted = f"{ours} && KeepClaimIdle =?= undefined && (JobStatus == {states.IDLE} || JobStatus == {states.HELD})"
        for some in ids.exact_constraints(parents.get(schedd, ()))[:1]:
            with suppress(Unreachable):
                self._tools.edit_where(schedd, f"{wanted} && {some}", {"KeepClaimIdle": str(waits.KEEP_CLAIM_IDLE)})

    def is_sending(self, folder: str) -> bool:
        return any(
            self._tools.is_submitting(f"{folder}/{name}") for name in (SUBMIT_FILE, upgrade.OWN_WATCHER_SUBMIT_FILE)
        )

    def _schedd_of(self, folder: str, queue_name: str | None) -> str | None:
        stored = StoredBatch(self._workdir, folder)  # the default schedd may have changed since
        return stored.queue_name if stored.manifest else queue_name

    def find(self, folder: str, queue_name: str | None) -> list[str]:
        queue_name = self._schedd_of(folder, queue_name)
        marked = f'PsijBatch =?= "{label.escape(folder)}"'
        jobs = {
            *self._tools.queued_where(queue_name, marked, ads.BRIEF),
            *archive.logged_events(StoredBatch(self._workdir, folder)),
        }
        if not jobs:
            # A day's margin: the clocks may differ, and the history is only roughly in order.
            since = (marked_at(folder) or 0) - 86400
            jobs = set(history_search.ended_where(self._tools, queue_name, marked, since))
        return [ids.join(job, queue_name) for job in sorted(jobs, key=ids.proc_of)]

    def settle(self, batch: Batch[JobOptions], found: Sequence[str], /, *, was_refused: bool) -> None:
        """A spooled job that is removed takes its event log along."""
        if found or was_refused or self._workdir.host.sizes([f"{batch.folder}/{archive.SPOOLED_LOG}"])[0] < 0:
            return
        if not self._tools.has_history(self._schedd_of(batch.folder, batch.first.queue_name)):
            raise Unreachable(history_search.NO_HISTORY)

    def finish(self, batch: Batch[JobOptions], native_ids: Sequence[str], /, *, recovered: bool) -> None:
        shared = batch.options[0].description._replace(schedd=ids.schedd_of(native_ids[0]))
        cluster = ids.cluster_of(native_ids[0])
        if recovered:
            queued = self._tools.queued_where(shared.schedd, f"ClusterId == {cluster}", ads.FULL)
            if any(ad.get("PsijBatch") != label.escape(batch.folder) for ad in queued.values()):
                return  # the schedd has lost the batch, and given its number to another
            if shared.spooled and self._lacks_input(shared.schedd, cluster, queued):
                raise CannotStart("condor_submit was cut short before it had sent the input files")
        if batch.first.is_gated:
            if recovered:
                self._adopt_unwatched(batch, shared.schedd, cluster)
            self._watcher(shared).hand_over(batch.first, more_will_follow=batch.has_children and not recovered)
        if batch.has_children:
            self._keep_their_slots.update(native_ids)
        self._pool.save()
        with suppress(Error):  # it serves only when the history has forgotten a job, or SCHEDD_HOST has changed
            self._pool.schedds.add_to_index(native_ids[0], batch.folder)

    def wind_up(self) -> None:
        for hand_over in list(self._calls.put_off.values()):
            with suppress(Error):  # the watcher expects them, and lists the queue now and then
                hand_over()

    def _adopt_unwatched(self, batch: Batch[JobOptions], schedd: str | None, cluster: str) -> None:
        """Children that name no watcher may have none. Two that agree do no harm."""
        unwatched = f"ClusterId == {cluster} && {waits.READY} =?= false && {upgrade.NAMES_NO_WATCHER}"
        if not self._tools.queued_where(schedd, unwatched, ads.BRIEF):
            return
        if complaint := self._tools.edit_where(schedd, unwatched, self._gates(batch)[0]):
            raise Unreachable(complaint)

    def _lacks_input(self, schedd: str | None, cluster: str, queued: dict[str, ads.Ad]) -> bool:
        """The schedd holds such jobs, or removes them if it saw the transfer fail."""
        found = queued or history_search.ended(self._tools, schedd, [f"{cluster}.0"])
        if not found or any("JobCurrentStartDate" in ad for ad in found.values()):
            return False
        return any("StageInFinish" not in ad for ad in found.values())

    def leftovers(self, folder: str, native_ids: Sequence[str], /) -> list[str]:
        if not native_ids:
            return []
        entry = f"{archive.index_folder(self._workdir)}/{archive.index_name(native_ids[0])}"
        return [entry] if self._workdir.read(entry) == folder else []


def _runs_in_steps(job: SubmitDescription) -> bool:
    """Such a job's output goes on where it was when the job starts again."""
    appends = job.commands.get("erase_output_and_error_on_restart", "").lower() == "false"
    return appends or "checkpoint_exit_code" in job.commands or "+SuccessCheckpointExitCode" in job.commands


def _submit_file(
    batch: Batch[JobOptions], carried: Sequence[TransferList], log: str, gates: Sequence[dict[str, str]]
) -> str:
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
    if batch.throttle or batch.has_children:
        defaults["keep_claim_idle"] = [str(waits.KEEP_CLAIM_IDLE)]
    jobs = [options.description.commands for options in batch.options]
    for member, transfer_list in enumerate(carried[: len(jobs)]):
        request, description = batch.requests[member], batch.options[member].description
        jobs[member] = {**jobs[member], **transfer.commands(request, description, transfer_list, folder, member)}
    for member, gate in enumerate(gates):
        jobs[member] = {**jobs[member], **{f"+{name}": value for name, value in gate.items()}}
    return render.submit_file(jobs, defaults)
