"""The verb ls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from psij_ext.cli.options.selection import ListingVerb, say_unknown
from psij_ext.cli.output import printer
from psij_ext.cli.verb import Keys, switch
from psij_ext.core.errors import BadInput
from psij_ext.core.model import Record, State
from psij_ext.jobs.query.find import Purpose, find
from psij_ext.session import Session

if TYPE_CHECKING:
    from psij_ext.jobs.failures import Failure

#: By state. A job that has been sent again counts as `resent` alone, so that each job is counted once.
_COUNTED_AS = {state: "active" if state == State.SUSPENDED else state.lower() for state in State}
_COUNTS = ("queued", "held", "active", "completed", "failed", "canceled", "unknown", "resent")
#: Of one column, in a line of --errors.
_MOST_CELLS = 4


def _summary(records: Sequence[Record]) -> list[dict[str, Any]]:
    groups: dict[str | None, list[Record]] = {}
    for record in records:
        groups.setdefault(record.group, []).append(record)
    rows = []
    for group, own in groups.items():
        counts = Counter("resent" if r.resent_as else _COUNTED_AS[r.current_state] for r in own)
        causes = Counter(record.cause for record in own if record.cause and not record.resent_as)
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


def _as_ranges(numbers: Iterable[int]) -> str:
    """As --row takes them."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if not runs or runs[-1][-1] != number - 1:
            runs.append([])
        runs[-1].append(number)
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _cells_of(jobs: Sequence[Record]) -> str:
    """The columns with the fewest values come first, as they say what the rows have in common."""
    columns: dict[str, dict[str, None]] = {}
    for job in jobs:
        for name, cell in (job.cells or {}).items():
            columns.setdefault(name, {})[cell] = None
    return " ".join(
        f"{name}={','.join(list(cells)[:_MOST_CELLS])}{',...' * (len(cells) > _MOST_CELLS)}"
        for name, cells in sorted(columns.items(), key=lambda column: len(column[1]))
    )


def _error_line(failure: Failure) -> dict[str, Any]:
    jobs = failure.jobs
    return {
        "group": failure.group,
        "count": len(jobs),
        "cause": failure.cause,
        "rows": _as_ranges(job.array_index for job in jobs if job.array_index is not None),
        "ids": ",".join(job.native_id for job in jobs if job.array_index is None),
        "cells": _cells_of(jobs),
        "error": failure.message,
    }


def _show_errors(options: Ls, session: Session, records: Sequence[Record]) -> None:
    from psij_ext.jobs.failures import failures

    found = failures(session.workdir, records)
    if options.format == "table":
        lines = list(map(_error_line, found))
        unused = [name for name in ("rows", "ids", "cells") if not any(line[name] for line in lines)]
        unused += ["group"] if len({failure.group for failure in found}) == 1 else []
        lines = [{name: cell for name, cell in line.items() if name not in unused} for line in lines]
        printer.result(options, lines, fit=("ids", "group", "rows", "cells", "error"))
    elif options.format == "ids":
        printer.records(options, [job for failure in found for job in failure.jobs])
    else:
        printer.result(options, map(_error_document, found))


def _error_document(failure: Failure) -> dict[str, Any]:
    group, cause, message, jobs = failure
    return {
        "group": group,
        "count": len(jobs),
        "cause": cause,
        "error": message,
        "rows": list(map(printer.as_row, jobs)),
    }


class Ls(ListingVerb):
    about = "list your unfinished jobs, and those that ended in the last day"
    examples = (
        "psij-ext ls",
        "psij-ext ls --group sweep --summary",
        "psij-ext ls --group sweep --errors",
        "psij-ext ls --state queued --explain",
    )
    formats = ("table", "json", "ids")
    keys = Keys.ALL
    takes_ended_jobs = takes_rows = True
    is_for_campaigns = True

    summary: bool = switch("--summary", keys=Keys.ALL, help="a line for each group")
    errors: bool = switch("--errors", keys=Keys.ALL, help="a line for each distinct error, with the rows that had it")
    all_attempts: bool = switch("--all-attempts", keys=Keys.ALL, help="also the jobs that have been sent again")

    def why_closed(self, allowed_verbs: Collection[str]) -> str | None:
        return "use --errors, which reads logs" if self.errors and "logs" not in allowed_verbs else None

    def _check_view(self) -> None:
        if self.summary + self.errors + self.rows > 1:
            raise BadInput("give only one of --summary, --errors and --rows")
        if self.summary and (self.format == "ids" or self.columns or self.explain):
            raise BadInput("--summary has a line for each group, so it takes no --columns, --explain or --format ids")
        if self.errors and (self.columns or self.explain):
            raise BadInput("--errors has a line for each error, so it takes no --columns or --explain")
        if self.rows and self.all_attempts:
            raise BadInput("--rows has one line for each row, so it takes no --all-attempts")

    def run(self) -> int:
        session = self.open_session()
        self._check_view()
        self.takes_latest_attempts = not (self.all_attempts or self.summary)
        found = find(session, self.selection(session), Purpose.COUNT)
        records, unknown_ids = found.records, found.unknown_ids
        say_unknown(unknown_ids)
        self.group_is_unknown(found)
        if self.summary:
            _show_summary(self, _summary(records))
        elif self.errors:
            _show_errors(self, session, records)
        else:
            self.show(session, records)
        return 1 if unknown_ids else 0
