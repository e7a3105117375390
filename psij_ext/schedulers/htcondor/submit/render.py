"""Turns requests into a submit file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from psij_ext.core.errors import BadInput, Unsupported
from psij_ext.core.request import Request
from psij_ext.inputs import values
from psij_ext.inputs.specs.attributes import custom_field
from psij_ext.schedulers.htcondor.formats import ads, native, states
from psij_ext.schedulers.htcondor.settings import HTCondorSettings, schedd_name, transfer_mode, universe_name
from psij_ext.schedulers.htcondor.submit import placement, policy
from psij_ext.schedulers.htcondor.submit.placement import Placement, PoolFacts
from psij_ext.store import label

#: What stands for "not set". With these, jobs that set different things still fit in one cluster.
_NEUTRAL = {
    "hold": "false",
    "priority": "0",
    "request_gpus": "0",
    "preserve_relative_paths": "false",
    "periodic_hold": "false",
    "periodic_hold_reason": "undefined",
    "periodic_hold_subcode": "undefined",
}
#: HTCondor takes these from the first job of a cluster, or reads them only once.
_PER_CLUSTER = ("universe", "should_transfer_files", "when_to_transfer_output", "docker_image", "container_image")
#: psij-ext works from these for all the jobs of a batch.
_PER_BATCH = ("transfer_checkpoint_files",)
#: Only the first job gets these, and with it the cluster's ad, from which the others have them without a new parse.
#: That cannot be done for a `+` attribute, which an empty value makes undefined, or for the requirements.
_INHERITED = ("periodic_remove", "periodic_hold", "periodic_hold_reason", "periodic_hold_subcode")
#: These have each event followed by one with a part of the ad. A job that only waits has none, which saves time.
_LOG_THE_AD = {
    "+PsijNow": "time()",
    "+JobAdInformationAttrs": (
        f"ifThenElse(JobStatus == {states.REMOVED} || JobCurrentStartDate =!= undefined || {states.STAYS_HELD} =?= true"
        f', "{",".join(ads.LOGGED)}", "")'
    ),
}
_BARE_CELL = re.compile(r'[A-Za-z0-9_./:%"+-]+').fullmatch


class SubmitDescription(NamedTuple):
    """How a job is to be submitted, apart from its name and label. Most jobs of a batch have the same."""

    commands: dict[str, str]
    schedd: str | None
    placement: Placement
    in_image: bool
    #: The user's word on whether the program goes along, and their own list of inputs.
    send_program: bool | None
    listed_inputs: str | None

    @property
    def transfer(self) -> str:
        return self.placement.transfer

    @property
    def spooled(self) -> bool:
        return self.transfer == "spool"

    def key(self) -> tuple[object, ...]:
        """The same content in a form that can be hashed."""
        return (*self.commands.items(), *self[1:])


def _universe(request: Request, own: dict[str, str], settings: HTCondorSettings) -> dict[str, str]:
    implied = next((kind for kind in ("docker", "container") if f"{kind}_image" in own), None)
    universe = universe_name(own.pop("universe", implied or settings.default_universe), "universe")
    commands = {"universe": universe}
    if universe in ("docker", "container") and not implied:
        if not (image := settings.default_docker_image):
            raise BadInput(
                f"the {universe} universe needs {universe}_image, or the default_docker_image setting",
                field=custom_field(f"{universe}_image"),
            )
        image = image if universe == "docker" or "://" in image else f"docker://{image}"
        commands[f"{universe}_image"] = native.safe_path(image, "default_docker_image")
    if request.node_count > 1 or universe == "parallel":
        if universe not in ("vanilla", "parallel"):
            raise Unsupported(
                f"resources.node_count: the {universe} universe runs on one node", field="resources.node_count"
            )
        if request.launcher not in ("single", "multiple") and request.node_count > 1:
            raise Unsupported(
                f"launcher {request.launcher} cannot start processes on other HTCondor nodes", field="launcher"
            )
        commands.update(universe="parallel", machine_count=str(request.node_count))
    return commands


def _resources(request: Request, settings: HTCondorSettings) -> tuple[dict[str, str], dict[str, str]]:
    """The commands that the spec asks for, and defaults that the user's own commands may replace."""
    cores, asked = request.cores_per_node, {}
    defaults = {"request_cpus": "1", "request_memory": f"{-(-cores * settings.memory_per_core // 2**20)}M"}
    if request.exclusive_node_use:
        asked["request_cpus"], defaults["request_memory"] = "TARGET.TotalCpus", "TARGET.Memory"
    elif cores > 1:
        asked["request_cpus"] = str(cores)
    if request.memory:
        asked["request_memory"] = f"{request.mebibytes_per_node}M"  # a site may refuse a size with no unit
    if request.gpus_per_node:
        asked["request_gpus"] = str(request.gpus_per_node)
    return asked, defaults


def _attributes(request: Request) -> dict[str, str]:
    if request.reservation_id:
        raise Unsupported("attributes.reservation_id: HTCondor has no reservations", field="attributes.reservation_id")
    commands = {}
    if request.account:
        pattern, expected = r"[A-Za-z0-9_][A-Za-z0-9_.-]*", "letters, digits, _, . and -"
        commands["accounting_group"] = values.matching(request.account, "attributes.account", pattern, expected)
    if request.hold:
        commands["hold"] = "true"
    if request.priority is not None:
        commands["priority"] = str(request.priority)
    if request.email:
        commands["notify_user"] = request.email
    if len(request.email_on) == 1:
        commands["notification"] = "Start" if "start" in request.email_on else "Complete"
    elif request.email_on:
        # "Always" sends nothing at the start. This is Start (4) until the job has exited, and then Complete (2).
        commands["+JobNotification"] = "ifThenElse(isUndefined(ExitCode) && isUndefined(ExitSignal), 4, 2)"
    if request.start_time:
        commands["+PsijNotBefore"] = str(request.start_time)
    if request.is_gated:
        commands["+PsijReady"] = "false"
    return commands


def _time_limits(request: Request, own: dict[str, str], settings: HTCondorSettings) -> dict[str, str]:
    """HTCondor's own limit, and the attributes by which sites enforce theirs."""
    seconds = own.get("allowed_job_duration") or request.duration
    if not seconds:
        return {}
    taken = {key.lower().lstrip("+").replace("_", "") for key in own}
    limits = {
        f"+{name}": str(seconds) for name in settings.duration_attributes if name.lower().replace("_", "") not in taken
    }
    return limits if "allowed_job_duration" in own else {**limits, "+AllowedJobDuration": str(seconds)}


def _unless_the_slot_lacks_it(attribute: str) -> str | None:
    """For `+RequestNAME`, HTCondor demands that much NAME of the slot, unless the requirements speak of it already."""
    if not attribute.lower().startswith("request"):
        return None
    return f"(TARGET.{attribute[len('request') :]} >= {attribute}) =!= false"


def _drop_site_defaults(commands: dict[str, str], own: dict[str, str], settings: HTCondorSettings) -> None:
    """A field of the spec wins over additional_attributes, but may not contradict the job's own commands."""
    for key in sorted(commands.keys() & own.keys()):
        if own.pop(key) != native.site_defaults(settings).get(key):
            raise BadInput(f"custom attribute {key} is also set by another field of the spec", field=custom_field(key))


def describe(
    request: Request, settings: HTCondorSettings, pool: PoolFacts, *, without_transfer: bool = False
) -> SubmitDescription:
    own = native.commands(request.native, request.directory)
    schedd = schedd_name(request.queue_name, "attributes.queue_name") if request.queue_name else pool.default_schedd
    commands = {**_universe(request, own, settings), **_attributes(request)}
    has_image = commands["universe"] in ("docker", "container") or "container_image" in own or "docker_image" in own
    in_image = has_image or "+SingularityImage" in own

    is_left_open = transfer_mode(own.get("file_transfer", settings.file_transfer), "file_transfer") == "auto"
    mode = placement.asked_mode(own, settings.file_transfer, has_image=has_image)
    if mode == "spool" and request.hold:
        raise Unsupported(
            "hold: HTCondor cannot submit a job held with file_transfer = spool", field=custom_field("hold")
        )
    if mode == "auto" and (without_transfer or commands["universe"] == "local"):
        mode = "no"
    if mode == "auto":
        place = placement.by_the_pool(request, own, schedd, pool)
    else:
        place = Placement(mode, is_left_open and mode == "yes" and pool.disk(schedd).slots == placement.NONE)
    commands["should_transfer_files"] = place.should_transfer_files
    send_program = own.pop("transfer_executable", None)
    listed_inputs = own.pop("transfer_input_files", None)

    asked, defaults = _resources(request, settings)
    commands.update(asked, **_time_limits(request, own, settings))
    commands.update(policy.commands(request, own, settings.hold_grace, pool.release_rules(schedd), in_image))
    for term in filter(None, [place.requirement, *map(_unless_the_slot_lacks_it, settings.duration_attributes)]):
        commands["requirements"] += f" && {term}"
    # Without a bound, a removed job that ignores SIGTERM stays in the queue.
    defaults["job_max_vacate_time"] = "30"
    if "job_ad_information_attrs" not in own and "+JobAdInformationAttrs" not in own:
        defaults.update(_LOG_THE_AD)
    if mode == "spool":
        commands["+PsijSpooled"] = "true"
        commands["leave_in_queue"] = f"JobStatus == {states.COMPLETED} && (StageOutFinish ?: 0) == 0"
    _drop_site_defaults(commands, own, settings)
    return SubmitDescription(
        {**defaults, **commands, **own},
        schedd,
        place,
        in_image,
        None if send_program is None else values.boolean(send_program, "transfer_executable"),
        listed_inputs,
    )


def _can_be_left_out(key: str, job: SubmitDescription) -> bool:
    """Whether a job of the same cluster can do without it. An attribute is then undefined, which HTCondor may mind."""
    if key[0] != "+":
        return key in _NEUTRAL
    if key.lower().startswith("+request"):
        return (_unless_the_slot_lacks_it(key[1:]) or "") in job.commands["requirements"]
    return key not in ("+JobNotification", "+FileSystemDomain", f"+{states.STAYS_HELD}")


def group(job: SubmitDescription) -> tuple[object, ...]:
    """Jobs with equal groups can share a cluster."""
    if job.commands["universe"] == "parallel":
        return (object(),)  # there, the procs of a cluster are parts of one job
    keys = frozenset(key for key in job.commands if not _can_be_left_out(key, job))
    fixed = frozenset(
        pair for pair in job.commands.items() if pair[0] in (*_PER_CLUSTER, *_PER_BATCH) or "\n" in pair[1]
    )
    return job.schedd, job.transfer, job.in_image, keys, fixed


def names(requests: Sequence[Request]) -> dict[str, list[str]]:
    return {
        "batch_name": [label.plain_name(request.name or "") for request in requests],
        "+PsijLabel": [f'"{label.encode(request)}"' for request in requests],
    }


def submit_file(jobs: Sequence[Mapping[str, str]], defaults: Mapping[str, list[str]] | None = None) -> str:
    """What differs between the jobs goes in a table, whose cells name a macro unless they are plain words.

    `defaults` has commands that the jobs may leave out, each with one value for all or with one for each job.
    """
    lines = []
    columns: dict[str, list[str]] = {}
    macros: dict[str, int] = {}
    kinds = jobs[:1] if all(job is jobs[0] for job in jobs) else jobs
    keys = {key: None for job in kinds for key in job}
    own = {key: [job.get(key) or _NEUTRAL.get(key, "undefined") for job in kinds] for key in keys}
    for key, cells in {**(defaults or {}), **own}.items():
        if len(set(cells)) == 1:
            if key in _INHERITED and len(jobs) > 1 and "$" not in cells[0]:
                lines += [f"{key} = $(psij_{key}_$(Process))", f"psij_{key}_0 = {cells[0]}"]
            else:
                lines.append(f"{key} = {cells[0]}")
            continue
        name = f"psij_column{len(columns)}"
        lines.append(f"{key} = $({name})")
        columns[name] = [
            cell if _BARE_CELL(cell) else f"$(psij_value{macros.setdefault(cell, len(macros))})" for cell in cells
        ]
    lines += [f"psij_value{number} = {text}" for text, number in macros.items()]
    if columns:
        lines += [f"queue {','.join(columns)} from (", *map(" ".join, zip(*columns.values())), ")"]
    else:
        lines.append(f"queue {len(jobs)}")
    return "\n".join(lines) + "\n"
