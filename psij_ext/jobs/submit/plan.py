"""Checks the requests of one submit, and sorts them into as few batches as possible. Nothing is sent here."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any, Callable, NamedTuple, TypeVar

from psij_ext.core.clock import Clock
from psij_ext.core.errors import BadInput, Code, Refused, Unsupported
from psij_ext.core.lazy import once_for_each_object
from psij_ext.core.log import warn
from psij_ext.core.model import NO_JOB_NAME, PLAIN_PERCENT_A, Record
from psij_ext.core.request import PATH_FIELDS, Request
from psij_ext.core.text import chunks, excerpt, some_of
from psij_ext.inputs.specs import secrets
from psij_ext.inputs.specs.attributes import custom_field
from psij_ext.inputs.specs.spec import position_in, with_shared_outputs
from psij_ext.jobs.query.answers import require_answers
from psij_ext.schedulers.base.scheduler import Scheduler
from psij_ext.schedulers.base.submitter import Batch, Plan
from psij_ext.store.layout import MET, new_mark
from psij_ext.wrapper import inheritance, jobscript, script_place


def _about(requests: Sequence[Request], child: int, parent: str, problem: str) -> BadInput:
    kinds = (kind for kind, named in requests[child].dependencies if position_in(named) == position_in(parent))
    error = BadInput(problem, field=custom_field(next(kinds)))
    error.index = child
    return error


def depths(requests: Sequence[Request]) -> dict[int, int]:
    """By position: how many generations of this list go before the job. Those with none may be left out."""
    parents = {
        position: {found for _, parent in request.dependencies if (found := position_in(parent)) is not None}
        for position, request in enumerate(requests)
        if request.dependencies
    }
    for position, own in parents.items():
        if own and max(own) >= len(requests):
            problem = f"job {position} waits for #{max(own)}, but the last of the list is #{len(requests) - 1}"
            raise _about(requests, position, f"#{max(own)}", problem)
    result: dict[int, int] = {}
    try:
        for position in TopologicalSorter(parents).static_order():
            result[position] = 1 + max((result[parent] for parent in parents.get(position, ())), default=-1)
    except CycleError as error:
        cycle = error.args[1]
        problem = f"the dependencies form a cycle, of the jobs at {excerpt(cycle[1:])}"
        raise _about(requests, cycle[1], f"#{cycle[0]}", problem) from None
    return result


T = TypeVar("T")

_MASK = "(inherited)"


class RenderedBatch(NamedTuple):
    #: Places in the caller's list of jobs.
    positions: list[int]
    batch: Batch[Any]
    files: dict[str, str]


class Planner:
    """Making one checks every request. Jobs are then named by their position in the list."""

    def __init__(
        self,
        scheduler: Scheduler,
        clock: Clock,
        requests: Sequence[Request],
        name: str = "NAME",
        joins: str | None = None,
    ) -> None:
        """`name` is the same at each repeat of this submit, and no other has it. `joins` names a throttle in use."""
        self._joins = joins
        self._name = name
        self.submitter = scheduler.submitter()
        self._scheduler = scheduler
        self._jobs = scheduler.jobs
        self._workdir = scheduler.workdir
        self._clock = clock
        self._resolve = cache(scheduler.workdir.host.resolve)
        #: One copy of each, as a group is large and most plans share theirs.
        self._groups: dict[Hashable, Hashable] = {}
        #: In a dry run, no inherited value is shown.
        self._is_masked = False
        if any(request.dependencies for request in requests):
            self.submitter.look_around()
        resolved = _each(lambda request: self._checked(request, len(requests)), requests)
        self._has_own_directory = [bool(request.directory) for request in requests]
        self._plans = _each(self._plan, with_shared_outputs(resolved))
        #: A pack goes by the position of its first row. For each: the positions of its rows, and its own plan.
        self._packs: dict[int, tuple[list[int], Plan[Any]]] = {}
        if any(request.pack for request in requests):
            self._make_packs()
        self._parents = {position_in(parent) for plan in self._plans for _, parent in plan.request.dependencies}
        self._depths = self._check_gates()
        for warning in dict.fromkeys(warning for plan in self._plans for warning in plan.request.warnings):
            warn(warning)

    def _make_packs(self) -> None:
        from psij_ext.jobs.submit import packs

        for positions in packs.sorted_into_packs(self.requests, self._named_secrets):
            rows = [self._plans[position] for position in positions]
            self._packs[positions[0]] = (
                positions,
                self.submitter.plan_pack(packs.job_for([r.request for r in rows]), rows),
            )

    def positions_of(self, job: int) -> Sequence[int]:
        """Of all the requests that the job at this position runs."""
        return self._packs[job][0] if job in self._packs else [job]

    def _job(self, position: int) -> Plan[Any]:
        plan = self._plans[position]
        if position not in self._packs:
            return plan
        pack = self._packs[position][1]
        return Plan(pack.request._replace(dependencies=plan.request.dependencies), pack.group, pack.options)

    def _check_gates(self) -> dict[int, int]:
        throttled = [plan for plan in self._plans if plan.request.max_running]
        if len({self.submitter.watcher_of(plan.options) for plan in throttled}) > 1:
            raise Unsupported("max_running: the jobs must all go to one server, and be spooled all or none")
        if self._parents <= {None}:
            return {}

        return depths(self.requests)

    @property
    def requests(self) -> list[Request]:
        """With absolute paths."""
        return [plan.request for plan in self._plans]

    def _checked(self, request: Request, count: int) -> Request:
        if request.max_running and request.max_running >= count and not self._joins:
            request = request._replace(max_running=None)
        if request.launcher not in jobscript.LAUNCHERS and not request.launch_command:
            raise Unsupported(
                f"launcher {excerpt(request.launcher)}: choose from {', '.join(jobscript.LAUNCHERS)}", field="launcher"
            )
        if request.launcher == "mpirun" and ":" in request.arguments:
            raise Unsupported("arguments: mpirun takes a lone ':' for the start of another program", field="arguments")
        return self._resolved(request)

    def _plan(self, request: Request) -> Plan[Any]:
        plan = self.submitter.plan(request)
        plan.group = self._groups.setdefault(plan.group, plan.group)
        return plan

    def _resolved(self, request: Request) -> Request:
        """With absolute paths, and ids in their one spelling."""
        host, directory, executable = self._workdir.host, request.directory or "", request.executable
        if not directory.startswith("/"):
            directory = self._resolve(directory).rstrip("/") or "/"
        if executable and executable.startswith("~/"):
            executable = self._resolve(executable)
        paths: dict[str, Any] = {
            name: host.absolute(path, directory) if (path := self._without_markers(given)) else None
            for name in PATH_FIELDS
            if (given := getattr(request, name))
        }
        return request._replace(
            directory=directory,
            executable=executable,
            name=request.name or request.executable or "script",
            dependencies=tuple((kind, self._checked_parent(kind, parent)) for kind, parent in request.dependencies),
            **paths,
        )

    def _without_markers(self, path: str) -> str:
        if NO_JOB_NAME in path:
            path = path.replace(NO_JOB_NAME, "%jobname%" if self._scheduler.reads_scripts_as_oar_3() else "")
        return path.replace(PLAIN_PERCENT_A, "%a")

    def _checked_parent(self, kind: str, parent: str) -> str:
        try:
            return self._jobs.check_id(parent) if position_in(parent) is None else parent
        except BadInput as error:
            error.field = custom_field(kind)
            raise

    def resolve_parents(self, positions: Sequence[int]) -> None:
        """Refuses an unknown parent, and spells out an id that stands for several."""
        with_rows = (position for job in positions for position in self.positions_of(job))
        children = {p: self._plans[p] for p in with_rows if self._plans[p].request.dependencies}
        parents = {parent for child in children.values() for _, parent in child.request.dependencies}
        found = self._jobs.lookup(sorted(parent for parent in parents if position_in(parent) is None), brief=True)
        for records in found.values():
            require_answers(records)

        @cache
        def spelt_out(given: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
            dependencies = set()
            for kind, parent in given:
                if parent in found:
                    dependencies |= {(kind, record.native_id) for record in found[parent]}
                elif position_in(parent) is None:
                    raise Refused(
                        f"{kind}: the scheduler knows no job {parent}", code=Code.UNKNOWN_ID, field=custom_field(kind)
                    )
                else:
                    dependencies.add((kind, parent))
            return tuple(sorted(dependencies))

        for position, child in children.items():
            try:
                child.request = child.request._replace(dependencies=spelt_out(child.request.dependencies))
            except Refused as error:
                error.index = position
                raise

    def batch(self, folder: str, positions: Sequence[int], sent: Sequence[Record | None] = ()) -> Batch[Any]:
        """`sent` has, by position, the records of the jobs that are in."""
        jobs = list(map(self._job, positions))
        plans = [*jobs, *(self._plans[row] for job in positions if job in self._packs for row in self._packs[job][0])]
        with_ids = once_for_each_object(lambda dependencies: _with_ids(dependencies, sent))
        requests = [
            plan.request._replace(
                stdout_path=plan.request.stdout_path or f"{folder}/{member}.out",
                stderr_path=plan.request.stderr_path or f"{folder}/{member}.err",
                dependencies=with_ids(plan.request.dependencies),
            )
            for member, plan in enumerate(plans)
        ]
        present, earlier = self._workdir.host.environment(), requests[0].inherited
        inherited = present if earlier is None else inheritance.with_present_credentials(dict(earlier), present)
        unnamed = inheritance.secrets_among(inherited) - secrets.referred_to(requests[0])
        if self._is_masked:
            requests, inherited = list(map(_masked, requests)), dict.fromkeys(inherited, _MASK)
        batch = Batch(folder, requests[: len(jobs)], [plan.options for plan in jobs], inherited)
        rows = ((row, Plan(requests[row], None, plans[row].options)) for row in range(len(jobs), len(plans)))
        batch.packs = {n: dict(islice(rows, size)) for n, job in enumerate(jobs) if (size := job.request.pack_size)}
        batch.secrets = unnamed
        batch.has_children = not self._parents.isdisjoint(positions)
        if batch.first.max_running:
            batch.throttle = self._joins or self._name
            batch.free_places = 0 if self._joins or any(sent) else batch.first.max_running
        return batch

    def render(self, positions: Sequence[int], sent: Sequence[Record | None] = ()) -> RenderedBatch:
        """These jobs as one batch, under a new mark."""
        batch = self.batch(f"{self._workdir.batches}/{new_mark(self._clock.epoch())}", positions, sent)
        files = self.submitter.files(batch)
        return RenderedBatch(list(positions), batch, {**files, MET: ""} if batch.first.is_gated else files)

    def sort_into_batches(self, positions: Sequence[int]) -> list[Sequence[int]]:
        """Parents come before their children."""
        self._check_directories(positions)
        self._check_neighbours(positions)
        positions = [p for p in positions if p in self._packs or not self._plans[p].request.pack]
        self.resolve_parents(positions)
        groups: dict[Hashable, list[int]] = {}
        environments: dict[Hashable, int] = {}
        number_of = once_for_each_object(lambda inherited: environments.setdefault(inherited, len(environments)))
        for position in sorted(positions, key=lambda position: self._depths.get(position, 0)):
            plan = self._job(position)
            key = (self._depths.get(position, 0), plan.group, plan.request.is_gated, number_of(plan.request.inherited))
            groups.setdefault((key, self._named_secrets(plan.request)), []).append(position)
        return [some for group in groups.values() for some in chunks(group, self.submitter.batch_limit)]

    def _check_directories(self, positions: Sequence[int]) -> None:
        host = self._workdir.host
        # Whoever releases a job, or a parent, may yet make what it needs.
        requests = {p: one for p in positions if not ((one := self._plans[p].request).hold or one.dependencies)}
        made = {one.directory for one in requests.values() if one.create_directory or one.delivered}
        needed = list({one.directory: None for p, one in requests.items() if self._has_own_directory[p]}.keys() - made)
        sizes = host.sizes([f"{directory}/." for directory in needed], strict=False) if needed else []
        if missing := sorted(str(directory) for directory, size in zip(needed, sizes) if size < 0):
            error = BadInput(
                f"there is no directory {some_of(missing)} for a job to run in",
                code=Code.NO_SUCH_FILE,
                field="directory",
            )
            error.index = next(p for p, one in requests.items() if one.directory in missing)
            raise error.advised("Make it, or add --set create_directory=true.")

    def _check_neighbours(self, positions: Sequence[int]) -> None:
        """A script from another machine has only what is in the job's directory."""
        away = (one for p in positions if (one := self._plans[p].request).neighbours and not one.script_start)
        for request in {(one.directory, one.neighbours, one.delivered): one for one in away}.values():
            script_place.require_neighbours(request, request.delivered, self._workdir.host)

    def _named_secrets(self, request: Request) -> frozenset[str]:
        """The jobs of a batch inherit the same, and one must not get what only another has named."""
        present = self._workdir.host.environment() if request.environment else {}
        return frozenset(n for n in secrets.referred_to(request) if secrets.is_secret(n, present.get(n, "")))

    @property
    def job_count(self) -> int:
        return len(self._plans) - sum(len(rows) - 1 for rows, _ in self._packs.values())

    def preview(self) -> str:
        """The commands and files of a dry run."""
        pages, self._is_masked = [], True
        for _, batch, files in map(self.render, self.sort_into_batches(range(len(self._plans)))):
            pages.append(self.submitter.preview(batch))
            scripts_last = sorted(files, key=lambda name: name.endswith(".sh"))
            pages += [f"# File {batch.folder}/{name}\n{files[name]}" for name in scripts_last if files[name]]
        return "\n".join(pages)


def _each(step: Callable[[Request], T], requests: Sequence[Request]) -> list[T]:
    """An error names the job that it is about."""
    results = []
    for position, request in enumerate(requests):
        try:
            results.append(step(request))
        except (BadInput, Unsupported) as error:
            error.index = position
            if len(requests) > 1:
                error.args = (f"job {position}: {error}",)
            raise
    return results


def _masked(request: Request) -> Request:
    return request._replace(environment={**request.environment, **dict.fromkeys(request.passed_on, _MASK)})


def _with_ids(dependencies: tuple[tuple[str, str], ...], sent: Sequence[Record | None]) -> tuple[tuple[str, str], ...]:
    def id_of(parent: str) -> str:
        position = position_in(parent)
        return record.native_id if sent and position is not None and (record := sent[position]) else parent

    is_complete = all(parent[0] != "#" for _, parent in dependencies)
    return dependencies if is_complete else tuple({(kind, id_of(parent)): 0 for kind, parent in dependencies})
