"""The verb clean."""

from __future__ import annotations

from psij_ext.cli.options.selection import SelectingByTime, say_unknown
from psij_ext.cli.output import printer
from psij_ext.cli.verb import DRY_RUN, Keys
from psij_ext.core.errors import Code, Refused
from psij_ext.core.model import ids_of
from psij_ext.core.text import some_of
from psij_ext.jobs.cleanup.cleaner import Cleaner
from psij_ext.jobs.query.answers import require_answers
from psij_ext.jobs.query.find import Purpose, find


class Clean(SelectingByTime):
    about = "delete the stored files of ended jobs, results too"
    examples = ("psij-ext clean --group sweep", "psij-ext clean --until 90d --dry-run --format table")
    keys = Keys.WRITING
    reads_login_afresh = True
    takes_ended_jobs = takes_rows = True

    dry_run: bool = DRY_RUN

    def run(self) -> int:
        session = self.open_session()
        selection = self.selection(session)
        found = find(session, selection, Purpose.COUNT)
        records, unknown_ids = found.records, found.unknown_ids
        require_answers(records)
        if others := [record.native_id for record in records if not session.workdir.owns(record)]:
            raise Refused(f"job {some_of(others)} is not yours, so nothing was cleared", code=Code.NOT_YOURS).advised(
                "Only its owner can do that."
            )
        live = ids_of(record for record in records if not record.ended)
        if named := [native_id for native_id in live if native_id in (selection.ids or ())]:
            refusal = Refused(f"job {some_of(named)} has not ended, so nothing was cleared", code=Code.NOT_ENDED)
            raise refusal.advised("Wait for it, or delete it.")
        ended = [record for record in records if record.ended and (record.batch or selection.ids)]
        sizes: dict[str, int] = {}
        for record, size in zip(ended, Cleaner(session).clean(ended, dry_run=self.dry_run)):
            sizes[record.native_id] = sizes.get(record.native_id, 0) + size
        printer.result(self, [{"native_id": native_id, "bytes": size} for native_id, size in sizes.items()])
        if live and not self.quiet:
            printer.say(f"passed over, as not ended: {some_of(live)}")
        say_unknown(unknown_ids)
        return 1 if unknown_ids or self.group_is_unknown(records) else 0
