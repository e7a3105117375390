"""Finds and runs a scheduler's own commands, for tools that work through them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from psij_ext.core.errors import Code, Misconfigured, Unreachable, Unreadable
from psij_ext.core.text import excerpt, unknown
from psij_ext.host import Command, Host, Result
from psij_ext.inputs.settings import Settings

#: What Perl, Python and HTCondor say of their own code or settings while they work as they should.
_HARMLESS = re.compile("Use of uninitialized value|[Dd]eprecat").search


class Programs:
    def __init__(self, host: Host, settings: Settings, names: Sequence[str], *, setuid: bool = False) -> None:
        for name in settings.bin_overrides:
            if name not in names:
                raise unknown("command in bin_overrides", name, names)
        self._host = host
        self._settings = settings
        self._setuid = setuid
        #: What every command gets on top of the host's own environment.
        self.variables = settings.environment

    def path(self, name: str) -> str:
        return self._settings.bin_overrides.get(name) or os.path.join(self._settings.bin or "", name)

    def command(self, name: str, *arguments: str) -> Command:
        argv = [self.path(name), *arguments]
        return Command(argv, self._settings.command_timeout, self.variables, setuid=self._setuid)

    def run(self, name: str, *arguments: str) -> Result:
        return self._host.run(self.command(name, *arguments))

    def confirm_nothing_found(self, name: str, answer: Result, probe: str, proof: str) -> None:
        """For a query that exited 0 and printed no data. Raises Unreachable if it printed a complaint in its place.

        A site's wrapper may print a banner at every call. To tell, the tool is run with `probe`, an option that asks
        the scheduler nothing and prints `proof`. Lines that come then too are the banner.
        """
        warnings = [line for line in answer.stderr.splitlines() if not _HARMLESS(line)]
        said = _lines("\n".join([answer.stdout, *warnings]))
        if not said:
            return
        trial = self.run(name, probe)
        printed = f"{trial.stdout}\n{trial.stderr}"
        banner = _lines(printed) if proof in printed else {}
        for shape, line in said.items():
            if shape not in banner:
                raise Unreachable(f"{name} printed a message in place of data: {excerpt(line)}")

    def environment(self, *inherited: str) -> dict[str, str]:
        """What a job needs in order to run the commands in the same way."""
        present = self._host.environment()
        variables = {name: present[name] for name in ("PATH", *inherited) if name in present}
        return {**variables, **self.variables}

    def locate(self, names: Iterable[str]) -> str:
        paths = {name: self._which(name) for name in names}
        if missing := [self.path(name) for name, path in paths.items() if not path]:
            raise Misconfigured(f"not found: {', '.join(missing)}", code=Code.NO_SUCH_COMMAND)
        return "found in " + ", ".join(sorted({os.path.dirname(path) for path in paths.values() if path}))

    def is_script(self, name: str) -> bool:
        path = self._which(name)
        with suppress(Unreadable):
            return bool(path and self._host.read(path, 0, 2) == b"#!")
        return False

    def _which(self, name: str) -> str | None:
        # A PATH in the environment setting is the one that the commands are looked up in.
        folders = [folder for folder in self._settings.environment.get("PATH", "").split(":") if folder]
        for candidate in (self.path(name), *(f"{folder}/{name}" for folder in folders)):
            if found := self._host.which(candidate):
                return found
        return None


def _lines(text: str) -> dict[str, str]:
    """Each under a form without its numbers, which may change from one call to the next."""
    return {re.sub("[0-9]+", "0", line): line for line in map(str.strip, text.splitlines()) if line}
