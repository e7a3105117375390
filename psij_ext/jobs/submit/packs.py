"""Puts rows together into packs. A pack is one job, which runs its rows in turn."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Callable

from psij_ext.core.errors import Unsupported
from psij_ext.core.lazy import once_for_each_object
from psij_ext.core.request import SECONDS_FOR_A_ROW_TO_STOP, Request

#: A job has only one of each, so rows that differ in any go into different packs.
_OF_THE_JOB = (
    *("processes_per_node", "cpu_cores_per_process", "gpu_cores_per_process", "exclusive_node_use", "memory"),
    *("queue_name", "account", "reservation_id", "hold", "dependencies", "start_time", "priority", "rerunnable"),
    *("email", "email_on", "group", "pack", "inherit_environment", "has_private_folder", "output_is_result"),
)
#: On top of the rows' limits: for each row to be stopped and tidied, and for the job to start.
_SECONDS_FOR_EACH_ROW, _SECONDS_TO_START = SECONDS_FOR_A_ROW_TO_STOP + 3, 30


def sorted_into_packs(requests: Sequence[Request], secrets_of: Callable[[Request], Hashable]) -> list[list[int]]:
    """The positions of each pack's rows, for those requests that are to be packed."""
    packs: list[dict[int | None, int]] = []
    filling: dict[Hashable, dict[int | None, int]] = {}
    environments: dict[Hashable, int] = {}
    number_of = once_for_each_object(lambda inherited: environments.setdefault(inherited, len(environments)))
    for position, row in enumerate(requests):
        if not row.pack:
            continue
        if row.node_count > 1:
            raise Unsupported("--pack is for rows that run on one node", field="resources.node_count")
        own = [getattr(row, name) for name in _OF_THE_JOB]
        kind = (*own, *row.native.items(), row.duration is None, number_of(row.inherited), secrets_of(row))
        # In a pack, a row is known by its index.
        if kind not in filling or len(filling[kind]) == row.pack or row.array_index in filling[kind]:
            filling[kind] = {}
            packs.append(filling[kind])
        filling[kind][row.array_index] = position
    return [list(pack.values()) for pack in packs]


def job_for(rows: Sequence[Request]) -> Request:
    first = rows[0]
    seconds = _SECONDS_TO_START + sum((row.duration or 0) + _SECONDS_FOR_EACH_ROW for row in rows)
    return first._replace(
        script=None,
        neighbours=(),
        arguments=(),
        parameter_line=None,
        name=first.name if all(row.name == first.name for row in rows) else "pack",
        stdin_path=None,
        stdout_path=None,
        stderr_path=None,
        shared_outputs=(),
        pre_launch=None,
        post_launch=None,
        duration=first.duration and seconds,
        array_index=None,
        cells=None,
        pack=None,
        pack_size=len(rows),
        warnings=(),
    )
