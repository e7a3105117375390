"""A rule's threads and resources, in PSI/J's terms."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from psij import JobAttributes, ResourceSpecV1

Resources = Mapping[str, Any]

# Profiles for the HTCondor team's own plugin use the names below.
#: Submit commands, which it takes with no prefix.
_BARE_COMMANDS = (
    *("request_memory", "request_disk", "request_gpus", "requirements", "rank", "universe", "container_image"),
    *("require_gpus", "gpus_minimum_capability", "gpus_minimum_memory", "gpus_minimum_runtime", "cuda_version"),
    *("max_retries", "retry_until", "allowed_execute_duration", "allowed_job_duration", "preserve_relative_paths"),
)
#: Numbers of MiB, each with the command that it wins over.
_IN_MEBIBYTES = {
    "htcondor_request_mem_mb": "request_memory",
    "htcondor_request_disk_mb": "request_disk",
    "htcondor_gpus_min_mem_mb": "gpus_minimum_memory",
}
_NOT_OFFERED = {
    "job_wrapper": "have Snakemake on the nodes' PATH, or give --jobscript",
    "environment": "export the variables, and name them with --envvars",
    "input": "redirect the input in the rule's command",
    **dict.fromkeys(("max_idle", "max_materialize"), "limit the jobs with --jobs"),
}


def _count(resources: Resources, *names: str) -> int | None:
    """The value of the first of these resources that is set. Zero asks for nothing."""
    for name in names:
        value = resources.get(name)
        if value is None:
            continue
        if not str(value).isdecimal():
            raise ValueError(f"the resource {name} must be a whole number, not {value!r}")
        return int(value) or None
    return None


def _text(resources: Resources, name: str) -> str | None:
    """Snakemake reads an account such as 1234 as a number."""
    value = resources.get(name)
    return None if value in (None, "") else str(value)


def _bytes_of(size: str) -> int:
    """As HTCondor reads a size of memory."""
    if not (found := re.fullmatch(r"(?i)([0-9]+(?:\.[0-9]+)?) *(?:([KMGT])B?)?", size.strip())):
        raise ValueError(f"the resource request_memory must be a size such as 8GB, not {size!r}")
    return int(float(found[1]) * 1024 ** " KMGT".index((found[2] or "M").upper()))


def _classad_literal(value: object) -> str:
    if isinstance(value, str):
        # These are the only escapes of a submit file.
        return '"' + value.replace('"', '\\"').replace("$", "$(DOLLAR)") + '"'
    return str(value)


def _teams_commands(resources: Resources) -> dict[str, str]:
    for name, instead in _NOT_OFFERED.items():
        if _text(resources, name):
            raise ValueError(f"the resource {name} is not supported by this plugin: {instead}")
    commands = {name: text for name in _BARE_COMMANDS if (text := _text(resources, name))}
    commands |= {command: f"{size}M" for name, command in _IN_MEBIBYTES.items() if (size := _count(resources, name))}
    if commands.get("universe") == "docker" and "container_image" in commands:
        commands["docker_image"] = commands.pop("container_image").removeprefix("docker://")
    return commands


def _native_attributes(resources: Resources, scheduler: str) -> dict[str, object]:
    """Those with the other scheduler's prefix are left out, so that one workflow can have both."""
    attributes: dict[str, object] = {}
    if scheduler == "htcondor":
        attributes.update(_teams_commands(resources))
    elif bare := [n for n in _BARE_COMMANDS if _text(resources, n) and n not in ("request_memory", "request_gpus")]:
        raise ValueError(f"the resource {bare[0]} is HTCondor's: write htcondor_{bare[0]} to ask for it only there")
    for name, value in resources.items():
        prefix, _, key = name.partition("_")
        if not key or value in (None, "") or name in _IN_MEBIBYTES:
            continue
        if prefix == scheduler:
            # A resource's name cannot hold the dashes of an option such as --use-job-key.
            attributes[key.replace("__", "-")] = value
        elif prefix == "classad" and scheduler == "htcondor":
            attributes[f"+{key}"] = _classad_literal(value)
    return {f"{scheduler}.{key}": value for key, value in attributes.items()}


def resource_spec(threads: int, resources: Resources, scheduler: str) -> ResourceSpecV1:
    """The scheduler's own words win over `mem_mb`, for which Snakemake has a default."""
    mebibytes, gpus = _count(resources, "mem_mb"), _count(resources, "gpu", "gpus")
    memory = mebibytes and mebibytes * 2**20
    if scheduler == "htcondor":
        own = _native_attributes(resources, scheduler)
        memory = None if "htcondor.request_memory" in own else memory
        gpus = None if "htcondor.request_gpus" in own else gpus
    else:
        if size := _teams_commands(resources).get("request_memory"):
            memory = _bytes_of(size)
        gpus = _count(resources, "request_gpus", "gpu", "gpus")
    return ResourceSpecV1(cpu_cores_per_process=max(threads, 1), gpu_cores_per_process=gpus, memory=memory)


def job_attributes(resources: Resources, scheduler: str, group: str) -> JobAttributes:
    attributes = JobAttributes(
        queue_name=_text(resources, "queue"),
        account=_text(resources, "account"),
        custom_attributes={**_native_attributes(resources, scheduler), f"{scheduler}.group": group},
    )
    minutes = _count(resources, "runtime")
    # None leaves the limit to the site. PSI/J's own default would kill the job after ten minutes.
    attributes.duration = timedelta(minutes=minutes) if minutes else None  # type: ignore[assignment]
    return attributes
