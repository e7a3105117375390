"""The verb logs."""

from __future__ import annotations

import sys

from psij_ext.cli.options.selection import Selecting
from psij_ext.cli.output import printer
from psij_ext.cli.verb import Keys, option, switch
from psij_ext.core.errors import BadInput, Code, Refused
from psij_ext.core.model import Record, State
from psij_ext.inputs import values
from psij_ext.jobs.output import STREAMS, OutputReader, given_offsets, read_logs
from psij_ext.session import Session


def _follow(session: Session, options: Logs, record: Record, lines: int, offsets: dict[str, int]) -> None:
    from psij_ext.cli.output import table, waiting

    reader = OutputReader(session, lines, offsets)
    paths = {"stdout_path": record.stdout_path, "stderr_path": record.stderr_path}

    def write(stream: str, piece: bytes) -> None:
        text = piece.decode(errors="replace")
        target = sys.stderr if (options.format, stream) == ("table", "stderr") else sys.stdout
        if options.format == "table":
            table.write(table.printable(text), target)
        else:
            done = {f"{name}_offset": offset for name, offset in reader.offsets.items()}
            printer.json_line({"stdout": "", "stderr": "", stream: text, **paths, **done})
        target.flush()

    record = waiting.until_ended(session, options, record, reader, write)
    if record.current_state != State.COMPLETED and not options.quiet:
        printer.say(f"job {record.native_id} is {record.current_state}: {record.reason}")


class Logs(Selecting):
    about = "print the last lines of a job's output, or follow it"
    examples = ("psij-ext logs 12.0 --format table", "psij-ext logs -f --group sweep --row 7 --format table")
    formats = ("json", "table")
    keys = Keys.ALL
    takes_ended_jobs = is_for_campaigns = takes_latest_attempts = takes_rows = True

    tail: str = option(
        "--tail", keys=Keys.ALL, action="store", metavar="N", default="100", help="how many lines of each stream (100)"
    )
    stdout_offset: str | None = option(
        "--stdout-offset", keys=Keys.ALL, metavar="N", help="go on from the last reply's stdout_offset"
    )
    stderr_offset: str | None = option(
        "--stderr-offset", keys=Keys.ALL, metavar="N", help="go on from the last reply's stderr_offset"
    )
    follow: bool = switch("-f", "--follow", keys=Keys.ALL, help="go on until the job ends; as text with --format table")

    def run(self) -> int:
        session = self.open_session()
        lines = values.integer(self.tail, "--tail", 0)
        if len(ids := set(self.given_ids() or ())) > 1:
            raise BadInput(f"logs takes one job id, and was given {len(ids)}")
        offsets = given_offsets(self.stdout_offset, self.stderr_offset, "--{}-offset")
        record, *others = self.chosen_jobs(session).records
        if others and record.is_row_of_pack and others[-1].native_id == record.native_id:
            raise BadInput(
                f"job {record.native_id} is a pack: choose one of its rows, as with --row {record.array_index}"
            )
        if others:
            raise BadInput(
                f"logs takes one job, and the selection stands for {len(others) + 1} jobs: "
                f"add --row, or name one, such as {record.native_id}"
            )
        if self.is_restricted and not session.workdir.owns(record):
            # Anybody can submit a job that names one of this account's files as its output.
            raise Refused("this key may read the logs of its own account's jobs only", code=Code.NOT_ALLOWED)
        if self.follow:
            _follow(session, self, record, lines, offsets)
            return 0
        reply = read_logs(session, record, lines, offsets)
        if note := reply.get("note"):
            printer.say(note)
        for stream in reply.get("emptied", ()):
            printer.say(f"the job's {stream} was emptied, as at a new start, and is given from its beginning")
        if self.format == "table":
            from psij_ext.cli.output import table

            for stream in STREAMS:
                table.show_text(f"{stream}: {reply[f'{stream}_path']}", reply[stream] or "")
        else:
            printer.json_line(reply)
        return 0
