"""What stands for the job's id and index in the path of an output file."""

from __future__ import annotations

import re

from psij_ext.core.errors import BadInput
from psij_ext.core.model import JOB_ID_IN_PATH, NO_JOB_NAME, PLAIN_PERCENT_A
from psij_ext.inputs import values

FIELDS = ("stdout_path", "stderr_path")
#: Other tools' patterns, with ours. As text, they would give all the jobs one oddly named file.
_HABITS = {
    r"%[0-9]*[jJ](?![A-Za-z0-9])|\$\((?i:cluster(id)?|jobid)\)|\$\{?OAR_JOB_?ID\}?": "%jobid% for the job's id",
    r"%(array_?(id|index)%|([0-9]+a|I)(?![A-Za-z0-9]))|\$\((?i:process|procid|step|itemindex)\)": (
        "%a for the job's index in an array, or %jobid% for its id"
    ),
    r"%A(?![A-Za-z0-9])": "%jobid%, as each job of an array has its own id",
    r"%jobname%|%x(?![A-Za-z0-9])": "the job's name itself",
}


def with_job_id(given: str, flag: str) -> str:
    return values.short(given, flag).replace("%jobid%", JOB_ID_IN_PATH)


def of_flag(given: str, flag: str) -> str:
    path = values.short(given, flag)
    for habit, spelling in _HABITS.items():
        if found := re.search(habit, path):
            raise BadInput(f"{flag}: {found[0]} is not filled in here: write {spelling}")
    return with_job_id(path, flag)


def of_header(written: str, job_name: str | None) -> str:
    """oarsub knows these two, and takes all else as text."""
    meanings = {"%jobid%": JOB_ID_IN_PATH, "%jobname%": job_name or NO_JOB_NAME, "%a": PLAIN_PERCENT_A}
    return re.sub("|".join(meanings), lambda found: meanings[found[0]], written)


def with_index(path: str, index: object) -> str:
    """The last `%` of a marker starts no `%a`."""
    if "%a" not in path:
        return path
    text = f"{JOB_ID_IN_PATH}|{NO_JOB_NAME}|{PLAIN_PERCENT_A}|%array_?(id|index)%"
    return re.sub(f"{text}|%a", lambda found: str(index) if found[0] == "%a" else found[0], path)
