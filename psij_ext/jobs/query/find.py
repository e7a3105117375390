"""Gives the whole records of the jobs that a caller names or selects."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from psij_ext.core.errors import BadInput
from psij_ext.core.model import OUTPUT_WAITS, Record
from psij_ext.jobs.query.details import with_manifests, with_notes, with_successors
from psij_ext.jobs.query.identity import ask_again, require_answers
from psij_ext.jobs.query.selection import Found, Selection, require_some_answer, select
from psij_ext.session import Session


def find(session: Session, selection: Selection, *, to_follow: bool = False, from_logs: bool = False) -> Found:
    """Whoever will follow the jobs also gets those yet to be made, and leaves their output to the tracker.

    With `from_logs`, an ended job's record may lack figures that only the scheduler's history has.
    """
    if selection.is_page:
        from psij_ext.jobs.query.pages import page

        return page(session.scheduler, selection, partial(_selected, session, selection, fetch=True))
    if selection.ids is None and selection.with_ended:
        from psij_ext.jobs.query.listing import Listing

        records, unknown_ids = Listing(session.scheduler, selection, from_logs=from_logs).found()
    else:
        records, unknown_ids = select(session.scheduler.jobs, selection, with_unmade=to_follow)
    return Found(_selected(session, selection, records, fetch=not to_follow), unknown_ids)


def find_again(session: Session, known: Sequence[Record]) -> list[Record | None]:
    """These very jobs, in order, and never others that have their ids now. None for one that is not known."""
    answers = ask_again(session.scheduler.jobs, known, brief=False)
    records = [record for record in answers if record]
    if all(answers):
        require_some_answer(records)
    detailed = iter(_in_detail(session, records, fetch=True))
    return [record and next(detailed) for record in answers]


def single_id(session: Session, given: str) -> str:
    """The id of the one job that this text names. Raises BadInput if it stands for several."""
    jobs = session.scheduler.jobs
    native_id = jobs.check_id(given.strip())
    if jobs.names_one_job(native_id):
        return native_id
    members = jobs.lookup([native_id], brief=True).get(native_id, [])
    require_answers(members)
    if len(members) > 1:
        raise BadInput(f"{given} stands for {len(members)} jobs: name one, such as {members[0].native_id}")
    return members[0].native_id if members else native_id


def _selected(session: Session, selection: Selection, records: list[Record], *, fetch: bool) -> list[Record]:
    if selection.ids is not None or selection.with_ended:
        records = _in_detail(session, records, fetch=fetch)
    if selection.with_ended:
        records = with_successors(session.workdir, records)
    return [record for record in records if selection.admits(record)]


def _in_detail(session: Session, records: list[Record], *, fetch: bool) -> list[Record]:
    if fetch and any(OUTPUT_WAITS in record.native for record in records):
        from psij_ext.jobs.query.spooled import with_output_fetched

        records = with_output_fetched(session.scheduler.jobs, records, session.settings.command_timeout)
    return with_manifests(session.workdir, with_notes(session.workdir, records))
