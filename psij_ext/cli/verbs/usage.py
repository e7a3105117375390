"""The verb usage."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Callable

from psij_ext.cli.options.selection import allowed_owner, owner_in
from psij_ext.cli.output import printer
from psij_ext.cli.verb import Keys, Verb, option, switch
from psij_ext.core.errors import BadInput, Error
from psij_ext.core.history import HistoryEntry, UsageRow
from psij_ext.usage import export, formats, pseudonyms, publish, summary
from psij_ext.usage.export import Usage

#: Each job's usage, with the row to print for it.
Jobs = Iterator[tuple[Usage, formats.Row]]


def _check_flags(options: Export) -> None:
    if options.format == "legacy" and not pseudonyms.given_salt():
        raise BadInput("--format legacy needs ANON_SALT, the salt of the data set that it continues")
    if options.format == "legacy" and (options.summary or options.publish):
        raise BadInput(f"--{'summary' if options.summary else 'publish'} has no legacy format")
    if options.by is not None and not options.summary:
        raise BadInput("--by groups the rows of --summary: give both")
    if options.same_pseudonyms and not options.publish:
        raise BadInput("--same-pseudonyms is for --publish: other exports always have the same ones")


def _jobs(entries: Iterable[HistoryEntry], options: Export) -> Jobs:
    if options.publish:
        names = publish.Names.lasting(pseudonyms.load_salt()) if options.same_pseudonyms else publish.Names.fresh()
        published = publish.published(map(export.corrected, entries), names)
        return ((usage, (*usage.row, wait_time)) for usage, wait_time in published)
    if options.format == "legacy":
        usages = export.legacy(entries, pseudonyms.Legacy(pseudonyms.load_salt(), options.paths or "owner"))
    else:
        usages = export.anonymised(entries, pseudonyms.Keyed(pseudonyms.load_salt(), options.paths or "hash"))
    return ((usage, usage.row) for usage in usages)


def _counting(entries: Iterable[HistoryEntry], progress: printer.Progress) -> Iterator[HistoryEntry]:
    for count, entry in enumerate(entries, 1):
        progress.count(count, "jobs read")
        yield entry
    progress.clear()


def _showing(jobs: Jobs, show: Callable[[Usage], None]) -> Jobs:
    for job in jobs:
        show(job[0])
        yield job


def _write(options: Export, columns: Sequence[str], rows: Iterator[formats.Row]) -> None:
    first = list(islice(rows, 1))  # an error before any row is a failure of the whole call
    if options.format == "table":
        printer.result(options, [dict(zip(columns, row)) for row in chain(first, rows)])
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="")
    try:
        formats.WRITERS[options.format](columns, chain(first, rows), sys.stdout)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except (Error, OSError) as error:
        raise printer.CutShort(error if isinstance(error, Error) else Error(error)) from None


class Export(Verb):
    about = "export anonymised resource usage from the job history"
    examples = (
        "psij-ext usage --since 30d > usage.csv",
        "psij-ext usage --summary --by group,month --format table",
        "psij-ext usage --publish --file history.*.gz > public.csv",
    )
    formats = ("csv", "jsonl", "legacy", "table")
    keys = Keys.ALL

    since: str | None = option(
        "--since",
        keys=Keys.ALL,
        action="store",
        metavar="TIME",
        help="jobs that ended at or after this ISO 8601 time, or 30d ago",
    )
    until: str | None = option(
        "--until", keys=Keys.ALL, action="store", metavar="TIME", help="jobs that ended before this time"
    )
    owner: str | None = option("--owner", keys=Keys.ALL, metavar="USER", help="only this user's jobs")
    file: list[str] | None = option(
        "--file", action="extend", nargs="+", metavar="HISTORY", help="read saved files, or folders"
    )
    paths: str | None = option(
        "--paths",
        keys=Keys.ALL,
        action="store",
        choices=("owner", "hash", "drop"),
        help="what to hide in paths (hash: each name)",
    )
    summary: bool = switch("--summary", keys=Keys.ALL, help="totals for each owner and group, in place of jobs")
    by: str | None = option("--by", keys=Keys.ALL, metavar="KEYS", help="for --summary: any of owner,group,month")
    publish: bool = switch("--publish", keys=Keys.ALL, help="no ids, paths or times of day; small groups are pooled")
    same_pseudonyms: bool = switch("--same-pseudonyms", keys=Keys.ALL, help="for --publish: match your other exports")
    plot: str | None = option(
        "--plot", action="store", metavar="FILE", help="also draw requested against used (needs matplotlib)"
    )

    def run(self) -> int:
        session = self.open_session()
        _check_flags(self)
        keys = None if self.by is None else summary.keys_of(self.by)
        owner = allowed_owner(self, session, owner_in(self.owner)) if self.own_jobs else self.owner
        scope = export.Scope.of(self.since, self.until, owner, self.file or ())
        plot = None
        if self.plot:
            from psij_ext.usage.plot import Plot

            plot = Plot(self.plot)
        # Rows on the same terminal are progress enough.
        is_streamed = not (self.summary or self.publish or self.format == "table")
        self.quiet = self.quiet or (sys.stdout.isatty() and is_streamed)
        with printer.Progress(self) as progress:
            entries = export.history(session, scope)
            jobs = _jobs(export.chosen(_counting(entries, progress) if progress.shown else entries, scope), self)
            jobs = _showing(jobs, plot.add) if plot else jobs
            if self.summary:
                columns, totals = summary.summarise((usage for usage, _ in jobs), keys)
                _write(self, columns, iter(totals))
            else:
                _write(self, publish.COLUMNS if self.publish else UsageRow._fields, (row for _, row in jobs))
        if plot:
            plot.save()
        return 0
