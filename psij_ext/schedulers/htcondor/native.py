"""The user's own submit commands, and the text that a submit file can carry safely."""

from __future__ import annotations

import re
from collections.abc import Mapping

from psij_ext.errors import BadInput, Unsupported
from psij_ext.text import excerpt

_OWNED = {
    "executable": "executable",
    **dict.fromkeys(("arguments", "args", "shell"), "arguments"),
    **dict.fromkeys(("initialdir", "initial_dir", "iwd"), "directory"),
    **dict.fromkeys(("environment", "env"), "environment"),
    "getenv": "inherit_environment",
    **dict.fromkeys(("input", "stdin"), "stdin_path"),
    **dict.fromkeys(("output", "stdout"), "stdout_path"),
    **dict.fromkeys(("error", "stderr"), "stderr_path"),
    **dict.fromkeys(("machine_count", "node_count"), "resources.node_count"),
    **dict.fromkeys(("queue", "max_materialize", "max_idle", "materialize_max_idle"), "an array or submit_many"),
}
_RESERVED = re.compile(
    r"(\+|my\.)?(psij.*|userlog.*)|log(_xml)?|process|procid|cluster(id)?|include|use|if|elif|else|endif|warning"
).fullmatch
_REQUESTS = ("request_cpus", "request_memory", "request_disk", "request_gpus")
_LISTS = ("transfer_input_files", "transfer_output_files", "concurrency_limits")
_JOINED = {"requirements": "&&", "periodic_remove": "||", "periodic_hold": "||"}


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
            raise BadInput(f"custom attribute {key}: did you mean {meant[0]}?")


def commands(native: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """By the command's name in lower case, or `+Name` for an attribute of the job."""
    result = {}
    for given, items in _spelt_as_in_a_file(native).items():
        if not re.fullmatch(r"(?i)(\+|my\.)?[a-z_][a-z0-9_]*", given, re.ASCII):
            raise BadInput(f"custom attribute {excerpt(given)} is not a submit command")
        key = re.sub(r"(?i)^my\.", "+", given)
        key = key if key.startswith("+") else key.lower()
        if key in _OWNED or _RESERVED(key.lower()):
            instead = f": use {_OWNED[key]}" if key in _OWNED else ""
            raise Unsupported(f"custom attribute {given} is set by psij-ext{instead}")
        _check_resource_name(key)
        for item in items:
            if re.search(r"[\r\n]|\\\s*$|^\s*$", item):
                raise BadInput(f"custom attribute {given} must be one line, not empty and not ending in \\")
        if key in _JOINED:
            result[key] = f" {_JOINED[key]} ".join(f"({item})" for item in items)
        else:
            result[key] = (", " if key in _LISTS else f"\n{key} = ").join(item.strip() for item in items)
    return result


def safe_path(path: str, field: str, also_banned: str = "") -> str:
    """For the few paths that HTCondor itself must be told."""
    if found := re.search(rf"[$\x00-\x1f\x7f{also_banned}]|\\$|^\s|\s$", path):
        raise Unsupported(f"{field}: HTCondor cannot be given a path with {found[0]!r} there: {excerpt(path)}")
    return path


def arguments(*words: str) -> str:
    return '"' + " ".join("'" + word.replace("'", "''").replace('"', '""') + "'" for word in words) + '"'
