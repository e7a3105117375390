"""HTCondor's settings, and the readers of what its commands print."""

from psij_ext.schedulers.htcondor.formats import ads, replies, states
from psij_ext.schedulers.htcondor.query import eventlog
from psij_ext.schedulers.htcondor.settings import HTCondorSettings
from psij_ext.schedulers.htcondor.submit.submitter import CondorSubmitter
from psij_ext.schedulers.htcondor.usage import history, history_files
from psij_ext.schedulers.htcondor.usage.history import NUMBERS, TEXTS
from psij_ext.schedulers.htcondor.usage.printout import Printout
from psij_ext.schedulers.htcondor.watcher import waits
