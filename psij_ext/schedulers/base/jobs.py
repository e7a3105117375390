"""How jobs are read and changed, once they are in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Callable, ClassVar, NamedTuple

from psij_ext.core.model import Action, Outcome, Record, epoch_of

#: Takes ids by their batches' folders, and gives the records of ended jobs by folder and id.
EndsFromFiles = Callable[[Mapping[str, Sequence[str]]], dict[str, dict[str, Record]]]


class Place(NamedTuple):
    """Of a job in the order of submission."""

    #: In epoch seconds, or 0 for all jobs where the numbers say enough.
    submitted: int
    numbers: tuple[int, ...] = ()
    server: str = ""


class Jobs(ABC):
    """Reads jobs. A query that fails raises Unreachable, and never returns nothing.

    If only some ids could not be asked about, each of those gets a record that `is_unanswered`.
    """

    @abstractmethod
    def check_id(self, text: str) -> str:
        """The id in its one spelling. Raises BadInput."""

    def names_one_job(self, native_id: str) -> bool:
        return True

    def server_of(self, native_id: str) -> Hashable:
        """Jobs with different servers are followed and acted on apart, so that one's outage spares the others."""
        return None

    @abstractmethod
    def lookup(self, wanted: Sequence[str | Record], /, *, brief: bool = False) -> dict[str, list[Record]]:
        """By id, the jobs that each stands for. An unknown one is left out. With none, nothing is asked.

        Each is a checked id, or an earlier record of its job. With `brief`, a job that has not ended may have little
        more than its state.
        """

    def expect(self, ids: Sequence[str], /) -> None:  # noqa: B027
        """These will be looked up in portions, so a search that is as slow for all of them may be made only once."""

    @abstractmethod
    def unfinished(self, owner: str | None, *, with_unmade: bool = False) -> list[Record]:
        """The UNMADE jobs are those that the scheduler will only put in its queue later."""

    @abstractmethod
    def in_steps(
        self, owner: str | None, since: int | None, before: Place | None, count: int | None
    ) -> Iterator[tuple[list[Record], Place | None]]:
        """All jobs but those that ended before a time, and maybe others. It reads little of what is older.

        For a page of about `count` jobs before that place, they come in steps from the newest back. Each step has more
        records, and a place from which on all have now been given. The last has None. With no count, there is one.
        """

    @abstractmethod
    def ids_submitted_since(self, owner: str | None, since: int) -> list[str]:
        """Ended jobs too. It costs little where there are few, however many older ones wait."""

    def given_ids(self, ids: Sequence[str]) -> list[str]:
        """For ids from that query: those that the jobs' submitters were given."""
        return list(ids)

    def place(self, record: Record) -> Place:
        """It never changes while the scheduler knows the job."""
        job, _, server = record.native_id.partition("@")
        return Place(epoch_of(record.submission_time), tuple(map(int, job.split("."))), server)

    def logged_ends(self, ids: Mapping[str, Sequence[str]], /) -> dict[str, dict[str, Record]]:
        """By folder, those of these jobs whose end a batch's own files tell for certain, where a query costs more."""
        return {}

    def stored_ends(self, ids: Mapping[str, Sequence[str]], /) -> dict[str, dict[str, Record]]:
        """The same for jobs that `unfinished` has left out, and a caller who need not know how they ended."""
        return self.logged_ends(ids)

    def identify(self, records: dict[str, Record]) -> dict[str, Record]:
        """Completes brief records that are not identified. One whose job has gone meanwhile is left out."""
        return records

    def is_same_job(self, known: Record, answer: Record) -> bool:
        return known.is_same_job(answer)

    def recall(self, known: Record) -> Record | None:
        """The end of a job that the scheduler no longer has under its id, if something else tells of it.

        The record is unanswered if that source cannot be read just now.
        """
        return None

    def output_on_node(self, record: Record, stream: str, size: int) -> bytes | None:
        """The last bytes of a running job's stdout or stderr. None if that goes straight to its file."""
        return None

    def why_waiting(self, record: Record) -> list[str]:
        """What the scheduler can add to the reason of a job that waits. It may take a costly query."""
        return []

    def fetch_output(self, records: Sequence[Record], timeout: float) -> str | None:
        """For jobs whose records say OUTPUT_WAITS. Gives the complaint if it failed for any of them."""
        return None


class Actions(ABC):
    ids_per_call: ClassVar[int]

    @abstractmethod
    def apply(self, action: Action, records: Sequence[Record]) -> dict[str, Outcome]:
        """Holds, releases or deletes jobs of one server. A job that the scheduler said nothing of is left out.

        Jobs that are UNMADE come in a call of their own, however many they are.
        """

    def keep_held(self, records: Sequence[Record]) -> None:  # noqa: B027
        """The user wants these jobs held, and they are already, though maybe for another cause."""

    def delete_waiting(self, wanted: Sequence[str | Record], /) -> dict[str, Outcome]:
        """Where one call costs less than to look them up: deletes those of these jobs that wait, and names them.

        Each id names one job, and a record means that very job. One that is left out is untouched, unless this raises.
        """
        return {}


class Hint(Enum):
    """What a batch's file says of a job when it cannot give the job's record."""

    #: Something happened that the scheduler must be asked about.
    CHANGED = auto()
    #: The job's program is over, and the scheduler will say so in a moment.
    ENDING = auto()


class ProgressReader(ABC):
    """Reads one batch's progress file."""

    #: What closes each entry.
    terminator: ClassVar[bytes]

    @abstractmethod
    def add_entries(self, content: bytes) -> Collection[int]:
        """Takes in whole entries, and gives the members that they speak of."""

    @abstractmethod
    def report(self, member: int, record: Record) -> Record | Hint | None:
        """The record brought up to date, or a Hint, or None if the file has nothing to say of this job."""
