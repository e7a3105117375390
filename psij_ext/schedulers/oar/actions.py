"""Holds, releases and deletes. OAR takes each as a request, and acts on it a moment later."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from psij_ext.errors import Unreachable
from psij_ext.model import Outcome, Record, State
from psij_ext.schedulers.oar import gates, parse, replies

if TYPE_CHECKING:
    from psij_ext.schedulers.oar.client import Client

_TOOLS = {"hold": "oarhold", "release": "oarresume", "delete": "oardel"}
_PATIENCE = 8
_SERVER_NOT_TOLD = 2
# A server that comes back does not look for such requests until somebody's next oardel.
_UNHEARD = "OAR noted the request, but its server is down, and the job may live on: delete it again later."


def request(client: Client, verb: str, job_ids: Sequence[str], *options: str) -> dict[str, Outcome]:
    outcomes: dict[str, Outcome] = {}
    while job_ids:  # OAR 3 stops at the first id that it refuses
        answer = client.run(_TOOLS[verb], *options, *job_ids)
        read = replies.outcomes(verb, f"{answer.stdout}\n{answer.stderr}")
        rest = [job_id for job_id in job_ids if job_id not in read]
        if len(rest) == len(job_ids):
            return {**outcomes, **{job_id: Outcome(job_id, "failed", answer.complaint) for job_id in rest}}
        if verb == "delete" and answer.code == _SERVER_NOT_TOLD:
            read.update((job_id, Outcome(job_id, "failed", _UNHEARD)) for job_id, said in read.items() if said.ok)
        outcomes.update(read)
        job_ids = rest
    return outcomes


def act(client: Client, verb: str, records: Sequence[Record]) -> dict[str, Outcome]:
    gated, outcomes = gates.by_gate(records), {}
    if verb != "delete":
        for folder, ids in gated.items():
            outcomes.update(gates.set_hold(client.store, folder, ids, held=verb == "hold"))
        records = [record for record in records if "psij_gate" not in record.native]
    first_ids = {client.current_id(record.native_id): record.native_id for record in records}
    running = verb == "hold" and any(record.current_state == State.ACTIVE for record in records)
    answers = request(client, verb, list(first_ids), *(["-r"] if running else []))
    with suppress(Unreachable):  # what was taken stays taken
        if verb == "delete":
            _dismiss_watchers(client, gated, answers)
        else:
            _see_through(client, verb, answers, running)
    for job_id, native_id in first_ids.items():
        if job_id in answers:
            outcomes[native_id] = answers[job_id]._replace(native_id=native_id)
    return outcomes


def _see_through(client: Client, verb: str, answers: dict[str, Outcome], running: bool) -> None:
    """Waits until the next reader would see the change, since a job can start before its hold is acted on."""
    before = {"hold": ("Running",) if running else ("Waiting",), "release": ("Hold", "Suspended", "Resuming")}[verb]
    pending = [job_id for job_id, answer in answers.items() if answer.outcome == "done"]
    deadline = time.monotonic() + _PATIENCE
    while pending and time.monotonic() < deadline:
        words = client.states(pending)
        for job_id in pending:
            if verb == "hold" and words.get(job_id) not in (*before, "Hold", "Suspended"):
                answers[job_id] = Outcome(job_id, "failed", "It moved on before OAR could hold it.")
        pending = [job_id for job_id in pending if words.get(job_id) in before]
        time.sleep(0.1 if pending else 0)
    for job_id in pending:
        answers[job_id] = Outcome(job_id, "done", "OAR took the request, but its server has not acted on it yet.")


def _dismiss_watchers(client: Client, gated: dict[str, list[str]], answers: dict[str, Outcome]) -> None:
    watchers = []
    for folder in gated:
        children = (client.store.read(f"{folder}/{gates.WAITING}") or "").split()
        others = client.states(child for child in children if child not in answers or not answers[child].ok)
        if all(word in parse.FINAL_WORDS for word in others.values()):
            watchers += (client.store.read(f"{folder}/{gates.WATCHER}") or "").split()
    request(client, "delete", [job_id for job_id in watchers if job_id.isdecimal()])
