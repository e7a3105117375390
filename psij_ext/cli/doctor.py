"""The verb doctor."""

from __future__ import annotations

from argparse import Namespace
from typing import Callable

from psij_ext.cli import output
from psij_ext.errors import Error
from psij_ext.operations.checks import row
from psij_ext.operations.session import Session


def doctor(open_session: Callable[[], Session], options: Namespace) -> int:
    try:
        session = open_session()
    except Error as error:
        rows = [row("settings", error, "Correct that setting.")]
    else:
        rows = [row("settings", "read without error"), *session.check_setup()]
    output.result(options, rows)
    return 0 if all(check["ok"] for check in rows) else 1
