"""What a pack needs of HTCondor. With file transfer, the job takes all its rows' inputs, and pack.sh sorts them out."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from psij_ext.core.errors import Unsupported
from psij_ext.core.request import Request
from psij_ext.core.text import excerpt, quote_all
from psij_ext.inputs.settings import Settings
from psij_ext.inputs.specs.overlay import asked_for
from psij_ext.schedulers.htcondor.formats.native import safe_path
from psij_ext.schedulers.htcondor.submit import policy, transfer
from psij_ext.schedulers.htcondor.submit.render import SubmitDescription
from psij_ext.schedulers.htcondor.submit.transfer import TransferList
from psij_ext.store import tally
from psij_ext.store.layout import RETURNED_NOTES
from psij_ext.wrapper import bash, jobscript
from psij_ext.wrapper.script_place import arrival_of

#: HTCondor would apply each to the whole job, where the user means one row.
_ABOUT_ONE_PROGRAM = (
    *("success_exit_code", "max_retries", "retry_until", "on_exit_remove", "on_exit_hold"),
    *("transfer_output_files", "transfer_output_remaps", "output_destination", "output_directory"),
)


def check_commands(job: Request, row: SubmitDescription, settings: Settings) -> None:
    if "duration" in asked_for({"native": job.native}, settings):
        raise Unsupported("--pack: give a row's time limit with -t, and not as a custom attribute")
    if policy.has_checkpoints(row.commands):
        raise Unsupported("--pack does not go with checkpoints, as a row that is stopped starts afresh")
    if given := [key for key in _ABOUT_ONE_PROGRAM if key in row.commands]:
        raise Unsupported(f"--pack does not go with {given[0]}, which HTCondor would apply to the whole job")


def _inputs_of(row: Request, carried: TransferList) -> list[str]:
    """Apart from the files that were sent to its private folder."""
    paths = [
        *carried.inputs,
        *([] if row.stdin_path in (None, "/dev/null") else [transfer.source_of(row, row.stdin_path or "")]),
    ]
    return [path for path in paths if not path.endswith("/")]


def _is_kept(row: Request, path: str) -> bool:
    return row.copies_at_start and path.startswith(f"{row.kept_in}/")


def check_transfer(rows: Sequence[tuple[Request, TransferList | None]], job: SubmitDescription) -> None:
    first = rows[0][0]
    sources: dict[str, str] = {}
    for row, carried in rows:
        if not carried:
            raise Unsupported("--pack: some of the rows need a shared disk")
        if row.directory != first.directory and not row.has_private_folder:
            raise Unsupported("--pack: with file transfer, the rows need one directory, or --send and none")
        for path in _inputs_of(row, carried):
            if not _is_kept(row, path) and sources.setdefault(arrival_of(path), path) != path:
                raise Unsupported(
                    f"--pack: with file transfer, two rows cannot each have their own {excerpt(arrival_of(path))}"
                )
    safe_path(first.directory or "", "directory", transfer.banned_in_outputs(job))


class PackTransfer:
    def __init__(self, folder: str, pack: int, rows: Mapping[int, tuple[Request, TransferList]]) -> None:
        self._folder, self._pack, self._rows = folder, pack, rows
        first = next(iter(rows.values()))[0]
        #: All the rows' directories are, or lie in, this one.
        self._home = os.path.dirname(first.directory or "") if first.has_private_folder else first.directory or ""
        self._has_private_folders = first.has_private_folder
        #: The folders that results go back to, with the number of each on the node.
        self._places = {self._home: 0}

    def _place_of(self, folder: str) -> str:
        if self._has_private_folders and folder.startswith(f"{self._home}/"):
            return f"0{folder[len(self._home) :]}"
        return str(self._places.setdefault(folder, len(self._places)))

    def _stream(self, path: str | None) -> str | None:
        if not path or path.startswith("/dev/"):
            return path
        return f"{self._place_of(os.path.dirname(path))}/{os.path.basename(path)}"

    def transfer_list(self) -> TransferList:
        inputs: dict[str, None] = {}
        on_node, variables = {}, {}
        for member, (row, carried) in self._rows.items():
            own = [path for path in _inputs_of(row, carried) if not _is_kept(row, path)]
            originals = [row.kept_in or ""] if row.copies_at_start else []
            inputs.update(dict.fromkeys([*originals, *own]))
            stdout, stderr = self._stream(row.stdout_path), self._stream(row.stderr_path)
            on_node[member] = _among_its_files(row, transfer.on_node(row, carried))._replace(
                stdout_path=stdout, stderr_path=stderr
            )
            variables[member] = {
                "_psij_originals": "".join(map(arrival_of, originals)),
                "_psij_own_inputs": list(dict.fromkeys(map(arrival_of, own))),
                "_psij_folder": self._place_of(row.directory or ""),
                "_psij_streams": [path for path in {stdout: 0, stderr: 0} if path and not path.startswith("/")],
            }
        notes = self._place_of(f"{self._folder}/{RETURNED_NOTES}")
        text = (
            bash.assignments({"_psij_places": list(self._places), "_psij_note_place": notes})
            + f"_psij_list_common_inputs {quote_all(list(map(arrival_of, inputs)))}\n"
            + jobscript.rows_file(self._pack, on_node, self._folder, variables)
        )
        files = (f"{self._folder}/{name(self._pack)}" for name in (transfer.rows_file_name, tally.file_name))
        unseen = {path: None for _, carried in self._rows.values() for path in carried.unseen}
        return TransferList(
            (*files, *inputs), None, (), unseen=tuple(unseen), rows_file=text, places=tuple(self._places)
        )


def _among_its_files(row: Request, on_node: Request) -> Request:
    """What was sent keeps its path in a row's directory, where a job of its own gets a second copy at the top."""
    kept = {
        name: f".{path[len(row.directory or '') :]}"
        for name in ("stdin_path", "pre_launch", "post_launch")
        if (path := getattr(row, name)) and _is_kept(row, transfer.source_of(row, path))
    }
    return on_node._replace(**kept)  # type: ignore[arg-type]
