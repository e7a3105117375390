"""The verb submit."""

from __future__ import annotations

import sys
from argparse import Namespace

from psij_ext.cli import output
from psij_ext.errors import BadInput
from psij_ext.inputs import spec
from psij_ext.inputs.files import read_text
from psij_ext.inputs.settings import Settings
from psij_ext.model import Request
from psij_ext.operations.session import Session


def read_requests(options: Namespace, settings: Settings) -> list[Request]:
    if options.command:
        document: object = {"executable": options.command[0], "arguments": options.command[1:]}
    elif options.command is not None or not sys.stdin or sys.stdin.isatty():
        raise BadInput("give a job spec on standard input, or a command after --")
    else:
        document = spec.parse_json(read_text("-", "the spec"))
    requests = spec.read_specs(document, settings)
    return requests if options.array is None else spec.expand_array(requests, options.array)


def clear_old_files(session: Session) -> None:
    sys.stdout.flush()  # the caller need not wait for it
    session.clear_old_files()


def submit(session: Session, options: Namespace) -> int:
    requests = read_requests(options, session.settings)
    if options.dry_run:
        rendered = session.render(requests)
        if options.format == "table":
            from psij_ext.cli import table

            table.show_text(f"{len(requests)} to submit", rendered)
        else:
            output.json_line({"jobs": len(requests), "rendered": rendered})
        return 0
    records = session.submit(requests, options.token)
    if options.wait:
        from psij_ext.cli.wait import until_ended

        if records and not options.quiet:  # so that Ctrl-C does not lose them
            output.say("submitted " + " to ".join(dict.fromkeys([records[0].native_id, records[-1].native_id])))
        code = until_ended(session, options, records, None)
    else:
        output.result(options, [{"native_id": record.native_id} for record in records])
        code = 0
    clear_old_files(session)
    return code
