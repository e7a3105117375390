"""`psij-ext-ood`: stands in for `python3` in the cluster file of Open OnDemand's psij adapter."""

from __future__ import annotations

import os
import sys

from psij_ext.cli.ondemand.shared_script import read_shared_script


def main() -> int:
    # Every submit of the portal overwrites the script, so it is read before the rest is even imported.
    is_submit = len(sys.argv) > 1 and os.path.basename(sys.argv[1]) == "submit.py"
    script = read_shared_script() if is_submit else None

    from psij_ext.cli.main import guarded
    from psij_ext.cli.ondemand import calls

    return guarded(lambda: calls.answer(sys.argv[1:], script))
