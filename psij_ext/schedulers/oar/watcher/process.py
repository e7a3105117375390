"""Makes sure that the front end runs a watcher. As a plain process, it takes no core and no place in the queue."""

from __future__ import annotations

from contextlib import suppress

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Error, Refused, Unreadable
from psij_ext.core.reasons import passing_trouble
from psij_ext.host import Command
from psij_ext.schedulers.base.gates import HEARTBEAT_SECONDS
from psij_ext.schedulers.oar.settings import OARSettings
from psij_ext.schedulers.oar.tools import OarTools
from psij_ext.store import upgrade, waits
from psij_ext.store.label import plain_name
from psij_ext.store.layout import PROBE, Workdir
from psij_ext.store.watcher_folder import PROGRAM, WatcherFolder

#: A watcher counts as dead when it has not written for this long.
_SECONDS_OF_SILENCE = 4 * HEARTBEAT_SECONDS
_SECONDS_TO_START = 30
_SECONDS_BETWEEN_REVIVALS = 20


class WatcherProcess:
    def __init__(self, tools: OarTools, settings: OARSettings, workdir: Workdir, clock: Clock) -> None:
        self._tools = tools
        self._settings = settings
        self._workdir = workdir
        self._host = workdir.host
        self._clock = clock
        #: Why it last could not be started, and until when that answer serves.
        self._failure = ("", 0.0)

    def ensure(self) -> str | None:
        """Call it after announcing a batch, as a watcher looks once more after it has said that it leaves.

        Gives its trouble, if it has any. Raises Refused, with the cause, if none can run.
        """
        folder = WatcherFolder(self._host, self._workdir.site_folder)
        if (word := self._word_of(folder)) is None:
            self._start(folder)
            word = self._word_of(folder)
        return word

    def trouble(self, batch: str) -> str | None:
        """For a reader of waiting children, on any host. It starts a watcher here if theirs has died."""
        folder = waits.watcher_folder(self._workdir, batch)
        try:
            word = self._word_of(folder)
            if word is None and self._clock.monotonic() < self._failure[1]:
                return self._failure[0]
            if word is None:
                self._start(folder)
        except Error as error:
            self._failure = (passing_trouble(error), self._clock.monotonic() + _SECONDS_BETWEEN_REVIVALS)
            return self._failure[0]
        return word and passing_trouble(word)

    def _word_of(self, folder: WatcherFolder) -> str | None:
        """None if no watcher is at work; otherwise its trouble, which is usually empty."""
        path = f"{folder.path}/{waits.AT_WORK}"
        name, _, trouble = (self._workdir.read(path) or "").partition("\n")
        pid, host, *_ = (*name.split("@"), folder.site_folder.rpartition("/")[2].rpartition("-")[0])
        if not pid.isdecimal() or (host == plain_name(self._host.identity.hostname) and not self._runs(pid, folder)):
            return None
        patience = upgrade.seconds_of_silence(name, _SECONDS_OF_SILENCE)
        with suppress(Unreadable):  # it has just left
            if self._clock.epoch() - (written := self._host.modified_at(path)) < patience:
                return trouble
            # It may be unable to write, as we then are too; or the disk's clock may differ from ours.
            self._workdir.require_writable(folder.path)
            if self._host.modified_at(f"{folder.path}/{PROBE}") - written < patience:
                return trouble
        return None

    def _runs(self, pid: str, folder: WatcherFolder) -> bool:
        with suppress(Error):  # as when the process ends while we read
            return f"{folder.key}/{PROGRAM}" in (self._workdir.read(f"/proc/{pid}/cmdline") or "")
        return False

    def _start(self, folder: WatcherFolder) -> None:
        from psij_ext.wrapper import watcher

        post = {"site_folder": folder.site_folder}
        program = watcher.program(self._host, self._settings, folder.path, self._tools.variables_for_watcher(), post)
        self._workdir.write(folder.path, {PROGRAM: program}, atomic=True)
        answer = self._host.run(Command(["bash", f"{folder.path}/{PROGRAM}", "detach"]))
        if answer.code:
            raise _no_watcher("it has no Python 3.9 or later" if answer.code == watcher.NO_PYTHON else answer.complaint)
        if all(self._word_of(folder) is None for _ in self._clock.rounds(_SECONDS_TO_START, 0.05, 0.5)):
            last_words = (self._workdir.read(f"{folder.path}/log") or "").strip().rpartition("\n")[2]
            raise _no_watcher(last_words or "it was stopped as it started")


def _no_watcher(cause: str) -> Refused:
    return Refused(f"dependencies and max_running need a watcher process on the front end, and it cannot run: {cause}")
