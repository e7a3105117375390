"""How jobs go in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Callable, ClassVar, Generic, TypeVar

from psij_ext.core.model import Submitted
from psij_ext.core.request import Request
from psij_ext.wrapper import jobscript

#: A scheduler's own words for a request.
Options = TypeVar("Options")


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
        #: For each job that is a pack: its rows, by their member numbers, which follow those of the jobs.
        self.packs: dict[int, dict[int, Plan[Options]]] = {}

    @property
    def first(self) -> Request:
        return self.requests[0]

    @property
    def rows(self) -> list[Request]:
        return [row.request for rows in self.packs.values() for row in rows.values()]

    def rows_files(self, variables_of: Callable[[Request], Mapping[str, object]] = lambda _: {}) -> dict[str, str]:
        """By name: the bash that runs each pack's rows on a shared disk."""
        files = {}
        for pack, plans in self.packs.items():
            rows = {member: plan.request for member, plan in plans.items()}
            variables = {member: variables_of(row) for member, row in rows.items()}
            files[jobscript.rows_file_name(pack)] = jobscript.rows_file(pack, rows, self.folder, variables)
        return files


class Submitter(ABC, Generic[Options]):
    """Made for one submit."""

    batch_limit: ClassVar[int]
    #: A batch goes in whole or not at all. Otherwise, a `send` that is cut short may have made its first members.
    is_atomic: ClassVar[bool] = True

    def look_around(self) -> None:
        """Learns anew what an id means that names no server. Is called before the ids of any parents are checked."""

    @abstractmethod
    def plan(self, request: Request) -> Plan[Options]:
        """Raises BadInput or Unsupported, naming the field."""

    def plan_pack(self, job: Request, rows: Sequence[Plan[Options]]) -> Plan[Options]:
        """For the job that runs these rows."""
        return self.plan(job)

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

    def wind_up(self) -> None:
        """No more batches will come, so it does what `finish` has left for them. It raises nothing."""

    def leftovers(self, folder: str, ids: Sequence[str], /) -> list[str]:
        """Files outside a batch's folder that go when it does."""
        return []
