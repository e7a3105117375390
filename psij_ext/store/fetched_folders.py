"""The folders that `fetch` made on this machine, which `send` leaves out.

A mark inside them would stand among the results. So they are listed in the home directory, whatever the scheduler and
the host, each with some files that came into it. A folder that has lost all of those is the user's own again.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress

from psij_ext.core.errors import Error
from psij_ext.host.local import LocalHost
from psij_ext.store.layout import fetched_folders_file

_FILES_NOTED = 20


def fetched_folders() -> dict[str, list[str]]:
    """For the real path of each, those of its files."""
    here = LocalHost()
    with suppress(Error, ValueError, AttributeError, TypeError):  # they are then sent like any other
        stored = json.loads(here.read(fetched_folders_file(here)) or b"{}")
        return {folder: files for folder, files in stored.items() if any(map(os.path.exists, files))}
    return {}


def note_fetched_folders(made: Mapping[str, list[str]]) -> None:
    here, samples = LocalHost(), {folder: files[:: len(files) // _FILES_NOTED + 1] for folder, files in made.items()}
    folder, name = os.path.split(fetched_folders_file(here))
    with suppress(Error):
        here.write(folder, {name: json.dumps({**fetched_folders(), **samples})}, atomic=True)
