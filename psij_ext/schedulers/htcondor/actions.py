"""Holds, releases and deletes."""

from __future__ import annotations

from collections.abc import Sequence

from psij_ext.core.model import DONE_MESSAGES, UNMADE, Outcome, Record, State
from psij_ext.schedulers.base import Actions
from psij_ext.schedulers.htcondor.formats import ads, factories, ids, states
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.schedulers.htcondor.watcher.care import WatcherCare

_DONE, _DENIED = "1", "5"
_FACTORY_MODES = {"hold": factories.ON_HOLD, "release": factories.MAKING, "delete": factories.REMOVED}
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

    def apply(self, verb: str, records: Sequence[Record]) -> dict[str, Outcome]:
        if not records:
            return {}
        schedd = ids.schedd_of(records[0].native_id)
        if UNMADE in records[0].native:
            return self._apply_to_unmade(verb, schedd, records)
        stopping = [record.native_id for record in records if record.native_state == states.WORDS[states.REMOVED]]
        outcomes = {native_id: Outcome(native_id, "already", "It is being removed.") for native_id in stopping}
        records = [record for record in records if record.native_id not in outcomes] if stopping else records
        only_if_idle = verb == "hold" and all(record.current_state in State.WAITING for record in records)
        for action, native_ids in _by_action(verb, records).items():
            jobs = [ids.without_schedd(native_id) for native_id in native_ids]
            codes = self._hold_idle(schedd, jobs) if only_if_idle else self._tools.act(action, schedd, jobs)
            outcomes.update(_outcomes(verb, schedd, codes))
        if self._watchers and verb != "hold":
            self._watchers.free()
        return outcomes

    def delete_waiting(self, native_ids: Sequence[str], /) -> dict[str, Outcome]:
        groups = ids.by_schedd(native_ids)
        if len(native_ids) < _FEWEST_UNSEEN or len(groups) > 1:
            return {}
        ((schedd, jobs),) = groups.items()
        if len(runs := ids.runs(jobs)) > _MOST_RUNS:
            return {}
        codes = self._tools.act_where("delete", schedd, f"{_SAFE_TO_REMOVE} && {ids.constraint_of(runs)}")
        return _outcomes("delete", schedd, {job: code for job, code in codes.items() if code == _DONE})

    def _apply_to_unmade(self, verb: str, schedd: str | None, records: Sequence[Record]) -> dict[str, Outcome]:
        """HTCondor can only stop making all the rest of a cluster's jobs, or go on with all of them."""
        counts = {ids.without_schedd(record.native_id): record.native[UNMADE] for record in records}
        outcomes = {}
        for cluster, jobs in ids.by_cluster(counts).items():
            refusal: str | None = f"HTCondor has yet to make it: {verb} the whole cluster, {ids.join(cluster, schedd)}."
            if len(jobs) == counts[jobs[0]]:
                refusal = self._tools.set_factory_mode(schedd, cluster, _FACTORY_MODES[verb])
            outcome, message = ("denied", refusal) if refusal else ("done", DONE_MESSAGES[verb])
            for native_id in (ids.join(job, schedd) for job in jobs):
                outcomes[native_id] = Outcome(native_id, outcome, message)
            if not refusal and verb != "release":
                outcomes.update(self._catch_up(verb, schedd, cluster, jobs))
        return outcomes

    def _catch_up(self, verb: str, schedd: str | None, cluster: str, jobs: Sequence[str]) -> dict[str, Outcome]:
        """Deals with those that were made just before the factory stopped."""
        queued = self._tools.queued(schedd, [cluster], ads.BRIEF)
        if not queued and verb == "delete":
            self._tools.act("delete", schedd, [cluster])  # with no job, it would stay for ever
        made = [job for job in jobs if job in queued]
        if not made:
            return {}
        codes = self._hold_idle(schedd, made) if verb == "hold" else self._tools.act(verb, schedd, made)
        return _outcomes(verb, schedd, {**dict.fromkeys(made, "none"), **codes})

    def _hold_idle(self, schedd: str | None, jobs: Sequence[str]) -> dict[str, str]:
        """A job may have started since it was looked up, and a hold would make it run twice."""
        codes = {}
        for constraint in ids.exact_constraints(jobs):
            codes.update(self._tools.act_where("hold", schedd, f"({_WAITS}) && {constraint}"))
        return codes


def _by_action(verb: str, records: Sequence[Record]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for record in records:
        action = "continue" if verb == "release" and record.current_state == State.SUSPENDED else verb
        groups.setdefault(action, []).append(record.native_id)
    return groups


def _outcomes(verb: str, schedd: str | None, codes: dict[str, str]) -> dict[str, Outcome]:
    return {ids.join(job, schedd): _outcome(verb, ids.join(job, schedd), code) for job, code in codes.items()}


def _outcome(verb: str, native_id: str, code: str) -> Outcome:
    if code == _DONE:
        return Outcome(native_id, "done", DONE_MESSAGES[verb])
    if code == _DENIED:
        return Outcome(native_id, "denied", "Permission denied.")
    # The job moved on meanwhile, which the retry sorts out.
    return Outcome(native_id, "failed", f"HTCondor answered with code {code}.")
