"""Holds, releases and deletes."""

from __future__ import annotations

from collections.abc import Sequence

from psij_ext.core.model import DONE_MESSAGES, UNMADE, Action, Effect, Outcome, Record, State
from psij_ext.schedulers.base.jobs import Actions
from psij_ext.schedulers.htcondor.formats import ads, factories, ids, states
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.schedulers.htcondor.watcher.care import WatcherCare
from psij_ext.store import label

_DONE, _DENIED = "1", "5"
_FACTORY_MODES = {Action.HOLD: factories.ON_HOLD, Action.RELEASE: factories.MAKING, Action.DELETE: factories.REMOVED}
_WAITS = " || ".join(f"JobStatus == {code}" for code in states.WAITING)
#: Left out are a factory's jobs, which it would replace; parallel ones, whose procs go together only by id; and held
#: children, whose watcher may be held too.
_SAFE_TO_REMOVE = (
    f"({_WAITS} || (JobStatus == {states.HELD} && PsijReady =!= false)) && {factories.NEXT} =?= undefined"
    " && JobUniverse =!= 11 && WantParallelScheduling =!= true"
)
#: The schedd tries a constraint on every job that it has, which pays only for a short one that spares many ads.
_FEWEST_UNSEEN, _MOST_RUNS = 1000, 20


class CondorActions(Actions):
    ids_per_call = 10_000

    def __init__(self, tools: CondorTools, watchers: WatcherCare | None) -> None:
        self._tools = tools
        self._watchers = watchers

    def apply(self, action: Action, records: Sequence[Record]) -> dict[str, Outcome]:
        if not records:
            return {}
        schedd = ids.schedd_of(records[0].native_id)
        if UNMADE in records[0].native:
            return self._apply_to_unmade(action, schedd, records)
        stopping = [record.native_id for record in records if record.native_state == states.WORDS[states.REMOVED]]
        outcomes = {native_id: Outcome(native_id, Effect.ALREADY, "It is being removed.") for native_id in stopping}
        records = [record for record in records if record.native_id not in outcomes] if stopping else records
        only_if_idle = action == Action.HOLD and all(record.current_state in State.WAITING for record in records)
        for command, native_ids in _by_command(action, records).items():
            jobs = [ids.without_schedd(native_id) for native_id in native_ids]
            codes = self._hold_idle(schedd, jobs) if only_if_idle else self._tools.act(command, schedd, jobs)
            outcomes.update(_outcomes(action, schedd, codes))
        if self._watchers and action != Action.HOLD:
            self._watchers.free()
        return outcomes

    def delete_waiting(self, wanted: Sequence[str | Record], /) -> dict[str, Outcome]:
        if len(wanted) < _FEWEST_UNSEEN:
            return {}
        by_batch: dict[str | None, list[str]] = {}
        for job in wanted:
            if isinstance(job, str):
                by_batch.setdefault(None, []).append(job)
            elif job.batch or not job.is_identified:
                by_batch.setdefault(job.batch, []).append(job.native_id)
            else:
                return {}  # only a look-up tells another tool's job from a later one with its id
        runs = {
            (schedd, batch): ids.runs(jobs)
            for batch, own in by_batch.items()
            for schedd, jobs in ids.by_schedd(own).items()
        }
        schedd, *others = {schedd for schedd, _ in runs}
        if others or sum(map(len, runs.values())) > _MOST_RUNS:
            return {}
        chosen = " || ".join(
            ids.constraint_of(own) + (f' && PsijBatch =?= "{label.escape(batch)}"' if batch else "")
            for (_, batch), own in runs.items()
        )
        codes = self._tools.act_where(Action.DELETE, schedd, f"{_SAFE_TO_REMOVE} && ({chosen})")
        return _outcomes(Action.DELETE, schedd, {job: code for job, code in codes.items() if code == _DONE})

    def _apply_to_unmade(self, action: Action, schedd: str | None, records: Sequence[Record]) -> dict[str, Outcome]:
        """HTCondor can only stop making all the rest of a cluster's jobs, or go on with all of them."""
        counts = {ids.without_schedd(record.native_id): record.native[UNMADE] for record in records}
        outcomes = {}
        for cluster, jobs in ids.by_cluster(counts).items():
            refusal: str | None = (
                f"HTCondor has yet to make it: {action} the whole cluster, {ids.join(cluster, schedd)}."
            )
            if len(jobs) == counts[jobs[0]]:
                refusal = self._tools.set_factory_mode(schedd, cluster, _FACTORY_MODES[action])
            outcome, message = (Effect.DENIED, refusal) if refusal else (Effect.DONE, DONE_MESSAGES[action])
            for native_id in (ids.join(job, schedd) for job in jobs):
                outcomes[native_id] = Outcome(native_id, outcome, message)
            if not refusal and action != Action.RELEASE:
                outcomes.update(self._catch_up(action, schedd, cluster, jobs))
        return outcomes

    def _catch_up(self, action: Action, schedd: str | None, cluster: str, jobs: Sequence[str]) -> dict[str, Outcome]:
        """Deals with those that were made just before the factory stopped."""
        queued = self._tools.queued(schedd, [cluster], ads.BRIEF)
        if not queued and action == Action.DELETE:
            self._tools.act(Action.DELETE, schedd, [cluster])  # with no job, it would stay for ever
        made = [job for job in jobs if job in queued]
        if not made:
            return {}
        codes = self._hold_idle(schedd, made) if action == Action.HOLD else self._tools.act(action, schedd, made)
        return _outcomes(action, schedd, {**dict.fromkeys(made, "none"), **codes})

    def _hold_idle(self, schedd: str | None, jobs: Sequence[str]) -> dict[str, str]:
        """A job may have started since it was looked up, and a hold would make it run twice."""
        codes = {}
        for constraint in ids.exact_constraints(jobs):
            codes.update(self._tools.act_where(Action.HOLD, schedd, f"({_WAITS}) && {constraint}"))
        return codes


def _by_command(action: Action, records: Sequence[Record]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for record in records:
        command = "continue" if action == Action.RELEASE and record.current_state == State.SUSPENDED else action
        groups.setdefault(command, []).append(record.native_id)
    return groups


def _outcomes(action: Action, schedd: str | None, codes: dict[str, str]) -> dict[str, Outcome]:
    return {(key := ids.join(job, schedd)): _outcome(action, key, code) for job, code in codes.items()}


def _outcome(action: Action, native_id: str, code: str) -> Outcome:
    if code == _DONE:
        return Outcome(native_id, Effect.DONE, DONE_MESSAGES[action])
    if code == _DENIED:
        return Outcome(native_id, Effect.DENIED, "Permission denied.")
    # The job moved on meanwhile, which the retry sorts out.
    return Outcome(native_id, Effect.FAILED, f"HTCondor answered with code {code}.")
