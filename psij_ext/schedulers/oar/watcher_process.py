"""Makes sure that the front end runs a watcher. As a plain process, it takes no core and no place in the queue."""

from __future__ import annotations

import os
from contextlib import suppress

from psij_ext.clock import Clock
from psij_ext.errors import Error, Refused
from psij_ext.host import Command
from psij_ext.schedulers.oar import waits
from psij_ext.schedulers.oar.settings import OARSettings
from psij_ext.schedulers.oar.tools import OarTools
from psij_ext.workdir.layout import Workdir
from psij_ext.workdir.watcher_folder import PROGRAM, WatcherFolder

#: A watcher on another front end counts as dead when it has not written for this long.
_SECONDS_OF_SILENCE = 300
_SECONDS_TO_START = 30
_SECONDS_BETWEEN_REVIVALS = 60


class WatcherProcess:
    def __init__(self, tools: OarTools, settings: OARSettings, workdir: Workdir, clock: Clock) -> None:
        self._tools = tools
        self._settings = settings
        self._workdir = workdir
        self._host = workdir.host
        self._clock = clock
        #: Why it last could not be started, and until when that answer serves.
        self._failure = ("", 0.0)

    def ensure(self) -> None:
        """Call it after announcing a batch, as a watcher looks once more after it has said that it leaves.

        Raises Refused, with the cause, if none can run.
        """
        folder = WatcherFolder(self._host, self._workdir.site_folder)
        if self._word_of(folder) is None:
            self._start(folder)

    def trouble(self, batch: str) -> str | None:
        """For a reader of waiting children. It starts their watcher again if that has died."""
        folder = waits.watcher_folder(self._workdir, batch)
        if os.path.dirname(batch) != self._workdir.batches:
            return self._trouble_elsewhere(folder)
        if (word := self._word_of(folder)) is not None:
            return word
        if self._clock.monotonic() >= self._failure[1]:
            try:
                self._start(folder)
                return None
            except Error as error:
                self._failure = (str(error), self._clock.monotonic() + _SECONDS_BETWEEN_REVIVALS)
        return self._failure[0]

    def _trouble_elsewhere(self, folder: WatcherFolder) -> str | None:
        path = f"{folder.path}/{waits.AT_WORK}"
        with suppress(Error):
            if self._clock.epoch() - self._host.modified_at(path) < _SECONDS_OF_SILENCE:
                return (self._workdir.read(path) or "").partition("\n")[2]
        front_end = folder.path.split("/")[-3].rpartition("-")[0]
        return f"it has stopped; to start it again, run `psij-ext get_info` on {front_end}."

    def _word_of(self, folder: WatcherFolder) -> str | None:
        """None if no watcher is at work; otherwise its trouble, which is usually empty."""
        pid, _, trouble = (self._workdir.read(f"{folder.path}/{waits.AT_WORK}") or "").partition("\n")
        with suppress(Error):  # as when the process ends while we read
            if pid.isdecimal() and f"{folder.key}/{PROGRAM}" in (self._workdir.read(f"/proc/{pid}/cmdline") or ""):
                return trouble
        return None

    def _start(self, folder: WatcherFolder) -> None:
        from psij_ext.wrapper import watcher

        post = {"site_folder": self._workdir.site_folder}
        program = watcher.program(self._host, self._settings, self._tools.variables_for_watcher(), post)
        self._workdir.write(folder.path, {PROGRAM: program}, atomic=True)
        answer = self._host.run(Command(["bash", f"{folder.path}/{PROGRAM}", "detach"]))
        if answer.code:
            raise _no_watcher("it has no Python 3.9 or later" if answer.code == watcher.NO_PYTHON else answer.complaint)
        deadline = self._clock.monotonic() + _SECONDS_TO_START
        while self._word_of(folder) is None:
            if self._clock.monotonic() > deadline:
                last_words = (self._workdir.read(f"{folder.path}/log") or "").strip().rpartition("\n")[2]
                raise _no_watcher(last_words or "it was stopped as it started")
            self._clock.sleep(0.05)


def _no_watcher(cause: str) -> Refused:
    return Refused(f"dependencies and max_running need a watcher process on the front end, and it cannot run: {cause}")
