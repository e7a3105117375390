"""What a scheduler's folder provides. Every verb works in bulk."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from psij_ext.host import Command, Result, connect
from psij_ext.inputs import values
from psij_ext.inputs.settings import Settings
from psij_ext.lazy import cached_property
from psij_ext.model import NODE_STATES, HistoryEntry, Node, Outcome, Record, Request, State
from psij_ext.text import unknown
from psij_ext.workdir.layout import MANIFEST, Store

if TYPE_CHECKING:
    from psij_ext.schedulers.follower import Follower


class Plan(NamedTuple):
    """A request that the scheduler can honour."""

    request: Request
    #: Plans with equal groups can go in one call.
    group: Hashable
    #: The scheduler's own words for the request.
    options: Any


class Batch(NamedTuple):
    """The jobs of one call. A job's member number is its place in `plans`."""

    folder: str
    plans: Sequence[Plan]

    @property
    def first(self) -> Request:
        return self.plans[0].request


class Submitter(ABC):
    batch_limit: ClassVar[int]

    @abstractmethod
    def plan(self, request: Request) -> Plan:
        """Raises BadInput or Unsupported, naming the field."""

    @abstractmethod
    def files(self, batch: Batch) -> dict[str, str]:
        """What must be in the batch's folder before it is sent."""

    @abstractmethod
    def command(self, batch: Batch) -> Command: ...

    @abstractmethod
    def read_ids(self, batch: Batch, result: Result) -> list[str]:
        """Raises Interrupted unless it is sure what went in."""

    @abstractmethod
    def trace(self, folder: str) -> str:
        """Text that is in the command line of this batch's submit command, and of nothing else."""

    @abstractmethod
    def find(self, folder: str, queue_name: str | None) -> list[str]:
        """The ids of the jobs that carry this batch's mark, by member."""

    @abstractmethod
    def settle(self, batch: Batch, ids: Sequence[str], /, *, recovered: bool) -> None:
        """What is left to do once the ids are known. Doing it twice does no harm."""

    def leftovers(self, folder: str, ids: Sequence[str], /) -> list[str]:
        """Files outside a batch's folder that go when it does."""
        return []


class Site(ABC):
    """What a portal shows of the cluster."""

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def nodes(self) -> list[Node]: ...

    @abstractmethod
    def accounts(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    def queues(self) -> list[dict[str, Any]]: ...

    def nodes_in(self, state: str | None) -> list[dict[str, Any]]:
        wanted = values.words((state or "").lower(), "state")
        for word in set(wanted) - set(NODE_STATES):
            raise unknown("node state", word, NODE_STATES)
        return [node._asdict() for node in self.nodes() if not wanted or node.state in wanted]

    def totals(self) -> dict[str, int]:
        """Active means in use."""
        nodes = self.nodes()
        return {
            "active_nodes": sum(node.active_processors > 0 for node in nodes),
            "total_nodes": len(nodes),
            "active_processors": sum(node.active_processors for node in nodes),
            "total_processors": sum(node.processors for node in nodes),
            "active_gpus": sum(node.active_gpus for node in nodes),
            "total_gpus": sum(node.gpus for node in nodes),
        }


class Scheduler(ABC):
    """The parts that most calls do not need are made, and imported, on demand."""

    settings_class: ClassVar[type[Settings]]
    oldest_version: ClassVar[str]
    tools: ClassVar[tuple[str, ...]]
    occasional_tools: ClassVar[tuple[str, ...]] = ()
    tools_are_setuid: ClassVar[bool] = False
    #: How many ids go into one hold, release or delete command.
    ids_per_action: ClassVar[int]

    def __init__(self, settings: Settings) -> None:
        for tool in settings.bin_overrides.keys() - {*self.tools, *self.occasional_tools}:
            raise unknown("command in bin_overrides", tool, (*self.tools, *self.occasional_tools))
        self.settings = settings
        self.host = connect(settings)

    @abstractmethod
    def check_id(self, text: str) -> str:
        """The id in its one spelling. Raises BadInput."""

    def names_one_job(self, native_id: str) -> bool:
        return True

    @abstractmethod
    def lookup(self, ids: Sequence[str], /, *, brief: bool = False) -> dict[str, list[Record]]:
        """The jobs that each checked id stands for; an unknown id is left out.

        With `brief`, a job that has not ended may have little more than its state.
        """

    @abstractmethod
    def unfinished(self, owner: str | None) -> list[Record]: ...

    @abstractmethod
    def act(self, verb: str, records: Sequence[Record]) -> dict[str, Outcome]:
        """Holds, releases or deletes. A job that the scheduler said nothing of is left out."""

    @abstractmethod
    def submitter(self) -> Submitter: ...

    @abstractmethod
    def follower(self) -> Follower: ...

    @abstractmethod
    def site(self) -> Site: ...

    @abstractmethod
    def history(self, files: Sequence[str], owner: str | None, since: int | None) -> Iterator[HistoryEntry]:
        """Ended jobs, newest first. `owner` and `since` are hints; the caller filters."""

    def site_key(self) -> str:
        """Tells apart the clusters that one machine can submit to."""
        return ""

    @cached_property
    def store(self) -> Store:
        return Store(self.host, self.settings, self.site_key())

    def tool_path(self, tool: str) -> str:
        return self.settings.bin_overrides.get(tool) or os.path.join(self.settings.bin or "", tool)

    def command(self, tool: str, *arguments: str) -> Command:
        return Command(
            [self.tool_path(tool), *arguments],
            self.settings.command_timeout,
            self.settings.environment,
            setuid=self.tools_are_setuid,
        )

    def tool_environment(self, *inherited: str) -> dict[str, str]:
        """What a job needs in order to run the scheduler's commands as we do."""
        ours = self.host.environment()
        return {**{name: ours[name] for name in ("PATH", *inherited) if name in ours}, **self.settings.environment}

    def run(self, tool: str, *arguments: str) -> Result:
        return self.host.run(self.command(tool, *arguments))

    def lookup_each(self, ids: Sequence[str], *, brief: bool = False) -> dict[str, Record]:
        """For ids that each name one job."""
        found = self.lookup(ids, brief=brief) if ids else {}
        return {native_id: records[0] for native_id, records in found.items()}

    def describe(self, ids: Sequence[str]) -> list[Record]:
        """Full records, in the order of the ids."""
        found = self.lookup(ids) if ids else {}
        return self.with_details([record for native_id in ids for record in found.get(native_id, ())])

    def with_details(self, records: Sequence[Record]) -> list[Record]:
        """Adds what only the work directory knows."""
        records = self.with_causes(records)
        manifests: dict[str, Any] = {}
        for position, record in enumerate(records):
            if folder := self.own_batch(record):
                if folder not in manifests:
                    manifests[folder] = self.store.read_json(f"{folder}/{MANIFEST}")
                records[position] = _from_manifest(record, manifests[folder])
        return records

    def with_cluster(self, rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        return [{**row, "cluster": self.settings.cluster} for row in rows]

    def own_batch(self, record: Record) -> str | None:
        """A path from another user's record is not ours to read."""
        return record.batch if record.batch and record.owner == self.host.identity.user else None

    def with_causes(self, records: Sequence[Record]) -> list[Record]:
        """Adds the wrapper's or the watcher's own account of a bad end."""
        notes: dict[str, dict[str, str]] = {}
        explained = []
        for record in records:
            if record.current_state in (State.FAILED, State.CANCELED) and (folder := self.own_batch(record)):
                if folder not in notes:
                    notes[folder] = self.store.notes(folder)
                if record.current_state == State.CANCELED:
                    record = record._replace(reason=notes[folder].get(f"id:{record.native_id}", record.reason))
                elif record.exit_code and (cause := notes[folder].get(str(record.native["psij_member"]))):
                    record = record._replace(reason=f"{cause} The job exited with code {record.exit_code}.")
            explained.append(record)
        return explained


def _from_manifest(record: Record, manifest: Mapping[str, Any] | None) -> Record:
    try:
        job = (manifest or {})["jobs"][record.native["psij_member"]]
    except (LookupError, TypeError):
        return record
    return record._replace(arguments=job["arguments"], stdout_path=job["stdout_path"], stderr_path=job["stderr_path"])
