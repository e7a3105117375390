"""Hands the submitter's environment to a job, without overruling what the node has set."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from psij_ext.core.text import quote
from psij_ext.inputs.specs.secrets import is_secret
from psij_ext.inputs.specs.spec import SHELL_VARIABLE, VARIABLE_NAME

# Where a job starts, which decides how much of its first environment is meant for it.
#: In the user's own login shell, whose variables are only older forms of the submitter's.
LOGIN_SHELL = "login shell"
#: With nothing but what the node chose to set: among the user's files, away from them, or in a container.
SHARED_DISK, SCRATCH, IMAGE = "shared disk", "scratch", "image"

# These would describe the submitter's own allocation, not the job's.
_NEVER_INHERITED = re.compile(
    r"(?i:_CONDOR_).*|_CHIRP_.*|OAR(DO)?_.*|PSIJ_(NODEFILE|ARRAY_INDEX|RANK|GPUS)|_PSI_J_.*|HOSTNAME|BATCH_SYSTEM"
    r"|(CUDA|NVIDIA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
).fullmatch
_CREDENTIALS = r"X509_\w+|KRB5\w+|BEARER_TOKEN(_FILE)?|SSH_AUTH_SOCK|XDG_RUNTIME_DIR"
_ALWAYS_THE_NODES = re.compile(
    r"TMPDIR|TE?MP|\w+_NUM_THREADS|OMP_THREAD_LIMIT|ROOT_MAX_THREADS|GOMAXPROCS|CUBACORES|PYTHON_CPU_COUNT"
    rf"|TF_LOOP_PARALLEL_ITERATIONS|(SINGULARITY|APPTAINER)_CACHEDIR|{_CREDENTIALS}"
).fullmatch
#: Search paths, and what bash sets by itself.
_THE_SUBMITTERS = re.compile(r"\w*PATH|SHELL|TERM|HOSTTYPE|MACHTYPE|OSTYPE|PS4|OPTERR").fullmatch
_ACCOUNT = ("HOME", "USER", "LOGNAME")
_PROXY = re.compile(r"(?i)(https?|ftp|all|no)_proxy").fullmatch
_FUNCTION = re.compile(rf"BASH_FUNC_({VARIABLE_NAME})(?:%%|\(\))").fullmatch


def with_present_credentials(earlier: Mapping[str, str], present: Mapping[str, str]) -> dict[str, str]:
    """For a job that is sent again: those of its first login have probably expired, and secrets are not stored."""

    def is_credential(name: str, value: str) -> bool:
        return bool(re.fullmatch(_CREDENTIALS, name)) or is_secret(name, value)

    kept = {name: value for name, value in earlier.items() if not is_credential(name, value)}
    fresh = {name: value for name, value in present.items() if name not in kept and is_credential(name, value)}
    return {**kept, **fresh}


def secrets_among(variables: Mapping[str, str]) -> set[str]:
    """Of those that a job would inherit."""
    return {name for name, value in variables.items() if is_secret(name, value) and not _NEVER_INHERITED(name)}


def is_input(name: str, value: str) -> bool:
    """Whether a job would inherit it as a part of its work, and not of one login."""
    return not (_NEVER_INHERITED(name) or _ALWAYS_THE_NODES(name) or SHELL_VARIABLE(name) or is_secret(name, value))


def _node_wins(name: str, place: str) -> bool:
    if place == IMAGE or _ALWAYS_THE_NODES(name):
        return True
    return place != LOGIN_SHELL and name not in _ACCOUNT and not _THE_SUBMITTERS(name)


def _proxies(variables: dict[str, str]) -> list[str]:
    """Programs read either letter case, so the node's word in one of them stands for both."""
    lines = []
    for kind in dict.fromkeys(name.lower() for name in variables):
        exports = " ".join(f"{name}={quote(value)}" for name, value in variables.items() if name.lower() == kind)
        lines.append(f"[[ ${{{kind}+set}}${{{kind.upper()}+set}} ]] || export {exports}")
    return lines


def _account(variables: dict[str, str]) -> str:
    """Away from the shared disk, the job may run under another account, or where the home is not."""
    defaults = "".join(f"_psij_default {name} {quote(value)}; " for name, value in variables.items())
    return (
        f'if [[ -O {quote(variables.get("HOME", ""))} ]]; then {defaults}:; else _psij_default HOME "$_psij_batch"; fi'
    )


@lru_cache(maxsize=4)
def function(environment: tuple[tuple[str, str], ...], place: str) -> str:
    """Bash that defines `_psij_inherit`."""
    lines, proxies, account = [], {}, {}
    for name, value in environment:
        if exported := _FUNCTION(name):  # such as `module`, which a pre_launch script will want
            lines.append(f"eval {quote(f'{exported[1]} {value}')} 2>/dev/null && export -f {exported[1]}")
        elif not (name.isidentifier() and name.isascii()) or SHELL_VARIABLE(name) or _NEVER_INHERITED(name):
            continue
        elif _PROXY(name):
            proxies[name] = value
        elif name in _ACCOUNT and place in (SCRATCH, IMAGE):
            account[name] = value
        elif _node_wins(name, place):
            lines.append(f"_psij_default {name} {quote(value)}")
        else:
            lines.append(f"export {name}={quote(value)}")
    lines += [*_proxies(proxies), _account(account) if account else ":"]
    return "_psij_inherit() {\n" + "".join(f"{line}\n" for line in lines) + "}\n"
