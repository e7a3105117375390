"""Makes the rest of this folder with the release itself. INDEX.md says how to run it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psij

HERE = Path.cwd()
SCHEDULER = sys.argv[1]
HTCONDOR = SCHEDULER == "htcondor"
BIN = Path(shutil.which("condor_q" if HTCONDOR else "oarstat")).parent
cases = {}


def psij_ext(*words, code=0):
    done = subprocess.run([Path(sys.executable).with_name("psij-ext"), *words], stdout=subprocess.PIPE, text=True)
    assert done.returncode == code, done
    return [row.get("native_id") for row in json.loads(done.stdout)]


def note(name, ids, **case):
    marks = {path.name for path in HERE.glob(f"work/psij-ext/v1/{SCHEDULER}/sites/*/batches/*")}
    (mark,) = marks - {earlier["batch"] for earlier in cases.values()}
    cases[name] = {**case, "ids": ids, "batch": mark}
    return ids[0]


def submit(name, flags, script):
    words = ["--token", f"{name} token", *flags.split(), "--", "sh", "-c", script]
    return note(name, psij_ext("submit", *words), token=f"{name} token", words=words)


def submit_from_python():
    """With no duration, so the release gave it ten minutes whatever default_duration said."""
    held = psij.JobAttributes(custom_attributes={"hold": True})
    job = psij.Job(psij.JobSpec("/bin/true", attributes=held))
    psij.JobExecutor.get_instance(SCHEDULER).submit(job, token="python token")
    note("python", [job.native_id], token="python token")


def save_answers(folder):
    if HTCONDOR:
        questions = {"queue.json": ["condor_q", "-allusers", "-json"], "history.json": ["condor_history", "-json"]}
    else:
        ours = ["--sql", f"command LIKE '%{HERE}/work/%' AND job_id >= {cases['private']['ids'][0]}"]
        questions = {"jobs.json": ["oarstat", "-f", "-J", *ours], "nodes.json": ["oarnodes", "-J"]}
        questions["version.txt"] = ["oarstat", "-V"]
    folder.mkdir()
    for name, (tool, *arguments) in questions.items():
        (folder / name).write_text(subprocess.check_output([BIN / tool, *arguments], text=True))


Path("settings.ini").write_text(f"[{SCHEDULER}]\nbin = {BIN}\nwork_directory = {HERE}/work\ndefault_duration = 20m\n")
Path("in.txt").write_text("pear\n")
os.environ.update(PSIJ_EXT_CONFIG="settings.ini", API_TOKEN="made-up", COLOUR="green")

began = int(time.time())
submit("private", "--group sweep --send in.txt", "mkdir res; tr a-z A-Z <in.txt >res/out.txt; echo made")
mended = submit("mended", "--group sweep --send in.txt", 'test "$FIX"')
submit("failed", "--group other --send in.txt", "echo broken >&2; exit 3")
submit("given", "--chdir given --set create_directory=true --send in.txt", "cp in.txt out.txt")
submit("silent", "", "true")
psij_ext("wait", *(case["ids"][0] for case in cases.values()), code=1)
psij_ext("wait", note("successor", psij_ext("resubmit", mended, "--env", "FIX=1")))
psij_ext("fetch", cases["private"]["ids"][0], "res", "--to", "fetched")
submit("throttle", "--group slow --array 1-3%1", "echo begun; sleep 600")
submit_from_python()
time.sleep(40)  # for the first job of the throttle to start

kept = Path(sys.argv[2], SCHEDULER)
shutil.copytree("work/psij-ext", kept / "work/psij-ext", ignore=shutil.ignore_patterns("watcher.sh"))
shutil.copytree("given", kept / "given")
shutil.copy("in.txt", kept)
save_answers(kept / "answers")
facts = {"began": began, "host": socket.gethostname(), "user": os.environ["USER"], "folder": str(HERE)}
facts["site_setting"] = os.environ["CONDOR_CONFIG"] if HTCONDOR else str(BIN)
(kept / "cases.json").write_text(json.dumps({**facts, "cases": cases}, indent=1) + "\n")
psij_ext("delete", *cases["throttle"]["ids"], *cases["python"]["ids"])
