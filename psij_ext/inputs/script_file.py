"""Reads the job script of `submit FILE`."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from psij_ext.errors import BadInput
from psij_ext.inputs import spec, values
from psij_ext.inputs.files import read_text
from psij_ext.inputs.header import Header
from psij_ext.inputs.settings import Settings
from psij_ext.model import Request

_BEFORE_A_COMMAND = "to run a program, put -- before it"


def _is_submit_file(text: str) -> bool:
    if text.startswith("#!"):
        return "condor_submit" in text.partition("\n")[0]
    has_command = re.search(r"(?im)^\s*(executable|universe|arguments|shell|\w+_image)\s*=", text)
    return bool(has_command and re.search(r"(?im)^\s*queue\b(?!\s*=)", text))


def text_of(path: str) -> str:
    if path != "-" and not os.path.exists(path):
        raise BadInput(f"there is no job script {path} on this machine: {_BEFORE_A_COMMAND}")
    text = read_text(path, f"the job script {path}", is_script=True)
    if "\0" in text:
        raise BadInput(f"{path} is not a script: {_BEFORE_A_COMMAND}")
    if not text.strip():
        raise BadInput(f"the job script {path} is empty")
    if _is_submit_file(text):
        raise BadInput(
            f"{path} is an HTCondor submit file, not a job script: send it with condor_submit, or give its program "
            "after -- and its other commands as flags, such as --mem 8G and --set request_disk=2G"
        )
    return text


def holds_specs(path: str, text: str) -> bool:
    """Whether it is JSON, and so no script."""
    return path.endswith(".json") or bool(re.match(r'\s*(\[\s*)?\{\s*"\w+"\s*:', text))


def read(
    path: str, text: str, arguments: Sequence[str], name: str | None, settings: Settings
) -> tuple[Request, Mapping[str, str]]:
    """Also gives what its header says of an array."""
    header = Header(text, settings, takes_arrays=True)
    given = {"script": text, "arguments": arguments, "name": name}
    if not name and "name" not in header.fields and path != "-":
        given["name"] = os.path.basename(path)
    return spec.read_spec(given, settings, header=header), header.array


def _parameter_lines(path: str) -> list[list[str]]:
    lines = read_text(path, f"the file of parameters {path}").split("\n")
    try:
        return [words for line in lines if (words := shlex.split(line, comments=True))]
    except ValueError as error:
        raise BadInput(f"the file of parameters {path} cannot be read: {error}") from None


def as_array(request: Request, array: Mapping[str, str], indices: str | None) -> list[Request]:
    """The jobs that `#OAR --array` or `#OAR --array-param-file` asks for. `indices` are those of the flag --array."""
    # OAR's own index would count from 1 again when some of the jobs are sent again.
    request = request._replace(environment={"OAR_ARRAY_INDEX": "${PSIJ_ARRAY_INDEX}", **request.environment})
    if not (path := array.get("array-param-file")):
        return spec.expand_array([request], indices or f"1-{values.integer(array['array'], '#OAR --array')}")
    if not (parameters := dict(enumerate(_parameter_lines(path), 1))):
        raise BadInput(f"the file of parameters {path} is empty")
    members = []
    for member in spec.expand_array([request], indices or f"1-{len(parameters)}"):
        if (words := parameters.get(member.array_index or 0)) is None:
            raise BadInput(f"--array names index {member.array_index}, but {path} has lines 1 to {len(parameters)}")
        members.append(member._replace(arguments=(*member.arguments, *words)))
    return members
