"""A job is its id and its batch. Ids come again when a scheduler loses its records, so an id alone is not enough."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from psij_ext.core.errors import Unreachable
from psij_ext.core.model import ID_REUSED, Record, lost
from psij_ext.schedulers.base import Jobs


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


def ask_again(jobs: Jobs, known: Sequence[Record], *, brief: bool) -> list[Record | None]:
    """The present record of each of these jobs, in order. None for one that the scheduler does not know."""
    if brief:
        answers = jobs.refresh(known)
        to_compare = {record.native_id for record in known if record.is_identified} & answers.keys()
        answers.update(jobs.identify({native_id: answers.pop(native_id) for native_id in to_compare}))
    else:
        answers = jobs.lookup_each(list(dict.fromkeys(record.native_id for record in known)))
    return [meaning_for(jobs, record, answers.get(record.native_id)) for record in known]
