"""The verbs that PSI/J's own executors, such as `slurm`, can serve."""

from __future__ import annotations

from psij_ext.cli.options.job_input import JobInput
from psij_ext.cli.options.selection import Selecting
from psij_ext.cli.output import printer
from psij_ext.cli.verb import Verb
from psij_ext.cli.verbs import actions
from psij_ext.cli.verbs.submit import Submit
from psij_ext.core.errors import Unsupported
from psij_ext.core.model import State, id_of, ids_of
from psij_ext.inputs import values
from psij_ext.inputs.settings import Settings

_VERBS = ("submit", "get_info", "delete")
_NOT_OFFERED = (
    *("url", "config", "token", "array", "each", "pack", "max_running", "dry_run"),
    *("owner", "all_users", "group", "name", "cause", "since", "until", "limit", "before", "explain", "row", "rows"),
)


def _check_id(text: str) -> str:
    return values.matching(text, "a job id", r"[0-9A-Za-z][\w.\[\]@:+-]{0,254}", "an id that the executor gave")


def _is_given(options: Verb, option: str) -> bool:
    """An empty selector counts, or it would select every job."""
    value = getattr(options, option, None)
    return value is not None if option in ("group", "name", "since", "until", "limit", "before") else bool(value)


def run(name: str, options: Verb) -> int:
    try:
        from psij_ext.bridge.stock import StockExecutor
    except ImportError:
        raise Unsupported(f"--executor {name} needs PSI/J itself: pip install psij-python") from None
    executor = StockExecutor(name)
    if options.verb not in _VERBS or not isinstance(options, (Submit, Selecting)):
        raise Unsupported(f"{options.verb} is not supported by the {name} executor")
    asked = [f"--{option.replace('_', '-')}" for option in _NOT_OFFERED if _is_given(options, option)]
    asked += ["--group"] if getattr(options, "job_group", None) else []
    if asked:
        raise Unsupported(f"{asked[0]} is not supported by the {name} executor")

    if isinstance(options, Submit):
        settings = type("StockSettings", (Settings,), {"scheduler": name})()
        records = executor.submit(JobInput(options, settings).requests, wait=options.wait)
        if not options.wait:
            printer.result(options, [{"native_id": record.native_id} for record in records])
            return 0
        printer.records(options, records)
        return 0 if all(record.current_state == State.COMPLETED for record in records) else 1

    selection = options.plain_selection(_check_id)
    if options.verb == "get_info":
        ids = executor.list_ids() if selection.ids is None else ids_of(selection.ids)
        printer.records(options, [record for record in executor.records(ids).values() if selection.admits(record)])
        return 0
    if selection.states:
        raise Unsupported(f"--state is not supported for delete by the {name} executor")
    return actions.report(options, executor.delete(list(map(id_of, selection.ids or ()))))
