"""Writes the bash that runs jobs. All of the user's text lives here and nowhere else."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from psij_ext.core.request import SECONDS_FOR_A_ROW_TO_STOP, Request
from psij_ext.core.text import chunks, quote
from psij_ext.inputs.specs.spec import MEMBERS_PER_WRAPPER, REFERENCE
from psij_ext.wrapper import bash, inheritance, script_place

T = TypeVar("T")

LAUNCHERS = ("single", "multiple", "mpirun")
#: As `stderr_path`: wherever stdout goes.
SAME_AS_STDOUT = "&1"


def file_name(member: int) -> str:
    return f"job-{member // MEMBERS_PER_WRAPPER}.sh"


def rows_file_name(pack: int) -> str:
    return f"psij-ext-{pack}.sh"


def _expanding(value: str) -> str:
    pieces = REFERENCE.split(value)
    words = [quote(pieces[0])]
    for escaped, name, text in zip(pieces[1::3], pieces[2::3], pieces[3::3]):
        words += [quote(f"${{{name}}}") if escaped else f'"${{{name}}}"', quote(text)]
    return "".join(words)


def _shell_for(parameter_line: str | None) -> tuple[str, ...]:
    return ("/bin/bash", "--norc", "-c", f'"$@" {parameter_line}', "bash") if parameter_line else ()


class _Setup(NamedTuple):
    """What many members of a batch are likely to share."""

    #: None for a private folder, which each member names itself.
    directory: str | None
    stdin: str | None
    launcher: str
    pre_launch: str | None
    post_launch: str | None
    per_node: int
    once: bool
    inherits: bool
    environment: tuple[tuple[str, str], ...]
    shared_outputs: tuple[str, ...]
    folders: tuple[str, ...]
    scheduler_variables: tuple[str, ...]
    script: script_place.Start | None
    #: The place of the program or interpreter in the command.
    program_at: int

    @classmethod
    def of(cls, request: Request) -> _Setup:
        own_hooks = not request.launch_command
        return cls(
            None if request.has_private_folder else request.directory,
            request.stdin_path,
            request.launcher if own_hooks else "psij",
            request.pre_launch if own_hooks else None,
            request.post_launch if own_hooks else None,
            request.processes_per_node,
            request.rerunnable is False,
            request.inherit_environment,
            tuple(request.environment.items()),
            request.shared_outputs,
            request.folders,
            request.scheduler_variables,
            None if request.script is None else script_place.start_of(request),
            len(_shell_for(request.parameter_line)),
        )

    def text(self) -> str:
        variables = {
            **({"_psij_directory": self.directory} if self.directory else {}),
            "_psij_stdin": self.stdin,
            "_psij_launcher": self.launcher,
            "_psij_pre_launch": self.pre_launch,
            "_psij_post_launch": self.post_launch,
            "_psij_per_node": self.per_node,
            "_psij_once": "1" if self.once else None,
            "_psij_shared_outputs": self.shared_outputs,
            "_psij_folders": self.folders,
            "_psij_wanted": " ".join(self.scheduler_variables),
            "_psij_script_path": self.script and self.script.path,
            "_psij_script_ways": self.script.ways if self.script else (),
            "_psij_program_at": self.program_at,
            "_psij_has_neighbours": "1" if self.script and self.script.needs_neighbours else None,
        }
        exports = "".join(f"export {name}={_expanding(value)}\n" for name, value in self.environment)
        login = "_psij_inherit" if self.inherits else "_psij_own_login"
        return f"{bash.assignments(variables)}{login}\n_psij_name_task\n{exports}"


def _numbered(texts: dict[T, int], text: T) -> int:
    return texts.setdefault(text, len(texts))


def _stream(path: str | None, folder: str) -> str:
    if path and path.startswith(f"{folder}/"):
        return f'"$_psij_batch"{quote(path[len(folder) :])}'
    return quote(path or "")


def _steps(requests: Iterable[tuple[int, Request]], folder: str, file: str) -> tuple[str, dict[int, str]]:
    """Functions for what members share, and the bash that makes each member the present one."""
    setups: dict[_Setup, int] = {}
    scripts: dict[str, int] = {}
    commands: dict[tuple[str | None, ...], int] = {}
    own = {}
    for member, request in requests:
        if request.pack_size:
            own[member] = f"_psij_pack_size={request.pack_size} _psij_once={'1' * (request.rerunnable is False)}"
            continue
        steps = [f"_psij_setup_{_numbered(setups, _Setup.of(request))}"]
        if request.has_private_folder:
            steps.insert(0, f"_psij_directory={quote(request.directory or '')}")
        if request.array_index is not None:
            steps.insert(0, f"export PSIJ_ARRAY_INDEX={request.array_index}")
        if request.script is not None:
            steps.append(f"_psij_script_{_numbered(scripts, request.script)}")
        steps.append(f"_psij_command_{_numbered(commands, _command(request))}")
        if request.copies_at_start and not request.pack:
            steps.append(f"_psij_sent={quote(request.kept_in or '')}")
        streams = (
            f"_psij_stdout={_stream(request.stdout_path, folder)} _psij_stderr={_stream(request.stderr_path, folder)}"
        )
        own[member] = f"{'; '.join(steps)}; {streams}"

    lines = [f"_psij_setup_{number}() {{\n{setup.text()}}}\n" for setup, number in setups.items()]
    for text, number in scripts.items():
        lines.append(f'_psij_script_{number}() {{ _psij_save_script "{file}.script{number}" {quote(text)}; }}\n')
    for words, number in commands.items():
        argv = " ".join(['"$_psij_script"' if word is None else quote(word) for word in words])
        lines.append(f"_psij_command_{number}() {{ _psij_argv=({argv}); }}\n")
    return "".join(lines), own


def _members(requests: Iterable[tuple[int, Request]], folder: str) -> str:
    functions, steps = _steps(requests, folder, "${0##*/}")
    cases = [f"{member}) {own} ;;\n" for member, own in steps.items()]
    no_such_member = '*) _psij_fail 1 "The batch has no member $_psij_member." ;;\n'
    return "".join([functions, "case $_psij_member in\n", *cases, no_such_member, "esac\n"])


def rows_file(
    pack: int, rows: Mapping[int, Request], folder: str, variables: Mapping[int, Mapping[str, object]]
) -> str:
    """What pack.sh sources to run these rows. `variables` has a scheduler's own, for those rows that need any."""
    functions, steps = _steps(rows.items(), folder, rows_file_name(pack))
    lines = [functions]
    for member, row in rows.items():
        own = {
            "_psij_member": member,
            "_psij_index": row.array_index,
            "_psij_limit": row.duration,
            "_psij_sent": row.kept_in if row.copies_at_start else None,
            "_psij_folder": row.directory if row.copies_at_start else None,
            **variables.get(member, {}),
        }
        lines.append(f"_psij_take_row() {{ {steps[member]}; }}\n{bash.assignments(own)}_psij_row\n")
    return "".join(lines)


def _command(request: Request) -> tuple[str | None, ...]:
    """None stands for the path of the job's script."""
    shell = _shell_for(request.parameter_line)
    if request.script is not None:
        return (*shell, *script_place.start_of(request).interpreter, None, *request.arguments)
    return request.launch_command or (*shell, request.executable or "", *request.arguments)


def wrappers(
    requests: Sequence[Request],
    folder: str,
    scheduler_part: str,
    inherited: Mapping[str, str],
    place: str = inheritance.LOGIN_SHELL,
    rows: Sequence[Request] = (),
) -> dict[str, str]:
    """The files of a batch by name. Any of them starts any member: `bash FILE MEMBER`.

    `scheduler_part` is bash that defines `_psij_main` and the ways to reach other nodes. `rows` are those of
    all the packs among the requests.
    """
    shared = bash.assignments({"_psij_batch": folder}) + bash.source("wrapper/job.sh")
    has_sent_files = bool(rows) or any(request.copies_at_start for request in requests)
    if has_sent_files or place in (inheritance.SCRATCH, inheritance.IMAGE):
        shared += bash.source("wrapper/attend.sh")
    if has_sent_files:
        shared += bash.source("wrapper/sent_files.sh")
    if rows:
        shared += f"_psij_seconds_to_stop={SECONDS_FOR_A_ROW_TO_STOP}\n{bash.source('wrapper/pack.sh')}"
    shared += scheduler_part
    if any(request.script is not None and script_place.start_of(request).ways for request in (*requests, *rows)):
        shared += bash.source("wrapper/script_place.sh")
    if any(request.inherit_environment for request in requests):
        shared += inheritance.function(tuple(inherited.items()), place)
    files = {}
    for number, members in enumerate(chunks(list(enumerate(requests)), MEMBERS_PER_WRAPPER)):
        own_file = f"$(($1 / {MEMBERS_PER_WRAPPER}))"
        files[file_name(members[0][0])] = (
            f'#!/bin/bash\n[[ {own_file} == {number} ]] || exec /bin/bash "${{0%/*}}/job-{own_file}.sh" "$@"\n'
            f'_psij_member=$1\n{shared}{_members(members, folder)}_psij_main "${{@:2}}"\n'
        )
    return files
