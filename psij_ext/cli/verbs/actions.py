"""The verbs hold, release and delete."""

from __future__ import annotations

from collections.abc import Sequence

from psij_ext.cli.options.selection import Selecting, say_unknown, selector
from psij_ext.cli.output import printer
from psij_ext.cli.verb import DRY_RUN, Keys, Verb, switch
from psij_ext.core.model import Action, Effect, Outcome
from psij_ext.jobs import control
from psij_ext.jobs.query.answers import Found


def report(options: Verb, outcomes: Sequence[Outcome]) -> int:
    printer.result(options, [outcome._asdict() for outcome in outcomes])
    say_unknown([outcome.native_id for outcome in outcomes if outcome.outcome == Effect.UNKNOWN])
    if left := [outcome for outcome in outcomes if outcome.outcome in (Effect.DENIED, Effect.FAILED)]:
        printer.say(f"cannot {options.verb} job {left[0].native_id}: {left[0].message}")
    return 0 if all(outcome.ok or outcome.outcome == Effect.PLANNED for outcome in outcomes) else 1


class _Action(Selecting):
    reads_login_afresh = True

    all_users: bool = selector(
        "--all-users",
        keys=Keys.ALL,
        action="store_true",
        help="every user's jobs; without it, --owner or ids, only your own",
    )
    dry_run: bool = DRY_RUN
    force = False

    def run(self) -> int:
        session = self.open_session()
        with printer.Progress(self) as progress:
            outcomes = control.act(
                session,
                Action(self.verb),
                self.selection(session),
                force=self.force,
                dry_run=self.dry_run,
                announce=self._announce,
                progress=progress.bar,
            )
        code = report(self, outcomes)
        if not self.dry_run and (survivors := control.save_survivors(session, outcomes)):
            printer.say(survivors)
        return code

    def _announce(self, targets: Found) -> None:
        self.group_is_unknown(targets)
        if len(targets) > 1 and not self.quiet:
            printer.say(control.summary(targets))


class Hold(_Action):
    about = "keep waiting jobs from starting"
    examples = ("psij-ext hold --group sweep --state queued",)
    keys = Keys.WRITING

    force: bool = switch("--force", keys=Keys.WRITING, help="running jobs too; they may start again from the beginning")


class Release(_Action):
    about = "let held jobs go on"
    examples = ("psij-ext release --group sweep",)
    keys = Keys.WRITING


class Delete(_Action):
    about = "kill jobs, the waiting ones first"
    examples = ("psij-ext delete 12.0 12.1", "psij-ext delete --group sweep --dry-run --format table")
    keys = Keys.WRITING
