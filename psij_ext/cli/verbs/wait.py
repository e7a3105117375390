"""The verb wait."""

from __future__ import annotations

import math
import sys
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from psij_ext.cli.options.selection import Selecting, say_unknown
from psij_ext.cli.output import printer
from psij_ext.cli.output.waiting import LongWait
from psij_ext.cli.verb import Keys, Verb, option, switch
from psij_ext.core.errors import BadInput, Code, Refused, TimedOut, Unreachable
from psij_ext.core.model import ID_REUSED, RESENT_AS, SUCCESSOR_CLEARED, Record, State, ids_of
from psij_ext.core.text import one_line
from psij_ext.inputs import values
from psij_ext.jobs.follow.arrivals import Arrivals
from psij_ext.jobs.follow.background import Updates
from psij_ext.jobs.follow.latest import latest_submits
from psij_ext.jobs.follow.query_pace import Outage
from psij_ext.jobs.query.answers import Found, require_answers
from psij_ext.jobs.query.find import Purpose, find
from psij_ext.jobs.query.selection import Selection
from psij_ext.session import Session

_READER_CHECK_SECONDS = 2
_FEED_PAUSE = 0.5


def _in_full(session: Session, records: Sequence[Record]) -> list[Record]:
    """An end that was read from a log lacks figures that the scheduler has."""

    def lacks_figures(record: Record) -> bool:
        return record.ended and not record.is_row_of_pack

    ended = list(filter(lacks_figures, records))
    with suppress(Unreachable):
        ended = [new if new and new.ended else old for old, (_, new) in zip(ended, find(session, Selection(ended)))]
    in_order = iter(ended)
    return [next(in_order) if lacks_figures(record) else record for record in records]


def _steps(before: Record, after: Record) -> list[Record]:
    """A short job can start and end between two looks, and its start is a change too. So is a new reason to wait."""
    if before.current_state == after.current_state:
        is_news = (
            after.current_state in State.WAITING and before.native_state and after.reason not in (None, before.reason)
        )
        return [after] if is_news else []
    if before.current_state in State.WAITING and after.ended and (after.start_count or 0) > (before.start_count or 0):
        running = before._replace(current_state=State.ACTIVE, native_state=None, reason=None)
        return [running._replace(start_count=after.start_count, dispatch_time=after.dispatch_time), after]
    return [after]


def _show_changes(options: Verb, records: Sequence[Record], followed: Iterable[Record] = ()) -> None:
    if options.format == "ids":  # a pack's comes once, with the last of its rows
        live = {record.native_id for record in followed if record.is_row_of_pack and not record.ended}
        ended = ids_of(record for record in records if record.ended and record.native_id not in live)
        sys.stdout.writelines(f"{native_id}\n" for native_id in ended)
    elif options.format == "table":
        from psij_ext.cli.output import table

        for record in records:
            row = f" row {record.array_index}" if record.is_row_of_pack else ""
            line = f"{time.strftime('%H:%M:%S')} {record.native_id}{row} {record.current_state} {record.reason or ''}"
            table.write(one_line(line) + "\n")
    else:
        for record in records:
            printer.json_line(record.to_json())
    sys.stdout.flush()


def _next_updates(updates: Updates, seconds: float, *, is_stream: bool) -> list[Record]:
    if records := updates.take(seconds):
        return records
    # With no terminal, sshd sends no signal when its client has gone.
    if printer.has_no_reader(sys.stdout):
        if is_stream:
            raise BrokenPipeError
        if printer.has_no_reader(sys.stderr):
            raise Refused("nobody reads the answer any more")
    return []


def _tally(records: Iterable[Record]) -> str:
    counts = Counter(record.current_state for record in records)
    return ", ".join(f"{counts[state]} {state.lower()}" for state in State if counts[state])


def _succeeded(latest: Mapping[str, Record]) -> bool:
    """A job that was sent again is answered for by its successor, if that is among them."""
    ids = {record.native_id for record in latest.values() if ID_REUSED not in record.native}
    return all(
        record.current_state == State.COMPLETED
        or record.native.get(RESENT_AS) in ids
        or SUCCESSOR_CLEARED in record.native
        for record in latest.values()
    )


def until_ended(
    session: Session, options: Verb, records: Sequence[Record], timeout: float | None = None, *, is_stream: bool = False
) -> int:
    # A lost job can share its id with a later one of the same submit.
    latest = {record.key + " (lost)" * (ID_REUSED in record.native): record for record in records}
    followed = [key for key, record in latest.items() if not record.ended]
    pending = set(followed)
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    if is_stream:
        _show_changes(options, list(latest.values()), latest.values())
    updates = Updates(session)
    updates.follow(latest.values())
    long_wait, fresh = LongWait(session, options), list(latest.values())
    with printer.Progress(options) as progress:
        while pending:
            for message in (*long_wait.holds(fresh), *long_wait.messages(latest.values())):
                progress.say(message)
            if progress.shown and not is_stream:
                progress.bar(len(latest) - len(pending), len(latest), _tally(latest.values()))
            left = deadline - time.monotonic()
            fresh = _next_updates(updates, min(left, _READER_CHECK_SECONDS), is_stream=is_stream)
            if not fresh and left <= _READER_CHECK_SECONDS:
                raise TimedOut(f"{len(pending)} of {len(latest)} jobs had not ended after {timeout:g} s")
            changes = []
            for record in fresh:
                changes += _steps(latest[record.key], record)
                latest[record.key] = record
                if record.ended:
                    pending.discard(record.key)
            if is_stream and changes:
                _show_changes(options, _in_full(session, changes), latest.values())
    if not is_stream:
        for record in _in_full(session, [latest[key] for key in followed]):
            latest[record.key] = record
        printer.records(options, list(latest.values()))
    return 0 if _succeeded(latest) else 1


def _names_no_job(session: Session, selection: Selection, options: Wait) -> bool:
    """For a selection that found nothing. Only a state, an owner or a list of ids may leave nothing to wait for."""
    if selection.ids == [] and options.ids_from is None:
        return True
    by_label = Selection(
        owner=selection.owner,
        group=selection.group,
        name=selection.name,
        rows=selection.rows,
        with_ended=True,
        by_rows=True,
    )
    is_narrower = bool(selection.states or selection.causes) and selection.ids is None
    return bool(selection.name or selection.group) and not (is_narrower and find(session, by_label).records)


def _checked(found: Found, selection: Selection) -> Found:
    """A job that could not be asked about may be another user's, and would be followed all the same."""
    if selection.hides_others:
        require_answers(found.records)
    return found


def _feed(session: Session, options: Wait, selection: Selection, timeout: float | None) -> NoReturn:
    """A state or a cause chooses among the lines, as any job may yet come to have it."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    shown = Selection(states=selection.states, causes=selection.causes)
    selection = selection._replace(states=(), causes=())
    arrivals = Arrivals(session, selection) if selection.ids is None else None
    found = _checked(find(session, selection, Purpose.FOLLOW), selection)
    say_unknown(found.unknown_ids)
    new = found.records
    if arrivals:
        arrivals.note_known(record.native_id for record in new)
    unfinished: dict[str, Record] = {}
    updates = Updates(session)
    changes: list[Record] = []
    outage = Outage()
    while True:
        new = list({record.key: record for record in new if record.key not in unfinished}.values())
        _show_changes(options, list(filter(shown.admits, [*_in_full(session, changes), *new])))
        unfinished.update((record.key, record) for record in new if not record.ended)
        updates.follow(new)
        if (left := deadline - time.monotonic()) <= 0:
            raise TimedOut(f"the feed has run for {timeout:g} s")
        new, changes = [], []
        for record in _next_updates(updates, min(left, _FEED_PAUSE), is_stream=True):
            changes += _steps(unfinished.pop(record.key), record)
            if not record.ended:
                unfinished[record.key] = record
        try:
            if arrivals and arrivals.is_due():
                new, outage = arrivals.new_jobs(), Outage()
        except Unreachable as error:
            if not (unfinished and error.code in (Code.NO_CONNECTION, Code.LOGIN_NEEDED)):  # their follower says that
                outage.tell(error)


class Wait(Selecting):
    about = "wait until jobs have ended, and print their records"
    examples = ("psij-ext wait --group sweep --timeout 12h --format table", "psij-ext wait --follow --forever")
    keys = Keys.ALL
    is_for_everybody = True

    timeout: str | None = option(
        "--timeout",
        keys=Keys.ALL,
        action="store",
        metavar="TIME",
        help="give up after this long: seconds, or a time such as 2h",
    )
    follow: bool = switch("--follow", keys=Keys.ALL, help="print a line for each change of state")
    forever: bool = switch("--forever", keys=Keys.ALL, help="for --follow: also of later jobs, until the reader goes")
    since: str | None = option(
        "--since", keys=Keys.ALL, metavar="TIME", help="for --forever: begin with the jobs that ended since (1d)"
    )

    def run(self) -> int:
        session = self.open_session()
        if (self.forever and not self.follow) or (self.since is not None and not self.forever):
            raise BadInput("--forever goes with --follow, and --since with both")
        timeout = None if self.timeout is None else values.time_span(self.timeout, "--timeout")
        if self.forever:
            self.is_for_campaigns, self.is_for_everybody, self.needs_a_selector = True, False, False
            _feed(session, self, self.selection(session), timeout)
        selection = self.selection(session)._replace(by_rows=True)
        if selection.rows and selection.ids is None and not (selection.group or selection.name):
            raise BadInput("say whose rows to wait for, with --group, --name or ids")
        is_by_name = selection.name and selection.ids is None and not (selection.with_ended or selection.states)
        found = latest_submits(session, selection) if is_by_name else find(session, selection, Purpose.FOLLOW)
        say_unknown(_checked(found, selection).unknown_ids)
        is_incomplete = bool(found.unknown_ids) or self.group_is_unknown(found.records)
        if not (is_incomplete or found.records) and _names_no_job(session, selection, self):
            printer.say(f"no such job is found. {printer.LIST_THE_JOBS}")
            is_incomplete = True
        code = until_ended(session, self, found.records, timeout, is_stream=self.follow)
        return 1 if is_incomplete else code
