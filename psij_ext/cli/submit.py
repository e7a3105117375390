"""The verb submit."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence

from psij_ext.cli import output
from psij_ext.errors import BadInput
from psij_ext.inputs import spec
from psij_ext.inputs.files import read_text
from psij_ext.inputs.settings import Settings
from psij_ext.model import Record, Request
from psij_ext.operations import cleanup
from psij_ext.operations.submit import Submission
from psij_ext.schedulers.base import Scheduler


def read_requests(options: Namespace, settings: Settings) -> list[Request]:
    if options.command:
        document: object = {"executable": options.command[0], "arguments": options.command[1:]}
    elif options.command is not None or not sys.stdin or sys.stdin.isatty():
        raise BadInput("give a job spec on standard input, or a command after --")
    else:
        document = spec.parse_json(read_text("-", "the spec"))
    requests = spec.read_specs(document, settings)
    return requests if options.array is None else spec.expand_array(requests, options.array)


def send(scheduler: Scheduler, requests: Sequence[Request], token: str | None = None) -> list[Record]:
    return Submission(scheduler, requests).send(token)


def tidy(scheduler: Scheduler) -> None:
    sys.stdout.flush()
    if cleanup.is_due(scheduler):
        cleanup.clear_old_files(scheduler)


def submit(scheduler: Scheduler, options: Namespace) -> int:
    requests = read_requests(options, scheduler.settings)
    if options.dry_run:
        rendered = Submission(scheduler, requests).render()
        if options.format == "table":
            from psij_ext.cli import table

            table.show_text(f"{len(requests)} to submit", rendered)
        else:
            output.json_line({"jobs": len(requests), "rendered": rendered})
        return 0
    records, code = send(scheduler, requests, options.token), 0
    if options.wait:
        from psij_ext.cli.wait import until_ended

        if records and not options.quiet:  # so that Ctrl-C does not lose them
            output.say("submitted " + " to ".join(dict.fromkeys([records[0].native_id, records[-1].native_id])))
        code = until_ended(scheduler, options, records, None)
    else:
        output.result(options, [{"native_id": record.native_id} for record in records])
    tidy(scheduler)
    return code
