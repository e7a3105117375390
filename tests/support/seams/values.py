"""Records, errors and the other plain values."""

from psij_ext.about import __version__, scheduler_names
from psij_ext.core import errors, log
from psij_ext.core.clock import SYSTEM_CLOCK
from psij_ext.core.errors import (
    BadInput,
    Code,
    Error,
    Interrupted,
    Misconfigured,
    Refused,
    StorageError,
    TooManyJobs,
    Uncertain,
    Unreachable,
    Unreadable,
    Unsupported,
)
from psij_ext.core.history import UsageRow
from psij_ext.core.model import JOB_ID_IN_PATH, Outcome, Record, iso_time
from psij_ext.core.request import Request
from psij_ext.core.text import hms, version_numbers
