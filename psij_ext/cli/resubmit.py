"""The verb resubmit."""

from __future__ import annotations

from argparse import Namespace

from psij_ext.cli import job_flags, output
from psij_ext.cli.actions import say_unknown
from psij_ext.cli.selection import check_parents, read_selection
from psij_ext.cli.submit import clear_old_files
from psij_ext.errors import UNKNOWN_ID, Code, Refused
from psij_ext.inputs import values
from psij_ext.model import State
from psij_ext.operations.find import Selection
from psij_ext.operations.resubmit import Changes, Result, no_spec_message
from psij_ext.operations.session import Session
from psij_ext.text import some_of


def _why_nothing(selection: Selection, options: Namespace) -> str:
    if selection.ids and (selection.name or selection.group):
        return "here --name and --group select jobs; to change them, use -n NAME and --set group=GROUP"
    if selection.since and not options.since:
        return "jobs that ended over a day ago need --since or --group"
    return "`psij-ext ls` with the same selectors shows how the jobs stand"


def _say_what_was_left(result: Result) -> None:
    if old := [
        f"{sent.previous_id} (as {sent.record.native_id})" for sent in result.jobs if sent.record and sent.is_old
    ]:
        output.say(f"already sent again, and left as it is: {some_of(old)}. To run it once more, resubmit the new id")
    if result.passed_over:
        output.say(f"passed over, as already sent again: {some_of(result.passed_over)}")
    if result.without_spec:
        output.say(f"{no_spec_message(result.without_spec)}. Use `psij-ext submit` for it.")


def resubmit(session: Session, options: Namespace) -> int:
    limit = None if options.max_running is None else values.integer(options.max_running, "--max-running")
    changes = Changes.of({**job_flags.read(options, session.settings), "output_is_result": True}, limit)
    check_parents(session, options, [parent for _, parent in changes.fields.get("dependencies", ())])
    selection = read_selection(options, session)
    records, unknown_ids = session.find(selection, from_logs=not changes.factors)
    if unknown_ids and selection.ids is not None:
        raise Refused(f"{UNKNOWN_ID}: {some_of(unknown_ids)}; nothing was sent", code=Code.UNKNOWN_ID).advised(
            output.LIST_THE_JOBS
        )
    try:
        result = session.resubmitter().resubmit(
            records,
            set(selection.ids or ()),
            changes,
            with_completed=State.COMPLETED in selection.states,
            dry_run=options.dry_run,
        )
    except KeyboardInterrupt:
        output.say("some jobs may have gone in: run the same resubmit again, and it sends only what is left")
        raise
    rows = [{"native_id": new and new.native_id, "previous_id": previous_id} for previous_id, new, _ in result.jobs]
    output.result(options, rows)
    _say_what_was_left(result)
    say_unknown(unknown_ids)
    if not any(result) and not options.quiet:
        output.say(f"no job to send again is selected: {_why_nothing(selection, options)}")
    if not options.dry_run:
        clear_old_files(session)
    return 1 if result.without_spec or unknown_ids else 0
