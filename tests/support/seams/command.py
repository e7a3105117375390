"""The verbs and their options, and the gate for restricted keys."""

from psij_ext.cli import gate, main, verbs
from psij_ext.cli.main import guarded
from psij_ext.cli.options import job_input
from psij_ext.cli.options.job_flags import job_flag
from psij_ext.cli.options.job_input import JobInput
from psij_ext.cli.options.selection import _listed_ids, selector
from psij_ext.cli.output import printer, waiting
from psij_ext.cli.verb import Verb, option, switch
from psij_ext.cli.verbs import EXAMPLES, VERBS, ls, parse, verb_class
from psij_ext.cli.verbs import wait as wait_verb
