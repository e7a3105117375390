"""How long a batch's files stay, and how far clean-up has got with them. Each batch has one line of JSON for it."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from psij_ext.core.model import Origin, Request
from psij_ext.inputs.settings import Settings
from psij_ext.store.layout import RETENTION, Workdir, submit_name


class Retention(NamedTuple):
    #: The batch's mark, by which the lines of many batches can be read in one call.
    mark: str
    keep_days: float
    #: None stands for ever.
    keep_results_days: float | None
    #: Whether a stream with no path of its own counts as a result.
    output_is_result: bool = True
    #: The name of the submit, under which its sent files lie.
    submit: str | None = None
    #: When its last job ended. Once this is known, the scheduler is not asked again.
    ended: int | None = None
    #: The members that have a group, and did not complete.
    failed: Sequence[int] = ()
    #: When clean-up has more to do, or None if it never will.
    next_look: float | None = 0
    #: Whether only its records and its results are left; and whether only its records are.
    is_trimmed: bool = False
    is_spent: bool = False
    #: The members whose output has been cleared ahead of the batch.
    cleared: Sequence[int] = ()

    @classmethod
    def of(cls, folder: str, settings: Settings, requests: Sequence[Request], ledger_name: str) -> Retention:
        output_is_result = any(request.output_is_result for request in requests)
        return usual(folder, settings)._replace(output_is_result=output_is_result, submit=submit_name(ledger_name))

    def line(self) -> str:
        return json.dumps(self._asdict()) + "\n"


def usual(folder: str, settings: Settings) -> Retention:
    """It also serves for a batch of the first two releases, which stored none."""
    return Retention(os.path.basename(folder), settings.keep_days, settings.keep_results_days)


def read(workdir: Workdir, folders: Sequence[str]) -> dict[str, Retention]:
    """By folder, for those that have one. Fields that a later release adds are passed over."""
    by_mark, found = {os.path.basename(folder): folder for folder in folders}, {}
    for line in workdir.host.read_together([f"{folder}/{RETENTION}" for folder in folders]).split(b"\n"):
        with suppress(ValueError, LookupError, TypeError):
            stored = json.loads(line)
            found[by_mark[stored["mark"]]] = Retention(
                **{key: stored[key] for key in stored if key in Retention._fields}
            )
    return found


def write(workdir: Workdir, folder: str, retention: Retention) -> None:
    workdir.write(folder, {RETENTION: retention.line()}, atomic=True)


def has_cleared(workdir: Workdir, origin: Origin) -> bool:
    """Whether clean-up or `clean` has been at this job's files."""
    if kept := read(workdir, [origin.batch]).get(origin.batch):
        return kept.is_trimmed or origin.member in kept.cleared
    return workdir.host.sizes([origin.batch])[0] < 0
