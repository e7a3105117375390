"""Reads what oarsub, oardel, oarhold and oarresume print. Their exit codes hide partial failure."""

from __future__ import annotations

import re

from psij_ext.core.errors import Code, Interrupted, Misconfigured, Refused, TooManyJobs, Unreachable
from psij_ext.core.model import DONE_MESSAGES, Action, Effect, Outcome
from psij_ext.host import Result

# Exit codes of oardel, and of oarsub.
_SERVER_NOT_TOLD = 2
_SERVER_DOWN, _RESERVATION_REFUSED = 9, 10

_TAKEN = (r"Deleting the job = ([0-9]+) \.\.\.REGISTERED", r"\[([0-9]+)\] (?:Hold|Resume) request was sent")
_MEANINGS = (
    ("already killed", Effect.ALREADY),
    ("does not exist", Effect.UNKNOWN),
    ("not the right user|only oar or root", Effect.DENIED),
)
_DATABASE_TROUBLE = r"DB connection|could not connect|[Cc]onnection (refused|to server)|OperationalError"
# OAR 2 also says this when it has just lost its database. The search for the jobs then tells the two apart.
_NO_SUCH_QUEUE = r"The queue \S+ does not exist"
# With nothing else, this does not show that the request was at fault: oarsub has said it amid outages.
_NO_CAUSE = (
    r"(Simple array job submission is used)?"
    r"(\[ERROR\] Oarsub failed,|# Error:) please verify your (request|job submission) syntax\."
)
_ARRAY_TOO_LARGE = r"(?is)array.{0,80}(limit|too (many|large|big)|more than|exceed)|more than.{0,40}array"
_OVER_A_CAP = (
    r"(?i)(more than|too many|maximum|at most|limit|quota).{0,60}\bjobs\b|\bjobs\b.{0,60}(limit|maximum|quota)"
)
# A server that comes back does not look for such requests until somebody's next oardel.
_UNHEARD = "OAR noted the request, but its server is down, and the job may live on: delete it again later."
_UNREAD_PARAMETERS = r"Cannot open the parameter file|(?s:cat: .*Permission denied.*number of sub-jobs)"
_NO_PART_OF_A_REFUSAL = (
    r"\[ADMISSION RULE\] (Set default walltime|Modify resource description)|OAR_JOB_ID|# INFO: +Moldable instance"
    r"|Advance reservation request: waiting"
)
#: What OAR and its stock rules print when all is as it was asked for.
_ROUTINE = (
    rf"{_NO_PART_OF_A_REFUSAL}|OAR_ARRAY_ID|Simple array job submission|Generate a job key"
    r"|\[ADMISSION RULE\] Automatically"
    r"|Reservation (mode|valid)|Advance reservation is GRANTED|Use of uninitialized value"
)
LOST_DATABASE = "oarsub lost its connection to OAR's database"
_NO_JSON = (
    "OAR's commands cannot print JSON, as Perl's JSON module is missing on their machine: ask its administrator to "
    "install libjson-perl (Debian, Ubuntu) or perl-JSON (Red Hat and the like)"
)


class UnreadParameters(Refused):
    """oarsub could not read an array's file, and made no job."""


def without_traceback(result: Result) -> Result:
    """OAR 3 reports many failures by crashing, and only the end of that says why."""
    before, _, frames = result.stderr.rpartition("Traceback (most recent call last):\n")
    if frames == result.stderr:
        return result
    cause = [line for line in frames.split("\n") if not line.startswith(" ")]
    return result._replace(stderr="\n".join([before.partition("Traceback (")[0], *cause]))


def query_output(result: Result) -> str:
    if result.code and "No Perl JSON module" in result.stderr:
        raise Misconfigured(_NO_JSON)
    # OAR 3 colours even its JSON when FORCE_COLOR is set.
    return re.sub(r"\x1b\[[0-9;]*m", "", without_traceback(result).checked().stdout)


def action_outcomes(action: Action, result: Result) -> dict[str, Outcome]:
    text = f"{result.stdout}\n{result.stderr}"
    taken = [job_id for pattern in _TAKEN for job_id in re.findall(pattern, text)]
    for listed in re.findall(r"The job\(s\) \[([^\]]*)\]\s+will be deleted", text):  # OAR 3 says no more
        taken += re.findall("[0-9]+", listed)
    found = {job_id: Outcome(job_id, Effect.DONE, DONE_MESSAGES[action]) for job_id in taken}
    for job_id, why in re.findall(r"Cannot (?:frag|hold|resume) ([0-9]+) ?[;:] *(.*)", text):
        outcome = next((word for pattern, word in _MEANINGS if re.search(pattern, why)), Effect.FAILED)
        found[job_id] = Outcome(job_id, outcome, f"OAR says: {why.strip()}")
    if action == Action.DELETE and result.code == _SERVER_NOT_TOLD:
        return {job_id: Outcome(job_id, Effect.FAILED, _UNHEARD) if said.ok else said for job_id, said in found.items()}
    return found


def printed_ids(stdout: str) -> list[str]:
    """A refusal can print `OAR_JOB_ID=-5`, or the name alone."""
    return re.findall(r"(?m)^OAR_JOB_ID= ?([1-9][0-9]*)\s*$", stdout)


def notices(result: Result) -> list[str]:
    """Of an oarsub that went well. With the server down, it says falsely that the job is killed."""
    lines = map(str.strip, f"{result.stdout}\n{'' if result.code else result.stderr}".splitlines())
    return [line for line in lines if line and not re.match(_ROUTINE, line)]


def submitted_jobs(result: Result, count: int) -> list[str]:
    """The jobs that oarsub names, of which there must be `count`."""
    ids, is_rejected = printed_ids(result.stdout), "Advance reservation is REJECTED" in result.stderr  # with exit 0
    # OAR 2 exits with 0 when it has lost its database. Only the array's id, which it reads back, shows that.
    if re.search(r"(?m)^OAR_ARRAY_ID=\s*$", result.stdout):
        raise Interrupted(LOST_DATABASE)
    # With the server down, oarsub says that the job is killed. It is not: it waits.
    if len(ids) == count and result.code in (0, _SERVER_DOWN) and not is_rejected:
        return sorted(ids, key=int)  # members are numbered in order, but OAR 3 may print them in any
    said = f"{result.stdout}\n{without_traceback(result).stderr}"
    telling = [line for line in said.split("\n") if not re.match(_NO_PART_OF_A_REFUSAL, line)]
    complaint = result._replace(stderr="\n".join(telling)).complaint
    if result.code == _RESERVATION_REFUSED or is_rejected:
        raise Refused(complaint)
    if ids or not result.code or re.search(_DATABASE_TROUBLE, said):
        raise Interrupted(complaint, otherwise=Refused if ids else Unreachable)
    if re.search(_NO_SUCH_QUEUE, said) or re.fullmatch(_NO_CAUSE, "".join(telling).strip()):
        raise Interrupted(complaint, otherwise=Refused)
    if count > 1 and re.search(_UNREAD_PARAMETERS, said):
        raise UnreadParameters(complaint)
    # OAR 3 crashes on an array that it cannot place, before it has made any job. Of a single job it gives the cause.
    if count > 1 and (
        re.search(_ARRAY_TOO_LARGE, said)
        or re.search(_OVER_A_CAP, said)
        or "= estimated_nb_resources[0]" in result.stderr
    ):
        raise TooManyJobs(complaint)
    raise Refused(complaint, code=Code.OVER_LIMIT if re.search(_OVER_A_CAP, said) else None)
