"""Writes the script of a watcher: the job that decides when a batch with dependencies may run."""

from __future__ import annotations

from collections.abc import Mapping

from psij_ext.model import Request
from psij_ext.text import quote
from psij_ext.wrapper import bash

FILE = "watch.sh"


def script(
    request: Request,
    scheduler_part: str,
    variables: Mapping[str, object],
    environment: Mapping[str, str],
    tool_paths: Mapping[str, str],
) -> str:
    """`scheduler_part` is bash that defines the functions that watch.sh names."""
    conditions = [f"{kind}:{parent}" for kind, parent in request.dependencies]
    return "".join(
        [
            "#!/bin/bash\n",
            bash.assignments({**variables, "conditions": conditions, "tool_paths": list(tool_paths.values())}),
            *(f"export {name}={quote(value)}\n" for name, value in environment.items()),
            *(f'{tool}() {{ command {quote(path)} "$@"; }}\n' for tool, path in tool_paths.items()),
            scheduler_part,
            bash.source("wrapper/watch.sh"),
        ]
    )
