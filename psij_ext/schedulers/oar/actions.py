"""Holds, releases and deletes. OAR takes each as a request, and acts on it a moment later."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from psij_ext.errors import Error
from psij_ext.model import Outcome, Record, State
from psij_ext.schedulers.oar import dependencies, replies

if TYPE_CHECKING:
    from psij_ext.schedulers.oar.client import Client

_TOOLS = {"hold": "oarhold", "release": "oarresume", "delete": "oardel"}
_SERVER_NOT_TOLD = 2
# A server that comes back does not look for such requests until somebody's next oardel.
_UNHEARD = "OAR noted the request, but its server is down, and the job may live on: delete it again later."
_NOT_YET = "OAR noted the request, but its server has not acted within {:g} s (command_timeout). It still may."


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
    gated, outcomes = dependencies.by_gate(records), {}
    if verb != "delete":
        for folder, ids in gated.items():
            outcomes.update(dependencies.set_hold(client.store, folder, ids, held=verb == "hold"))
        records = [record for record in records if "psij_gate" not in record.native]
    first_ids = {client.current_id(record.native_id): record.native_id for record in records}
    running = verb == "hold" and any(record.current_state == State.ACTIVE for record in records)
    answers = request(client, verb, list(first_ids), *(["-r"] if running else []))
    with suppress(Error):  # what was taken stays taken
        if verb == "delete":
            _dismiss_watchers(client, gated, answers)
        else:
            _see_through(client, verb, answers, running)
    for job_id, native_id in first_ids.items():
        if job_id in answers:
            outcomes[native_id] = answers[job_id]._replace(native_id=native_id)
    return outcomes


def _see_through(client: Client, verb: str, answers: dict[str, Outcome], running: bool) -> None:
    """Waits until the next reader would see the change.

    The server looks at requests only between two scheduling passes, and the pass under way may start the job.
    """
    before = {"hold": ("Running",) if running else ("Waiting",), "release": ("Hold", "Suspended", "Resuming")}[verb]
    pending = [job_id for job_id, answer in answers.items() if answer.outcome == "done"]
    started, patience = time.monotonic(), client.settings.command_timeout
    while pending:
        words = client.states(pending)
        for job_id in pending:
            if verb == "hold" and words.get(job_id) not in (*before, "Hold", "Suspended"):
                answers[job_id] = Outcome(job_id, "failed", "It moved on before OAR could hold it.")
        pending = [job_id for job_id in pending if words.get(job_id) in before]
        if not pending or (waited := time.monotonic() - started) > patience:
            break
        time.sleep(min(0.1 + waited / 10, 2))
    for job_id in pending:
        answers[job_id] = Outcome(job_id, "failed", _NOT_YET.format(patience))


def _dismiss_watchers(client: Client, gated: dict[str, list[str]], answers: dict[str, Outcome]) -> None:
    watchers = []
    for folder in gated:
        children = (client.store.read(f"{folder}/{dependencies.WAITING}") or "").split()
        if client.all_leaving(child for child in children if child not in answers or not answers[child].ok):
            watchers += dependencies.dismiss(client.store, folder)
    # One that runs leaves by itself. Killed, it could leave behind the successor that it is submitting.
    request(client, "delete", [job_id for job_id, word in client.states(watchers).items() if word == "Waiting"])
