"""Says why jobs wait. It takes queries that a plain record is spared."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress

from psij_ext.core.errors import Error
from psij_ext.core.lazy import once_for_each_object
from psij_ext.core.model import Record, State
from psij_ext.core.reasons import Awaited, WaitReason, awaited_by, waits_for, why_gated
from psij_ext.inputs.specs.spec import parents_of
from psij_ext.jobs.query.answers import ask
from psij_ext.schedulers.base.jobs import Jobs
from psij_ext.schedulers.base.scheduler import Scheduler
from psij_ext.store.batch import read_batches
from psij_ext.store.layout import SPECS

#: On HTCondor, each matches a job against every slot of the pool.
MOST_ANALYSES = 10

_AWAITED = {"after_ok": "complete", "after_not_ok": "fail", "after_any": "end", "after_start": "start"}
_NO_REASON = "It waits for free resources, and the scheduler gives no further reason."


def explained(scheduler: Scheduler, records: Sequence[Record]) -> list[Record]:
    """With all that can be found out of why each waits, which takes queries."""
    waiting = [record for record in records if record.current_state == State.QUEUED]
    reasons = _gate_reasons(scheduler, [record for record in waiting if awaited_by(record) is Awaited.GATE])
    reasons.update(_match_reasons(scheduler.jobs, [one for one in waiting if awaited_by(one) is not Awaited.GATE]))
    return [record._replace(reason=reasons.get(record.native_id, record.reason)) for record in records]


def _gate_reasons(scheduler: Scheduler, records: Sequence[Record]) -> dict[str, str]:
    workdir = scheduler.workdir
    origins = {record.native_id: origin for record in records if (origin := workdir.own_origin(record))}
    batches = read_batches(workdir, (origin.batch for origin in origins.values()), SPECS)
    requests = {
        native_id: batches[folder].requests[member]
        for native_id, (folder, member) in origins.items()
        if member < len(batches[folder].requests)
    }
    parents = ask(scheduler.jobs, sorted(parents_of(requests.values())), brief=True).by_id
    awaited = once_for_each_object(lambda conditions: _awaited(conditions, parents))

    reasons: dict[str, str] = {}
    for record in records:
        if request := requests.get(record.native_id):
            reason = awaited(request.dependencies) or (request.max_running and why_gated(False, request.max_running))
            trouble = record.reason.trouble if isinstance(record.reason, WaitReason) else None
            words = reason or "Its dependencies have ended, and its watcher has yet to act."
            reasons[record.native_id] = waits_for(Awaited.GATE, words, trouble)
    return reasons


def _awaited(conditions: Sequence[tuple[str, str]], parents: Mapping[str, Record]) -> str | None:
    unmet = [
        (kind, parent)
        for kind, native_id in conditions
        if (parent := parents.get(native_id))
        and not parent.ended
        and not (kind == "after_start" and parent.current_state in State.STARTED)
    ]
    if not unmet:
        return None
    kind, first = unmet[0]
    others = f", and for {len(unmet) - 1} more" if unmet[1:] else ""
    return f"It waits for job {first.native_id}, which is {first.current_state}, to {_AWAITED[kind]}{others}."


def _match_reasons(jobs: Jobs, records: Sequence[Record]) -> dict[str, str]:
    """One job stands for all of its submit that ask for the same."""
    alike: dict[Hashable, list[Record]] = {}
    for record in records:
        submit = record.batch or (record.owner, record.submission_time)
        alike.setdefault((submit, record.cpu_cores, record.gpus, record.memory, record.reason), []).append(record)
    reasons: dict[str, str] = {}
    for number, own in enumerate(alike.values()):
        reason = _analysed(jobs, own[0]) if number < MOST_ANALYSES else own[0].reason
        reasons.update((record.native_id, reason or "It was not analysed: ask for it by its id.") for record in own)
    return reasons


def _analysed(jobs: Jobs, record: Record) -> str:
    obstacles = ""
    if not awaited_by(record):
        with suppress(Error):  # the state is known all the same
            obstacles = "; ".join(jobs.why_waiting(record))
    return (
        " ".join(filter(None, [record.reason, obstacles and f"{obstacles[0].upper()}{obstacles[1:]}."])) or _NO_REASON
    )
