"""Our errors, as the exceptions that PSI/J's callers catch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from psij import InvalidJobException, SubmitException

from psij_ext.core.errors import BadInput, Error, Refused, Unsupported


class SubmitError(SubmitException):
    """A SubmitException that also says what a repeat must know."""

    def __init__(self, message: str, cause: Error | None = None) -> None:
        SubmitException.__init__(self, message, cause, transient=bool(cause and cause.transient))
        self.args = (message,)
        #: As in the scripts: refused, unreachable, uncertain and so on.
        self.kind = cause.kind if cause else Refused.kind
        #: Finer than the kind, as in `login_needed`.
        self.code = (cause.code if cause else Refused.code).value
        #: Set if the jobs may have gone in. Submitting them again with it cannot double them.
        self.token = cause.token if cause else None
        #: After a batch that went in only in part: an id or None for each job.
        self.submitted = cause.submitted if cause else None


class JobRefused(SubmitError, InvalidJobException):
    """The scheduler itself would not take the job, which PSI/J's callers look for under both names."""


class JobError(Exception):
    """A job has ended with no result for a call of a function."""

    def __init__(self, message: str, native_id: str, cause: str, stderr: str) -> None:
        super().__init__(message, native_id, cause, stderr)
        self.native_id = native_id
        #: As in a record.
        self.cause = cause
        #: Only its end.
        self.stderr = stderr

    def __str__(self) -> str:
        return str(self.args[0])


def psij_exception(error: Error) -> Exception:
    if isinstance(error, (BadInput, Unsupported)) and not error.submitted:
        return InvalidJobException(str(error), exception=error)
    return (JobRefused if isinstance(error, Refused) else SubmitError)(str(error), error)


@contextmanager
def as_psij_exceptions() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise psij_exception(error) from None
