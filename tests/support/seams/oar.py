"""OAR's settings, and the readers of what its commands print."""

from psij_ext.schedulers.oar import usage as oar_usage
from psij_ext.schedulers.oar.client import Client
from psij_ext.schedulers.oar.formats import nodes, parse, replies
from psij_ext.schedulers.oar.query import jobs as oar_jobs
from psij_ext.schedulers.oar.query import records
from psij_ext.schedulers.oar.settings import OARSettings
from psij_ext.schedulers.oar.submit.submitter import OarSubmitter
from psij_ext.schedulers.oar.tools import OarTools, job_command
from psij_ext.schedulers.oar.usage import program_of
