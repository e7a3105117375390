"""What a scheduler's folder provides. Every call works in bulk, and none assumes a command line."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Callable, ClassVar, Generic, NamedTuple, TypeVar

from psij_ext.core.clock import Clock
from psij_ext.core.model import Action, HistoryEntry, Node, Outcome, Record, Request, epoch_of
from psij_ext.host import Host
from psij_ext.inputs.settings import Settings
from psij_ext.store.layout import Workdir

if TYPE_CHECKING:
    from psij_ext.schedulers.gates import Gates

#: A scheduler's own words for a request.
Options = TypeVar("Options")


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


class Plan(Generic[Options]):
    """A request that the scheduler can honour."""

    __slots__ = ("request", "group", "options")

    def __init__(self, request: Request, group: Hashable, options: Options) -> None:
        self.request = request
        #: Plans with equal groups can go in one call.
        self.group = group
        self.options = options


class Batch(Generic[Options]):
    """The jobs of one call. A job's member number is its place in the two lists."""

    def __init__(
        self, folder: str, requests: Sequence[Request], options: Sequence[Options], inherited: Mapping[str, str]
    ) -> None:
        self.folder = folder
        self.requests = requests
        self.options = options
        #: The variables for those jobs that inherit the environment.
        self.inherited = inherited
        #: Those of them that must stay on the user's own machines.
        self.secrets: Collection[str] = ()
        #: Under `max_running`: a name that all batches of the submit share, and how many may start unwatched.
        self.throttle: str | None = None
        self.free_places = 0
        #: Later batches of the submit depend on some of its jobs.
        self.has_children = False

    @property
    def first(self) -> Request:
        return self.requests[0]


class Submitted(NamedTuple):
    ids: list[str]
    #: What the site had to say.
    notices: list[str]


class Submitter(ABC, Generic[Options]):
    """Made for one submit."""

    batch_limit: ClassVar[int]
    #: A batch goes in whole or not at all. Otherwise, a `send` that is cut short may have made its first members.
    is_atomic: ClassVar[bool] = True

    @abstractmethod
    def plan(self, request: Request) -> Plan[Options]:
        """Raises BadInput or Unsupported, naming the field."""

    def watcher_of(self, options: Options) -> Hashable:
        """Equal for jobs that one watcher would serve."""
        return None

    @abstractmethod
    def files(self, batch: Batch[Options]) -> dict[str, str]:
        """What must be in the batch's folder before it is sent."""

    @abstractmethod
    def preview(self, batch: Batch[Options]) -> str:
        """What `send` would do, under headings that start with `#`, for a dry run."""

    @abstractmethod
    def send(self, batch: Batch[Options]) -> Submitted:
        """The ids are by member. Raises Interrupted unless it is sure what went in.

        For gated jobs it first makes sure of a watcher, so that they get one even if this process dies.
        """

    @abstractmethod
    def is_sending(self, folder: str) -> bool:
        """Whether something that any process began for this batch could still reach the scheduler."""

    @abstractmethod
    def find(self, folder: str, queue_name: str | None) -> list[str]:
        """The ids of the jobs that carry this batch's mark, by member."""

    def settle(self, batch: Batch[Options], found: Sequence[str], /, *, was_refused: bool) -> None:
        """For a batch that nothing is sending any more, and of which `find` gave only these jobs.

        Makes sure that no other can run, or raises Unreachable.
        """

    @abstractmethod
    def finish(self, batch: Batch[Options], ids: Sequence[str], /, *, recovered: bool) -> None:
        """Does what the jobs still need in order to run. With `recovered`, any part of it may be done already.

        Raises CannotStart only if nothing can have let them start.
        """

    def leftovers(self, folder: str, ids: Sequence[str], /) -> list[str]:
        """Files outside a batch's folder that go when it does."""
        return []


class Hint(Enum):
    """What a batch's file says of a job when it cannot give the job's record."""

    #: Something happened that the scheduler must be asked about.
    CHANGED = auto()
    #: The job's program is over, and the scheduler will say so in a moment.
    ENDING = auto()


class ProgressReader(ABC):
    """Reads the file in one batch's folder that grows as its jobs move on."""

    file_name: ClassVar[str]
    #: What closes each entry.
    terminator: ClassVar[bytes]

    @abstractmethod
    def add_entries(self, content: bytes) -> Collection[int]:
        """Takes in whole entries, and gives the members that they speak of."""

    @abstractmethod
    def report(self, member: int, record: Record) -> Record | Hint | None:
        """The record brought up to date, or a Hint, or None if the file has nothing to say of this job."""


class Check(NamedTuple):
    """One row of `doctor`."""

    name: str
    #: Says what it found, or raises.
    run: Callable[[], str]
    remedy: str
    #: The later checks depend on it.
    essential: bool = False


class Site(ABC):
    """The cluster apart from its jobs, for portals and for `doctor`."""

    oldest_version: ClassVar[str]

    @abstractmethod
    def locate_tools(self) -> str:
        """Says where the means to reach the scheduler were found. Raises Misconfigured."""

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def nodes(self) -> list[Node]: ...

    @abstractmethod
    def accounts(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    def queues(self) -> list[dict[str, Any]]: ...

    def own_checks(self) -> list[Check]:
        """Whether this scheduler's own settings can work here. They run once the scheduler has answered."""
        return []


class Scheduler(ABC):
    """Puts one scheduler's parts together. Those that most calls do not need are made, and imported, on demand."""

    settings_class: ClassVar[type[Settings]]
    workdir: Workdir
    jobs: Jobs

    @abstractmethod
    def __init__(self, settings: Settings, host: Host, clock: Clock) -> None:
        """Does not use the host yet."""

    def reads_scripts_as_oar_3(self) -> bool:
        """Otherwise a job script means what it does to OAR 2. The answer can cost a command."""
        return False

    @abstractmethod
    def actions(self) -> Actions: ...

    @abstractmethod
    def submitter(self) -> Submitter[Any]: ...

    @abstractmethod
    def gates(self, post: Mapping[str, Any]) -> Gates:
        """Sets this object up for a watcher. `post` is what the submitter packed for it."""

    @abstractmethod
    def progress_reader(self) -> ProgressReader: ...

    @abstractmethod
    def site(self) -> Site: ...

    @abstractmethod
    def history(self, files: Sequence[str], owner: str | None, since: int | None) -> Iterator[HistoryEntry]:
        """Ended jobs, newest first. `owner` and `since` only allow a shorter answer; the caller filters."""
