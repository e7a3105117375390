"""The verb ls."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from typing import Any

from psij_ext.cli.options.selection import group_is_unknown, read_selection
from psij_ext.cli.output import printer
from psij_ext.cli.verbs.actions import say_unknown
from psij_ext.core.errors import BadInput
from psij_ext.core.model import RESENT_AS, Record, State
from psij_ext.jobs.query.explain import explained
from psij_ext.jobs.query.find import find
from psij_ext.session import Session

#: By state. A job that has been sent again counts as `resent` alone, so that each job is counted once.
_COUNTED_AS = {State.SUSPENDED: "active", **{state: state.lower() for state in State.ALL if state != State.SUSPENDED}}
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


def _show_summary(options: Namespace, rows: list[dict[str, Any]]) -> None:
    if options.format == "table":
        for row in rows:
            row["causes"] = ", ".join(f"{count} {cause}" for cause, count in row["causes"].items())
        unused = [name for name in ("held", "canceled", "unknown", "resent") if not any(row[name] for row in rows)]
        rows = [{name: cell for name, cell in row.items() if name not in unused} for row in rows]
    printer.result(options, rows, fit=("group", "causes"))


def ls(session: Session, options: Namespace) -> int:
    if options.summary and (options.format == "ids" or options.columns or options.explain):
        raise BadInput("--summary has a line for each group, so it takes no --columns, --explain or --format ids")
    records, unknown_ids = find(session, read_selection(options, session), from_logs=True)
    say_unknown(unknown_ids)
    group_is_unknown(options, records or unknown_ids)
    if options.summary:
        _show_summary(options, _summary(records))
    else:
        printer.records(options, explained(session.scheduler, records) if options.explain else records)
    return 1 if unknown_ids else 0
