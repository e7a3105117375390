"""Packs the watcher into one file, which needs only bash and Python where it runs."""

from __future__ import annotations

import base64
import io
import json
import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

from psij_ext.core.text import quote
from psij_ext.host import Host
from psij_ext.inputs.settings import Settings
from psij_ext.wrapper import bash

#: An exit code.
NO_PYTHON = 86

_PYTHONS = ("python3", "/usr/bin/python3", *(f"python3.{minor}" for minor in range(20, 8, -1)))
#: Its environment is in the file's first lines.
_UNUSED_SETTINGS = ("submit_host", "additional_attributes", "environment")
_NOT_NEEDED = ("bridge", "cli", "functions", "usage")


def program(
    host: Host, settings: Settings, folder: str, environment: Mapping[str, str], post: Mapping[str, object]
) -> str:
    """`folder` gets its log. `post` has the site's folder, and whatever the scheduler's gates must know besides.

    A variable that names a file of settings is dropped on a machine that lacks the file.
    """
    variables = {
        "pythons": _PYTHONS if host.remote else (sys.executable, *_PYTHONS),
        "no_python": NO_PYTHON,
        "log": f"{folder}/log",
    }
    orders = {"scheduler": settings.scheduler, "settings": _for_the_watcher(host, settings), "post": post}
    return "".join(
        [
            "#!/bin/bash\n",
            bash.assignments(variables),
            *(f"export {name}={quote(value)}\n" for name, value in environment.items()),
            *(f"[[ -e ${name} ]] || unset {name}\n" for name in environment if name.endswith("_CONFIG")),
            bash.source("wrapper/watcher.sh"),
            base64.b64encode(_archive(json.dumps(orders))).decode() + "\n",
        ]
    )


def _for_the_watcher(host: Host, settings: Settings) -> dict[str, object]:
    """It runs beside the scheduler's commands, in no particular directory, and submits nothing."""
    given = {name: value for name, value in vars(settings).items() if name not in _UNUSED_SETTINGS}
    return {
        **given,
        "bin": settings.bin and host.resolve(settings.bin),
        "bin_overrides": {
            name: host.resolve(path) if "/" in path else path for name, path in settings.bin_overrides.items()
        },
    }


def _archive(orders: str) -> bytes:
    package, content = Path(__file__).parents[1], io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("__main__.py", f"from psij_ext.watcher.watch import main\nmain({orders!a})\n")
        for path in package.rglob("*.py"):
            if path.relative_to(package).parts[0] not in _NOT_NEEDED:
                archive.writestr(os.fspath(path.relative_to(package.parent)), path.read_bytes())
    return content.getvalue()
