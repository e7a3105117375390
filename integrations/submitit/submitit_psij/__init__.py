"""submitit on HTCondor and OAR. executor.py submits, job.py follows, and node.py runs in the job."""
