"""Finds the files that a job's command names, so that `python3 x.py` works where files are transferred.

They may travel to other institutions' machines, so hidden files, links and files outside the job's directory stay.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, lru_cache, partial
from itertools import chain, islice
from typing import NamedTuple

from psij_ext.core.errors import Unsupported
from psij_ext.core.log import warn
from psij_ext.core.request import Request
from psij_ext.core.text import chunks, excerpt
from psij_ext.host import Command, Host
from psij_ext.inputs.sweeps.commands import code_among
from psij_ext.schedulers.htcondor.submit.render import SubmitDescription
from psij_ext.schedulers.htcondor.submit.transfer import TransferList, is_delivered, obstacle_to

_LONGEST_PATH, _LONGEST_FOLDER = 4095, 255
_MOST_WORDS_OF_A_SCRIPT = 5000
_PATHS_PER_CALL = 200


class Mention(NamedTuple):
    #: Of the argument that ends in this text. None for a word of a script.
    position: int | None
    text: str
    #: In the job's directory.
    path: str

    @property
    def folders(self) -> list[str]:
        """Those that it could need. A script has many words that only happen to be a folder's name."""
        is_path = self.position is not None or self.text.endswith("/")
        paths = (os.path.dirname(self.path), self.path if is_path else "")
        return [path for path in paths if 0 < len(path) <= _LONGEST_FOLDER]


def path_in(directory: str, text: str) -> str | None:
    """None if it is hidden, or lies outside."""
    if text.startswith("/"):
        inside = directory.rstrip("/") + "/"
        if not text.startswith(inside) or inside == "/":
            return None
        text = text[len(inside) :]
    parts = [part for part in text.split("/") if part not in ("", ".")]
    return None if any(part.startswith(".") for part in parts) else "/".join(parts)


@lru_cache(4)
def _words_of(script: str) -> list[Mention]:
    """Those outside its comments that could be relative paths."""
    code = re.sub(r"(?m)(^|[ \t])#.*", "", script)
    words = dict.fromkeys(re.findall(r"(?<![\w./+@%$}~-])[\w.][\w./+@%-]{0,254}", code))
    mentions = (Mention(None, word, path) for word in words if (path := path_in("", word)))
    return list(islice(mentions, _MOST_WORDS_OF_A_SCRIPT))


def _mentions(request: Request) -> Iterator[Mention]:
    for position, word in enumerate(request.arguments):
        for text in (word, word.partition("=")[2]) if len(word) <= _LONGEST_PATH else ():
            if path := path_in(request.directory or "", text):
                yield Mention(position, text, path)
    code = (request.arguments[position] for position in code_among(request.executable, request.arguments))
    for script in (request.script, request.parameter_line, *code):
        yield from _words_of(script or "")
    if request.script_start == request.directory:
        yield from (Mention(None, name, name) for name in request.neighbours if path_in("", name))


def _command(request: Request) -> tuple[object, ...]:
    return request.directory, request.executable, request.script, request.arguments, request.parameter_line


class NamedFiles:
    """Of the jobs of one batch. The host is asked about them all together."""

    def __init__(self, host: Host, requests: Iterable[Request]) -> None:
        # All that a private folder has goes along anyway.
        distinct = {_command(request): request for request in requests if not request.has_private_folder}
        self._mentions = {command: list(_mentions(request)) for command, request in distinct.items()}
        files: dict[str, set[str]] = {}
        folders: set[str] = set()
        for command, request in distinct.items():
            directory, mentions = request.directory or "", self._mentions[command]
            files.setdefault(directory, set()).update(mention.path for mention in mentions)
            folders.update(f"{directory}/{folder}" for mention in mentions for folder in mention.folders)
        self._host = host
        self._files = host.plain_files({folder: sorted(paths) for folder, paths in files.items() if paths})
        sizes = host.sizes([f"{folder}/." for folder in sorted(folders)], strict=False) if folders else []
        self._folders = {folder for folder, size in zip(sorted(folders), sizes) if size >= 0}
        self._is_empty: dict[str, bool] = {}
        self._warned: set[str] = set()
        self._parts = cache(partial(_parts_to_carry, host))

    def added_to(self, carried: TransferList, request: Request, job: SubmitDescription) -> TransferList:
        directory = request.directory or ""
        if request.delivered and not request.has_private_folder:
            carried = _with_parts(carried, self._parts(directory, request.delivered, request.send_exclude), job)
        if not (mentions := self._mentions.get(_command(request))):
            return carried
        listed = [item.strip() for item in (job.listed_inputs or "").split(",") if item.strip()]
        going = {os.path.normpath(os.path.join(directory, path)) for path in (*carried.inputs, *listed)}
        names = {os.path.basename(path) for path in (*going, request.stdin_path or "")}
        inputs, arguments = dict.fromkeys(carried.inputs), carried.arguments
        folders: dict[str, None] = {}
        unseen = []
        for mention in mentions:
            position, text, path = mention
            whole, is_absolute = os.path.join(directory, path), text.startswith("/")
            # Whoever asks for file transfer and gives an absolute path means a disk that the node has.
            if whole in (request.stdout_path, request.stderr_path) or (is_absolute and not job.placement.is_automatic):
                continue
            first_part = os.path.join(directory, path.partition("/")[0])
            goes_along = first_part in (*going, request.stdin_path) or is_delivered(request, path)
            # HTCondor 23 holds a spooled job that has an input in a folder, and a script may only mean to write there.
            if (directory, path) not in self._files or (job.spooled and position is None and "/" in path):
                if not (goes_along or is_absolute):
                    folders.update(dict.fromkeys(self._folders_to_make(mention, directory)))
                    unseen.append(path)
                continue
            if goes_along:
                pass  # alone or in its folder
            elif obstacle := _obstacle(path, job, names):
                self._warn(f"file {excerpt(path)}, which will not be at that path on the node: {obstacle}")
                continue
            else:
                inputs[path] = None
            if is_absolute and position is not None:
                relative = arguments[position][: -len(text)] + f"./{path}"
                arguments = (*arguments[:position], relative, *arguments[position + 1 :])
        return carried._replace(inputs=tuple(inputs), arguments=arguments, folders=tuple(folders), unseen=tuple(unseen))

    def _folders_to_make(self, mention: Mention, directory: str) -> Iterator[str]:
        """The job may mean to write there. One that it names itself must not look empty unless it is."""
        for folder in mention.folders:
            if (whole := f"{directory}/{folder}") not in self._folders:
                continue
            if folder == mention.path and whole not in self._is_empty:
                self._is_empty[whole] = not self._host.names(whole)
            if folder != mention.path or self._is_empty[whole]:
                yield folder
            else:
                self._warn(f"folder {excerpt(folder)}, which goes to the node only with --send or transfer_input_files")

    def _warn(self, what: str) -> None:
        if what not in self._warned:
            self._warned.add(what)
            warn(f"the job's command names the {what}")


def _parts_to_carry(
    host: Host, directory: str, sent: tuple[str, ...], excluded: tuple[str, ...]
) -> dict[str, list[str]]:
    """HTCondor would take all that a sent folder has in the job's directory.

    For each that has something to leave out, this gives the rest.
    """
    from pathlib import PurePosixPath

    from psij_ext.inputs.specs.job_files import SIGNS_OF_AN_ENVIRONMENT, STAYING, left_behind

    # Python's caches do no harm, and would have nearly every folder listed file by file.
    names = [*sorted(STAYING - {"__pycache__"}), *SIGNS_OF_AN_ENVIRONMENT, *map(os.path.basename, excluded)]
    tests = [word for name in names for word in ("-o", "-name", name)][1:]
    found = []
    for some in chunks([f"{directory}/{name}" for name in sent], _PATHS_PER_CALL):
        answer = host.run(Command(["find", "-H", *some, "-mindepth", "1", "(", *tests, ")", "-print0"]))
        found += [path.removeprefix(f"{directory}/") for path in os.fsdecode(answer.output).split("\0")[:-1]]
    staying = left_behind(found, excluded).difference(sent)
    opened = {str(folder) for path in staying for folder in PurePosixPath(path).parents}

    def parts(path: str) -> list[str]:
        if path not in opened:
            return [path]
        inside = (f"{path}/{name}" for name in sorted(host.names(f"{directory}/{path}")))
        return [part for inner in inside if inner not in staying for part in parts(inner)]

    return {name: parts(name) for name in sent if name in opened}


def _with_parts(carried: TransferList, parts: Mapping[str, list[str]], job: SubmitDescription) -> TransferList:
    for part in chain.from_iterable(parts.values()):
        if obstacle := obstacle_to(part, job):
            raise Unsupported(f"the file {excerpt(part)} cannot go on to the node: {obstacle}, or give no directory")
    inputs = tuple(part for path in carried.inputs for part in parts.get(path, [path]))
    return carried._replace(inputs=inputs) if parts else carried


def _obstacle(path: str, job: SubmitDescription, taken_names: Collection[str]) -> str | None:
    return obstacle_to(path, job) or ("another input has the same name" if path in taken_names else None)
