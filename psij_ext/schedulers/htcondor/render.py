"""Turns requests into a submit file."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from psij_ext.errors import BadInput, Unsupported
from psij_ext.inputs import values
from psij_ext.model import Request
from psij_ext.schedulers.htcondor import eventlog, native, states
from psij_ext.schedulers.htcondor.settings import HTCondorSettings, schedd_name, transfer_mode, universe_name
from psij_ext.workdir import label

#: What stands for "not set". With these, jobs that set different things still fit in one cluster.
_NEUTRAL = {
    "hold": "false",
    "priority": "0",
    "request_gpus": "0",
    "requirements": "true",
    "periodic_hold": "false",
    "periodic_hold_reason": "undefined",
    "periodic_hold_subcode": "undefined",
}
#: HTCondor takes these from the first job of a cluster, or reads them only once.
_PER_CLUSTER = ("universe", "should_transfer_files", "when_to_transfer_output", "docker_image", "container_image")
_BARE_CELL = re.compile(r'[A-Za-z0-9_./:%"+-]+').fullmatch
_EVICTED = f"JobStatus == {states.IDLE} && NumJobStarts > 0"


class SubmitDescription(NamedTuple):
    """How a job is to be submitted, apart from its name and label. Most jobs of a batch have the same."""

    commands: dict[str, str]
    schedd: str | None
    #: no, yes or spool.
    transfer: str
    in_image: bool
    #: The user's word on whether the program goes along, and their own list of inputs.
    send_program: bool | None
    listed_inputs: str | None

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
            raise BadInput(f"the {universe} universe needs {universe}_image, or the default_docker_image setting")
        image = image if universe == "docker" or "://" in image else f"docker://{image}"
        commands[f"{universe}_image"] = native.safe_path(image, "default_docker_image")
    if request.node_count > 1 or universe == "parallel":
        if universe not in ("vanilla", "parallel"):
            raise Unsupported(f"resources.node_count: the {universe} universe runs on one node")
        if request.launcher not in ("single", "multiple") and request.node_count > 1:
            raise Unsupported(f"launcher {request.launcher} cannot start processes on other HTCondor nodes")
        commands.update(universe="parallel", machine_count=str(request.node_count))
    return commands


def _transfer_mode(own: dict[str, str], settings: HTCondorSettings, in_image: bool) -> str:
    mode = transfer_mode(own.pop("file_transfer", settings.file_transfer), "file_transfer")
    wish = own.pop("should_transfer_files", "").lower()
    needed = in_image or any(key.startswith(("transfer_input", "transfer_output", "when_to_tr")) for key in own)
    if wish not in ("", "yes", "no", "if_needed", "true", "false"):
        raise values.wrong("should_transfer_files", "YES, NO or IF_NEEDED", wish)
    if wish in ("no", "false"):
        if needed:
            raise Unsupported("should_transfer_files = NO does not go with an image or a list of files")
        return "no"
    return "yes" if mode == "no" and (needed or wish) else mode


def _resources(request: Request, settings: HTCondorSettings) -> tuple[dict[str, str], dict[str, str]]:
    """The commands that the spec asks for, and defaults that the user's own commands may replace."""
    cores, asked = request.cores_per_node, {}
    defaults = {"request_cpus": "1", "request_memory": str(-(-cores * settings.memory_per_core // 2**20))}
    if request.exclusive_node_use:
        asked["request_cpus"], defaults["request_memory"] = "TARGET.TotalCpus", "TARGET.Memory"
    elif cores > 1:
        asked["request_cpus"] = str(cores)
    if request.memory:
        asked["request_memory"] = str(request.mebibytes_per_node)
    if request.gpus_per_node:
        asked["request_gpus"] = str(request.gpus_per_node)
    return asked, defaults


def _attributes(request: Request) -> dict[str, str]:
    if request.reservation_id:
        raise Unsupported("attributes.reservation_id: HTCondor has no reservations")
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
    if request.dependencies:
        commands["+PsijReady"] = "false"
    return commands


def _policy(request: Request, own: dict[str, str], settings: HTCondorSettings) -> dict[str, str]:
    """The schedd enforces all of this, so that it holds with no client running."""
    needs = [own.pop("requirements", "")]
    if request.exclusive_node_use:
        needs.append(f"TARGET.Cpus == TARGET.TotalCpus && TARGET.TotalCpus >= {request.cores_per_node}")
    if request.start_time:
        needs.append("time() >= PsijNotBefore")  # a deferral_time that is past would wait for ever
    if request.dependencies:
        needs.append("PsijReady =?= true")

    harmless = " && ".join(f"HoldReasonCode =!= {code}" for code in states.HARMLESS_HOLDS)
    at_once = [f"HoldReasonCode =?= {code}" for code in states.TIME_LIMIT_HOLDS]
    commands = {}
    if request.rerunnable is False:
        # Ended through a hold, as only a hold carries a reason that psij-ext can set.
        needs.append("NumJobStarts =?= 0")
        at_once.append(f"HoldReasonSubCode =?= {states.NO_RERUN_SUBCODE}")
        commands["periodic_hold"] = " || ".join(filter(None, [f"({_EVICTED})", own.pop("periodic_hold", "")]))
        why = f'"{states.NO_RERUN_REASON}"'
        for key, value in (("periodic_hold_reason", why), ("periodic_hold_subcode", states.NO_RERUN_SUBCODE)):
            commands[key] = f"ifThenElse({_EVICTED}, {value}, {own.pop(key, 'undefined')})"
    overdue = " || ".join([*at_once, f"time() - EnteredCurrentStatus >= {math.ceil(settings.hold_grace)}"])
    removal = [f"(JobStatus == {states.HELD} && {harmless} && ({overdue}))", own.pop("periodic_remove", "")]
    commands["periodic_remove"] = " || ".join(filter(None, removal))
    if any(needs):
        commands["requirements"] = " && ".join(filter(None, needs))
    return commands


def describe(request: Request, settings: HTCondorSettings) -> SubmitDescription:
    own = native.commands(request.native)
    commands = _universe(request, own, settings)
    in_image = commands["universe"] in ("docker", "container") or "container_image" in own or "docker_image" in own
    transfer = _transfer_mode(own, settings, in_image)
    if transfer == "spool" and request.hold:
        raise Unsupported("hold: HTCondor cannot submit a job held with file_transfer = spool")
    commands["should_transfer_files"] = "NO" if transfer == "no" else "YES"
    send_program = own.pop("transfer_executable", None)
    listed_inputs = own.pop("transfer_input_files", None)

    asked, defaults = _resources(request, settings)
    commands.update(asked, **_attributes(request), **_policy(request, own, settings))
    # Without a bound, a removed job that ignores SIGTERM stays in the queue.
    defaults["job_max_vacate_time"] = "30"
    if "job_ad_information_attrs" not in own and "+JobAdInformationAttrs" not in own:
        defaults.update(eventlog.COMMANDS)
    if request.duration and "allowed_job_duration" not in own:
        commands["+AllowedJobDuration"] = str(request.duration)
    if transfer == "spool":
        commands["+PsijSpooled"] = "true"
        commands["leave_in_queue"] = f"JobStatus == {states.COMPLETED} && (StageOutFinish ?: 0) == 0"
    if set_twice := commands.keys() & own.keys():
        raise BadInput(f"custom attribute {min(set_twice)} is also set by another field of the spec")
    return SubmitDescription(
        {**defaults, **commands, **own},
        schedd_name(request.queue_name, "attributes.queue_name") if request.queue_name else settings.schedd,
        transfer,
        in_image,
        None if send_program is None else values.boolean(send_program, "transfer_executable"),
        listed_inputs,
    )


def group(job: SubmitDescription) -> tuple[object, ...]:
    """Jobs with equal groups can share a cluster."""
    if job.commands["universe"] == "parallel":
        return (object(),)  # there, the procs of a cluster are parts of one job
    # An attribute of psij-ext's or the user's can be left undefined; JobNotification is HTCondor's.
    keys = frozenset(k for k in job.commands if (k[0] != "+" or k == "+JobNotification") and k not in _NEUTRAL)
    fixed = frozenset(pair for pair in job.commands.items() if pair[0] in _PER_CLUSTER or "\n" in pair[1])
    return job.schedd, job.transfer, keys, fixed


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
    keys = {key: None for job in jobs for key in job}
    own = {key: [job.get(key) or _NEUTRAL.get(key, "undefined") for job in jobs] for key in keys}
    for key, cells in {**(defaults or {}), **own}.items():
        if len(set(cells)) == 1:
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
