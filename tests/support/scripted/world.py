"""One test's scripted host, scheduler and clock, with sessions and executors on them."""

from unittest.mock import patch

from psij import Job, JobAttributes, JobSpec

from psij_ext import HTCondorExecutor, OARExecutor
from psij_ext.cli import main, verbs
from psij_ext.cli.verb import Verb
from psij_ext.core.model import Action
from psij_ext.inputs.specs.spec import read_specs, throttled
from psij_ext.jobs import control
from psij_ext.jobs.cleanup.cleaner import Cleaner
from psij_ext.jobs.query.find import find
from psij_ext.jobs.query.selection import Selection
from psij_ext.jobs.submit.submission import Submission, preview
from psij_ext.schedulers import scheduler_class
from psij_ext.session import Session
from support.scripted.host import FakeClock, ScriptedHost
from support.scripted.htcondor import ScriptedHTCondor
from support.scripted.oar import ScriptedOar

_KINDS = {"htcondor": (ScriptedHTCondor, HTCondorExecutor), "oar": (ScriptedOar, OARExecutor)}


def spec(*arguments, **custom):
    return {"executable": "/bin/program", "arguments": list(arguments), "attributes": {"custom_attributes": custom}}


def job(*arguments, **custom):
    return Job(JobSpec("/bin/program", list(arguments), attributes=JobAttributes(custom_attributes=custom)))


class World:
    def __init__(self, name):
        self.name = name
        self.clock = FakeClock()
        self.host = ScriptedHost(self.clock)
        self.own_host = self.host
        self.cluster = _KINDS[name][0](self.host)
        self.settings = scheduler_class(name).settings_class()
        #: What would run in the background. A test runs it when it likes.
        self.threads = []

    def scheduler(self):
        return scheduler_class(self.name)(self.settings, self.host, self.clock)

    def session(self):
        """Each is as a new process would have it."""
        return Session(self.settings, self.host, self.own_host, self.clock, self.threads.append)

    def executor(self):
        return type("Executor", (_KINDS[self.name][1],), {"_open_session": lambda *_: self.session()})()

    def command(self, *argv):
        """Runs a verb in this process, and gives its exit code."""
        with patch.object(Verb, "open_session", lambda _: self.session()):
            words = [argv[0], "--executor", self.name, *argv[1:]]
            return main.guarded(lambda: main.run(verbs.parse(words)), words)

    def outcomes(self, verb, selection, **options):
        return control.act(self.session(), Action(verb), Selection(**selection), **options)

    def act(self, verb, *ids):
        return [outcome.outcome for outcome in self.outcomes(verb, {"ids": ids})]

    def run_threads(self):
        while self.threads:
            self.threads.pop(0)()

    def submit_records(self, *specs, token=None, max_running=None):
        requests = read_specs(list(specs or [spec()]), self.settings)
        return Submission(self.session(), throttled(requests, max_running), token).send()

    def submit(self, *specs, **options):
        return [record.native_id for record in self.submit_records(*specs, **options)]

    def render(self, *specs):
        return preview(self.session(), read_specs(list(specs), self.settings))[1]

    def find(self, **selection):
        return find(self.session(), Selection(**selection))

    def records(self, *ids):
        return self.find(ids=ids).records

    def clean_up(self):
        Cleaner(self.session()).run_if_due()

    def states(self, *ids):
        return [record.current_state for record in self.records(*ids)]

    def paths(self, word):
        return [path for path in self.host.files if word in path]
