"""Answers for a scheduler's commands from captured records: stand_in.py FOLDER TOOL ARGUMENT...

It only reads. A command that would change something fails, and every call is noted in FOLDER/calls.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

FOLDER, TOOL, WORDS = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
CONDOR_OPTIONS_WITH_VALUE = ("-constraint", "-attributes", "-match", "-limit", "-since", "-scanlimit", "-name", "-pool")
PYTHON_FOR_CLASSAD = {"&&": " and ", "||": " or ", "=?=": "==", "=!=": "!=", "!": " not ", "!=": "!="}


def captured(name):
    return json.loads((FOLDER / "answers" / name).read_text() or "[]")


def values_of(*options):
    return [value for option, value in zip(WORDS, WORDS[1:]) if option in options]


def satisfies(ad, constraint):
    """Comparisons joined by and, or and not read as Python once their operators are swapped."""
    source = re.sub(r"&&|\|\||=[?!]=|!=?", lambda found: PYTHON_FOR_CLASSAD[found[0]], constraint)
    return eval(source.strip(), {}, defaultdict(lambda: None, ad, true=True, false=False))


def condor_query(name):
    bare = [word for before, word in zip(["", *WORDS], WORDS) if before not in CONDOR_OPTIONS_WITH_VALUE]
    ids = {word for word in bare if re.fullmatch(r"[0-9.]+", word)}
    wanted = {name.lower() for listed in values_of("-attributes") for name in listed.split(",")}
    found = [
        {name: value for name, value in ad.items() if not wanted or name.lower() in wanted}
        for ad in captured(name)
        if not ids or ids & {str(ad["ClusterId"]), f"{ad['ClusterId']}.{ad['ProcId']}"}
        if all(satisfies(ad, constraint) for constraint in values_of("-constraint"))
    ]
    if found:
        print(json.dumps(found, indent=2))


def oarstat():
    jobs = captured("jobs.json")
    if ids := values_of("-j", "--job"):
        jobs = {job_id: jobs[job_id] for job_id in ids if job_id in jobs}
    elif "job_state_logs" in WORDS[-1]:  # none is half written
        jobs = {}
    elif clauses := values_of("--sql"):
        parts = re.findall(r"command LIKE '%(.*?)%'", clauses[0])
        jobs = {job_id: job for job_id, job in jobs.items() if all(part in job["command"] for part in parts)}
    else:
        jobs = {job_id: job for job_id, job in jobs.items() if job["state"] not in ("Terminated", "Error")}
    if {"-s", "--state"} & set(WORDS):
        jobs = {job_id: job["state"] for job_id, job in jobs.items()}
    if jobs:
        print(json.dumps(jobs, indent=3))


with open(FOLDER / "calls", "a") as calls:
    print(json.dumps([TOOL, *WORDS]), file=calls)

if TOOL in ("condor_q", "condor_history"):
    condor_query("queue.json" if TOOL == "condor_q" else "history.json")
elif TOOL == "oarstat" and {"-V", "--version"} & set(WORDS):
    print((FOLDER / "answers/version.txt").read_text(), end="")
elif TOOL == "oarstat":
    oarstat()
elif TOOL == "oarnodes":
    print(json.dumps(captured("nodes.json"), indent=3))
else:
    sys.exit(f"ERROR: the stand-in for {TOOL} changes nothing")
