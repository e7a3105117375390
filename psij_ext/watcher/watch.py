"""The watcher: one process for all the dependencies and throttles of a work directory.

What it must remember is in the queue and in files, so it may be killed, started again or replaced at any moment.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from typing import Callable

from psij_ext.core.clock import SYSTEM_CLOCK, Clock, start_daemon_thread
from psij_ext.core.errors import Error, StorageError, Unreadable
from psij_ext.core.log import warn
from psij_ext.core.reasons import WORK_DIRECTORY_DELETED
from psij_ext.host.local import LocalHost
from psij_ext.jobs.follow.track import Tracker
from psij_ext.schedulers import scheduler_class
from psij_ext.schedulers.base.gates import HEARTBEAT_SECONDS, Child, Gates
from psij_ext.schedulers.base.scheduler import Scheduler
from psij_ext.store.layout import MANIFEST
from psij_ext.watcher.waiting_room import WaitingRoom

TICK = 0.25
_POLL_INTERVAL = 60
#: It stays this long with nothing to do, as submits come in bursts.
_LINGER_SECONDS = 5
#: Between listings that no news has prompted, which find the jobs of a submitter that died.
_LISTING_PAUSE, _LISTING_PAUSE_PER_CHILD = 15, 0.1
#: Between two looks for the batches' folders.
_FOLDERS_PAUSE = 10
#: Until a batch's folder that is missing counts as deleted.
_SECONDS_TO_COME_BACK = 86400
#: Failures are reported once they have gone on for this long, and are over when there has been none for that long.
_TROUBLE_BEGINS, _TROUBLE_ENDS = 20, 90
_RETRY_PAUSE = 2


class Watcher:
    def __init__(self, scheduler: Scheduler, gates: Gates, clock: Clock) -> None:
        self._scheduler = scheduler
        self._workdir = scheduler.workdir
        self._gates = gates
        self._clock = clock
        self._last_work = clock.monotonic()
        self._has_begun = False
        #: By batch: since when its folder has been missing.
        self._missing: dict[str, float] = {}
        #: The times of the first and the last of a run of failures, and the last one's words.
        self._failures: tuple[float, float, str] | None = None
        self._trouble: str | None = None
        self._reported: Hashable = (None, frozenset(), 0)
        self._next_report = 0.0
        self.has_left = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._room = WaitingRoom(self._scheduler)
        self._trackers: dict[Hashable, Tracker] = {}
        self._gates.rewind()
        self._next_listing = self._next_look_at_folders = 0.0

    def step(self) -> None:
        if not self._has_begun:
            self._try(self._begin)
        if self._has_begun:
            learning = (self._take_news, self._list_if_due, self._look_for_folders, self._follow, self._review)
            acting = (self._open, self._close, self._cancel, self._gates.follow_up, self._report, self._leave_if_idle)
            for part in (*learning, *acting):
                self._try(part)
        else:
            self._try(self._report)
            self._clock.sleep(_RETRY_PAUSE)
        self.has_left |= self._gates.is_dismissed

    def _try(self, part: Callable[[], None]) -> None:
        try:
            if not (self.has_left or self._gates.is_dismissed):
                part()
        except Error as error:
            self._note_failure(str(error))

    def _note_failure(self, words: str) -> None:
        now = self._clock.monotonic()
        if not self._failures:
            warn(words)
        self._failures = (self._failures[0] if self._failures else now, now, words)

    def _begin(self) -> None:
        self._gates.begin()
        self._has_begun, self._last_work = True, self._clock.monotonic()

    # Learning

    def _take_news(self) -> None:
        if (ids := self._gates.news()) is not None:
            self._next_listing = 0
            self._prompt(ids)

    def _list_if_due(self) -> None:
        now = self._clock.monotonic()
        if now >= self._next_listing:
            self._next_listing = now + _RETRY_PAUSE  # if it fails
            if children := self._gates.new_children():
                self._note_missing(child.record.batch or "" for child in children if child.is_unread)
                self._room.admit(children)
                self._next_look_at_folders = 0
            self._next_listing = now + _LISTING_PAUSE + min(300, _LISTING_PAUSE_PER_CHILD * len(self._room.children))

    def _prompt(self, ids: Iterable[str]) -> None:
        wanted = set(ids)
        for tracker in self._trackers.values():
            tracker.prompt(wanted)

    def _follow(self) -> None:
        """Each server apart, so that one's outage spares the others."""
        room, scheduler = self._room, self._scheduler
        for tracker in self._trackers.values():
            tracker.drop(room.to_forget)
        for native_id, job in room.to_follow.items():
            if (server := scheduler.jobs.server_of(native_id)) not in self._trackers:
                self._trackers[server] = Tracker(
                    scheduler, self._clock, start_daemon_thread, _POLL_INTERVAL, is_unattended=True
                )
            self._trackers[server].add(scheduler, [(job, room.hear)])
        room.to_forget.clear()
        room.to_follow.clear()
        for tracker in self._trackers.values():
            tracker.step(self._clock.monotonic())
            if tracker.failure:
                self._note_failure(tracker.failure)
                tracker.failure = None

    def _review(self) -> None:
        self._room.review()

    def _look_for_folders(self) -> None:
        now, room = self._clock.monotonic(), self._room
        if now < self._next_look_at_folders:
            return
        self._next_look_at_folders = now + _FOLDERS_PAUSE
        for batch in [batch for batch, count in room.batches.items() if not count]:
            self._gates.forget(batch)
            self._missing.pop(batch, None)
            del room.batches[batch]
        if back := self._missing.keys() - self._missing_among(room.batches):
            self._missing = {batch: since for batch, since in self._missing.items() if batch not in back}
            self._start_afresh()  # what it concluded without their files may be wrong
        elif deleted := self._deleted():
            ids = [native_id for native_id in room.yet_to_start() if room.children[native_id].record.batch in deleted]
            room.cancel(ids, WORK_DIRECTORY_DELETED)
        elif self._missing and (in_the_way := room.in_the_way(self._missing)):
            self._note_failure(f"{min(in_the_way)} is missing, and its jobs keep their places until you delete them")

    def _missing_among(self, batches: Collection[str]) -> set[str]:
        if not (batches and self._gates.sees_work_directory):
            return set()
        sizes = self._workdir.host.sizes([f"{batch}/{MANIFEST}" for batch in batches], strict=False)
        missing = {batch for batch, size in zip(batches, sizes) if size < 0}
        self._note_missing(missing)
        try:
            self._workdir.host.sizes([f"{batch}/{MANIFEST}" for batch in missing])
        except Unreadable as error:  # which no deletion causes, so their day begins anew
            self._note_failure(str(error))
            self._missing.update(dict.fromkeys(missing, self._clock.monotonic()))
        return missing

    def _note_missing(self, batches: Iterable[str]) -> None:
        self._missing = {**dict.fromkeys(batches, self._clock.monotonic()), **self._missing}

    def _deleted(self) -> set[str]:
        now = self._clock.monotonic()
        return {batch for batch, since in self._missing.items() if now - since >= _SECONDS_TO_COME_BACK}

    # Acting

    def _with_folders(self, ids: Iterable[str]) -> list[Child]:
        """Nothing is decided for a child whose folder is missing, as the disk may only be mounted late."""
        children = [self._room.children[native_id] for native_id in ids]
        self._missing_among({child.record.batch or "" for child in children})
        return [child for child in children if child.record.batch not in self._missing]

    def _open(self) -> None:
        due = self._with_folders(self._room.to_open.take_due(self._clock.monotonic()))
        writable = set(filter(self._is_writable, {child.record.batch or "" for child in due}))
        if children := [child for child in due if child.record.batch in writable]:
            self._room.opened(self._gates.open(children))

    def _is_writable(self, batch: str) -> bool:
        """A job that cannot write to its folder fails as it starts."""
        try:
            if self._gates.sees_work_directory:
                self._workdir.require_writable(batch)
        except StorageError as error:
            self._note_failure(str(error))
            return False
        return True

    def _close(self) -> None:
        if children := self._with_folders(self._room.to_close.take_due(self._clock.monotonic())):
            self._prompt(child.record.native_id for child in children)
            self._room.closed(self._gates.close(children))

    def _cancel(self) -> None:
        room = self._room
        if not (ids := room.to_cancel.take_due(self._clock.monotonic())):
            return
        deleted = self._deleted()
        doomed = [(child, room.reasons[child.record.native_id]) for child in self._with_folders(ids)]
        doomed += [(one, WORK_DIRECTORY_DELETED) for key in ids if (one := room.children[key]).record.batch in deleted]
        if doomed:
            self._prompt(child.record.native_id for child, _ in doomed)
            self._gates.cancel(doomed)

    def _report(self) -> None:
        now, room = self._clock.monotonic(), self._room
        if self._failures and now - self._failures[1] > _TROUBLE_ENDS:
            self._failures = self._trouble = None
        elif self._failures and self._failures[1] - self._failures[0] >= _TROUBLE_BEGINS:
            self._trouble = self._trouble or self._failures[2]
        news = (self._trouble, frozenset(self._missing), len(room.batches) if self._trouble else 0)
        if news != self._reported and now >= self._next_report:
            self._next_report = now + _RETRY_PAUSE
            without_folder = [child for child in room.children.values() if child.record.batch in self._missing]
            self._gates.report(self._trouble, () if self._trouble else without_folder)
            self._reported = news

    def _leave_if_idle(self) -> None:
        now = self._clock.monotonic()
        if not self._room.is_idle:
            self._last_work = now
        elif now - self._last_work >= _LINGER_SECONDS:
            self._last_work, self._next_look_at_folders, self._next_listing = now, 0, 0
            self._look_for_folders()
            self._list_if_due()
            self.has_left = self._room.is_idle and self._gates.leave()


def _beat(gates: Gates) -> None:
    while True:
        SYSTEM_CLOCK.sleep(HEARTBEAT_SECONDS)
        with suppress(Error):  # its readers meet the same error
            gates.beat()


def main(packed_orders: str) -> None:
    """Is called by the file that wrapper/watcher.py makes."""
    orders = json.loads(packed_orders)
    client = scheduler_class(orders["scheduler"])
    settings = client.settings_class()
    vars(settings).update(orders["settings"])
    if settings.bin and not os.path.isdir(settings.bin):  # they were written for another machine
        settings.bin = None
    scheduler = client(settings, LocalHost(), SYSTEM_CLOCK)
    scheduler.workdir.use_site_folder(orders["post"]["site_folder"])
    gates = scheduler.gates({**orders["post"], "arguments": sys.argv[2:]})
    start_daemon_thread(lambda: _beat(gates))
    watcher = Watcher(scheduler, gates, SYSTEM_CLOCK)
    try:
        while not watcher.has_left:
            watcher.step()
            SYSTEM_CLOCK.sleep(TICK)
    except Exception as error:
        gates.report(f"a fault in psij-ext itself, please report it: {error!r}", ())
        raise
