"""Where each thing lies in the work directory, and the reading and writing of it."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Callable

from psij_ext.core.errors import Error, Misconfigured
from psij_ext.core.lazy import cached_property
from psij_ext.core.model import Origin, Record, State, iso_time
from psij_ext.host import Host
from psij_ext.host.base import LockCheck
from psij_ext.inputs.settings import Settings
from psij_ext.store import label

LAYOUT = "v1"

# In a batch's folder. Each scheduler names its own files besides.
MANIFEST = "manifest.json"
RECEIPT = "ids.json"
SPECS = "specs.json"
#: A line for each member that has been sent again.
RESENT = "resent"
NOTES = "notes"
#: The conditions that a watcher has seen met, which stay met when the scheduler forgets the parent. The watcher of
#: spooled jobs cannot reach it, and so loses them if it starts again.
MET = "met"
#: A folder with the notes that came back from nodes with no shared disk, in a file for each member.
RETURNED_NOTES = "returned-notes"
#: How long its files stay.
RETENTION = "retention"
#: When clean-up found that the scheduler no longer knew the batch.
FORGOTTEN = "forgotten"
PROBE = "probe"
#: The end of the name of each pack's tally.
TALLY = ".tally"

#: In a site's folder: when clean-up last ran.
CLEANED = "cleaned"


def new_mark(epoch: float) -> str:
    """A name that no other submission has. It starts with the time, which clean-up reads."""
    return f"{int(epoch)}-{os.urandom(8).hex()}"


def marked_at(path: str) -> int | None:
    """The time in a mark, or in the name of a file or folder that has one."""
    digits = os.path.basename(path).partition("-")[0]
    return int(digits) if digits.isdecimal() else None


def submit_name(ledger_name: str) -> str:
    """It is the same at each repeat of a submit, and names the folder of the files that the submit sent."""
    return ledger_name[:16]


def damaged(path: str) -> Error:
    """For a file that says what went in under a token."""
    return Misconfigured(f"{path} is damaged: see what was submitted, then remove it")


def _root(host: Host, work_directory: str, scheduler: str) -> str:
    return os.path.normpath(f"{host.resolve(work_directory)}/psij-ext/{LAYOUT}/{scheduler}")


def _callers_root(own_host: Host, settings: Settings) -> str:
    work_directory = Settings.work_directory if settings.submit_host else settings.work_directory
    return _root(own_host, work_directory, settings.scheduler)


def spare_tokens_folder(own_host: Host, settings: Settings) -> str:
    """On the caller's machine, for a ledger that could not be sent over a broken link."""
    return f"{_callers_root(own_host, settings)}/spare-tokens"


def survivors_folder(own_host: Host, settings: Settings) -> str:
    """On the caller's machine, where `--ids-from` reads."""
    return f"{_callers_root(own_host, settings)}/survivors"


def fetched_folders_file(own_host: Host) -> str:
    """On the caller's machine. No setting moves it, as a folder may be fetched from one site and sent to another."""
    return _root(own_host, Settings.work_directory, "fetched-folders.json")


class Workdir:
    """Paths are worked out on first use, as that can take a call over ssh, and many verbs need none."""

    def __init__(self, host: Host, settings: Settings, site_key: Callable[[], str]) -> None:
        self.host = host
        #: The user's name at the server of the job with this id. With no id, at the one that gets new jobs.
        self.owner_at: Callable[[str | None], str] = lambda _: host.identity.user
        self._settings = settings
        #: Tells apart the sites that one machine can submit to.
        self.site_key = site_key

    @cached_property
    def root(self) -> str:
        return _root(self.host, self._settings.work_directory, self._settings.scheduler)

    @cached_property
    def site_folder(self) -> str:
        """Sites that share a home directory give out the same ids, so each gets its own folder."""
        machine = label.plain_name(self.host.identity.hostname)
        return f"{self.root}/sites/{machine}-{zlib.crc32(os.fsencode(self.site_key())):08x}"

    def of_batch(self, folder: str) -> Workdir:
        """The one that has this batch, which may come from another host or from other settings."""
        other = Workdir(self.host, self._settings, self.site_key)
        vars(other).update(vars(self), root=folder.rsplit("/", 4)[0], site_folder=folder.rsplit("/", 2)[0])
        return other

    def use_site_folder(self, folder: str) -> None:
        """For a watcher, whose host and surroundings need not be its submitter's."""
        vars(self)["site_folder"] = folder

    @property
    def batches(self) -> str:
        return f"{self.site_folder}/batches"

    @property
    def tokens(self) -> str:
        return f"{self.root}/tokens"

    @property
    def locks(self) -> str:
        return f"{self.root}/locks"

    def lock_path(self, name: str) -> str:
        """`name` may be that of a ledger's file."""
        return f"{self.locks}/{name.partition('.')[0]}"

    @contextmanager
    def lock(self, name: str, timeout: float, if_busy: Error) -> Iterator[LockCheck]:
        """Over ssh it goes with the connection, so ask whether it is still held before a step that needs it."""
        with ExitStack() as held:
            try:
                is_still_locked = held.enter_context(self.host.lock(self.lock_path(name), timeout))
            except TimeoutError:
                raise if_busy from None
            yield is_still_locked

    @property
    def groups(self) -> str:
        return f"{self.root}/groups"

    @property
    def resubmits(self) -> str:
        return f"{self.root}/resubmits"

    @property
    def calls(self) -> str:
        return f"{self.root}/calls"

    @property
    def directories(self) -> str:
        return f"{self.root}/directories"

    def known_member(self, native_id: str, origin: Origin) -> Record:
        """What a batch's receipt tells of one of its jobs, which is enough to ask about that very job."""
        owner, submitted = self.owner_at(native_id), iso_time(marked_at(origin.batch))
        return Record(native_id, State.UNKNOWN, owner=owner, submission_time=submitted, native=origin.native_fields())

    def own_origin(self, record: Record) -> Origin | None:
        """None for another user's job too: a path from such a record must not be read."""
        origin = record.origin
        return origin if origin and self.owns(record) else None

    @property
    def owner(self) -> str:
        return self.owner_at(None)

    def owns(self, record: Record) -> bool:
        return record.owner == self.owner_at(record.native_id)

    def require_writable(self, folder: str) -> None:
        """It leaves a file there, whose time is the disk's own."""
        self.write(folder, {PROBE: "\n"}, atomic=True)

    def write(self, folder: str, files: Mapping[str, str], *, atomic: bool = False) -> None:
        self.host.write(folder, files, atomic=atomic)

    def read(self, path: str) -> str | None:
        content = self.host.read(path)
        return None if content is None else os.fsdecode(content)

    def read_json(self, path: str) -> Any:
        """None if the file is missing or damaged."""
        text = self.read(path)
        try:
            return None if text is None else json.loads(text)
        except ValueError:
            return None
