"""The cluster apart from its jobs, for portals and for `doctor`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Callable, ClassVar, NamedTuple

NODE_STATES = ("alive", "draining", "suspected", "standby", "absent", "dead")


class Node(NamedTuple):
    name: str
    state: str
    native_state: str
    processors: int
    active_processors: int
    gpus: int
    active_gpus: int


class Check(NamedTuple):
    """One row of `doctor`."""

    name: str
    #: Says what it found, or raises.
    run: Callable[[], str]
    remedy: str
    #: The later checks depend on it.
    essential: bool = False


class Site(ABC):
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
