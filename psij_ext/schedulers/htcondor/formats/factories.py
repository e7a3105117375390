"""Clusters whose jobs the schedd makes a few at a time, as with `max_materialize`. Other tools submit them."""

from __future__ import annotations

from collections.abc import Collection

from psij_ext.core.model import UNMADE, Cause, Record, State
from psij_ext.schedulers.htcondor.formats import ads, ids, states
from psij_ext.schedulers.htcondor.formats.ads import Ad

PAUSED = "JobMaterializePaused"
#: Values of that attribute.
MAKING, ON_HOLD, EXHAUSTED, REMOVED = range(4)
ATTRIBUTES = (*ads.FULL, PAUSED)

#: Every job that a factory made has this too.
NEXT = "JobMaterializeNextProcId"
#: What one job's ad has that is true of the whole cluster.
_SHARED = ("ClusterId", "Owner", "AcctGroup", "JobBatchName", "Cmd", "Iwd", "QDate", "GlobalJobId", "TotalSubmitProcs")


def next_proc(factory: Ad) -> int:
    return ads.integer(factory, NEXT) or 0


def remains_of(made: Collection[Ad]) -> Ad | None:
    """For a cluster that has no factory now: the one that it had, if any, going by its jobs' ads."""
    last = max(made, key=next_proc, default={})
    if NEXT not in last or not all(ad["JobStatus"] in (states.REMOVED, states.COMPLETED) for ad in made):
        return None
    return {**last, NEXT: max(next_proc(last), *(ad["ProcId"] + 1 for ad in made)), PAUSED: REMOVED}


def unmade_jobs(factory: Ad, schedd: str | None, now: float) -> dict[str, Record]:
    """By `CLUSTER.PROC`."""
    procs = range(next_proc(factory), ads.integer(factory, "TotalSubmitProcs") or 0)
    shared = {name: factory[name] for name in _SHARED if name in factory}
    model = ads.record("", schedd, {**shared, "ProcId": 0, "JobStatus": states.IDLE}, now)._replace(
        native_state="Unmaterialized", arguments=None, gpus=None, native={UNMADE: len(procs)}
    )
    mode = ads.integer(factory, PAUSED) or MAKING
    if mode in (EXHAUSTED, REMOVED):
        reason = "Removed before HTCondor had made it."
        model = model._replace(current_state=State.CANCELED, reason=reason, cause=Cause.REMOVED)
    elif mode == MAKING:
        model = model._replace(reason="HTCondor will make it when other jobs of its cluster have moved on.")
    else:
        model = model._replace(current_state=State.HELD, reason="Held before HTCondor had made it.")
    jobs = (f"{factory['ClusterId']}.{proc}" for proc in procs)
    return {job: model._replace(native_id=ids.join(job, schedd)) for job in jobs}
