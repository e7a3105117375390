"""The verb usage."""

from __future__ import annotations

import io
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from psij_ext.cli import output
from psij_ext.cli.selection import owner_of
from psij_ext.errors import BadInput, Error
from psij_ext.model import UsageRow
from psij_ext.operations.session import Session
from psij_ext.usage import export, formats, pseudonyms, summary


def _rows(session: Session, options: Namespace) -> Iterator[UsageRow]:
    owner = owner_of(options, session) if options.own_jobs else options.owner
    scope = export.Scope.of(options.since, options.until, owner, options.file or ())
    if options.format != "legacy":
        return export.rows(session, scope, pseudonyms.Keyed(pseudonyms.load_salt(), options.paths))
    if not (salt := pseudonyms.given_salt()):
        raise BadInput("--format legacy needs ANON_SALT, the salt of the data set that it continues")
    if options.summary:
        raise BadInput("--summary has no legacy format")
    return export.legacy_rows(session, scope, pseudonyms.Legacy(salt, options.paths))


def _counting(rows: Iterable[UsageRow], progress: output.Progress) -> Iterator[UsageRow]:
    for count, row in enumerate(rows, 1):
        progress.count(count, "jobs")
        yield row


def _write(options: Namespace, columns: tuple[str, ...], rows: Iterator[formats.Row]) -> None:
    first = list(islice(rows, 1))  # an error before any row is a failure of the whole call
    if options.format == "table":
        output.result(options, [dict(zip(columns, row)) for row in chain(first, rows)])
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="")
    try:
        formats.WRITERS[options.format](columns, chain(first, rows), sys.stdout)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except (Error, OSError) as error:
        raise output.CutShort(error if isinstance(error, Error) else Error(error)) from None


def usage(session: Session, options: Namespace) -> int:
    plot = None
    if options.plot:
        from psij_ext.usage.plot import Plot

        plot = Plot(options.plot)
    rows = _rows(session, options)
    # Rows on the same terminal are progress enough.
    options.quiet = options.quiet or (sys.stdout.isatty() and not options.summary)
    with output.Progress(options) as progress:
        rows = plot.collecting(rows) if plot else rows
        rows = _counting(rows, progress) if progress.shown else rows
        totals = summary.summarise(rows) if options.summary else None
        if totals is None:
            _write(options, UsageRow._fields, rows)
    if totals is not None:
        _write(options, summary.Summary._fields, iter(totals))
    if plot:
        plot.save()
    return 0
