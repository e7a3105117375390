from __future__ import annotations

import re

from psij_ext.core.text import unknown
from psij_ext.inputs import values
from psij_ext.inputs.settings import Settings

DAEMON_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,254}"
UNIVERSES = ("vanilla", "docker", "container", "parallel", "local")


def schedd_name(value: object, field: str) -> str:
    return values.matching(value, field, DAEMON_NAME, "a schedd's name")


def universe_name(value: object, field: str) -> str:
    name = values.word(value, field).strip().lower()
    if name not in UNIVERSES:
        raise unknown(field, name, UNIVERSES)
    return name


def transfer_mode(value: object, field: str) -> str:
    mode = values.word(value, field).strip().lower()
    mode = {"true": "yes", "false": "no"}.get(mode, mode)
    if mode not in ("auto", "no", "yes", "spool"):
        raise values.wrong(field, "auto, no, yes or spool", value)
    return mode


def _memory(value: object, field: str) -> int:
    size = values.size_in_bytes(value, field)
    if size < 2**20:
        raise values.wrong(field, "bytes (at least 1 MiB), or a size such as 512M or 2G", value)
    return size


def _attribute_names(value: object, field: str) -> tuple[str, ...]:
    """`none` is for a settings file, where an empty value would restore the default."""
    names = [re.sub(r"(?i)^(\+|my\.)", "", word) for word in values.words(value, field) if word.lower() != "none"]
    return tuple(values.matching(name, field, "[A-Za-z_][A-Za-z0-9_]*", "names of job attributes") for name in names)


class HTCondorSettings(Settings):
    scheduler = "htcondor"
    submit_tool = "condor_submit"
    native_twins = {
        "cpu_cores_per_process": ("requestcpus",),
        "gpu_cores_per_process": ("requestgpus",),
        "memory": ("requestmemory",),
        "duration": ("allowedjobduration", "maxruntime", "requestruntime"),
        "account": ("accountinggroup",),
    }

    poll_interval: float = 35
    schedd: str | None = None
    pool: str | None = None
    default_universe: str = "vanilla"
    default_docker_image: str | None = None
    user_group_map: str | None = None
    memory_per_core: int = 2**30
    file_transfer: str = "auto"
    duration_attributes: tuple[str, ...] = ("MaxRuntime", "RequestRuntime")
    hold_grace: float = 60

    readers = {
        **Settings.readers,
        "schedd": schedd_name,
        "pool": lambda value, field: values.matching(value, field, r"[^-\s]\S*", "a collector's host[:port]"),
        "default_universe": universe_name,
        "default_docker_image": values.short,
        "user_group_map": values.short,
        "memory_per_core": _memory,
        "file_transfer": transfer_mode,
        "duration_attributes": _attribute_names,
        "hold_grace": values.time_span,
    }
