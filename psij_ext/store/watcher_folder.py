"""The folder of one watcher, through which submits and actions tell it of a change."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable

from psij_ext.host import Host

PROGRAM = "watcher.sh"
#: A release whose batches a running watcher could not serve raises this, and so gets a watcher of its own.
_PROTOCOL = 1


class WatcherFolder:
    def __init__(self, host: Host, site_folder: str, server: str = "") -> None:
        """`server` tells apart the watchers of one site."""
        self._host = host
        self.site_folder = site_folder
        self.key = f"{zlib.crc32(os.fsencode(f'{site_folder} {server}')):08x}-{_PROTOCOL}"
        self.path = f"{site_folder}/watchers/{self.key}"
        self._news = f"{self.path}/news"

    def tell(self, changed_ids: Iterable[str] = ()) -> None:
        """With no ids, there are new jobs."""
        self._host.write(self._news, {os.urandom(8).hex(): " ".join(changed_ids)}, atomic=True)

    def take_news(self) -> list[str] | None:
        """The ids that it was told of. None if it was told nothing."""
        paths = [f"{self._news}/{name}" for name in self._host.names(self._news) if not name.endswith(".tmp")]
        if not paths:
            return None
        ids = [native_id for path in paths for native_id in os.fsdecode(self._host.read(path) or b"").split()]
        self._host.remove(paths)
        return ids
