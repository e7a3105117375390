"""Each way in which a call can fail, with its word and exit code in the scripts."""

from __future__ import annotations

#: Open OnDemand looks for these words.
UNKNOWN_ID = "Invalid job id specified"


class Error(Exception):
    kind = "internal"
    exit_code = 1
    transient = False
    #: Repeating the submit with this token cannot double a job.
    token: str | None = None
    #: After a batch that went in only in part: an id or None for each job.
    submitted: list[str | None] | None = None


class BadInput(Error, ValueError):
    kind = "bad_input"
    exit_code = 2


class Unsupported(Error):
    """The scheduler cannot do what was asked."""

    kind = "unsupported"


class Refused(Error):
    """The scheduler said no."""

    kind = "refused"


class TooManyJobs(Refused):
    """The scheduler may take the same jobs in smaller batches."""


class StorageError(Error):
    kind = "refused"


class Unreachable(Error):
    kind = "unreachable"
    exit_code = 3
    transient = True


class Misconfigured(Unreachable):
    """Unreachable until somebody mends the set-up."""

    transient = False


class Unreadable(Unreachable):
    """A file may be there, but it cannot be read."""

    def __init__(self, path: str, why: str) -> None:
        super().__init__(f"cannot read {path}: {why}")
        self.transient = "Permission denied" not in why


class Interrupted(Unreachable):
    """A command was cut short, so it may or may not have had its effect."""

    def __init__(self, message: str, otherwise: type[Error] = Unreachable) -> None:
        super().__init__(message)
        #: What it amounts to if it turns out to have had none.
        self.otherwise = otherwise


class CannotStart(Unreachable):
    """The jobs went in without something that they need, and that cannot be added."""


class Uncertain(Error):
    kind = "uncertain"
    exit_code = 4


class Stopped(Uncertain):
    """A signal cut a submit short."""

    def __init__(self, signal: int) -> None:
        super().__init__("the submit was interrupted, and may have gone in")
        self.exit_code = 128 + signal


class TimedOut(Error):
    kind = "timeout"
    exit_code = 5
