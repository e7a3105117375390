"""Reads each id's own result from oardel, oarhold and oarresume, whose exit codes hide partial failure."""

from __future__ import annotations

import re

from psij_ext.model import DONE_MESSAGES, Outcome

_TAKEN = (r"Deleting the job = ([0-9]+) \.\.\.REGISTERED", r"\[([0-9]+)\] (?:Hold|Resume) request was sent")
_MEANINGS = (
    ("already killed", "already"),
    ("does not exist", "unknown"),
    ("not the right user|only oar or root", "denied"),
)


def outcomes(verb: str, text: str) -> dict[str, Outcome]:
    """`text` is stdout and stderr together."""
    taken = [job_id for pattern in _TAKEN for job_id in re.findall(pattern, text)]
    for listed in re.findall(r"The job\(s\) \[([^\]]*)\]\s+will be deleted", text):  # OAR 3 says no more
        taken += re.findall("[0-9]+", listed)
    found = {job_id: Outcome(job_id, "done", DONE_MESSAGES[verb]) for job_id in taken}
    for job_id, why in re.findall(r"Cannot (?:frag|hold|resume) ([0-9]+) ?[;:] *(.*)", text):
        outcome = next((word for pattern, word in _MEANINGS if re.search(pattern, why)), "failed")
        found[job_id] = Outcome(job_id, outcome, f"OAR says: {why.strip()}")
    return found
