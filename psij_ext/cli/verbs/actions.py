"""The verbs hold, release and delete."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence

from psij_ext.cli.options.selection import group_is_unknown, read_selection
from psij_ext.cli.output import printer
from psij_ext.core.errors import UNKNOWN_ID
from psij_ext.core.model import Outcome
from psij_ext.core.text import some_of
from psij_ext.jobs import control
from psij_ext.session import Session


def say_unknown(ids: Sequence[str | None]) -> None:
    if ids:
        printer.say(f"{UNKNOWN_ID}: {some_of(ids)}. {printer.LIST_THE_JOBS}")


def report(options: Namespace, outcomes: Sequence[Outcome]) -> int:
    printer.result(options, [outcome._asdict() for outcome in outcomes])
    say_unknown([outcome.native_id for outcome in outcomes if outcome.outcome == "unknown"])
    if left := [outcome for outcome in outcomes if outcome.outcome in ("denied", "failed")]:
        printer.say(f"cannot {options.verb} job {left[0].native_id}: {left[0].message}")
    return 0 if all(outcome.ok or outcome.outcome == "planned" for outcome in outcomes) else 1


def _act(session: Session, options: Namespace) -> int:
    selection, action = read_selection(options, session), control.BulkAction(session, options.verb, force=options.force)
    if options.verb == "delete" and not options.dry_run and selection.ids and selection.is_by_id_alone:
        targets = action.begin_delete(selection.ids)
    else:
        targets = control.find_targets(session, selection)
    group_is_unknown(options, targets)
    if len(targets) > 1 and not options.quiet:
        printer.say(control.summary(targets))
    if options.dry_run:
        return report(options, control.preview(options.verb, targets, force=options.force))
    with printer.Progress(options) as progress:
        outcomes = action.apply(targets, progress.bar)
    code = report(options, outcomes)
    if survivors := control.save_survivors(session, outcomes):
        printer.say(survivors)
    return code


hold = release = delete = _act
