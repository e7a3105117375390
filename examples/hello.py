"""Runs one job and prints each state: python hello.py htcondor|oar"""

import sys
from pathlib import Path

from psij import Job, JobExecutor, JobSpec

executor = JobExecutor.get_instance(sys.argv[1])
executor.set_job_status_callback(lambda job, status: print(job.native_id, status.state))

job = Job(JobSpec("echo", ["Hello from PSI/J"]))
executor.submit(job)
status = job.wait()

print("exit code", status.exit_code)
print(Path(job.current_info.stdout_path).read_text(), end="")
