"""The verb get_info."""

from __future__ import annotations

from psij_ext.cli.options.selection import ListingVerb
from psij_ext.cli.output import printer
from psij_ext.cli.verb import Keys
from psij_ext.core.model import State
from psij_ext.jobs.query.find import Purpose, find_compactly


class GetInfo(ListingVerb):
    about = "print the records of jobs; with no selector, every user's unfinished ones"
    examples = (
        "psij-ext get_info 12.0 12.1",
        "psij-ext get_info --group sweep --state failed --format ids",
        "psij-ext get_info --owner me --since 30d --limit 50 --before 12.0",
    )
    keys = Keys.ALL
    is_for_everybody = True

    def given_ids(self) -> list[str] | None:
        """`--id=` is how a portal asks for all jobs."""
        ids = super().given_ids()
        return ids if ids or self.ids_from is not None else None

    def run(self) -> int:
        session = self.open_session()
        selection = self.selection(session)
        asks_for_ended = any(state in State.FINAL for state in selection.states)
        if asks_for_ended and selection.ids is None and not selection.with_ended:
            printer.say("a job that has ended is shown only when it is asked for by id, --group, --cause or --since")
        needs_figures = self.columns or not (self.format == "ids" or self.rows)
        self.show(session, find_compactly(session, selection, Purpose.SHOW if needs_figures else Purpose.COUNT))
        return 0
