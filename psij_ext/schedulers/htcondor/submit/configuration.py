"""Tells whether HTCondor's configuration may have changed. condor_config_val would take half as long as a submit."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress

from psij_ext.core.errors import Unreadable
from psij_ext.host import Host
from psij_ext.inputs.settings import Settings
from psij_ext.schedulers.htcondor.tools import Configuration

#: Text that takes its meaning from elsewhere: another file, a command, any variable, or chance.
_REACHES_FURTHER = rb"(?im)^\s*@?include\b[^=\n]*:|^[^#\n]*\$(ENV|RANDOM_\w+)\("


def _reaches_further(text: bytes) -> bool:
    lowered = text.lower()  # the pattern is slow, and most files have none of its words
    return any(word in lowered for word in (b"include", b"$env", b"$random")) and bool(
        re.search(_REACHES_FURTHER, text)
    )


def fingerprint(host: Host, settings: Settings, known: Configuration) -> int | None:
    """Of all that it is made from. None if that cannot be known, or only by calls that cost more than to ask again."""
    own_file = os.path.join(host.identity.home, ".condor", known.values.get("USER_CONFIG_FILE") or "user_config")
    files = list(dict.fromkeys([*known.files, *_paths(known, "LOCAL_CONFIG_FILE"), own_file]))
    folders = _paths(known, "LOCAL_CONFIG_DIR")
    is_plain = all(path.startswith("/") and not path.endswith("|") for path in (*files, *folders))
    if host.remote or settings.bin_overrides or not (known.files and is_plain):
        return None
    variables = {**_own_variables(host.environment()), **settings.environment}
    with suppress(Unreadable):
        texts = [os.fsencode(ascii([settings.bin, sorted(variables.items())])), *host.read_each(files)]
        if not any(map(_reaches_further, texts)):
            names = [os.fsencode("/".join(sorted(host.names(folder)))) for folder in folders]
            return zlib.crc32(b"\0".join([*texts, *names]))
    return None


def _paths(known: Configuration, name: str) -> list[str]:
    return known.values.get(name, "").replace(",", " ").split()


def _own_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[name] for name in environment if name == "PATH" or "CONDOR_" in name.upper()}
