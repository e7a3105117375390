"""Mends the job spec that Open OnDemand's psij adapter sends."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from psij_ext.cli.ondemand.shared_script import SHARED_SCRIPT
from psij_ext.core.errors import BadInput
from psij_ext.core.request import Request
from psij_ext.host import Host
from psij_ext.inputs import values
from psij_ext.inputs.files import read_text
from psij_ext.inputs.specs import spec
from psij_ext.session import Session


def unmangled(attributes: Mapping[str, object]) -> dict[str, object]:
    """The adapter makes a key of `--k=v`, of a flag, and of each word of `--k -5`, with any bare word that
    follows as its value."""
    mended: dict[str, list[object]] = {}
    pairs, flag = list(attributes.items()), None
    while pairs:
        key, value = pairs.pop(0)
        name, equals, attached = (part.strip() for part in key.partition("="))
        if flag and re.fullmatch(r"[0-9.]+", key):
            mended[flag][-1] = f"-{key}"
        elif equals:
            mended.setdefault(name, []).append(attached)
        else:
            mended.setdefault(name, []).append("true" if value == "" else value)
            flag = name if value == "" else None
            continue
        flag = None
        if value != "":
            pairs.insert(0, (str(value), ""))
    return {name: items if items[1:] else items[0] for name, items in mended.items()}


def without_native_words(script: str, attributes: Mapping[str, object]) -> str:
    """With no shell_path, the adapter appends the native options to the script, where they would run as commands."""
    if not attributes or script.endswith("\n"):
        return script
    word = "|".join(
        f"-{{0,2}}{re.escape(key)}" if value == "" else f"--?{re.escape(key)}\n[^\n]*"
        for key, value in attributes.items()
    )
    start = max(0, len(script) - 65536)
    appended = re.compile(f"(?:{word})(?:\n(?:{word}))*\\Z").search(script, start)
    return script[: appended.start()] if appended else script


def _is_writable(host: Host, folder: str) -> bool:
    return not host.shell("[[ -d $1 && -w $1 ]]", folder).code


def _is_portal_default(host: Host, path: str | None, name: str) -> bool:
    """The adapter's defaults lie in the portal's own directory, which is not the user's, or not on the cluster."""
    folder, base = os.path.split(path or "")
    return base == name and folder.startswith("/") and not _is_writable(host, folder)


def read(session: Session, script: str | None) -> Request:
    document = values.mapping(spec.parse_json(read_text("-", "the spec")), "the spec")
    attributes = values.mapping(document.setdefault("attributes", {}), "attributes")
    custom = values.mapping(attributes.get("custom_attributes", {}), "custom_attributes")
    attributes["custom_attributes"] = unmangled(custom)
    if document.get("executable") == SHARED_SCRIPT:
        if script is None:
            raise BadInput(f"cannot read {SHARED_SCRIPT}: the portal and this host must share the home directory")
        document.update(executable=None, script=without_native_words(script, custom))
    request, host = spec.read_spec(document, session.settings), session.host

    if not request.directory and not _is_writable(host, host.current_directory()):
        request = request._replace(directory="~")
    if _is_portal_default(host, request.stdout_path, "stdout.txt"):
        request = request._replace(stdout_path="stdout.txt")
    if _is_portal_default(host, request.stderr_path, "stderr.txt"):
        request = request._replace(stderr_path=request.stdout_path)
    return request._replace(environment={name: spec.literal(v) for name, v in request.environment.items()})
