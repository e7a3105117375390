"""The parts of FunctionExecutor that can be tried with no scheduler, or whose limits a test changes."""

from psij_ext.functions import bundles, courier, node, pickles, pool, start
from psij_ext.functions.courier import Job
from psij_ext.functions.fingerprints import Fingerprints
from psij_ext.functions.task import Task
from psij_ext.store.calls import CallNotes
