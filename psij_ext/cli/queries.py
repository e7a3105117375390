"""The verbs that only read."""

from __future__ import annotations

from argparse import Namespace

from psij_ext.cli import output
from psij_ext.cli.selection import Selection
from psij_ext.errors import UNKNOWN_ID, BadInput, Refused
from psij_ext.inputs import values
from psij_ext.model import State
from psij_ext.schedulers.base import Scheduler


def get_info(scheduler: Scheduler, options: Namespace) -> int:
    selection = Selection(options, scheduler.check_id)
    if selection.ids or options.ids_from is not None:
        found = scheduler.describe(list(dict.fromkeys(selection.ids or ())))
    else:
        if selection.states.intersection(State.FINAL):
            output.say("a job that has ended is shown only when it is asked for by id")
        found = scheduler.unfinished(selection.owner)
    output.records(options, [record for record in found if selection.admits(record)])
    return 0


def logs(scheduler: Scheduler, options: Namespace) -> int:
    from psij_ext.operations.logs import tail

    lines = values.integer(options.tail, "--tail", 0)
    found = scheduler.describe([scheduler.check_id(options.id.strip())])
    if not found:
        raise Refused(f"{UNKNOWN_ID}: {options.id}")
    if len(found) > 1:
        raise BadInput(f"{options.id} stands for {len(found)} jobs: name one, such as {found[0].native_id}")
    record, host = found[0], scheduler.host
    if options.gated and record.owner != host.identity.user:
        # Anybody can submit a job that names one of this account's files as its output.
        raise Refused("this key may read the logs of its own account's jobs only")
    paths = {"stdout": record.stdout_path, "stderr": record.stderr_path}
    texts = {stream: tail(host, path, lines) for stream, path in paths.items()}
    if options.format == "table":
        from psij_ext.cli import table

        for stream, text in texts.items():
            table.show_text(f"{stream}: {paths[stream]}", text or "")
    else:
        output.json_line({**texts, "stdout_path": record.stdout_path, "stderr_path": record.stderr_path})
    return 0


def cluster_info(scheduler: Scheduler, options: Namespace) -> int:
    output.result(options, scheduler.site().totals())
    return 0


def nodes(scheduler: Scheduler, options: Namespace) -> int:
    output.result(options, scheduler.site().nodes_in(options.state))
    return 0


def accounts(scheduler: Scheduler, options: Namespace) -> int:
    output.result(options, scheduler.with_cluster(scheduler.site().accounts()))
    return 0


def queues(scheduler: Scheduler, options: Namespace) -> int:
    output.result(options, scheduler.with_cluster(scheduler.site().queues()))
    return 0
