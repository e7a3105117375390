"""The verbs that only read."""

from __future__ import annotations

from argparse import Namespace

from psij_ext.cli.options.selection import read_selection
from psij_ext.cli.output import printer
from psij_ext.core.model import State
from psij_ext.jobs.session import Session


def get_info(session: Session, options: Namespace) -> int:
    selection = read_selection(options, session)
    if selection.ids is None and not selection.with_ended and any(state in State.FINAL for state in selection.states):
        printer.say("a job that has ended is shown only when it is asked for by id, --group, --cause or --since")
    records = session.find(selection, from_logs=options.format == "ids").records
    printer.records(options, session.explained(records) if options.explain else records)
    return 0


def cluster_info(session: Session, options: Namespace) -> int:
    printer.result(options, session.cluster_info())
    return 0


def nodes(session: Session, options: Namespace) -> int:
    printer.result(options, session.nodes(options.state))
    return 0


def accounts(session: Session, options: Namespace) -> int:
    printer.result(options, session.accounts())
    return 0


def queues(session: Session, options: Namespace) -> int:
    printer.result(options, session.queues())
    return 0
