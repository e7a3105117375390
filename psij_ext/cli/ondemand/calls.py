"""Answers the five calls of Open OnDemand's psij adapter, in its own dialect."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from psij_ext.about import __version__, scheduler_names
from psij_ext.cli.output import printer
from psij_ext.cli.verb import Parser
from psij_ext.core.errors import BadInput, Refused, Unsupported
from psij_ext.core.model import Action, Effect, Record, State
from psij_ext.jobs import control
from psij_ext.jobs.query.find import find
from psij_ext.jobs.query.selection import Selection
from psij_ext.jobs.submit.submission import Submission
from psij_ext.session import Session

_VERBS = ("submit", "get_info", "hold", "release", "delete")


def _portal_record(record: Record) -> dict[str, Any]:
    """To the adapter, any state but four is "undetermined", and a card in that state never ends."""
    state = record.current_state
    if record.ended:
        state = State.COMPLETED
    elif state == State.SUSPENDED:
        state = State.HELD
    return {
        **record.to_json(),
        "current_state": state,
        "real_state": record.current_state,
        "process_count": record.cpu_cores or record.process_count,  # shown as the number of processors
    }


def _get_info(session: Session, ids: list[str]) -> int:
    if ids:
        selection = Selection(ids)
    else:
        selection = Selection(owner=session.workdir.owner if session.settings.portal_listing == "own" else None)
    printer.json_line([_portal_record(record) for record in find(session, selection).records])
    return 0


def _act(session: Session, action: Action, ids: list[str]) -> int:
    for outcome in control.act(session, action, Selection(ids)):
        # A delete that fails would keep the card of a job that is long gone.
        if not outcome.ok and (action, outcome.outcome) != (Action.DELETE, Effect.UNKNOWN):
            raise Refused(f"cannot {action} job {outcome.native_id}: {outcome.message}")
    return 0


def _submit(session: Session, script: str | None) -> int:
    from psij_ext.cli.ondemand import spec
    from psij_ext.cli.verbs import submit

    print(Submission(session, [spec.read(session, script)]).send()[0].native_id, end="")
    submit.clear_old_files(session)
    return 0


def answer(argv: Sequence[str], script: str | None) -> int:
    parser = Parser(prog="psij-ext-ood", description="Name this program as python3 under bin_overrides.")
    parser.add_argument("--version", action="version", version=f"psij-ext {__version__}")
    parser.add_argument("script", help="one of the adapter's scripts; only its name matters")
    parser.add_argument("name", nargs="?", help="the executor, for submit.py")
    parser.add_argument("--executor")
    parser.add_argument("--id", default="")
    options = parser.parse_args(argv)
    verb, executor = os.path.basename(options.script).removesuffix(".py"), options.name or options.executor
    if verb not in _VERBS:
        raise BadInput(f"psij-ext-ood only stands in for these scripts: {', '.join(f'{v}.py' for v in _VERBS)}")
    if executor not in scheduler_names():
        raise Unsupported(f"the cluster file's executor must be {' or '.join(scheduler_names())}")
    session = Session.load(executor)
    if verb == "submit":
        return _submit(session, script)
    ids = [session.scheduler.jobs.check_id(word) for word in options.id.split()]
    return _get_info(session, ids) if verb == "get_info" else _act(session, Action(verb), ids)
