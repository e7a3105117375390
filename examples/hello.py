"""Runs one job and prints each state: python hello.py htcondor|oar"""

import sys
from pathlib import Path

from psij import Job, JobExecutor, JobSpec, JobState

executor = JobExecutor.get_instance(sys.argv[1])
job = Job(JobSpec("sh", ["-c", "sleep 2; echo Hello from PSI/J"]))

executor.submit(job)
print(job.native_id, job.status.state)
print(job.native_id, job.wait(target_states=JobState.ACTIVE).state)
print(job.native_id, job.wait().state, "with exit code", job.status.exit_code)
print(Path(job.current_info.stdout_path).read_text(), end="")
