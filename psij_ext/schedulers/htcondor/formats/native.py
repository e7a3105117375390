"""The user's own submit commands, and the text that a submit file can carry safely."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from psij_ext.core.errors import BadInput, Unsupported
from psij_ext.core.text import excerpt
from psij_ext.inputs.settings import Settings
from psij_ext.inputs.specs import attributes
from psij_ext.inputs.specs.attributes import custom_field

_OWNED = {
    **dict.fromkeys(("executable", "cmd", "+cmd"), "executable"),
    **dict.fromkeys(("arguments", "args", "shell", "+args", "+arguments"), "arguments"),
    **dict.fromkeys(("initialdir", "initial_dir", "iwd"), "directory"),
    **dict.fromkeys(("environment", "env"), "environment"),
    "getenv": "inherit_environment",
    **dict.fromkeys(("input", "stdin"), "stdin_path"),
    **dict.fromkeys(("output", "stdout"), "stdout_path"),
    **dict.fromkeys(("error", "stderr"), "stderr_path"),
    **dict.fromkeys(("machine_count", "node_count"), "resources.node_count"),
    **dict.fromkeys(("queue", "max_materialize", "max_idle", "materialize_max_idle"), "an array or submit_many"),
}
_RESERVED = (
    r"(\+|my\.)?(psij.*|userlog.*)|log(_xml)?|process|procid|cluster(id)?|include|use|if|elif|else|endif|warning"
)
_REQUESTS = ("request_cpus", "request_memory", "request_disk", "request_gpus")
#: Expressions, with the operator that joins several. Each is also an attribute of the job, under the same words.
_JOINED = {
    **dict.fromkeys(("requirements", "require_gpus"), "&&"),
    **dict.fromkeys(("periodic_remove", "periodic_hold", "periodic_release", "on_exit_hold"), "||"),
}
_ALSO_ATTRIBUTES = (*_JOINED, "periodic_hold_reason", "periodic_hold_subcode", "allowed_job_duration", "leave_in_queue")
#: The commands that psij-ext reads or sets, and others in wide use.
COMMON = (
    *_REQUESTS,
    *_ALSO_ATTRIBUTES,
    *("should_transfer_files", "when_to_transfer_output", "transfer_executable", "preserve_relative_paths"),
    *("transfer_input_files", "transfer_output_files", "transfer_output_remaps", "output_destination"),
    *("universe", "container_image", "docker_image", "transfer_container", "checkpoint_exit_code"),
    *("accounting_group", "accounting_group_user", "batch_name", "priority", "rank", "max_retries", "on_exit_remove"),
    *("notification", "notify_user", "job_max_vacate_time", "job_ad_information_attrs", "concurrency_limits"),
    *("stream_output", "stream_error", "x509userproxy", "use_x509userproxy", "use_oauth_services", "file_transfer"),
)
#: HTCondor also reads a command by its attribute's name, such as RequestCpus, but only if the usual name is absent.
_USUAL_NAMES = {
    **{name.replace("_", ""): name for name in COMMON if name != "file_transfer"},
    **{f"+{name.replace('_', '')}": name for name in _ALSO_ATTRIBUTES},
    **{"jobbatchname": "batch_name", "jobprio": "priority", "prio": "priority"},
    "+transferinput": "transfer_input_files",
    **{f"+{name.lower()}": f"+{name}" for name in ("SingularityImage", "FileSystemDomain", "PeriodicRemoveReason")},
}
_LISTS = r"(?!should_)\w+_(files|attrs)|concurrency_limits|email_attributes|use_oauth_services|container_service_names"
_PATHS = r"x509userproxy|scitokens_file|\w+_access_key(_id)?_file|dagman_log"


def _spelt_as_in_a_file(native: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """Portals pass options of condor_submit, such as `-batch-name X` and `-append NAME=VALUE`."""
    spelt: dict[str, tuple[str, ...]] = {}
    for given, items in native.items():
        if given in ("a", "append"):
            spelt.update((name.strip(), (value,)) for name, _, value in (item.partition("=") for item in items))
        else:
            spelt[given.replace("-", "_")] = items
    return spelt


def _check_resource_name(key: str) -> None:
    """HTCondor takes any `request_NAME` for a resource of the site's own, so a slip would wait for ever."""
    if key.startswith("request_") and key not in _REQUESTS:
        from difflib import get_close_matches

        if meant := get_close_matches(key, _REQUESTS, 1, 0.93):
            raise BadInput(f"custom attribute {key}: did you mean {meant[0]}?", field=custom_field(key))


def _usual_name(given: str) -> str:
    if not re.fullmatch(r"(?i)(\+|my\.)?[a-z_][a-z0-9_]*", given, re.ASCII):
        raise BadInput(f"custom attribute {excerpt(given)} is not a submit command", field=custom_field(given))
    key = re.sub(r"(?i)^my\.", "+", given)
    lower = key.lower()
    if lower in _OWNED or re.fullmatch(_RESERVED, lower):
        instead = f": use {_OWNED[lower]}" if lower in _OWNED else ""
        raise Unsupported(f"custom attribute {given} is set by psij-ext{instead}", field=custom_field(given))
    _check_resource_name(lower)
    return _USUAL_NAMES.get(lower) or (key if key.startswith("+") else lower)


def _items_by_command(native: Mapping[str, tuple[str, ...]]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for given, items in _spelt_as_in_a_file(native).items():
        key = _usual_name(given)
        for item in items:
            if re.search(r"[\r\n]|\\\s*$|^\s*$", item):
                raise BadInput(
                    f"custom attribute {given} must be one line, not empty and not ending in \\",
                    field=custom_field(given),
                )
            is_quoted_list = given.lower().endswith("transferinput")
            found.setdefault(key, []).append(item.strip().strip('"') if is_quoted_list else item.strip())
    return found


def _joined(key: str, items: Sequence[str]) -> str:
    if key in _JOINED:
        return f" {_JOINED[key]} ".join(f"({item})" for item in items)
    if key == "transfer_output_remaps":
        return '"' + "; ".join(item.removeprefix('"').removesuffix('"') for item in items) + '"'
    if key == "transfer_plugins":
        return "; ".join(items)
    # As lines of a file, where a later value can name the earlier one.
    return (", " if re.fullmatch(_LISTS, key) else f"\n{key} = ").join(items)


def commands(native: Mapping[str, tuple[str, ...]], directory: str | None = None) -> dict[str, str]:
    """By the command's usual name, or `+Name` for an attribute of the job. Paths start in `directory`."""
    result = {key: _joined(key, items) for key, items in _items_by_command(native).items()}
    for key, value in result.items():
        if directory and re.fullmatch(_PATHS, key) and not value.startswith(("/", "$")):
            result[key] = f"{safe_path(directory, 'directory')}/{value}"
    return result


def site_defaults(settings: Settings) -> dict[str, str]:
    """The commands that additional_attributes gives every job."""
    usual, _ = attributes.for_scheduler(settings.additional_attributes, settings.scheduler)
    return commands(attributes.request_fields(usual)["native"])


def no_such_command(key: str) -> BadInput:
    from difflib import get_close_matches

    meant = get_close_matches(key, (*COMMON, *(name for name in _OWNED if name[0] != "+")), 1, 0.8)
    advice = f"did you mean {meant[0]}?" if meant else f"use +{key} for a job attribute"
    return BadInput(f"custom attribute {key} is no submit command: {advice}", field=custom_field(key))


def overridden(commands: Mapping[str, str]) -> list[str]:
    """The commands that take one value and were given several."""
    return [key for key, value in commands.items() if "\n" in value and f"$({key})" not in value.lower()]


def string(text: str) -> str:
    """A ClassAd string. In a submit file or a constraint, only a quote has an escape."""
    return '"' + text.replace('"', '\\"') + '"'


def safe_path(path: str, field: str, also_banned: str = "") -> str:
    """For the few paths that HTCondor itself must be told."""
    if found := re.search(rf"[$\x00-\x1f\x7f{also_banned}]|\\$|^\s|\s$", path):
        raise Unsupported(f"{field}: HTCondor cannot be given a path with {found[0]!r} there: {excerpt(path)}")
    return path


def arguments(*words: str) -> str:
    return '"' + " ".join("'" + word.replace("'", "''").replace('"', '""') + "'" for word in words) + '"'
