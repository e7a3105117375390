"""What a fetch wants of each job, and the folder that each job gets."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from psij_ext.core.errors import BadInput
from psij_ext.core.model import Record
from psij_ext.core.text import excerpt
from psij_ext.inputs.specs.job_files import inner_path
from psij_ext.inputs.sweeps.template import ROW_NUMBER, Columns, Template


class Part(NamedTuple):
    job: Record
    #: Files and folders in its directory. None stands for all that it made or changed.
    names: Sequence[str] | None
    #: Where they arrive, inside the folder of the whole fetch.
    folder: str = "."


def names_to_fetch(paths: Sequence[object]) -> list[str]:
    return list(dict.fromkeys(inner_path(path, "a path to fetch") for path in paths))


def _template(text: str, job: Record) -> tuple[Template, list[str]]:
    """With the cells that it takes. A column cannot hide `{row}` or `{jobid}`."""
    cells = {name: cell for name, cell in (job.cells or {}).items() if name != "row"} | {"jobid": job.key}
    template = Template(text, Columns(f"the table of job {job.native_id}", list(cells)), is_strict=False)
    if ROW_NUMBER in template.columns and job.array_index is None:
        raise BadInput(f"job {job.native_id} is no row of a table or an array: write {{jobid}} in {excerpt(text)}")
    return template, [*cells.values(), str(job.array_index)]


def filled(text: str, job: Record) -> str:
    if "{" not in text:
        return text
    template, cells = _template(text, job)
    return template.fill(cells)


def places(to: str, jobs: Sequence[Record], *, more_may_come: bool = False) -> tuple[str, list[str]]:
    """The folder of the whole fetch, and that of each job inside it."""
    start = to.rfind("/", 0, to.find("{")) + 1
    if "{" in to and _template(to[start:], jobs[0])[0].columns:
        return to[:start] or ".", [_inside(to, filled(to[start:], job), job) for job in jobs]
    if len(jobs) == 1 and not more_may_come:
        return filled(to, jobs[0]), ["."]
    counts = Counter(job.array_index for job in jobs)
    rows = {row for row, count in counts.items() if row is not None and count == 1}
    return filled(to, jobs[0]), [str(job.array_index) if job.array_index in rows else job.key for job in jobs]


def _inside(to: str, folder: str, job: Record) -> str:
    """A cell that holds an absolute path only makes folders."""
    if ".." in folder.split("/"):
        error = BadInput(f"for job {job.native_id}, {excerpt(folder)} would lead out of --to {excerpt(to)}")
        raise error.advised("Name the folders by {row}.")
    return inner_path(os.path.join(".", folder.lstrip("/")), "--to")
