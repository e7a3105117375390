"""Each way in which a call can fail, with its word and exit code in the scripts."""

from __future__ import annotations

from enum import Enum
from typing import TypeVar

E = TypeVar("E", bound="Error")

#: Open OnDemand looks for these words.
UNKNOWN_ID = "Invalid job id specified"
INCOMPLETE = "the export is incomplete: "


class Code(Enum):
    """What a program may branch on. No value ever changes, and schemas/error.json explains each."""

    INTERNAL = "internal"
    BAD_INPUT = "bad_input"
    OVER_LIMIT = "over_limit"
    NO_SUCH_FILE = "no_such_file"
    TOKEN_CONFLICT = "token_conflict"
    UNSUPPORTED = "unsupported"
    REFUSED = "refused"
    UNKNOWN_ID = "unknown_id"
    NO_SPEC = "no_spec"
    NOT_ENDED = "not_ended"
    NOT_YOURS = "not_yours"
    NOT_ALLOWED = "not_allowed"
    CLEARED = "cleared"
    FILE_CONFLICT = "file_conflict"
    CANNOT_WRITE = "cannot_write"
    UNREACHABLE = "unreachable"
    NO_CONNECTION = "no_connection"
    LOGIN_NEEDED = "login_needed"
    HOST_KEY = "host_key"
    NO_SESSION = "no_session"
    NO_SUCH_COMMAND = "no_such_command"
    MISCONFIGURED = "misconfigured"
    CANNOT_READ = "cannot_read"
    UNCERTAIN = "uncertain"
    INTERRUPTED = "interrupted"
    TIMEOUT = "timeout"


class Error(Exception):
    kind = "internal"
    code = Code.INTERNAL
    exit_code = 1
    transient = False
    #: Repeating the submit with this token cannot double a job.
    token: str | None = None
    #: After a batch that went in only in part: an id or None for each job.
    submitted: list[str | None] | None = None
    #: For a bad spec: its place in the list, and in `field` the path of its key.
    index: int | None = None
    #: What a person at the command line should do next.
    advice = "Please report this."

    def __init__(self, message: object = "", *, code: Code | None = None, field: str | None = None) -> None:
        super().__init__(message)
        self.code, self.field = code or self.code, field

    def advised(self: E, advice: str) -> E:
        self.advice = advice
        return self


class BadInput(Error, ValueError):
    kind = "bad_input"
    code = Code.BAD_INPUT
    exit_code = 2
    advice = "See --help for examples."


class Incomplete(BadInput):
    advice = "Only its whole records were read. Save or copy it again."

    def __init__(self, path: str, why: str) -> None:
        super().__init__(f"{INCOMPLETE}{path} {why}")


class Unsupported(Error):
    """The scheduler cannot do what was asked."""

    kind = "unsupported"
    code = Code.UNSUPPORTED
    advice = "Leave that out, or ask for it in another way."


class Refused(Error):
    """The scheduler said no."""

    kind = "refused"
    code = Code.REFUSED
    advice = "Correct the cause, and try again."


class TooManyJobs(Refused):
    """The scheduler may take the same jobs in smaller batches."""

    code = Code.OVER_LIMIT


class StorageError(Error):
    kind = "refused"
    code = Code.CANNOT_WRITE
    advice = "Make room or mend the permissions there, or set another work_directory."


class Unreachable(Error):
    kind = "unreachable"
    code = Code.UNREACHABLE
    exit_code = 3
    transient = True
    advice = "Try again later, or run `psij-ext doctor`."


class Misconfigured(Unreachable):
    """Unreachable until somebody mends the set-up."""

    code = Code.MISCONFIGURED
    transient = False
    advice = "Run `psij-ext doctor` to check the set-up."


class Unreadable(Unreachable):
    """A file may be there, but it cannot be read."""

    def __init__(self, path: str, why: str) -> None:
        super().__init__(f"cannot read {path}: {why}", code=Code.CANNOT_READ)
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
    code = Code.UNCERTAIN
    exit_code = 4
    advice = "Look at `psij-ext ls` before you submit again."


class Stopped(Uncertain):
    """A signal cut a submit short."""

    def __init__(self, signal: int) -> None:
        super().__init__("the submit was interrupted, and may have gone in", code=Code.INTERRUPTED)
        self.exit_code = 128 + signal


class TimedOut(Error):
    kind = "timeout"
    code = Code.TIMEOUT
    exit_code = 5
    advice = "Wait again, or see why they wait with `psij-ext ls --explain`."
