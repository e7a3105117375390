"""Dependencies among the jobs of one submit."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from psij_ext.errors import BadInput
from psij_ext.inputs.attributes import custom_field
from psij_ext.inputs.spec import position_in
from psij_ext.model import Request
from psij_ext.text import excerpt


def _about(requests: Sequence[Request], child: int, parent: str, problem: str) -> BadInput:
    kinds = (kind for kind, named in requests[child].dependencies if position_in(named) == position_in(parent))
    error = BadInput(problem, field=custom_field(next(kinds)))
    error.index = child
    return error


def depths(requests: Sequence[Request]) -> dict[int, int]:
    """By position: how many generations of this list go before the job. Those with none may be left out."""
    parents = {
        position: {found for _, parent in request.dependencies if (found := position_in(parent)) is not None}
        for position, request in enumerate(requests)
        if request.dependencies
    }
    for position, own in parents.items():
        if own and max(own) >= len(requests):
            problem = f"job {position} waits for #{max(own)}, but the last of the list is #{len(requests) - 1}"
            raise _about(requests, position, f"#{max(own)}", problem)
    result: dict[int, int] = {}
    try:
        for position in TopologicalSorter(parents).static_order():
            result[position] = 1 + max((result[parent] for parent in parents.get(position, ())), default=-1)
    except CycleError as error:
        cycle = error.args[1]
        problem = f"the dependencies form a cycle, of the jobs at {excerpt(cycle[1:])}"
        raise _about(requests, cycle[1], f"#{cycle[0]}", problem) from None
    return result
