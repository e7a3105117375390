"""Parts of features, for a case that the scripted world cannot bring about, or a limit that a test shrinks."""

from psij_ext.bridge import callbacks
from psij_ext.bridge.convert import JobInfo
from psij_ext.jobs import control
from psij_ext.jobs import output as job_output
from psij_ext.jobs.cleanup import cleaner
from psij_ext.jobs.files import delivery
from psij_ext.jobs.files.delivery import Delivery
from psij_ext.jobs.files.fetch import JobFiles
from psij_ext.jobs.files.parts import Part, names_to_fetch, places
from psij_ext.jobs.follow.background import follow
from psij_ext.jobs.follow.latest import latest_submits
from psij_ext.jobs.output import OutputReader, read_logs
from psij_ext.jobs.query import find as finding
from psij_ext.jobs.query.answers import ask
from psij_ext.jobs.query.find import Purpose, find
from psij_ext.jobs.query.selection import Selection
from psij_ext.jobs.submit.plan import Planner
from psij_ext.jobs.submit.submission import Submission
from psij_ext.schedulers import scheduler_class
from psij_ext.schedulers.base.submitter import Batch
from psij_ext.session import Session
from psij_ext.store import digest, label, ledger, specs
from psij_ext.store.batch import StoredBatch, encode_manifest
from psij_ext.store.directories import SentFiles
from psij_ext.store.layout import Workdir
from psij_ext.store.tally import Tally
from psij_ext.store.waits import announcement
from psij_ext.usage.pseudonyms import Keyed
