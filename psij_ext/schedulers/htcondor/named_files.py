"""Finds the files that a job's arguments name, so that `python3 x.py` works where files are transferred.

They may travel to other institutions' machines, so hidden files, links and files outside the job's directory stay.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence

from psij_ext.host import Host
from psij_ext.log import warn
from psij_ext.model import Request
from psij_ext.schedulers.htcondor.render import SubmitDescription
from psij_ext.schedulers.htcondor.transfer import TransferList, is_delivered, obstacle_to
from psij_ext.text import excerpt

_LONGEST_PATH = 4095

#: By an argument's position: each end of it that could name a file, with that file's path in the job's directory.
Mentions = list[tuple[int, str, str]]


def _in_directory(text: str, directory: str) -> str | None:
    if text.startswith("/"):
        inside = directory.rstrip("/") + "/"
        if not text.startswith(inside) or inside == "/":
            return None
        text = text[len(inside) :]
    parts = [part for part in text.split("/") if part not in ("", ".")]
    return None if any(part.startswith(".") for part in parts) else "/".join(parts)


def _mentions(arguments: Sequence[str], directory: str) -> Mentions:
    found = []
    for position, word in enumerate(arguments):
        for text in (word, word.partition("=")[2]) if len(word) <= _LONGEST_PATH else ():
            if path := _in_directory(text, directory):
                found.append((position, text, path))
    return found


class NamedFiles:
    """Of the jobs of one batch. The host is asked once."""

    def __init__(self, host: Host, requests: Iterable[Request]) -> None:
        commands = {(request.arguments, request.directory or "") for request in requests}
        mentions = {command: _mentions(*command) for command in commands}
        candidates: dict[str, set[str]] = {}
        for (_, directory), found in mentions.items():
            candidates.setdefault(directory, set()).update(path for _, _, path in found)
        files = host.plain_files({folder: sorted(paths) for folder, paths in candidates.items() if paths})
        self._mentions = {
            command: [mention for mention in found if (command[1], mention[2]) in files]
            for command, found in mentions.items()
        }
        self._warned: set[str] = set()

    def added_to(self, carried: TransferList, request: Request, job: SubmitDescription) -> TransferList:
        directory = request.directory or ""
        mentions = self._mentions[request.arguments, directory]
        if not mentions:
            return carried
        listed = [item.strip() for item in (job.listed_inputs or "").split(",") if item.strip()]
        going = {os.path.normpath(os.path.join(directory, path)) for path in (*carried.inputs, *listed)}
        names = {os.path.basename(path) for path in (*going, request.stdin_path or "")}
        inputs, arguments = dict.fromkeys(carried.inputs), carried.arguments
        for position, text, path in mentions:
            whole, is_absolute = os.path.join(directory, path), text.startswith("/")
            # Whoever asks for file transfer and gives an absolute path means a disk that the node has.
            if whole in (request.stdout_path, request.stderr_path) or (is_absolute and not job.placement.is_automatic):
                continue
            first_part = os.path.join(directory, path.partition("/")[0])
            if first_part in (*going, request.stdin_path) or is_delivered(request, path):
                pass  # it goes along already, alone or in its folder
            elif obstacle := _obstacle(path, job, names):
                self._warn(path, f"which will not be at that path on the node: {obstacle}")
                continue
            else:
                inputs[path] = None
            if is_absolute and "/" in path:
                self._warn(path, "of which the job gets a copy: changes to it will not come back")
            if is_absolute:
                relative = arguments[position][: -len(text)] + f"./{path}"
                arguments = (*arguments[:position], relative, *arguments[position + 1 :])
        return carried._replace(inputs=tuple(inputs), arguments=arguments)

    def _warn(self, path: str, problem: str) -> None:
        if path not in self._warned:
            self._warned.add(path)
            warn(f"the arguments name the file {excerpt(path)}, {problem}")


def _obstacle(path: str, job: SubmitDescription, taken_names: Collection[str]) -> str | None:
    return obstacle_to(path, job) or ("another input has the same name" if path in taken_names else None)
