"""The work directory. docs/work-directory.md describes the layout, which is a stored format."""

from __future__ import annotations

import json
import os
import time
import zlib
from collections.abc import Mapping
from typing import Any

from psij_ext.errors import Misconfigured
from psij_ext.host import Host
from psij_ext.host.local import LocalHost
from psij_ext.inputs.settings import Settings
from psij_ext.workdir import label

LAYOUT = "v1"
MANIFEST = "manifest.json"
RECEIPT = "ids.json"
NOTES = "notes"


def new_mark() -> str:
    """A name that no other submission has. It starts with the time, which clean-up reads."""
    return f"{int(time.time())}-{os.urandom(8).hex()}"


def marked_at(mark: str) -> int | None:
    digits = mark.partition("-")[0]
    return int(digits) if digits.isdecimal() else None


def _root(host: Host, work_directory: str, scheduler: str) -> str:
    start = "/" if work_directory.startswith(("/", "~/")) else host.current_directory()
    return os.path.normpath(f"{host.absolute(work_directory, start)}/psij-ext/{LAYOUT}/{scheduler}")


def callers_root(settings: Settings) -> str:
    """For what must stay on the caller's machine: locks, and lists of ids."""
    work_directory = Settings.work_directory if settings.submit_host else settings.work_directory
    return _root(LocalHost(), work_directory, settings.scheduler)


class Store:
    def __init__(self, host: Host, settings: Settings, site_key: str) -> None:
        self.host = host
        self.root = _root(host, settings.work_directory, settings.scheduler)
        # Clusters that share a home directory give out the same ids, so each gets its own folder.
        machine = label.plain_name(host.identity.hostname)
        self.site = f"{self.root}/sites/{machine}-{zlib.crc32(os.fsencode(site_key)):08x}"
        self.batches = f"{self.site}/batches"
        self.tokens = f"{self.root}/tokens"

    def write(self, folder: str, files: Mapping[str, str], *, atomic: bool = False) -> None:
        self.host.write(folder, files, atomic=atomic)

    def read(self, path: str) -> str | None:
        content = self.host.read(path)
        return None if content is None else os.fsdecode(content)

    def read_json(self, path: str, *, strict: bool = False) -> Any:
        """None if the file is missing or, unless strict, damaged."""
        text = self.read(path)
        try:
            return None if text is None else json.loads(text)
        except ValueError:
            if strict:
                raise Misconfigured(f"{path} is damaged: see what was submitted, then remove it") from None
            return None

    def notes(self, folder: str) -> dict[str, str]:
        """What the wrappers of a batch wrote about their failures, by member."""
        lines = (self.read(f"{folder}/{NOTES}") or "").split("\n")
        return dict(line.partition(" ")[::2] for line in lines[:-1])
