"""What the two scripted schedulers share: a table of jobs, which a test moves on by hand."""

from dataclasses import dataclass, field

from psij_ext.watcher.watch import TICK
from support.scripted.host import USER


@dataclass
class ScriptedJob:
    id: str
    #: The folder of its batch, and its place there; a watcher has no place.
    folder: str
    member: object
    #: waiting, held, running, exited or removed.
    state: str
    submitted: int
    owner: str = USER
    exit_code: object = None
    started: object = None
    ended: object = None
    #: What only one of the schedulers records.
    own: dict = field(default_factory=dict)

    @property
    def is_watcher(self):
        return self.member is None

    @property
    def is_over(self):
        return self.state in ("exited", "removed")


class ScriptedCluster:
    """It prints what the real tools print, as far as psij-ext reads it. The live tests check the real ones."""

    def __init__(self, host):
        self.host = host
        self.jobs = {}
        self.is_down = False
        #: A site rule: is given the new jobs of a submit, and gives the reason to refuse them, if there is one.
        self.refusal = lambda jobs: None
        #: The folder and member of each start of a user's program.
        self.runs = []
        #: The one that is at work, and how many there have been.
        self.watcher, self.watchers_started = None, 0
        self.has_python = True
        for name in self.tools:
            host.programs[name] = self._unless_down(getattr(self, name))

    def _unless_down(self, program):
        return lambda arguments, directory: (1, "", self.outage) if self.is_down else program(arguments, directory)

    @property
    def now(self):
        return int(self.host.clock.now)

    def users_jobs(self):
        return [job for job in self.jobs.values() if not job.is_watcher]

    def watchers(self):
        return [job for job in self.jobs.values() if job.is_watcher and not job.id.endswith(".1")]

    def change(self, job, state):
        job.state = state
        job.started = self.now if state == "running" else job.started
        job.ended = self.now if job.is_over else None
        if job.folder and any(path.startswith(f"{job.folder}/") for path in self.host.files) and not job.is_watcher:
            self.note_in_file(job)

    def start(self, native_id):
        job = self.jobs[native_id]
        if f"{job.folder}/job-0.sh" in self.host.files:
            self.runs.append((job.folder, job.member))
        self.change(job, "running")

    def end(self, native_id, exit_code=0):
        self.jobs[native_id].exit_code = exit_code
        self.change(self.jobs[native_id], "exited")

    def run(self, native_id, exit_code=0):
        self.start(native_id)
        self.end(native_id, exit_code)

    def watch(self, seconds=2):
        """Lets the watcher work for that long, or until it leaves."""
        until = self.host.clock.now + seconds
        while self.watcher and self.host.clock.now < until:
            self.watcher.process.step()
            if self.watcher.process.has_left:
                self.end_watcher()
            self.host.clock.sleep(TICK)

    def able_to_start(self):
        return [job.id for job in self.users_jobs() if self.can_start(job)]

    def run_all(self):
        """Every job that can start runs, and so does every job that the watcher then lets run."""
        for _ in range(2):
            self.watch(20)
            while ids := self.able_to_start():
                for native_id in ids:
                    self.run(native_id)
                self.watch()

    def can_start(self, job):
        return job.state == "waiting"

    def forget(self, native_id):
        del self.jobs[native_id]
