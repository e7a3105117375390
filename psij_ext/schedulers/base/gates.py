"""What a watcher needs of its scheduler. A child is a job with a gate: it cannot start until that is open."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple

from psij_ext.core.model import Gate, Record

HEARTBEAT_SECONDS = 10


class Child(NamedTuple):
    #: Only what tells it from any other job.
    record: Record
    gate: Gate
    #: Pairs of a condition and a parent's id.
    conditions: tuple[tuple[str, str], ...]
    #: The children with one throttle share `max_running` places.
    throttle: str | None = None
    max_running: int = 0
    #: Its folder was missing, so its gate and its conditions are not known.
    is_unread: bool = False


class Gates(ABC):
    """Any call may raise an Error, and is then made again. Of two watchers, the one that began last stays."""

    sees_work_directory = True
    #: Once it is true, as when another has taken its place, this watcher must do no more.
    is_dismissed = False

    @abstractmethod
    def begin(self) -> None:
        """Shows submitters that this watcher is at work, in the place of any other, and with no trouble."""

    @abstractmethod
    def news(self) -> Sequence[str] | None:
        """Cheap. The ids of jobs that were acted on; None unless there are such jobs, or may be new children."""

    @abstractmethod
    def new_children(self) -> list[Child]:
        """Each is given once. An open one is among them if it may take up a place of a throttle."""

    @abstractmethod
    def rewind(self) -> None:
        """All children count as new again."""

    @abstractmethod
    def open(self, children: Sequence[Child]) -> Collection[str]:
        """Leaves a user's hold as it is. Gives the ids of those that it has seen open."""

    @abstractmethod
    def close(self, children: Sequence[Child]) -> Collection[str]:
        """Only if they are held. Gives the ids of those that it has seen closed."""

    @abstractmethod
    def cancel(self, children: Sequence[tuple[Child, str]]) -> None:
        """Each with the reason that its record is to give."""

    @abstractmethod
    def report(self, trouble: str | None, without_folder: Sequence[Child]) -> None:
        """Has the waiting children's records say what the watcher cannot do, or no longer say so."""

    @abstractmethod
    def leave(self) -> bool:
        """For when nothing waits. True if submitters will now start another watcher; False if this one must stay."""

    def follow_up(self) -> None:  # noqa: B027
        """Is called several times a second."""

    def beat(self) -> None:  # noqa: B027
        """Is called from another thread, every HEARTBEAT_SECONDS, however long a command takes."""

    def forget(self, folder: str) -> None:  # noqa: B027
        """No watcher will need this batch again."""
