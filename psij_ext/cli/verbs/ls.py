"""The verb ls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from psij_ext.cli.options.selection import ListingVerb, say_unknown
from psij_ext.cli.output import printer
from psij_ext.cli.verb import Keys, switch
from psij_ext.core.errors import BadInput
from psij_ext.core.model import RESENT_AS, Record, State
from psij_ext.jobs.query.find import Purpose, find

#: By state. A job that has been sent again counts as `resent` alone, so that each job is counted once.
_COUNTED_AS = {state: "active" if state == State.SUSPENDED else state.lower() for state in State}
_COUNTS = ("queued", "held", "active", "completed", "failed", "canceled", "unknown", "resent")


def _summary(records: Sequence[Record]) -> list[dict[str, Any]]:
    groups: dict[str | None, list[Record]] = {}
    for record in records:
        groups.setdefault(record.group, []).append(record)
    rows = []
    for group, own in groups.items():
        counts = Counter("resent" if RESENT_AS in r.native else _COUNTED_AS[r.current_state] for r in own)
        causes = Counter(record.cause for record in own if record.cause and RESENT_AS not in record.native)
        totals = {name: counts[name] for name in _COUNTS}
        rows.append({"group": group, "jobs": len(own), **totals, "causes": dict(causes.most_common())})
    return rows


def _show_summary(options: Ls, rows: list[dict[str, Any]]) -> None:
    if options.format == "table":
        for row in rows:
            row["causes"] = ", ".join(f"{count} {cause}" for cause, count in row["causes"].items())
        unused = [name for name in ("held", "canceled", "unknown", "resent") if not any(row[name] for row in rows)]
        rows = [{name: cell for name, cell in row.items() if name not in unused} for row in rows]
    printer.result(options, rows, fit=("group", "causes"))


class Ls(ListingVerb):
    about = "list your unfinished jobs, and those that ended in the last day"
    examples = ("psij-ext ls", "psij-ext ls --group sweep --summary", "psij-ext ls --state queued --explain")
    formats = ("table", "json", "ids")
    keys = Keys.ALL
    takes_ended_jobs = True
    is_for_campaigns = True

    summary: bool = switch("--summary", keys=Keys.ALL, help="a line for each group")

    def run(self) -> int:
        session = self.open_session()
        if self.summary and (self.format == "ids" or self.columns or self.explain):
            raise BadInput("--summary has a line for each group, so it takes no --columns, --explain or --format ids")
        found = find(session, self.selection(session), Purpose.COUNT)
        records, unknown_ids = found.records, found.unknown_ids
        say_unknown(unknown_ids)
        self.group_is_unknown(found)
        if self.summary:
            _show_summary(self, _summary(records))
        else:
            self.show(session, records)
        return 1 if unknown_ids else 0
