"""Submits waiting jobs, follows them, and prints what that costs this process: follow.py SCHEDULER COUNT"""

import json
import sys
import threading
import time
from pathlib import Path

from psij import Job, JobAttributes, JobExecutor, JobSpec

name, count = sys.argv[1], int(sys.argv[2])
commands = []
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and commands.append(event))

held = JobAttributes(custom_attributes={f"{name}.hold": True})
jobs = [Job(JobSpec(f"/bin/program{number}", [str(number)], attributes=held)) for number in range(count)]
started = time.perf_counter()
JobExecutor.get_instance(name).submit_many(jobs)
submit = time.perf_counter() - started

time.sleep(15)
cpu, before = time.process_time(), len(commands)
time.sleep(60)
peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
figures = {"cpu": (time.process_time() - cpu) / 60, "queries": len(commands) - before, "megabytes": peak / 1e6}
# PSI/J starts a reaper thread of its own when any child process exits.
threads = sum(thread.daemon and "Reaper" not in thread.name for thread in threading.enumerate())
print(json.dumps({"submit": submit, "threads": threads, **figures}))
