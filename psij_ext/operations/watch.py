"""The watcher: one process for all the dependencies and throttles of a work directory.

What it must remember is in the queue and in files, so it may be killed and started again at any moment.
"""

from __future__ import annotations

import json
import os
import sys
from contextlib import ExitStack
from typing import Callable

from psij_ext.clock import SYSTEM_CLOCK, Clock
from psij_ext.errors import Error
from psij_ext.host.local import LocalHost
from psij_ext.operations.observe import Observer
from psij_ext.operations.waiting_room import WaitingRoom
from psij_ext.reasons import WORK_DIRECTORY_DELETED
from psij_ext.schedulers import scheduler_class
from psij_ext.schedulers.base import Scheduler
from psij_ext.schedulers.gates import Gates
from psij_ext.workdir.layout import MANIFEST
from psij_ext.wrapper.watcher import SECOND_WATCHER

TICK = 0.25
#: For a watcher that is leaving to give up its lock.
_HANDOVER_SECONDS = 10
#: It stays this long with nothing to do, as submits come in bursts.
_LINGER_SECONDS = 5
#: Between listings that no news has prompted, which find the jobs of a submitter that died.
_LISTING_PAUSE, _LISTING_PAUSE_PER_CHILD = 15, 0.1
#: Between two looks for the batches' files. One that is missing twice was deleted.
_FILES_PAUSE = 10
#: Failures are reported once they have gone on for this long, and are over when there has been none for that long.
_TROUBLE_BEGINS, _TROUBLE_ENDS = 20, 90


class Watcher:
    def __init__(self, scheduler: Scheduler, gates: Gates, clock: Clock) -> None:
        self._host = scheduler.workdir.host
        self._gates = gates
        self._clock = clock
        self._observer = Observer(scheduler, clock)
        self._room = WaitingRoom(scheduler, self._observer)
        self._next_listing = self._next_look_at_files = 0.0
        self._last_work = clock.monotonic()
        self._missing_batches: set[str] = set()
        #: The times of the first and the last of a run of failures, and the last one's words.
        self._failures: tuple[float, float, str] | None = None
        self._reported: str | None = None
        self.has_left = False

    def step(self) -> None:
        observer, room = self._observer, self._room
        self._try(self._take_news)
        self._try(observer.read_files)
        self._try(lambda: observer.ask_what_is_due(room.gated.__contains__))
        self._try(self._look_for_deleted_batches)
        room.review()
        for part in (self._open, self._close, self._cancel, self._gates.follow_up, self._report, self._leave_if_idle):
            self._try(part)

    def _try(self, part: Callable[[], None]) -> None:
        try:
            part()
        except Error as error:
            now = self._clock.monotonic()
            self._failures = (self._failures[0] if self._failures else now, now, str(error))

    def _take_news(self) -> None:
        news = self._gates.news()
        self._observer.ask_about(news or ())
        if news is not None or self._clock.monotonic() >= self._next_listing:
            self._list_children()

    def _list_children(self) -> None:
        now = self._clock.monotonic()
        self._next_listing = now + 2  # if it fails
        self._room.admit(self._gates.new_children())
        self._next_listing = now + _LISTING_PAUSE + min(300, _LISTING_PAUSE_PER_CHILD * len(self._room.children))

    def _look_for_deleted_batches(self) -> None:
        now, room = self._clock.monotonic(), self._room
        if now < self._next_look_at_files:
            return
        self._next_look_at_files = now + _FILES_PAUSE
        for batch in [batch for batch, count in room.batches.items() if not count]:
            self._gates.forget(batch)
            del room.batches[batch]
        missing = self._missing_among(list(room.batches))
        deleted, self._missing_batches = missing & self._missing_batches, missing
        if deleted:
            ids = [native_id for native_id in room.yet_to_start() if room.children[native_id].record.batch in deleted]
            room.cancel(ids, WORK_DIRECTORY_DELETED)

    def _missing_among(self, batches: list[str]) -> set[str]:
        if not (batches and self._gates.sees_work_directory):
            return set()
        sizes = self._host.sizes([f"{batch}/{MANIFEST}" for batch in batches])
        return {batch for batch, size in zip(batches, sizes) if size < 0}

    def _open(self) -> None:
        due = [self._room.children[native_id] for native_id in self._room.to_open.take_due(self._clock.monotonic())]
        missing = self._missing_among(list({child.record.batch or "" for child in due}))
        if children := [child for child in due if child.record.batch not in missing]:
            opened = self._gates.open(children)
            self._room.opened(opened)
            self._observer.ask_about(opened)

    def _close(self) -> None:
        if ids := self._room.to_close.take_due(self._clock.monotonic()):
            self._observer.ask_about(ids)
            self._room.closed(self._gates.close([self._room.children[native_id] for native_id in ids]))

    def _cancel(self) -> None:
        room = self._room
        if ids := room.to_cancel.take_due(self._clock.monotonic()):
            self._observer.ask_about(ids, until_ended=True)
            self._gates.cancel([(room.children[native_id], room.reasons[native_id]) for native_id in ids])

    def _report(self) -> None:
        trouble = None
        if self._failures:
            first, last, words = self._failures
            if self._clock.monotonic() - last > _TROUBLE_ENDS:
                self._failures = None
            elif last - first >= _TROUBLE_BEGINS:
                trouble = self._reported or words
        if trouble != self._reported:
            self._reported = trouble  # first: a scheduler that is down cannot be told, and its readers see that
            self._gates.report(trouble)

    def _leave_if_idle(self) -> None:
        now = self._clock.monotonic()
        if not self._room.is_idle:
            self._last_work = now
        elif now - self._last_work >= _LINGER_SECONDS:
            self._last_work, self._next_look_at_files = now, 0
            self._look_for_deleted_batches()
            self._list_children()
            self.has_left = self._room.is_idle and self._gates.leave()


def main(packed_orders: str) -> None:
    """Is called by the file that wrapper/watcher.py makes."""
    orders, host = json.loads(packed_orders), LocalHost()
    client = scheduler_class(orders["scheduler"])
    settings = client.settings_class()
    vars(settings).update(orders["settings"])
    if settings.bin and not os.path.isdir(settings.bin):  # they were written for another machine
        settings.bin = None
    scheduler = client(settings, host, SYSTEM_CLOCK)
    scheduler.workdir.use_site_folder(orders["post"]["site_folder"])
    gates = scheduler.gates({**orders["post"], "arguments": sys.argv[2:]})
    with ExitStack() as held:
        try:
            held.enter_context(host.lock(gates.lock_path, _HANDOVER_SECONDS))
        except TimeoutError:
            sys.exit(SECOND_WATCHER)
        gates.begin()
        watcher = Watcher(scheduler, gates, SYSTEM_CLOCK)
        while not watcher.has_left:
            watcher.step()
            SYSTEM_CLOCK.sleep(TICK)
