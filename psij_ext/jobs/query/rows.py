"""Gives a record for each row of a pack, from its job's record and its tally. A row has its job's id."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from psij_ext.core.errors import Error, Unreadable
from psij_ext.core.model import OUTPUT_WAITS, PACK, Origin, Record, State, iso_time, unanswered
from psij_ext.core.reasons import Awaited, waits_for
from psij_ext.jobs.query.details import with_member, with_notes
from psij_ext.store import tally
from psij_ext.store.batch import Files, StoredBatch
from psij_ext.store.layout import MANIFEST, Workdir
from psij_ext.store.tally import Tally

_AWAITS_TURN = waits_for(Awaited.TURN, "It waits for its turn in its pack.")
_IS_AWAY = "Its pack runs on a node with no shared disk, so each row's end is known when the pack's is."
#: HTCondor's word for a job that has exited, and whose files have all come back.
_PLAIN_EXIT = "Completed"


def pack_of(row: Record) -> Record:
    """What a row's record says of its job, which is enough to follow that."""
    native = {key: value for key, value in row.native.items() if key != PACK}
    return row._replace(array_index=None, cells=None, native={**native, "psij_member": row.native[PACK]})


class Packs:
    """It reads each manifest once, and the tallies at each call. A pack whose files cannot be read is unanswered."""

    def __init__(self, workdir: Workdir) -> None:
        self._workdir = workdir
        self._batches: dict[str, StoredBatch] = {}

    def as_rows(self, records: Sequence[Record]) -> list[Record]:
        """With each pack replaced by its rows."""
        return [row for rows in self.rows_of_each(records) for row in rows]

    def rows_of_each(self, records: Sequence[Record]) -> list[list[Record]]:
        """Any other job stands for itself, and so does a pack that is another user's or has been cleared."""
        packs = {origin: one for one in records if one.is_pack and (origin := self._workdir.own_origin(one))}
        tallies, troubles = self._read(packs)
        own_rows = {origin: self._rows(packs[origin], origin, noted) for origin, noted in tallies.items()}
        own_rows.update((origin, [unanswered(packs[origin].native_id, why)]) for origin, why in troubles.items())
        rows = [
            own_rows.get(one.origin, [one]) if one.origin and packs.get(one.origin) == one else [one] for one in records
        ]
        failed = [row for own in rows for row in own if row.is_row_of_pack and row.exit_code]
        noted = {row.origin: row for row in with_notes(self._workdir, failed)}
        return [[noted.get(row.origin, row) for row in own] for own in rows] if noted else rows

    def _read(self, packs: Mapping[Origin, Record]) -> tuple[dict[Origin, Tally], dict[Origin, Unreadable]]:
        new = {folder for folder, _ in packs} - self._batches.keys()
        paths = {origin: f"{origin.batch}/{tally.file_name(origin.member)}" for origin in packs}
        files = Files(self._workdir.host, [*(f"{folder}/{MANIFEST}" for folder in new), *paths.values()])
        self._batches.update((folder, StoredBatch(self._workdir, folder, files)) for folder in new)
        tallies, troubles = {}, {}
        for origin, path in paths.items():
            try:
                if self._batches[origin.batch].rows_of(origin.member):
                    tallies[origin] = Tally(files[path])
            except Unreadable as error:
                troubles[origin] = error
        self._check_arrivals([(packs[one], own, paths[one]) for one, own in tallies.items() if own.unchecked])
        return tallies, troubles

    def _check_arrivals(self, packs: Iterable[tuple[Record, Tally, str]]) -> None:
        """HTCondor sends the tally back even if another file fails, and vouches for them all only at a plain exit."""
        doubtful = [pack for pack in packs if pack[0].ended and pack[0].native_state != _PLAIN_EXIT]
        paths = [path for _, own, _ in doubtful for path in own.unchecked]
        sizes = dict(zip(paths, self._workdir.host.sizes(paths, strict=False) if paths else ()))
        verdicts = {}
        for _, own, file in doubtful:
            missing = {row for path, (row, size) in own.unchecked.items() if sizes[path] != size}
            own.ends = {row: end for row, end in own.ends.items() if row not in missing}
            verdicts[file] = tally.verdict(missing)  # so that it stands when the files are moved or cleared
        with suppress(Error):
            if verdicts:
                self._workdir.host.append(verdicts)

    def _rows(self, job: Record, origin: Origin, noted: Tally) -> list[Record]:
        batch = self._batches[origin.batch]
        members = batch.rows_of(origin.member)
        if noted.is_away and not job.ended:  # its next start may have to repeat any row
            noted.ends.clear()
        elif not job.ended and all(member in noted.ends for member in members):
            # As a job of its own would, the last row ends when the scheduler says so.
            noted.reached.add(noted.ends.popitem()[0])
        rows = []
        for member in members:
            own, start = batch.labels[member], noted.starts.get(member)
            native = {**job.native, "psij_member": member, PACK: origin.member}
            if start and "resubmitted_as" in native:
                native["resubmitted_as"] = [start.job_id]
            row = job._replace(
                name=own.name,
                executable=own.executable,
                directory=own.directory,
                array_index=own.array_index,
                duration=batch.members[member]["duration"],
                start_count=start.number if start else 0,
                dispatch_time=start and iso_time(start.time),
                wall_time=None,
                cpu_time=None,
                max_memory=None,
                native=native,
            )
            rows.append(with_member(_as_it_stands(row, member, noted), batch, member))
        return rows


def _as_it_stands(row: Record, member: int, noted: Tally) -> Record:
    """It comes with its job's status."""
    start = noted.starts.get(member)
    if end := noted.ends.get(member):
        return row._replace(
            **end.status(row.duration)._asdict(),
            end_time=iso_time(end.time),
            wall_time=start and max(0, end.time - start.time),
            native={key: value for key, value in row.native.items() if key != OUTPUT_WAITS},
        )
    if row.current_state == State.COMPLETED:  # which a pack is only if every row is
        return row
    if row.ended:
        when = "before this row's results were in place" if start or noted.is_away else "before this row's turn"
        return row._replace(reason=f"Its pack ended {when}. {row.reason or ''}".strip(), exit_code=None, signal=None)
    if not row.is_started or OUTPUT_WAITS in row.native:
        return row
    if noted.is_away:
        return row._replace(reason=_IS_AWAY)
    return row if member in noted.reached else row._replace(current_state=State.QUEUED, reason=_AWAITS_TURN)
