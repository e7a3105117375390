"""The verbs hold, release and delete."""

from __future__ import annotations

from collections.abc import Sequence

from psij_ext.cli.options.selection import (
    Selecting,
    say_unknown,
    selector,
)
from psij_ext.cli.output import printer
from psij_ext.cli.verb import Keys, Verb, switch
from psij_ext.core.model import Outcome
from psij_ext.jobs import control


def report(options: Verb, outcomes: Sequence[Outcome]) -> int:
    printer.result(options, [outcome._asdict() for outcome in outcomes])
    say_unknown([outcome.native_id for outcome in outcomes if outcome.outcome == "unknown"])
    if left := [outcome for outcome in outcomes if outcome.outcome in ("denied", "failed")]:
        printer.say(f"cannot {options.verb} job {left[0].native_id}: {left[0].message}")
    return 0 if all(outcome.ok or outcome.outcome == "planned" for outcome in outcomes) else 1


class _Action(Selecting):
    keys = Keys.WRITING
    changes_jobs = True

    all_users: bool = selector(
        "--all-users", action="store_true", help="every user's jobs; without it, --owner or ids, only your own"
    )
    dry_run: bool = switch("--dry-run", keys=Keys.WRITING, help="show what would be done")
    force = False

    def run(self) -> int:
        session = self.open_session()
        selection, action = self.selection(session), control.BulkAction(session, self.verb, force=self.force)
        if self.verb == "delete" and not self.dry_run and selection.ids and selection.is_by_id_alone:
            targets = action.begin_delete(selection.ids)
        else:
            targets = control.find_targets(session, selection)
        self.group_is_unknown(targets)
        if len(targets) > 1 and not self.quiet:
            printer.say(control.summary(targets))
        if self.dry_run:
            return report(self, control.preview(self.verb, targets, force=self.force))
        with printer.Progress(self) as progress:
            outcomes = action.apply(targets, progress.bar)
        code = report(self, outcomes)
        if survivors := control.save_survivors(session, outcomes):
            printer.say(survivors)
        return code


class Hold(_Action):
    about = "keep waiting jobs from starting"
    examples = ("psij-ext hold --group sweep --state queued",)

    force: bool = switch("--force", keys=Keys.WRITING, help="running jobs too; they may start again from the beginning")


class Release(_Action):
    about = "let held jobs go on"
    examples = ("psij-ext release --group sweep",)


class Delete(_Action):
    about = "kill jobs, the waiting ones first"
    examples = ("psij-ext delete 12.0 12.1", "psij-ext delete --group sweep --dry-run --format table")
