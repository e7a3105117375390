"""What a user is told of a job that failed."""

import textwrap
from collections import deque
from pathlib import Path

from psij import Job

#: Snakemake itself writes about 25 lines after a rule has failed.
_LOG_LINES = 50


def _end_of_log(log: Path) -> str:
    """Not through psij-ext's `logs`, which would cost a query for each job."""
    try:
        with log.open(errors="replace") as lines:
            tail = "".join(deque(lines, _LOG_LINES))
    except OSError as error:
        return f"Its log cannot be read: {error.strerror}.\n"
    return f"Its log ends with:\n{textwrap.indent(tail.rstrip(), '    | ')}\n" if tail.strip() else ""


def failure_message(job: Job, log: Path) -> str:
    cause = job.current_info.cause  # type: ignore[attr-defined]
    headline = f"Job {job.native_id} ended as {job.status.state} (cause: {cause}). {job.status.message or ''}"
    return (f"{headline.rstrip()}\n" + textwrap.indent(_end_of_log(log), "    ")).rstrip()
