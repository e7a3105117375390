"""The one query: a selection goes in, and an answer for each job comes out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import chain

from psij_ext.core.errors import UNKNOWN_ID, BadInput, Code, Refused, Unreachable
from psij_ext.core.log import warn
from psij_ext.core.model import OUTPUT_WAITS, Record, ids_of, unanswered
from psij_ext.core.text import chunks
from psij_ext.jobs.query.answers import Answer, Found, ask, require_answers
from psij_ext.jobs.query.details import superseded, with_notes, with_stored
from psij_ext.jobs.query.selection import Selection
from psij_ext.schedulers.base.jobs import EndsFromFiles, Jobs, Place
from psij_ext.session import Session

#: Details cost a few calls, however few jobs they are for.
_FEWEST_IN_DETAIL = 20
#: A look-up takes about 8 kB for each job.
_IDS_PER_PORTION = 10_000


class Purpose(Enum):
    """What the records are for, which says how much they must have."""

    SHOW = auto()
    #: An ended job's record may lack figures that only the scheduler's history has.
    COUNT = auto()
    #: To fetch from private folders, which needs no word of how a job ended.
    FETCH = auto()
    #: With the jobs that are yet to be made. Output that waits on the scheduler's side is left there.
    FOLLOW = auto()
    #: Both of those. A job that has not ended may have little more than its state.
    ACT = auto()


def find(session: Session, selection: Selection, purpose: Purpose = Purpose.SHOW) -> Found:
    """In the order of the ids, if there are any. Raises Unreachable if no job could be asked about."""
    if selection.is_page:
        return _page(session, selection)
    is_for_later = purpose in (Purpose.FOLLOW, Purpose.ACT)
    if purpose is Purpose.ACT:
        if not selection.needs_full_records:
            return _admitted(selection, _targets(session.scheduler.jobs, selection))
        selection = selection._replace(by_rows=bool(selection.rows or selection.name))
    if selection.ids is None and selection.with_ended:
        from psij_ext.jobs.query.listing import Listing

        found = Listing(session.scheduler, selection, _quicker_source(session, selection, purpose)).found()
    else:
        found = _from_scheduler(session.scheduler.jobs, selection, with_unmade=is_for_later)
    completed = _completed(session, selection, found, fetch=not is_for_later)
    return _as_whole_packs(session, completed, found) if purpose is Purpose.ACT and selection.by_rows else completed


def find_compactly(session: Session, selection: Selection, purpose: Purpose) -> Iterable[Record]:
    """For a caller that reads the records once. All are found first, so that an outage cuts no output short."""
    if selection.is_page or len(ids := ids_of(selection.ids or ())) <= _IDS_PER_PORTION:
        return find(session, selection, purpose).records
    import pickle
    import zlib

    session.scheduler.jobs.expect(ids)
    packed, outages = [], []
    for some in chunks(ids, _IDS_PER_PORTION):
        try:
            records = find(session, selection._replace(ids=some), purpose).records
        except Unreachable as error:
            outages.append(error)
            records = [unanswered(native_id, error) for native_id in some]
        packed.append(zlib.compress(pickle.dumps(list(map(Record.to_json, records))), 1))
    if len(outages) == len(packed):
        raise outages[0]
    _warn_of_unanswered(map(str, outages))
    return (Record(**fields) for portion in packed for fields in pickle.loads(zlib.decompress(portion)))


def _quicker_source(session: Session, selection: Selection, purpose: Purpose) -> EndsFromFiles | None:
    """For ended jobs, where the scheduler's own records would be more than is needed."""
    if purpose is Purpose.FETCH and not (selection.states or selection.causes or selection.since or selection.until):
        return session.scheduler.jobs.stored_ends
    return None if purpose in (Purpose.SHOW, Purpose.FOLLOW) else session.scheduler.jobs.logged_ends


def _as_whole_packs(session: Session, chosen: Found, jobs: Found) -> Found:
    """A scheduler acts on jobs, and no row must suffer for being in a pack with one that was chosen."""
    if not any(record.is_row_of_pack for record in chosen.records):
        return chosen
    keys = {record.key for record in chosen.records}
    live = {record.native_id for record in chosen.records if record.is_row_of_pack and not record.ended}
    packs = {record.native_id: record for record in jobs.records if record.native_id in live}
    for row in chain.from_iterable(_rows_of_each(session, list(packs.values()))):
        if not row.ended and row.key not in keys:
            error = Refused(
                f"job {row.native_id} is a pack that also has row {row.array_index} to run, so nothing was changed"
            )
            raise error.advised("Select all of its rows, or name the job by its id.")
    return Found({native_id: Answer(native_id, packs.get(native_id, record)) for native_id, record in chosen}.values())


def _rows_of_each(session: Session, records: Sequence[Record]) -> list[list[Record]]:
    from psij_ext.jobs.query.rows import Packs  # most queries meet no pack

    return Packs(session.workdir).rows_of_each(records)


def _from_scheduler(jobs: Jobs, selection: Selection, *, with_unmade: bool = False) -> Found:
    """Its own records, not yet narrowed by the other parts of the selection."""
    if (wanted := selection.ids) is None:
        return Found.of(jobs.unfinished(selection.owner, with_unmade=with_unmade))
    if all(isinstance(job, str) for job in wanted):
        wanted = ids_of(wanted)
    found = _unless_all_unanswered(ask(jobs, wanted, hides=selection.hides if selection.hides_others else None))
    if not found.unknown_ids:
        _warn_of_unanswered(record.reason for record in found.records if record.is_unanswered)
    return found


def _warn_of_unanswered(reasons: Iterable[str | None]) -> None:
    for reason in dict.fromkeys(reasons):
        warn(f"some jobs are UNKNOWN, as the scheduler could not be asked about them: {reason}")


def _targets(jobs: Jobs, selection: Selection) -> Found:
    """The same for an action, which has an outcome for each mention of a job, and needs little of its record."""
    if selection.ids is None:
        return _unless_all_unanswered(Found.of(jobs.unfinished(selection.owner, with_unmade=True)))
    hides = selection.hides if selection.hides_others else None
    return _unless_all_unanswered(ask(jobs, selection.ids, brief=not selection.owner, hides=hides))


def _unless_all_unanswered(found: Found) -> Found:
    if all(record and record.is_unanswered for _, record in found):
        require_answers(found.records)
    return found


def _admitted(selection: Selection, answers: Iterable[Answer]) -> Found:
    return Found(answer for answer in answers if not answer.record or selection.admits(answer.record))


def _completed(session: Session, selection: Selection, found: Found, *, fetch: bool) -> Found:
    """Adds what the work directory knows, and leaves out the jobs that are then not selected."""
    records = found.records
    has_rows = selection.rows or (selection.by_rows and any(record.pack_size for record in records))
    if selection.ids is None and not (selection.with_ended or has_rows):
        return _admitted(selection, found)
    if fetch and any(OUTPUT_WAITS in record.native for record in records):
        from psij_ext.jobs.query.spooled import with_output_fetched

        records = with_output_fetched(session.scheduler.jobs, records, session.settings.command_timeout)
    records = with_notes(session.workdir, records)
    if selection.by_rows and any(record.pack_size for record in records):
        rows = iter(_rows_of_each(session, records))
        found = Found(Answer(native_id, row) for native_id, job in found for row in (next(rows) if job else [None]))
        records = found.records
    records = with_stored(session.workdir, records, marks_resent=selection.with_ended)
    left_out, detailed = superseded(session.workdir, records, selection) if selection.only_latest else (), iter(records)
    answers = (Answer(native_id, record and next(detailed)) for native_id, record in found)
    return _admitted(selection, (one for one in answers if not (one.record and one.record.key in left_out)))


def _page(session: Session, selection: Selection) -> Found:
    """A job's place in the order never changes, so no page depends on what has arrived since."""
    from psij_ext.jobs.query.listing import Listing, is_between

    jobs = session.scheduler.jobs
    before = _start_of_page(jobs, selection)
    steps: Iterable[list[Record]]
    if selection.ids is None and selection.with_ended:
        # Not from the logs, whose times of submission can differ from the scheduler's by a second.
        listing = Listing(session.scheduler, selection)
        steps, unknown_ids = listing.in_steps(before), listing.unknown_ids  # which grows with the steps
    else:
        found = _from_scheduler(jobs, selection)
        steps = [[one for one in found.records if one.is_unanswered or is_between(None, jobs.place(one), before)]]
        unknown_ids = found.unknown_ids
    rows: list[Record] = []
    for records in steps:
        require_answers(records)  # such a job has no place, and a page that passed over it would lose it
        newest_first = sorted(records, key=jobs.place, reverse=True)
        for some in chunks(newest_first, max(_FEWEST_IN_DETAIL, selection.limit or len(records))):
            rows += _completed(session, selection, Found.of(some), fetch=True).records
            if selection.limit and len(ids := ids_of(rows)) >= selection.limit:
                newest = set(ids[: selection.limit])  # the next page begins at a job, so a pack is not cut
                return Found.of((row for row in rows if row.native_id in newest), unknown_ids)
    return Found.of(rows, unknown_ids)


def _start_of_page(jobs: Jobs, selection: Selection) -> Place | None:
    if selection.before is None:
        return None
    if not (records := _from_scheduler(jobs, selection._replace(ids=[selection.before])).records):
        error = Refused(f"--before: {UNKNOWN_ID}: {selection.before}", code=Code.UNKNOWN_ID)
        raise error.advised("Begin again with the first page.")
    return min(map(jobs.place, records))


def single_id(session: Session, given: str) -> str:
    """The id of the one job that this text names. Raises BadInput if it stands for several."""
    jobs = session.scheduler.jobs
    native_id = jobs.check_id(given.strip())
    if jobs.names_one_job(native_id):
        return native_id
    members = ask(jobs, [native_id], brief=True).records
    require_answers(members)
    if len(members) > 1:
        raise BadInput(f"{given} stands for {len(members)} jobs: name one, such as {members[0].native_id}")
    return members[0].native_id if members else native_id
