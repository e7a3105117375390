"""Finds and runs a scheduler's own commands, for tools that work through them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from psij_ext.errors import Misconfigured
from psij_ext.host import Command, Host, Result
from psij_ext.inputs.settings import Settings
from psij_ext.text import unknown


class Programs:
    def __init__(self, host: Host, settings: Settings, names: Sequence[str], *, setuid: bool = False) -> None:
        for name in settings.bin_overrides:
            if name not in names:
                raise unknown("command in bin_overrides", name, names)
        self._host = host
        self._settings = settings
        self._setuid = setuid

    def path(self, name: str) -> str:
        return self._settings.bin_overrides.get(name) or os.path.join(self._settings.bin or "", name)

    def command(self, name: str, *arguments: str) -> Command:
        argv = [self.path(name), *arguments]
        return Command(argv, self._settings.command_timeout, self._settings.environment, setuid=self._setuid)

    def run(self, name: str, *arguments: str) -> Result:
        return self._host.run(self.command(name, *arguments))

    def environment(self, *inherited: str) -> dict[str, str]:
        """What a job needs in order to run the commands in the same way."""
        present = self._host.environment()
        variables = {name: present[name] for name in ("PATH", *inherited) if name in present}
        return {**variables, **self._settings.environment}

    def locate(self, names: Iterable[str]) -> str:
        paths = {name: self._which(name) for name in names}
        if missing := [self.path(name) for name, path in paths.items() if not path]:
            raise Misconfigured(f"not found: {', '.join(missing)}")
        return "found in " + ", ".join(sorted({os.path.dirname(path) for path in paths.values() if path}))

    def _which(self, name: str) -> str | None:
        # A PATH in the environment setting is the one that the commands are looked up in.
        folders = [folder for folder in self._settings.environment.get("PATH", "").split(":") if folder]
        for candidate in (self.path(name), *(f"{folder}/{name}" for folder in folders)):
            if found := self._host.which(candidate):
                return found
        return None
