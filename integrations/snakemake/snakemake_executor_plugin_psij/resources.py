"""A rule's threads and resources, in PSI/J's terms."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from psij import JobAttributes, ResourceSpecV1

Resources = Mapping[str, Any]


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


def _classad_literal(value: object) -> str:
    if isinstance(value, str):
        # These are the only escapes of a submit file.
        return '"' + value.replace('"', '\\"').replace("$", "$(DOLLAR)") + '"'
    return str(value)


def _native_attributes(resources: Resources, scheduler: str) -> dict[str, object]:
    """Those for the other scheduler are left out, so that one workflow can have both."""
    attributes: dict[str, object] = {}
    for name, value in resources.items():
        prefix, _, key = name.partition("_")
        if not key or value in (None, ""):
            continue
        if prefix == scheduler:
            # A resource's name cannot hold the dashes of an option such as --use-job-key.
            attributes[f"{scheduler}.{key.replace('__', '-')}"] = value
        elif prefix == "classad" and scheduler == "htcondor":
            attributes[f"htcondor.+{key}"] = _classad_literal(value)
    return attributes


def resource_spec(threads: int, resources: Resources) -> ResourceSpecV1:
    mebibytes = _count(resources, "mem_mb")
    return ResourceSpecV1(
        cpu_cores_per_process=max(threads, 1),
        gpu_cores_per_process=_count(resources, "gpu", "gpus"),
        memory=mebibytes and mebibytes * 2**20,
    )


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
