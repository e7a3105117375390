"""The verb fetch."""

from __future__ import annotations

import sys
from argparse import Namespace

from psij_ext.cli.options.selection import one_job
from psij_ext.cli.output import printer
from psij_ext.cli.signals import signals_as_interrupts
from psij_ext.core.errors import BadInput, Refused, StorageError
from psij_ext.inputs import values
from psij_ext.jobs.files.fetch import JobFiles, names_to_fetch
from psij_ext.session import Session


def destination(options: Namespace) -> str:
    return "." if options.to is None else values.short(options.to, "--to")


def _to_stdout(files: JobFiles, progress: printer.Progress) -> None:
    try:
        sys.stdout.buffer.writelines(files.content(progress.transfer))
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        printer.discard(sys.stdout)
        raise StorageError(f"cannot write to stdout: {error.strerror}") from None


def fetch(session: Session, options: Namespace) -> int:
    words = [*([] if options.id is None else [options.id]), *options.words, *(options.command or ())]
    if not words or not (words[1:] or options.list):
        raise BadInput("fetch takes a job's id, and then paths in its directory, or . for all of it")
    if options.list and options.to is not None:
        raise BadInput("--list copies nothing, so it takes no --to")
    names, folder = names_to_fetch(words[1:] or ["."]), destination(options)
    files = JobFiles(session.workdir, one_job(session, words[0], options), names, only_to_list=options.list)
    files.require_all()
    with signals_as_interrupts(), printer.Progress(options) as progress:
        if folder == "-":
            _to_stdout(files, progress)
            return 0
        if not options.list:
            files.copy_to(folder, progress.transfer, force=options.force)
    printer.result(options, files.rows())
    try:
        files.require_none_kept_out()
    except Refused as error:
        printer.failure(error, as_json=False)
        return 1
    return 0
