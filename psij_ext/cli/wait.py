"""The verb wait."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from psij_ext.cli import output
from psij_ext.cli.actions import say_unknown
from psij_ext.cli.selection import Selection
from psij_ext.errors import TimedOut, Unreachable
from psij_ext.inputs import values
from psij_ext.model import Record, State
from psij_ext.operations.track import tracker_for
from psij_ext.schedulers.base import Scheduler
from psij_ext.text import one_line


def _in_full(scheduler: Scheduler, records: Sequence[Record]) -> list[Record]:
    """An end that was read from a log lacks figures that the scheduler has."""
    full: dict[str, Record] = {}
    with suppress(Unreachable):
        full = {r.native_id: r for r in scheduler.describe([r.native_id for r in records if r.ended]) if r.ended}
    return [full.get(record.native_id, record) if record.ended else record for record in records]


def _steps(before: Record, after: Record) -> list[Record]:
    """A short job can start and end between two looks, and its start is a change too."""
    if before.current_state == after.current_state:
        return []
    if before.current_state in State.WAITING and after.ended and (after.start_count or 0) > (before.start_count or 0):
        running = before._replace(current_state=State.ACTIVE, native_state=None, reason=None)
        return [running._replace(start_count=after.start_count, dispatch_time=after.dispatch_time), after]
    return [after]


def _show_changes(options: Namespace, records: Sequence[Record]) -> None:
    for record in records:
        if options.format == "table":
            from psij_ext.cli import table

            line = f"{time.strftime('%H:%M:%S')} {record.native_id} {record.current_state} {record.reason or ''}"
            table.write(one_line(line) + "\n")
        else:
            output.json_line(record.to_json())
    sys.stdout.flush()


def until_ended(scheduler: Scheduler, options: Namespace, records: Sequence[Record], timeout: float | None) -> int:
    latest = {record.native_id: record for record in records}
    pending = {native_id for native_id, record in latest.items() if not record.ended}
    watched, deadline = list(pending), None if timeout is None else time.monotonic() + timeout
    if options.follow:
        _show_changes(options, list(latest.values()))
    news: SimpleQueue[Record] = SimpleQueue()
    tracker_for(scheduler).watch(scheduler, [(latest[native_id], news.put) for native_id in pending])
    with output.Progress(options) as progress:
        while pending:
            if not options.follow:
                progress.bar(len(latest) - len(pending), len(latest))
            try:
                fresh = [news.get(timeout=None if deadline is None else max(0, deadline - time.monotonic()))]
            except Empty:
                raise TimedOut(f"{len(pending)} of {len(latest)} jobs had not ended after {timeout:g} s") from None
            fresh += [news.get() for _ in range(news.qsize())]
            changes = []
            for record in fresh:
                changes += _steps(latest[record.native_id], record)
                latest[record.native_id] = record
                if record.ended:
                    pending.discard(record.native_id)
            if options.follow:
                _show_changes(options, _in_full(scheduler, changes))
    if not options.follow:
        latest.update((record.native_id, record) for record in _in_full(scheduler, [latest[i] for i in watched]))
        output.records(options, list(latest.values()))
    return 0 if all(record.current_state == State.COMPLETED for record in latest.values()) else 1


def wait(scheduler: Scheduler, options: Namespace) -> int:
    timeout = None if options.timeout is None else values.number(options.timeout, "--timeout")
    selection, unknown = Selection(options, scheduler.check_id), []
    if selection.ids is None:
        found = scheduler.unfinished(selection.owner)
    else:
        answers = scheduler.lookup(selection.ids) if selection.ids else {}
        unknown = [native_id for native_id in selection.ids if native_id not in answers]
        found = scheduler.with_details([record for i in selection.ids for record in answers.get(i, ())])
    say_unknown(unknown)
    code = until_ended(scheduler, options, [record for record in found if selection.admits(record)], timeout)
    return 1 if unknown else code
