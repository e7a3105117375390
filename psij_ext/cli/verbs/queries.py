"""The verbs that only read."""

from __future__ import annotations

from argparse import Namespace

from psij_ext.cli.options.selection import read_selection
from psij_ext.cli.output import printer
from psij_ext.core.model import State
from psij_ext.jobs import site
from psij_ext.jobs.query.find import find
from psij_ext.session import Session


def get_info(session: Session, options: Namespace) -> int:
    selection = read_selection(options, session)
    if selection.ids is None and not selection.with_ended and any(state in State.FINAL for state in selection.states):
        printer.say("a job that has ended is shown only when it is asked for by id, --group, --cause or --since")
    records = find(session, selection, from_logs=options.format == "ids").records
    if options.explain:
        from psij_ext.jobs.query.explain import explained

        records = explained(session.scheduler, records)
    printer.records(options, records)
    return 0


def cluster_info(session: Session, options: Namespace) -> int:
    printer.result(options, site.cluster_info(session))
    return 0


def nodes(session: Session, options: Namespace) -> int:
    printer.result(options, site.nodes(session, options.state))
    return 0


def accounts(session: Session, options: Namespace) -> int:
    printer.result(options, site.accounts(session))
    return 0


def queues(session: Session, options: Namespace) -> int:
    printer.result(options, site.queues(session))
    return 0
