"""A scheduler, as the shared code sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from psij_ext.core.clock import Clock
from psij_ext.host import Host
from psij_ext.inputs.settings import Settings
from psij_ext.schedulers.base.jobs import Actions, Jobs, ProgressReader
from psij_ext.store.layout import Workdir

if TYPE_CHECKING:
    from psij_ext.core.history import HistoryEntry
    from psij_ext.schedulers.base.gates import Gates
    from psij_ext.schedulers.base.site import Site
    from psij_ext.schedulers.base.submitter import Submitter


class Scheduler(ABC):
    """Puts one scheduler's parts together. Those that most calls do not need are made, and imported, on demand."""

    settings_class: ClassVar[type[Settings]]
    #: The name of the file in each batch's folder that grows as its jobs move on.
    progress_file: ClassVar[str]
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
    def progress_reader(self) -> ProgressReader: ...

    @abstractmethod
    def site(self) -> Site: ...

    @abstractmethod
    def history(self, files: Sequence[str], owner: str | None, since: int | None) -> Iterator[HistoryEntry]:
        """Ended jobs, newest first. `owner` and `since` only allow a shorter answer; the caller filters."""

    def gates(self, post: Mapping[str, Any]) -> Gates:
        """Sets this object up for a watcher. `post` is what the submitter packed for it.

        A scheduler whose submitter starts no watcher, as it serves or refuses dependencies itself, needs none.
        """
        raise NotImplementedError
