"""Makes the rest of this folder with the release itself. INDEX.md says how to run it."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import psij

HERE = Path.cwd()
SCHEDD = "main@pool"
SCHEDULER = sys.argv[1]
HTCONDOR = SCHEDULER == "htcondor"
BIN = Path(shutil.which("condor_q" if HTCONDOR else "oarstat")).parent
ANSWERS = HERE / "answers"
cases = {}


def tool(name, *arguments):
    return subprocess.run([BIN / name, *arguments], capture_output=True, text=True, check=True).stdout


def configure(**settings):
    settings = {"bin": BIN, "work_directory": HERE / "work", **settings}
    Path("settings.ini").write_text(f"[{SCHEDULER}]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items()))


def psij_ext(verb, *arguments, stdin=None, code=0):
    command = [Path(sys.executable).with_name("psij-ext"), verb, "--config", "settings.ini", *arguments]
    done = subprocess.run(command, input=json.dumps(stdin), stdout=subprocess.PIPE, text=True)
    assert code in (None, done.returncode), done
    return json.loads(done.stdout)


def note(name, **case):
    marks = {path.name for path in HERE.glob(f"work/psij-ext/v1/{SCHEDULER}/sites/*/batches/*")}
    (mark,) = marks - {earlier["batch"] for earlier in cases.values()}
    cases[name] = {**{key: value for key, value in case.items() if value}, "batch": mark}
    return case["ids"][0]


def submit(name, spec, *, token=True, array=None, settings=None):
    token = token and f"{name} token"
    configure(**(settings or {}))
    options = [*(["--token", token] if token else []), *(["--array", array] if array else [])]
    ids = [row["native_id"] for row in psij_ext("submit", *options, stdin=spec)]
    configure()
    return note(name, token=token, spec=spec, array=array, settings=settings, ids=ids)


def echo(*arguments, **custom):
    return {"executable": "/bin/echo", "arguments": arguments, "attributes": {"custom_attributes": custom}}


def submit_every_field(parents):
    custom = {
        **dict(zip(("after_start", "after_ok", "after_any", "after_not_ok"), parents)),
        **{"hold": True, "start_time": "2037-01-02T03:04:05+00:00", "comment": "na\u00efve: 100%"},
        **{"email": "nobody@localhost", "email_on": "end" if HTCONDOR else "start,end", "rerunnable": not HTCONDOR},
    }
    attributes = {"duration": "0:02:30", "account": "physics", "custom_attributes": custom}
    if HTCONDOR:
        attributes["queue_name"] = SCHEDD
        custom.update({"priority": 0, "request_disk": 1024, "+Portal": 1, "requirements": ["true", "Cpus > 0"]})
    else:
        container = re.search(r"OAR_JOB_ID=(\d+)", tool("oarsub", "--hold", "-t", "container", "true"))[1]
        attributes.update(queue_name="default", reservation_id=container)
        custom.update({"checkpoint": 1, "p": ["core > 0", "gpu > 0"]})
    spec = {
        **{"executable": "./simulate", "arguments": ["--steps", 100, ""], "name": "caf\u00e9 run", "directory": "/tmp"},
        **{"environment": {"B": "${HOME}/b", "A": 1}, "inherit_environment": False, "launcher": "multiple"},
        **{"stdin_path": "in.txt", "stdout_path": "out.txt", "stderr_path": "logs/err.txt"},
        **{"pre_launch": "before.sh", "post_launch": "~/after.sh"},
        "resources": {
            **{"node_count": 2, "process_count": 4, "cpu_cores_per_process": 3, "gpu_cores_per_process": 1},
            **{"exclusive_node_use": True, "memory": 2**30},
        },
        "attributes": attributes,
    }
    submit("every field", spec)


def submit_from_python():
    """With one of PSI/J's own launchers, whose command line differs at each submit."""
    spec = {"executable": "/bin/echo", "arguments": ["from", "python"], "launcher": "srun"}
    held = psij.JobAttributes(timedelta(minutes=5), custom_attributes={f"{SCHEDULER}.hold": True})
    job = psij.Job(psij.JobSpec(**spec, attributes=held))
    os.environ["PSIJ_EXT_CONFIG"] = "settings.ini"
    psij.JobExecutor.get_instance(SCHEDULER).submit(job, token="python token")
    del os.environ["PSIJ_EXT_CONFIG"]
    note("python", token="python token", spec=spec, ids=[job.native_id])


def submit_uncertainly():
    """The submit command dies after its work, and then the scheduler cannot be asked."""
    sender, asker = ("condor_submit", "condor_q") if HTCONDOR else ("oarsub", "oarstat")
    for name, text in ((sender, f'{BIN / sender} "$@" >{HERE}/lost; kill -9 $$'), (asker, "echo down >&2; exit 1")):
        Path(name).write_text(f"#!/bin/sh\n{text}\n")
        Path(name).chmod(0o755)
    configure(bin_overrides=json.dumps({name: str(HERE / name) for name in (sender, asker)}))
    error = psij_ext("submit", stdin=echo("in doubt"), code=4)["error"]
    configure()
    native_id = re.search(r"(?m)^(?:OAR_JOB_ID=)?([0-9.]+)", Path("lost").read_text())[1]
    return note("uncertain", token=error["token"], spec=echo("in doubt"), ids=[native_id])


def save_answers():
    if HTCONDOR:
        questions = {"queue.json": ["condor_q", "-allusers", "-json"], "history.json": ["condor_history", "-json"]}
    else:
        ours = ["--sql", f"command LIKE '%{HERE}/work/%' AND job_id >= {cases['completed']['ids'][0]}"]
        questions = {"jobs.json": ["oarstat", "-f", "-J", *ours], "nodes.json": ["oarnodes", "-J"]}
        questions["version.txt"] = ["oarstat", "-V"]
    ANSWERS.mkdir()
    for name, command in questions.items():
        (ANSWERS / name).write_text(tool(*command))


began = int(time.time())
completed = submit("completed", echo("two words", "it's"))
failed = submit("failed", {**echo(), "stdin_path": "missing.txt"}, token=False)
held = submit(
    "held",
    {"script": "echo held\n", "shell": "/bin/sh", "attributes": {"custom_attributes": {"hold": True}}},
    settings={"default_duration": "0:03:00", "additional_attributes": '{"comment": "from the settings"}'},
)
submit("array", {"script": "echo part $PSIJ_ARRAY_INDEX", "stdout_path": "part-%a.txt"}, array="2-4:2")
submit("child that ran", echo("after", after_ok=[completed]))
submit("cancelled child", echo("never", after_ok=[failed]), token=False)
submit("waiting child", echo("later", after_ok=[held]))
if not HTCONDOR:
    psij_ext("hold", "--id", submit("held child", echo("much later", after_any=[held]), token=False))
submit_every_field([completed, completed, held, failed])
submit_from_python()
submit_uncertainly()

ending = ("completed", "failed", "array", "child that ran", "cancelled child", "uncertain")
psij_ext("wait", "--id", ",".join(i for name in ending for i in cases[name]["ids"]), "--timeout", "200", code=1)
time.sleep(20)  # for the watchers to settle, and the ended jobs to reach the history
save_answers()
facts = {"began": began, "host": socket.gethostname(), "user": os.environ["USER"], "folder": str(HERE)}
facts["site_setting"] = os.environ["CONDOR_CONFIG"] if HTCONDOR else str(BIN)
Path("cases.json").write_text(json.dumps({**facts, "cases": cases}, indent=1) + "\n")

kept = Path(sys.argv[2], SCHEDULER)
shutil.copytree("work/psij-ext", kept / "work/psij-ext")
shutil.copytree(ANSWERS, kept / "answers")
for path in ["cases.json", *HERE.glob("part-*.txt")]:
    shutil.copy(path, kept)
