"""The scheduler's answer for each job that is named.

A job is its id and its batch. Ids come again when a scheduler loses its records, so an id alone is not enough.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Callable, NamedTuple

from psij_ext.core.errors import Unreachable
from psij_ext.core.model import ID_REUSED, Record, id_of, lost
from psij_ext.schedulers.base.jobs import Jobs


class Answer(NamedTuple):
    native_id: str
    #: None for a job that the scheduler does not know.
    record: Record | None


class Found(list[Answer]):
    @classmethod
    def of(cls, records: Iterable[Record], unknown_ids: Iterable[str] = ()) -> Found:
        return cls([*(Answer(one.native_id, one) for one in records), *(Answer(key, None) for key in unknown_ids)])

    @property
    def records(self) -> list[Record]:
        return [record for _, record in self if record]

    @property
    def unknown_ids(self) -> list[str]:
        return [native_id for native_id, record in self if not record]

    @property
    def by_id(self) -> dict[str, Record]:
        return {native_id: record for native_id, record in self if record}


def require_answers(records: Iterable[Record]) -> None:
    for record in records:
        if record.is_unanswered:
            raise Unreachable(record.reason)


def meaning_for(jobs: Jobs, known: Record, answer: Record | None) -> Record | None:
    """What the scheduler's answer for an id says of the job that was known under it. None if it says nothing."""
    if not answer or not (known.is_identified and answer.is_identified) or jobs.is_same_job(known, answer):
        return answer
    if answer.ended and (answer.submission_time or "") < (known.submission_time or ""):
        return None  # an earlier holder of the id, which the history still has
    reason = f"The scheduler has lost job {known.native_id}, and has given its id to another job."
    end = known if known.ended else jobs.recall(known) or lost(known, reason)
    return end._replace(native={**end.native, ID_REUSED: True})


def ask(
    jobs: Jobs, wanted: Sequence[str | Record], *, brief: bool = False, hides: Callable[[Record], bool] | None = None
) -> Found:
    """In order. A checked id gets an answer for each job that it stands for, and a record one for that very job.

    An id counts as unknown if `hides` is true of any of its jobs.
    """
    listed = jobs.lookup(wanted, brief=brief)
    if brief:
        to_compare = {job.native_id for job in wanted if isinstance(job, Record) and job.is_identified} & listed.keys()
        identified = jobs.identify({native_id: listed.pop(native_id)[0] for native_id in to_compare})
        listed.update((native_id, [record]) for native_id, record in identified.items())
    found = Found()
    for job in wanted:
        records = listed.get(native_id := id_of(job))
        if not records or (hides and any(map(hides, records))):
            found.append(Answer(native_id, None))
        elif isinstance(job, Record):
            found.append(Answer(native_id, meaning_for(jobs, job, records[0])))
        else:
            found += (Answer(record.native_id, record) for record in records)
    return found
