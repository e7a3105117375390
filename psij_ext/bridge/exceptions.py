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


@contextmanager
def as_psij_exceptions() -> Iterator[None]:
    try:
        yield
    except Error as error:
        if isinstance(error, (BadInput, Unsupported)) and not error.submitted:
            raise InvalidJobException(str(error), exception=error) from None
        raise (JobRefused if isinstance(error, Refused) else SubmitError)(str(error), error) from None
