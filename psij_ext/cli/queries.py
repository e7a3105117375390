"""The verbs that only read."""

from __future__ import annotations

from argparse import Namespace

from psij_ext.cli import output
from psij_ext.cli.selection import read_selection
from psij_ext.errors import UNKNOWN_ID, Refused
from psij_ext.inputs import values
from psij_ext.model import State
from psij_ext.operations.find import Selection
from psij_ext.operations.session import Session


def get_info(session: Session, options: Namespace) -> int:
    selection = read_selection(options, session.check_id)
    if selection.ids is None and any(state in State.FINAL for state in selection.states):
        output.say("a job that has ended is shown only when it is asked for by id")
    output.records(options, session.find(selection).records)
    return 0


def logs(session: Session, options: Namespace) -> int:
    lines = values.integer(options.tail, "--tail", 0)
    found = session.find(Selection([session.single_id(options.id)])).records
    if not found:
        raise Refused(f"{UNKNOWN_ID}: {options.id}")
    if options.gated and found[0].owner != session.user:
        # Anybody can submit a job that names one of this account's files as its output.
        raise Refused("this key may read the logs of its own account's jobs only")
    reply = session.logs(found[0], lines)
    if note := reply.get("note"):
        output.say(note)
    if options.format == "table":
        from psij_ext.cli import table

        for stream in ("stdout", "stderr"):
            table.show_text(f"{stream}: {reply[f'{stream}_path']}", reply[stream] or "")
    else:
        output.json_line(reply)
    return 0


def cluster_info(session: Session, options: Namespace) -> int:
    output.result(options, session.cluster_info())
    return 0


def nodes(session: Session, options: Namespace) -> int:
    output.result(options, session.nodes(options.state))
    return 0


def accounts(session: Session, options: Namespace) -> int:
    output.result(options, session.accounts())
    return 0


def queues(session: Session, options: Namespace) -> int:
    output.result(options, session.queues())
    return 0
