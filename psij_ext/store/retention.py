"""How long a batch's files stay, and how far clean-up has got with them. Each batch has one line of JSON for it."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import NamedTuple

from psij_ext.core.request import Request
from psij_ext.inputs.settings import Settings
from psij_ext.store.layout import submit_name


class Retention(NamedTuple):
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
    """It also serves for a batch that has none stored."""
    return Retention(os.path.basename(folder), settings.keep_days, settings.keep_results_days)
