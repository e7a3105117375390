"""Holds, releases and deletes."""

from __future__ import annotations

from collections.abc import Sequence

from psij_ext.errors import Unreachable
from psij_ext.model import DONE_MESSAGES, Outcome, Record, State
from psij_ext.schedulers.base import Actions
from psij_ext.schedulers.htcondor import ids, states
from psij_ext.schedulers.htcondor.tools import CondorTools
from psij_ext.text import chunks

_DONE, _DENIED = "1", "5"
_LONGEST_CONSTRAINT = 20_000
_JOBS_PER_CONSTRAINT = 300


class CondorActions(Actions):
    ids_per_call = 10_000

    def __init__(self, tools: CondorTools) -> None:
        self._tools = tools

    def apply(self, verb: str, records: Sequence[Record]) -> dict[str, Outcome]:
        only_if_idle = verb == "hold" and all(record.current_state in State.WAITING for record in records)
        outcomes: dict[str, Outcome] = {}
        for action, native_ids in _by_action(verb, records).items():
            for schedd, jobs in ids.by_schedd(native_ids).items():
                try:
                    codes = self._hold_idle(schedd, jobs) if only_if_idle else self._tools.act(action, schedd, jobs)
                except Unreachable:
                    if not outcomes:
                        raise
                    continue  # what another schedd did must still be reported
                for job, code in codes.items():
                    native_id = ids.join(job, schedd)
                    outcomes[native_id] = _outcome(verb, native_id, code)
        return outcomes

    def _hold_idle(self, schedd: str | None, jobs: Sequence[str]) -> dict[str, str]:
        """A job may have started since it was looked up, and a hold would make it run twice."""
        constraints = [ids.exact_constraint(jobs)]
        if len(constraints[0]) > _LONGEST_CONSTRAINT:
            constraints = [ids.exact_constraint(some) for some in chunks(jobs, _JOBS_PER_CONSTRAINT)]
        codes = {}
        for constraint in constraints:
            codes.update(self._tools.act_where("hold", schedd, f"JobStatus == {states.IDLE} && ({constraint})"))
        return codes


def _by_action(verb: str, records: Sequence[Record]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for record in records:
        action = "continue" if verb == "release" and record.current_state == State.SUSPENDED else verb
        groups.setdefault(action, []).append(record.native_id)
    return groups


def _outcome(verb: str, native_id: str, code: str) -> Outcome:
    if code == _DONE:
        return Outcome(native_id, "done", DONE_MESSAGES[verb])
    if code == _DENIED:
        return Outcome(native_id, "denied", "Permission denied.")
    # The job moved on meanwhile, which the retry sorts out.
    return Outcome(native_id, "failed", f"HTCondor answered with code {code}.")
