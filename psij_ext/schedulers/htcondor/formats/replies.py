"""Reads what condor_submit, condor_rm and their like print."""

from __future__ import annotations

import re

from psij_ext.core.errors import Error, Interrupted, Refused, TooManyJobs, Unreachable
from psij_ext.host import Result

# Not compiled here: most runs of a script submit nothing.
_NOT_REACHED = r"Failed to connect|Can't find address|Unable to (connect|locate)|Couldn't contact"
_OVER_A_CAP = "MAX_JOBS_PER_SUBMISSION|MAX_JOBS_PER_OWNER|MAX_JOBS_SUBMITTED"
_NOT_ALLOWED = r'(?i)Failed to authenticate with any method|"DENIED"|permission denied'
# Past this point the cause may be a broken connection, with the commit made.
_MAYBE_COMMITTED = r"(?i)Failed to (commit|spool|create|set|queue|send)|CEDAR|timed? ?out"


def action_codes(stdout: str) -> dict[str, str]:
    """By job, from the output of `-long`."""
    found = re.findall(r"(?m)^job_([0-9]+)_([0-9]+) = ([0-9]+)$", stdout)
    return {f"{cluster}.{proc}": code for cluster, proc, code in found}


def confirmed(result: Result) -> Result:
    """The schedd confirms an action last of all, when it has been committed."""
    if result.code and "Can't read confirmation" in result.stderr:
        raise Interrupted(result.complaint)
    return result


def configuration(dump: str) -> dict[str, str]:
    """From `condor_config_val -dump`, by name in capitals. Each value is made one line."""
    entries = re.findall(r"(?ms)^([\w.]+) (?:=([^\n]*)|@=(\w+)$(.*?)^@\3$)", dump)
    return {
        name.upper(): " ".join(map(str.strip, (line or lines).strip().splitlines())) for name, line, _, lines in entries
    }


def configuration_files(dump: str) -> list[str]:
    """Those that it was read from. A command is among them with a `|` at its end."""
    return re.findall(r"(?m)^#\t(.+)$", dump.partition("# Contributing configuration file")[2])


def extended_commands(capabilities: str) -> list[str]:
    return [name.lower() for name in re.findall(r"(?m)^\t(\w+) +(?:value is|is forbidden)", capabilities)]


def obstacles(analysis: str) -> list[str]:
    """From `condor_q -better-analyze`: the conditions that no slot meets, and what became of the slots."""
    steps = re.findall(r"(?m)^(\[[0-9]+\]) +([0-9]+) +(.*?) *$", analysis)
    met = "\n".join(condition for _, slots, condition in steps if int(slots))
    # A part of a larger condition that is met, such as one side of an `||`, is no obstacle.
    unmet = [text for step, _, text in steps if not text.startswith("[") and text not in met and step not in met]
    summary = re.findall(r"(?m)^ +([1-9][0-9]* (?:slots? )?(?:are|reject|match|would) .*)$", analysis)
    requests = dict(re.findall(r"(?m)^ +(Request\w+) = ([0-9].*?) *$", analysis))

    def with_values(condition: str) -> str:
        asked = [f"{name} is {requests[name]}" for name in re.findall(r"Request\w+", condition) if name in requests]
        return ", where ".join([condition, *asked[:1]])

    return [f"no slot has {with_values(term)}" for term in unmet] + [f"of the slots, {line}" for line in summary]


def was_not_reached(result: Result) -> bool:
    return bool(re.search(_NOT_REACHED, result.stderr)) and not re.search(_NOT_ALLOWED, result.stderr)


def submitted_jobs(result: Result, count: int) -> list[str]:
    """The jobs that `condor_submit -terse` names, of which there must be `count`."""
    ranges = re.findall(r"(?m)^([0-9]+)\.([0-9]+) - \1\.([0-9]{1,6})$", result.stdout)
    if result.code:
        raise _submit_failure(result, named_jobs=bool(ranges))
    jobs = [f"{cluster}.{proc}" for cluster, first, last in ranges for proc in range(int(first), int(last) + 1)]
    if len(jobs) != count:
        raise Interrupted(f"condor_submit did not name the jobs that it made: {result.complaint}")
    return jobs


def notices(result: Result) -> list[str]:
    """Without HTCondor's heading for them, and its false alarms about the macros of our tables."""
    lines = (line.strip().removeprefix("WARNING: ") for line in result.stderr.splitlines())
    return [
        line for line in lines if line and not re.search("^Committed job submission|was unused by condor_submit", line)
    ]


def mapped_name(ping: str) -> str:
    """A daemon's own identity, or none, leaves the owner to the client."""
    found = re.search(r"(?m)^Remote Mapping: +([\w.-]+)@(?!unmapped)", ping)
    return found[1] if found and found[1] not in ("condor", "condor_pool", "root") else ""


def _submit_failure(result: Result, *, named_jobs: bool) -> Error:
    said = result.stderr
    if re.search(_OVER_A_CAP, said):
        return TooManyJobs(result.complaint)
    if "SUBMIT_REQUIREMENT" in said:
        return Refused(result.complaint)
    if "Failed to spool" in said:
        is_own_file = "reading from file" in said
        return Interrupted(result.complaint, otherwise=Refused if is_own_file else Unreachable)
    if _schedd_refused(said):
        return Interrupted(result.complaint, otherwise=Refused)
    if not named_jobs and re.search(_NOT_REACHED, said):
        return (Unreachable if was_not_reached(result) else Refused)(result.complaint)
    if named_jobs or "ERROR" not in said or re.search(_MAYBE_COMMITTED, said):
        return Interrupted(result.complaint, otherwise=Refused if re.search(_NOT_ALLOWED, said) else Unreachable)
    return Refused(result.complaint)


def _schedd_refused(stderr: str) -> bool:
    """A failed commit has a second ERROR line, with the schedd's reason, only if the schedd answered.

    A site words that reason as it likes, so only HTCondor's own tags for a broken connection count against it.
    """
    return stderr.count("ERROR") > 1 and "ERROR: Failed to commit" in stderr and not re.search(r"CEDAR:[0-9]", stderr)
