"""The flags that say what a job asks for, and their reading as fields of a request."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Callable, ClassVar

from psij_ext.cli import habits
from psij_ext.cli.verb import Keys, Verb, option
from psij_ext.core.errors import BadInput, Code, Refused
from psij_ext.core.text import excerpt
from psij_ext.inputs import values
from psij_ext.inputs.settings import Settings
from psij_ext.inputs.specs import attributes, output_paths, spec

job_flag = partial(option, group="what a job asks for (a flag wins over the spec)")
_condition = partial(job_flag, action="append", metavar="IDS")


class JobFlags(Verb):
    reads_login_afresh = True
    #: `memory` and `duration` may then be factors, which are left as they were typed.
    takes_factors: ClassVar[bool] = False

    job_name: str | None = job_flag("-n", keys=Keys.WRITING, metavar="NAME", help="the job's name")
    #: To resubmit, --name and --group are selectors.
    job_group: str | None = None
    cores: str | None = job_flag("-c", "--cores", keys=Keys.WRITING, metavar="N", help="cores for each process")
    nodes: str | None = job_flag("--nodes", keys=Keys.WRITING, metavar="N", help="how many nodes")
    gpus: str | None = job_flag("--gpus", keys=Keys.WRITING, metavar="N", help="GPUs for each process")
    mem: str | None = job_flag("--mem", keys=Keys.WRITING, metavar="SIZE", help="memory for the whole job, such as 8G")
    time: str | None = job_flag("-t", "--time", keys=Keys.WRITING, help="the time limit, such as 90m, 2h or 1-12:00:00")
    account: str | None = job_flag("--account", keys=Keys.WRITING, help="the project or accounting group to charge")
    queue: str | None = job_flag("--queue", keys=Keys.WRITING, help="OAR's queue, or HTCondor's schedd")
    output: str | None = job_flag(
        "-o",
        "--output",
        keys=Keys.WRITING,
        metavar="FILE",
        help="the file for stdout; %%jobid%% stands for the job's id",
    )
    error: str | None = job_flag("-e", "--error", keys=Keys.WRITING, metavar="FILE", help="the file for stderr")
    chdir: str | None = job_flag("--chdir", keys=Keys.WRITING, metavar="DIR", help="the job's directory")
    env: list[str] | None = job_flag(
        "--env",
        keys=Keys.WRITING,
        action="append",
        metavar="K[=V]",
        help="set a variable, or pass on your own; repeat it for more",
    )
    hold: bool = job_flag("--hold", keys=Keys.WRITING, action="store_true", help="submit it held")
    after_ok: list[str] | None = _condition(
        "--after-ok", keys=Keys.WRITING, help="start once these jobs have completed"
    )
    after_not_ok: list[str] | None = _condition(
        "--after-not-ok", keys=Keys.WRITING, help="start once these jobs have failed"
    )
    after_any: list[str] | None = _condition("--after-any", keys=Keys.WRITING, help="start once these jobs have ended")
    after_start: list[str] | None = _condition(
        "--after-start", keys=Keys.WRITING, help="start once these jobs have started"
    )
    send: list[str] | None = job_flag(
        "--send", action="append", metavar="PATH", help="put this file or folder in the job's directory"
    )
    exclude: list[str] | None = job_flag(
        "--exclude", action="append", metavar="GLOB", help="leave such files and folders out of a sent folder"
    )
    set: list[str] | None = job_flag(
        "--set",
        keys=Keys.WRITING,
        action="append",
        metavar="KEY=VALUE",
        help="any custom attribute; repeat it for more",
    )

    def hints(self, unknown_flags: Sequence[str]) -> list[str]:
        return habits.hints(unknown_flags, is_sending=True)


#: For the verbs that send several jobs.
MAX_RUNNING = option("--max-running", keys=Keys.WRITING, metavar="N", help="run at most N of these jobs at once")


def _with_unit(given: str, flag: str, read: Callable[[str, str], int], units: str, forms: str) -> int:
    """A spec takes a bare number, but here each tool's users would mean another unit by it."""
    if re.fullmatch(r"\s*[0-9]*[1-9][0-9]*(\.[0-9]+)?\s*", given[:30]):
        raise BadInput(f"{flag} needs a unit: write {units.format(given.strip())}")
    with suppress(BadInput):
        if not re.fullmatch(r"\s*[0-9.]+\s*", given):
            return read(given, flag)
    raise values.wrong(flag, forms, given)


def _memory(given: str, flag: str) -> int:
    return _with_unit(given, flag, values.size_in_bytes, "{0}M or {0}G", "a size such as 512M or 8G")


def _time(given: str, flag: str) -> int:
    if re.fullmatch(r"\s*[0-9]+:[0-9]+\s*", given):  # minutes to Slurm, and hours to OAR
        raise BadInput(f"{flag} {given} could be hours or minutes: write H:MM:SS, or a time such as 1h30m")
    if re.fullmatch("(besteffort|idempotent|deploy|exotic|cosystem|container|day|night|devel|inner=.*)", given):
        raise BadInput(f"-t is the time limit here: for OAR's type of job, write --set type={given}")
    return _with_unit(given, flag, values.duration, "{0}s, {0}m or {0}h", "above 0: a time such as 90m, 2h or H:MM:SS")


#: By the option's attribute: the flag, the field, and its reader.
_FLAGS: dict[str, tuple[str, str, Callable[[str, str], object]]] = {
    "job_name": ("--name", "name", values.short),
    "job_group": ("--group", "group", attributes.group_name),
    "cores": ("--cores", "cpu_cores_per_process", values.integer),
    "nodes": ("--nodes", "node_count", values.integer),
    "gpus": ("--gpus", "gpu_cores_per_process", lambda given, flag: values.integer(given, flag, 0)),
    "mem": ("--mem", "memory", _memory),
    "time": ("--time", "duration", _time),
    "account": ("--account", "account", values.short),
    "queue": ("--queue", "queue_name", values.short),
    "output": ("--output", "stdout_path", output_paths.of_flag),
    "error": ("--error", "stderr_path", output_paths.of_flag),
    "chdir": ("--chdir", "directory", values.short),
}


#: Those that are read into more than plain text, so that a table's cells must be put into them first.
TYPED = (
    "job_group",
    "cores",
    "nodes",
    "gpus",
    "mem",
    "time",
    "account",
    "queue",
    "send",
    "exclude",
    "set",
    *attributes.CONDITIONS,
)


def _pairs(given: list[str] | None, flag: str) -> list[tuple[str, str]]:
    pairs = []
    for text in given or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise values.wrong(flag, "NAME=VALUE", text)
        pairs.append((name.strip(), value))
    return pairs


def variables(options: JobFlags) -> dict[str, str]:
    """Those of --env that have a value, as it was typed."""
    return spec.environment(dict(_pairs([text for text in options.env or () if "=" in text], "--env")), "--env")


def _passed_on(options: JobFlags) -> dict[str, str]:
    """Those of --env that have none, with the caller's."""
    names = [text.strip() for text in options.env or () if "=" not in text]
    if missing := [name for name in names if name not in os.environ]:
        raise BadInput(
            f"--env {excerpt(missing[0])} passes on your own variable, which is not set: export it, or write NAME=VALUE"
        )
    return spec.environment({name: os.environ[name] for name in names}, "--env")


def _custom_fields(options: JobFlags, settings: Settings) -> dict[str, Any]:
    """Of --set, --send, --exclude and the dependencies. A key that is repeated makes a list."""
    lists: dict[str, list[str]] = {}
    for key, value in _pairs(options.set, "--set"):
        lists.setdefault(key, []).append(value)
    if options.send:
        lists.setdefault("send", []).extend(options.send)
    if options.exclude:
        lists.setdefault("send_exclude", []).extend(options.exclude)
    for condition in attributes.CONDITIONS:
        for ids in getattr(options, condition) or ():
            if not values.words(ids, condition):  # as when the command that should have printed them failed
                raise BadInput(f"--{condition.replace('_', '-')} names no job")
            lists.setdefault(condition, []).append(ids)
    if not lists:
        return {}
    given = {key: items if items[1:] else items[0] for key, items in lists.items()}
    own, warnings = attributes.for_scheduler(given, settings.scheduler)
    return {**attributes.request_fields(own), "warnings": tuple(warnings)}


def check_paths_to_send(options: JobFlags, paths: Sequence[str]) -> None:
    if options.is_restricted and paths:
        raise Refused("this key may not send files of the host that it logs in to", code=Code.NOT_ALLOWED).advised(
            "Put their content into the spec, under `files`."
        )


def check_exclude(options: JobFlags, *, sends_files: bool) -> None:
    if options.exclude and not sends_files:
        raise BadInput("--exclude leaves files out of a folder that is given to --send, and does not choose nodes")


def read(options: JobFlags, settings: Settings, *, refuses_habits: bool = True) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, (flag, field, reader) in _FLAGS.items():
        if (given := getattr(options, name)) is not None:
            is_factor = options.takes_factors and name in ("mem", "time") and values.factor(given)
            read_value = reader if refuses_habits or field not in output_paths.FIELDS else output_paths.with_job_id
            fields[field] = given if is_factor else read_value(given, flag)
    if options.hold:
        fields["hold"] = True
    if options.env:
        passed, typed = _passed_on(options), variables(options)
        fields["environment"] = {name: spec.literal(value) for name, value in {**passed, **typed}.items()}
        fields["passed_on"] = tuple(name for name in passed if name not in typed)
    custom = _custom_fields(options, settings)
    check_paths_to_send(options, custom.get("send", ()))
    return {**custom, **fields}
