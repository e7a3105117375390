"""Other libraries at the same work: putting many held jobs in the queue."""

import asyncio

from dask_jobqueue.htcondor import HTCondorJob
from dask_jobqueue.oar import OARJob
from parsl.providers import CondorProvider


def parsl(folder, count):
    provider = CondorProvider(scheduler_options="hold = true", max_blocks=count)
    provider.script_dir = str(folder)
    for number in range(count):
        assert provider.submit(f"/bin/program{number}", 1)


def dask(job_class, **options):
    async def start_all(folder, count):
        jobs = [job_class("tcp://127.0.0.1:1", name=str(n), cores=1, memory="1GB", **options) for n in range(count)]
        for job in jobs:
            await job.start()

    return lambda folder, count: asyncio.run(start_all(folder, count))


FOR = {
    "htcondor": {
        "Parsl": (1000, parsl),
        "dask-jobqueue": (1000, dask(HTCondorJob, disk="1MB", job_extra_directives={"hold": "true"})),
    },
    "oar": {"dask-jobqueue": (100, dask(OARJob, job_extra_directives=["--hold"]))},
}
