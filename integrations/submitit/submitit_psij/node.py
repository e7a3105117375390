"""What runs in a job. It needs none of the scheduler's commands."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import ClassVar, NamedTuple

from submitit.core.job_environment import JobEnvironment
from submitit.core.submission import process_job
from submitit.core.utils import DelayedSubmission, JobPaths

#: Both schedulers are told to run a job again that exits with this.
RUN_AGAIN = 99
#: OAR does that only for a job that has run for over a minute.
FEWEST_SECONDS_TO_SIGNAL = 62
#: A large array takes a while to go in.
_SECONDS_TO_AWAIT_TICKET = 600
#: A scheduler kills a job's processes one by one, the newest first, and a function that loses a child still returns.
#: So its result is written only once the job has outlived it.
_SECONDS_TO_OUTLIVE = 0.5


class Ticket(NamedTuple):
    """What the jobs of one submit must know. It has their ids, so it is written once they are in."""

    folder: str
    job_ids: list[str]
    seconds_to_signal: int
    stderr_to_stdout: bool

    def write(self, path: Path) -> None:
        (draft := path.with_suffix(".tmp")).write_text(json.dumps(self._asdict()))
        draft.rename(path)

    @classmethod
    def awaited(cls, path: Path) -> Ticket:
        if not path.parent.is_dir():
            sys.exit(f"submitit needs a shared disk, and this node has no {path.parent}.")
        for _ in range(_SECONDS_TO_AWAIT_TICKET * 5):
            if path.name in os.listdir(path.parent):  # NFS would remember that it was missing, if asked by name
                return cls(**json.loads(path.read_text()))
            time.sleep(0.2)
        sys.exit(f"The program that submitted this job ended before it wrote {path}.")


class PsijJobEnvironment(JobEnvironment):
    _env: ClassVar[dict[str, str]] = {
        name: f"SUBMITIT_PSIJ_{name.upper()}"
        for name in (
            *("job_id", "array_job_id", "array_task_id", "num_tasks", "num_nodes"),
            *("node", "global_rank", "local_rank"),
        )
    }
    is_to_run_again: ClassVar[bool] = False

    @property
    def hostnames(self) -> list[str]:
        return Path(os.environ["PSIJ_NODEFILE"]).read_text().split()[:: self.num_tasks // self.num_nodes]

    def _handle_signals(self, paths: JobPaths, submission: DelayedSubmission) -> None:
        super()._handle_signals(paths, submission)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it for Slurm's sake, and a cancel sends it
        call = submission.result

        def outlived_result() -> object:
            try:
                return call()
            finally:
                time.sleep(_SECONDS_TO_OUTLIVE)

        vars(submission)["result"] = outlived_result  # submitit has no other hook that is given the submission

    def _requeue(self, countdown: int) -> None:
        PsijJobEnvironment.is_to_run_again = True


def _describe_job(job_id: str, nodes: int, tasks_per_node: int) -> None:
    rank = int(os.environ.get("PSIJ_RANK", 0))
    first, _, index = job_id.partition("_")
    known = {"job_id": first, "array_job_id": index and first, "array_task_id": index, "num_nodes": nodes}
    known |= {"num_tasks": nodes * tasks_per_node, "global_rank": rank}
    known["node"], known["local_rank"] = divmod(rank, tasks_per_node)
    for name, variable in PsijJobEnvironment._env.items():
        os.environ.pop(variable, None)  # a job's own jobs inherit them
        if known[name] != "":
            os.environ[variable] = str(known[name])
    os.environ["SUBMITIT_EXECUTOR"] = PsijJobEnvironment.name()


def main() -> None:
    """Its arguments are the ticket's path, the job's place in it, the nodes, and the tasks on each."""
    started = time.monotonic()
    ticket = Ticket.awaited(Path(sys.argv[1]))
    position, nodes, tasks_per_node = map(int, sys.argv[2:])
    _describe_job(ticket.job_ids[position], nodes, tasks_per_node)
    paths = JobPaths(ticket.folder, ticket.job_ids[position], PsijJobEnvironment().global_rank)
    paths.folder.mkdir(parents=True, exist_ok=True)
    for descriptor, path in ((1, paths.stdout), (2, paths.stdout if ticket.stderr_to_stdout else paths.stderr)):
        with path.open("ab") as log:
            os.dup2(log.fileno(), descriptor)

    # HTCondor gives no warning of the time limit, and OAR can miss its own.
    seconds = ticket.seconds_to_signal - (time.monotonic() - started)
    warning = (threading.main_thread().ident, PsijJobEnvironment._usr_sig())
    timer = threading.Timer(max(seconds, FEWEST_SECONDS_TO_SIGNAL), signal.pthread_kill, warning)
    timer.daemon = True
    timer.start()
    try:
        process_job(ticket.folder)
    except SystemExit as end:
        sys.exit(RUN_AGAIN if PsijJobEnvironment.is_to_run_again else 1 if end.code == RUN_AGAIN else end.code)
    finally:
        timer.cancel()
