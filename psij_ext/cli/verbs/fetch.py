"""The verb fetch."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterable, Sequence

from psij_ext.cli.options.selection import SelectingByTime, say_unknown
from psij_ext.cli.output import printer
from psij_ext.cli.signals import signals_as_interrupts
from psij_ext.cli.verb import Keys, option, switch
from psij_ext.core.errors import BadInput, StorageError
from psij_ext.inputs import values
from psij_ext.inputs.specs.job_files import patterns
from psij_ext.jobs.files.fetch import JobFiles
from psij_ext.jobs.files.parts import Part, filled, names_to_fetch, places
from psij_ext.jobs.query.find import Purpose


def destination(given: str | None) -> str:
    """The quotes that its braces need keep the shell from expanding `~/`."""
    folder = "." if given is None else values.short(given, "--to")
    return os.path.expanduser(folder) if folder.startswith("~/") else folder


def _to_stdout(pieces: Iterable[bytes]) -> None:
    try:
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        printer.discard(sys.stdout)
        raise StorageError(f"cannot write to stdout: {error.strerror}") from None


class Fetch(SelectingByTime):
    about = "copy what jobs made, or other files from their directories, or list them"
    examples = (
        "psij-ext fetch --group sweep --to 'results/lr{lr}-{seed}'",
        "psij-ext fetch --id 12.0 result.csv plots --to run-12",
        "psij-ext fetch --id 12.0 --list",
    )
    arguments = "[ID] [PATH...]"
    formats = ("json", "table")
    keys = Keys.WRITING
    takes_a_command = True
    takes_ended_jobs = is_for_campaigns = takes_latest_attempts = takes_rows = True

    words: Sequence[str] = option(
        keys=Keys.WRITING,
        metavar="PATH",
        help="files and folders in each job's directory, or . for all of it; by default, what the job made or changed. "
        "With no selector, a job's id comes first",
    )
    include: Sequence[str] | None = option(
        "--include", keys=Keys.WRITING, action="append", metavar="GLOB", help="only such files, as in '*.csv'"
    )
    force: bool = switch("--force", help="copy every file, also over one of yours that is newer than the job's")
    list: bool = switch("--list", keys=Keys.WRITING, help="print each file's path and size, and copy nothing")
    to: str | None = option(
        "--to",
        keys=Keys.WRITING,
        names_a_file=True,
        metavar="DIR",
        help="where they go (.), with {row}, {jobid} and {column} filled in; or - to write one file to stdout",
    )
    tar: bool = switch("--tar", keys=Keys.WRITING, help="for --to -: write all the files, as a tar archive")

    def why_closed(self, allowed_verbs: Collection[str]) -> str | None:
        return None if self.list or self.to else "fetch into a folder of this host: add --to - or --list"

    @property
    def plain_ids(self) -> Sequence[str]:
        has_selector = self.selects_by_kind or self.id is not None or self.ids_from is not None
        return [] if has_selector else [*self.words, *(self.command or ())][:1]

    def run(self) -> int:
        session = self.open_session()
        if self.list and self.to is not None:
            raise BadInput("--list copies nothing, so it takes no --to")
        if self.tar and self.to != "-":
            raise BadInput("--tar goes with --to -")
        paths = [*self.words, *(self.command or ())][len(self.plain_ids) :]
        names, to = names_to_fetch(paths or ["."] * self.list), destination(self.to)
        include = patterns(self.include or (), "--include")
        found = self.chosen_jobs(session, Purpose.COUNT if names else Purpose.FETCH)
        jobs = found.records
        # Paths of one job that is named by its id are taken as they are written, and copied all or not at all.
        is_plain = bool(names) and len(jobs) == 1 and not self.selects_by_kind and self.ids_from is None
        folder, own_folders = places(to, jobs, more_may_come=bool(self.state or self.cause))
        parts = [
            Part(job, names if is_plain else names_to_fetch([filled(name, job) for name in names]) or None, own)
            for job, own in zip(jobs, own_folders)
        ]
        files = JobFiles(session.workdir, parts, include=include, only_to_list=self.list)
        if is_plain or (to == "-" and not self.tar):
            files.require_all()
        with signals_as_interrupts(), printer.Progress(self) as progress:
            if to == "-":
                _to_stdout(files.archive(progress.transfer) if self.tar else files.content(progress.transfer))
            elif not self.list:
                files.copy_to(folder, progress.transfer, force=self.force, only_new=not is_plain)
        if to != "-":
            printer.result(self, files.rows(with_ids=not is_plain))
        if (live := sum(not job.ended for job in jobs)) and not (is_plain or self.list or self.quiet):
            printer.say(f"{live} of the {len(jobs)} jobs have not ended: fetch again later for the rest")
        say_unknown(found.unknown_ids)
        for shortfall in (shortfalls := files.shortfalls()):
            printer.failure(shortfall, as_json=False)  # stdout has what could be had
        return 1 if shortfalls or found.unknown_ids else 0
