"""The folders that `fetch` made on this machine, which `send` leaves out.

A mark inside them would stand among the results. So they are listed in the home directory, whatever the scheduler and
the host, each with one file that came into it. A folder that has lost that file is the user's own again.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress

from psij_ext.core.errors import Error
from psij_ext.host.local import LocalHost
from psij_ext.store.layout import fetched_folders_file


def fetched_folders() -> dict[str, str]:
    """For the real path of each, that of its file."""
    here = LocalHost()
    with suppress(Error, ValueError, AttributeError, TypeError):  # they are then sent like any other
        stored = json.loads(here.read(fetched_folders_file(here)) or b"{}")
        return {folder: file for folder, file in stored.items() if os.path.exists(file)}
    return {}


def note_fetched_folders(made: Mapping[str, str]) -> None:
    here = LocalHost()
    folder, name = os.path.split(fetched_folders_file(here))
    with suppress(Error):
        here.write(folder, {name: json.dumps({**fetched_folders(), **made})}, atomic=True)
