"""What a job asks for. Like the values of model.py it is a named tuple, but a query never needs to load it."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

#: The fields of a request whose relative paths start in the job's directory.
PATH_FIELDS = ("stdin_path", "stdout_path", "stderr_path", "pre_launch", "post_launch")
#: A row of a pack has so long to end once its time is up.
SECONDS_FOR_A_ROW_TO_STOP = 5


class Request(NamedTuple):
    """One job to submit, checked, in no scheduler's terms."""

    executable: str | None = None
    script: str | None = None
    shell: str | None = None
    #: Of the file that the script was read from: absolute, or relative with no `..` in it.
    script_path: str | None = None
    #: Where a relative one starts. None if the file is on another machine than the job.
    script_start: str | None = None
    #: The files and folders beside it that the script names, spelt as its own path is.
    neighbours: tuple[str, ...] = ()
    #: The variables of OAR, Slurm and the like that the script names.
    scheduler_variables: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    #: Follows the arguments, and is read by a shell on the node, as a line of OAR's `--array-param-file` is.
    parameter_line: str | None = None
    name: str | None = None
    directory: str | None = None
    environment: Mapping[str, str] = MappingProxyType({})
    #: The names in it whose values were taken from the caller's own variables.
    passed_on: tuple[str, ...] = ()
    inherit_environment: bool = True
    stdin_path: str | None = None
    stdout_path: str | None = None
    stderr_path: str | None = None
    #: Those of the two that other jobs write to as well.
    shared_outputs: tuple[str, ...] = ()
    #: Nobody reads its output as it runs, so a stream with no path is kept as a result.
    output_is_result: bool = True
    pre_launch: str | None = None
    post_launch: str | None = None
    launcher: str = "single"
    #: The command line of one of PSI/J's own launchers, which then starts the program.
    launch_command: tuple[str, ...] = ()

    node_count: int = 1
    processes_per_node: int = 1
    cpu_cores_per_process: int | None = None
    gpu_cores_per_process: int = 0
    exclusive_node_use: bool = False
    #: Bytes, for the whole job.
    memory: int | None = None

    duration: int | None = None
    queue_name: str | None = None
    account: str | None = None
    reservation_id: str | None = None
    hold: bool = False
    #: Pairs of a condition, such as `after_ok`, and a parent: its id, or `#POSITION` for a job of the same submit.
    dependencies: tuple[tuple[str, str], ...] = ()
    #: Of all the jobs of its submit.
    max_running: int | None = None
    start_time: int | None = None
    priority: int | None = None
    rerunnable: bool | None = None
    email: str | None = None
    email_on: tuple[str, ...] = ()
    comment: str | None = None
    array_index: int | None = None
    #: Its row of a table, by column.
    cells: Mapping[str, str] | None = None
    #: For a row: how many rows may share a job. For the job that is made of them: how many do.
    pack: int | None = None
    pack_size: int | None = None
    group: str | None = None
    #: Paths on the caller's machine, to put in the job's directory.
    send: tuple[str, ...] = ()
    #: Where the relative ones start, if not in the current directory.
    send_start: str | None = None
    #: Patterns for what is left out from inside those folders.
    send_exclude: tuple[str, ...] = ()
    #: The same as `send` with the content at hand: each file's name, its bytes in base64, and whether it is executable.
    files: tuple[tuple[str, str, bool], ...] = ()
    create_directory: bool = False
    #: Once the files are delivered: their names, and a folder on the scheduler's host that keeps them.
    delivered: tuple[str, ...] = ()
    kept_in: str | None = None
    #: Other jobs have the same files, so its private folder gets them only when it starts.
    copies_at_start: bool = False
    #: For a job that runs away from its directory: folders of that directory which it expects to find.
    folders: tuple[str, ...] = ()
    #: The variables to inherit, if they are not the submitter's present ones.
    inherited: tuple[tuple[str, str], ...] | None = None
    #: The names of the secrets that were left out of those.
    unstored: tuple[str, ...] = ()
    #: Custom attributes that only the scheduler understands.
    native: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    #: What the user must be told of the spec, such as a part that has no effect.
    warnings: tuple[str, ...] = ()

    @property
    def is_gated(self) -> bool:
        """It goes in unable to start, and a watcher lets it run."""
        return bool(self.dependencies or self.max_running)

    @property
    def needs_delivery(self) -> bool:
        return bool(self.send or self.files or self.delivered or self.create_directory)

    @property
    def has_private_folder(self) -> bool:
        """Its directory is made for it, and holds nothing but its files."""
        home, _, name = (self.directory or "").rpartition("/")
        return name.isdecimal() and (self.kept_in or "").startswith(f"{home}/sent-")

    @property
    def cores_per_node(self) -> int:
        return self.processes_per_node * (self.cpu_cores_per_process or 1)

    @property
    def gpus_per_node(self) -> int:
        return self.processes_per_node * self.gpu_cores_per_process

    @property
    def mebibytes_per_node(self) -> int | None:
        return None if self.memory is None else -(-self.memory // (self.node_count * 2**20))
