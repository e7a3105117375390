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
    #: What a person at the command line should do next.
    advice = "Please report this."

    def advised(self, advice: str) -> Error:
        self.advice = advice
        return self


class BadInput(Error, ValueError):
    kind = "bad_input"
    exit_code = 2
    advice = "See --help for examples."


class Unsupported(Error):
    """The scheduler cannot do what was asked."""

    kind = "unsupported"
    advice = "Leave that out, or ask for it in another way."


class Refused(Error):
    """The scheduler said no."""

    kind = "refused"
    advice = "Correct the cause, and try again."


class TooManyJobs(Refused):
    """The scheduler may take the same jobs in smaller batches."""


class StorageError(Error):
    kind = "refused"
    advice = "Make room or mend the permissions there, or set another work_directory."


class Unreachable(Error):
    kind = "unreachable"
    exit_code = 3
    transient = True
    advice = "Try again later, or run `psij-ext doctor`."


class Misconfigured(Unreachable):
    """Unreachable until somebody mends the set-up."""

    transient = False
    advice = "Run `psij-ext doctor` to check the set-up."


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
    advice = "Look at `psij-ext ls` before you submit again."


class Stopped(Uncertain):
    """A signal cut a submit short."""

    def __init__(self, signal: int) -> None:
        super().__init__("the submit was interrupted, and may have gone in")
        self.exit_code = 128 + signal


class TimedOut(Error):
    kind = "timeout"
    exit_code = 5
    advice = "Wait again, or see why they wait with `psij-ext ls --explain`."
