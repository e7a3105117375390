"""The verb resubmit."""

from __future__ import annotations

from psij_ext.cli.options import job_flags
from psij_ext.cli.options.job_flags import MAX_RUNNING, JobFlags, job_flag
from psij_ext.cli.options.selection import SelectingByTime, check_parents, say_unknown
from psij_ext.cli.output import printer
from psij_ext.cli.verb import DRY_RUN, Keys
from psij_ext.cli.verbs.submit import clear_old_files
from psij_ext.core.errors import UNKNOWN_ID, Code, Refused
from psij_ext.core.model import State, ids_of
from psij_ext.core.text import some_of
from psij_ext.inputs import values
from psij_ext.jobs.query.find import Purpose, find
from psij_ext.jobs.query.selection import Selection
from psij_ext.jobs.submit.resubmit import Changes, Resubmitter, Result, no_spec_message


def _why_nothing(selection: Selection, options: Resubmit) -> str:
    if selection.ids and (selection.name or selection.group):
        return "here --name and --group select jobs; to change them, use -n NAME and --set group=GROUP"
    if selection.since and not options.since:
        return "jobs that ended over a day ago need --since or --group"
    return "`psij-ext ls` with the same selectors shows how the jobs stand"


def _say_what_was_left(result: Result) -> None:
    if old := list(
        {f"{sent.previous_id} (as {sent.record.native_id})": 0 for sent in result.jobs if sent.record and sent.is_old}
    ):
        printer.say(f"already sent again, and left as it is: {some_of(old)}. To run it once more, resubmit the new id")
    if result.passed_over:
        printer.say(f"passed over, as already sent again: {some_of(result.passed_over)}")
    if result.without_spec:
        printer.say(f"{no_spec_message(result.without_spec)}. Use `psij-ext submit` for it.")


class Resubmit(JobFlags, SelectingByTime):
    about = "send ended jobs again, changed only by the flags"
    examples = ("psij-ext resubmit --group sweep --cause memory --mem 2x", "psij-ext resubmit 12.0 -t 4h")
    keys = Keys.WRITING
    takes_ended_jobs = takes_rows = True
    is_for_campaigns = True
    takes_factors = True

    max_running: str | None = MAX_RUNNING
    dry_run: bool = DRY_RUN
    mem: str | None = job_flag(
        "--mem", keys=Keys.WRITING, metavar="SIZE", help="memory for the whole job, such as 8G, or 2x for twice as much"
    )
    time: str | None = job_flag(
        "-t", "--time", keys=Keys.WRITING, help="the time limit, such as 90m, 2h or 1-12:00:00, or 2x for twice as much"
    )

    def run(self) -> int:
        session = self.open_session()
        limit = None if self.max_running is None else values.integer(self.max_running, "--max-running")
        changes = Changes.of({**job_flags.read(self, session.settings), "output_is_result": True}, limit)
        job_flags.check_exclude(self, sends_files="send" in changes.fields)
        check_parents(session, self, [parent for _, parent in changes.fields.get("dependencies", ())])
        selection = self.selection(session)
        found = find(session, selection, Purpose.SHOW if changes.factors else Purpose.COUNT)
        records, unknown_ids = found.records, found.unknown_ids
        if unknown_ids and selection.ids is not None:
            raise Refused(f"{UNKNOWN_ID}: {some_of(unknown_ids)}; nothing was sent", code=Code.UNKNOWN_ID).advised(
                printer.LIST_THE_JOBS
            )
        try:
            result = Resubmitter(session).resubmit(
                records,
                set(ids_of(selection.ids or ())),
                changes,
                with_completed=State.COMPLETED in selection.states,
                dry_run=self.dry_run,
            )
        except KeyboardInterrupt:
            printer.say("some jobs may have gone in: run the same resubmit again, and it sends only what is left")
            raise
        pairs = dict.fromkeys((new and new.native_id, previous_id) for previous_id, new, _ in result.jobs)
        if self.format == "ids":  # a new pack may have rows of several old ones
            pairs = dict.fromkeys((native_id, "") for native_id, _ in pairs)
        rows = [{"native_id": native_id, "previous_id": previous_id} for native_id, previous_id in pairs]
        printer.result(self, rows)
        _say_what_was_left(result)
        say_unknown(unknown_ids)
        if not any(result) and not self.quiet:
            printer.say(f"no job to send again is selected: {_why_nothing(selection, self)}")
        if not self.dry_run:
            clear_old_files(session)
        return 1 if result.without_spec or unknown_ids else 0
