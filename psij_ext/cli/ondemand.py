"""`psij-ext-ood`: stands in for `python3` in the cluster file of Open OnDemand's psij adapter."""

from __future__ import annotations

import os
import sys

SHARED_SCRIPT = "~/ood_tmp/run.sh"


def main() -> int:
    # Every submit of the portal overwrites this file, so it is read before anything else is even imported.
    script = None
    if sys.argv[1:] and os.path.basename(sys.argv[1]) == "submit.py":
        try:
            with open(os.path.expanduser(SHARED_SCRIPT), "rb") as file:
                script = os.fsdecode(file.read())
        except OSError:
            pass

    from psij_ext.cli import ondemand_calls
    from psij_ext.cli.main import guarded

    return guarded(lambda: ondemand_calls.answer(sys.argv[1:], script))
