"""The one file in which Open OnDemand's psij adapter leaves the script of each submit."""

from __future__ import annotations

import os

SHARED_SCRIPT = "~/ood_tmp/run.sh"


def read_shared_script() -> str | None:
    try:
        with open(os.path.expanduser(SHARED_SCRIPT), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return None
