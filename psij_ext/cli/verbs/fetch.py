"""The verb fetch."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence

from psij_ext.cli.options.selection import one_job
from psij_ext.cli.output import printer
from psij_ext.cli.signals import signals_as_interrupts
from psij_ext.cli.verb import Keys, Verb, option, switch
from psij_ext.core.errors import BadInput, Refused, StorageError
from psij_ext.inputs import values
from psij_ext.jobs.files.fetch import JobFiles, names_to_fetch


def destination(given: str | None) -> str:
    return "." if given is None else values.short(given, "--to")


def _to_stdout(files: JobFiles, progress: printer.Progress) -> None:
    try:
        sys.stdout.buffer.writelines(files.content(progress.transfer))
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        printer.discard(sys.stdout)
        raise StorageError(f"cannot write to stdout: {error.strerror}") from None


class Fetch(Verb):
    about = "copy files and folders from a job's directory, or list them"
    examples = ("psij-ext fetch --id 12.0 result.csv plots --to run-12", "psij-ext fetch --id 12.0 --list")
    arguments = "--id ID [PATH...]"
    keys = Keys.WRITING
    takes_a_command = True

    words: Sequence[str] = option(
        keys=Keys.WRITING, metavar="PATH", help="files and folders in the job's directory, or . for all of it"
    )
    id: str | None = option("--id", keys=Keys.WRITING, help="the job's id, which may also be the first plain argument")
    force: bool = switch("--force", help="also replace files of yours that are newer than the job's")
    list: bool = switch("--list", keys=Keys.WRITING, help="print each file's path and size, and copy nothing")
    to: str | None = option(
        "--to",
        keys=Keys.WRITING,
        names_a_file=True,
        metavar="DIR",
        help="where they go (.), or - to write one file to stdout",
    )

    def why_closed(self, allowed_verbs: Collection[str]) -> str | None:
        return None if self.list or self.to else "fetch into a folder of this host: add --to - or --list"

    def run(self) -> int:
        session = self.open_session()
        words = [*([] if self.id is None else [self.id]), *self.words, *(self.command or ())]
        if not words or not (words[1:] or self.list):
            raise BadInput("fetch takes a job's id, and then paths in its directory, or . for all of it")
        if self.list and self.to is not None:
            raise BadInput("--list copies nothing, so it takes no --to")
        names, folder = names_to_fetch(words[1:] or ["."]), destination(self.to)
        files = JobFiles(session.workdir, one_job(session, words[0], self), names, only_to_list=self.list)
        files.require_all()
        with signals_as_interrupts(), printer.Progress(self) as progress:
            if folder == "-":
                _to_stdout(files, progress)
                return 0
            if not self.list:
                files.copy_to(folder, progress.transfer, force=self.force)
        printer.result(self, files.rows())
        try:
            files.require_none_kept_out()
        except Refused as error:
            printer.failure(error, as_json=False)
            return 1
        return 0
