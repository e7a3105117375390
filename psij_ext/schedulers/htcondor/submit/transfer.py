"""Jobs on pools with no shared disk: HTCondor carries the files, and the job runs in a scratch directory."""

from __future__ import annotations

import os
import re
from typing import Callable, NamedTuple

from psij_ext.core.errors import BadInput, Unsupported
from psij_ext.core.model import JOB_ID_IN_PATH
from psij_ext.core.request import Request
from psij_ext.core.text import excerpt
from psij_ext.schedulers.htcondor.formats.native import arguments, safe_path
from psij_ext.schedulers.htcondor.submit.placement import IF_NEEDED
from psij_ext.schedulers.htcondor.submit.policy import has_checkpoints
from psij_ext.schedulers.htcondor.submit.render import SubmitDescription
from psij_ext.store import tally
from psij_ext.store.layout import RETURNED_NOTES
from psij_ext.wrapper import jobscript, script_place

# Each node has its own, and a copy from another system might not run.
_INSTALLED = ("/bin/", "/sbin/", "/usr/", "/opt/", "/cvmfs/")


#: Before the name of a wrapper that goes along, which must be no name of the user's.
WRAPPER_PREFIX = "psij-ext-"
#: In the scratch directory: the folder in which the wrapper gathers what comes back.
RESULTS = ".psij-results"
#: In that folder: the wrapper's words on a bad end, and the names of the files that the job made or changed.
_NOTE, _MADE = "psij-ext.note", "psij-ext.made"
#: HTCondor hangs if it must send a folder to one of these.
_DESTINATIONS = ("output_destination", "output_directory")
#: Each names a file, which may be one that was sent.
_SENT_BY_HTCONDOR = {"container_image", "x509userproxy", "scitokens_file"}
#: Starts the wrapper that fits HTCondor's choice. Only with file transfer does a job begin in its scratch directory.
_EITHER_WAY = '[[ . -ef $_CONDOR_SCRATCH_DIR ]] && exec /bin/bash "$0" "$2"; exec /bin/bash "$1" "$2"'
#: HTCondor would read such a name as a macro, a list or a URL.
_UNSAFE = re.compile(r'[$,"\x00-\x1f\x7f]|:/|\\$|^\s|\s$').search


class TransferList(NamedTuple):
    #: Absolute paths, and paths in the job's directory, which keep their folders on the node.
    inputs: tuple[str, ...]
    #: The program's name and arguments on the node.
    executable: str | None
    arguments: tuple[str, ...]
    #: Folders of the job's directory that the job must find on the node.
    folders: tuple[str, ...] = ()
    #: Paths in that directory which its command may mean, and which are no files yet.
    unseen: tuple[str, ...] = ()
    #: A folder that gets links to its parents' files before it starts.
    awaited: str | None = None
    #: Of a pack: the bash for its rows, and the folders that their results go back to.
    rows_file: str = ""
    places: tuple[str, ...] = ()


def rows_file_name(pack: int) -> str:
    return f"{WRAPPER_PREFIX}rows-{pack}.sh"


def source_of(request: Request, path: str) -> str:
    """Where HTCondor finds a file that the job expects at this path."""
    name = path.removeprefix(f"{request.directory}/")
    is_kept = request.copies_at_start and not name.startswith("/") and is_delivered(request, name)
    return f"{request.kept_in}/{name}" if is_kept else path


def banned_in_outputs(job: SubmitDescription) -> str:
    """HTCondor sends a file back to the wrong place, and says nothing, if its path has one of these."""
    return r';="\\' + (r"\s" if job.spooled else "")


def list_for(request: Request, job: SubmitDescription, exists: Callable[[str], bool]) -> TransferList:
    """What must go with the job besides the user's list. Also checks the paths that HTCondor will see."""
    if request.node_count > 1:
        raise Unsupported(
            "resources.node_count: a job on several nodes needs a shared disk, and no image",
            field="resources.node_count",
        )
    if request.shared_outputs:
        raise BadInput(
            f"with file transfer, jobs cannot share the output file {excerpt(request.shared_outputs[0])}"
        ).advised("Put %a or %jobid% in its name.")
    if request.launch_command:
        raise Unsupported(f"launcher {request.launcher} needs a shared disk", field="launcher")
    safe_path(request.directory or "", "directory")
    safe_path(request.stdin_path or "", "stdin_path", ",")
    for field in ("stdout_path", "stderr_path"):
        safe_path(getattr(request, field) or "", field, banned_in_outputs(job))
        if JOB_ID_IN_PATH in os.path.dirname(getattr(request, field) or ""):
            raise Unsupported(
                f"{field}: with file transfer, %jobid% can be in a file's name, but not in a folder's", field=field
            )

    files = {"pre_launch": request.pre_launch, "post_launch": request.post_launch}
    executable, send_program = request.executable, job.send_program
    if executable and not ("/" in executable and is_delivered(request, executable)):
        path = os.path.join(request.directory or "", executable)
        if send_program is None:
            on_node = executable.startswith("/" if job.in_image else _INSTALLED) or "/" not in executable
            send_program = not on_node and exists(path)
        if send_program:
            files["executable"], executable = path, _in_scratch(path)
    inputs = {safe_path(source_of(request, path), field, ',"'): None for field, path in files.items() if path}
    carried = {*inputs, request.stdin_path or "/dev/null"}
    if len({os.path.basename(path) for path in carried}) < len(carried):
        raise Unsupported("executable, stdin_path, pre_launch and post_launch need different names to be transferred")
    return TransferList((*inputs, *_delivered_inputs(request, job)), executable, request.arguments)


def is_delivered(request: Request, path: str) -> bool:
    """Whether this relative path is that of a file that was sent with the job, or lies in such a folder."""
    path = os.path.normpath(path) + "/"
    return any(path.startswith(f"{name}/") for name in request.delivered)


def obstacle_to(path: str, job: SubmitDescription) -> str | None:
    """Why a file of the job's directory cannot be listed, so as to have the same relative path on the node."""
    if _UNSAFE(path):
        return "HTCondor cannot be given such a name, so rename it"
    keeps_folders = job.commands.get("preserve_relative_paths", "").lower()
    has_lists = job.listed_inputs or "transfer_output_files" in job.commands
    # Turning that on would move the files of the user's own lists.
    if "/" in path and keeps_folders != "true" and (keeps_folders or has_lists):
        return "set preserve_relative_paths = true"
    return None


def _delivered_inputs(request: Request, job: SubmitDescription) -> tuple[str, ...]:
    if request.has_private_folder:
        # With a slash at its end, a folder stands for all that it holds, whatever the names.
        # The job's own comes last, as it may have what an earlier start changed.
        folders = [request.kept_in] * request.copies_at_start + [request.directory]
        return tuple(safe_path(f"{folder}/", "work_directory", ',"') for folder in folders)
    for name in request.delivered:
        if obstacle := obstacle_to(name, job):
            raise Unsupported(f"the file {excerpt(name)} cannot go on to the node: {obstacle}, or give no directory")
    return request.delivered


def _in_scratch(path: str | None) -> str | None:
    return path and f"./{os.path.basename(path)}"


def gathers_results(job: SubmitDescription) -> bool:
    """Otherwise the user has said what comes back, or where it goes."""
    return not any(key in job.commands for key in ("transfer_output_files", *_DESTINATIONS))


def wrapper_variables(job: SubmitDescription) -> dict[str, object]:
    """For job.sh and results.sh."""
    checkpoint_files = [name.strip() for name in job.commands.get("transfer_checkpoint_files", "").split(",")]
    return {
        "_psij_transferred": 1,
        "_psij_results": None if "transfer_output_files" in job.commands else RESULTS,
        "_psij_gathers": 1 if gathers_results(job) else None,
        "_psij_returned_note": f"{RESULTS}/{_NOTE}" if gathers_results(job) else None,
        "_psij_checkpoint_files": list(filter(None, checkpoint_files)),
    }


def list_of_made(folder: str, member: object) -> str:
    return f"{folder}/{RETURNED_NOTES}/{member}.made"


def _output_commands(job: SubmitDescription, carried: TransferList, folder: str, member: int) -> dict[str, str]:
    """The folder is renamed on its way back, as a slash at its end does not work under preserve_relative_paths."""
    own = re.split(r"(?<!\\);", job.commands.get("transfer_output_remaps", "").strip('"'))
    remaps = [f"{_NOTE} = {folder}/{RETURNED_NOTES}/$(Process)", f"{_MADE} = {list_of_made(folder, '$(Process)')}"]
    remaps += filter(None, map(str.strip, own))
    remaps += (f"{number} = {place}" for number, place in enumerate(carried.places))
    rules = [rule if rule.startswith("_condor_") else f"{RESULTS}/{rule}" for rule in remaps]
    tallies = [tally.file_name(member)] if carried.rows_file else []  # last, so that it follows what it speaks of
    rules += (f"{name} = {folder}/{name}" for name in tallies)
    result = {
        "transfer_output_files": ", ".join([RESULTS, *tallies]),
        "transfer_output_remaps": f'"{"; ".join(rules)}; {RESULTS} = ."',
    }
    if not (job.spooled or "when_to_transfer_output" in job.commands or has_checkpoints(job.commands)):
        # So a job that is stopped, as at its time limit, leaves its output too. The command is refused with IF_NEEDED.
        # Unlike streaming, this brings the files too, and costs the schedd nothing while the job runs.
        result.update({"+WhenToTransferOutput": '"ON_EXIT_OR_EVICT"', "+SpoolOnEvict": "false"})
    return result


def _input_files(
    request: Request, job: SubmitDescription, carried: TransferList, folder: str, member: int
) -> list[str]:
    wrapper = f"{folder}/{WRAPPER_PREFIX}{jobscript.file_name(member)}"
    listed = [job.listed_inputs] if job.listed_inputs else []
    if listed and request.copies_at_start:
        listed = [source_of(request, name.strip()) for name in listed[0].split(",")]
    return [wrapper, *carried.inputs, *listed]


def everything_sent(
    request: Request, job: SubmitDescription, carried: TransferList, folder: str, member: int
) -> list[str]:
    """Paths and URLs, with those that HTCondor adds by itself."""
    paths = [*", ".join(_input_files(request, job, carried, folder, member)).split(",")]
    paths.append(source_of(request, request.stdin_path or ""))
    paths += [job.commands.get(key, "") for key in ("x509userproxy", "scitokens_file")]
    image = job.commands.get("container_image", "")
    if job.commands.get("transfer_container", "").lower() != "false" and not image.startswith(("docker://", "/cvmfs/")):
        paths.append(image)
    return [path.strip() for path in paths if path.strip() not in ("", "/dev/null")]


def commands(
    request: Request, job: SubmitDescription, carried: TransferList, folder: str, member: int
) -> dict[str, str]:
    paths = (request.stdout_path or "", request.stderr_path or "")
    stdout, stderr = (path.replace(JOB_ID_IN_PATH, "$(Cluster).$(Process)") for path in paths)
    wrapper = jobscript.file_name(member)
    start = [WRAPPER_PREFIX + wrapper]
    if job.transfer == IF_NEEDED:
        start = ["-c", _EITHER_WAY, *start, f"{folder}/{wrapper}"]
    # The folder for the results is there from the start, or a job that is stopped early would be held for its lack.
    folders = [f"{folder}/{RESULTS}"] * gathers_results(job) + [f"{carried.awaited}/"] * bool(carried.awaited)
    result = {
        "arguments": arguments(*start, "$(Process)"),
        "initialdir": request.directory or "",
        "input": source_of(request, request.stdin_path or "/dev/null"),
        "output": stdout,
        "error": "/dev/null" if stderr == stdout else stderr,
        "transfer_input_files": ", ".join([*_input_files(request, job, carried, folder, member), *folders]),
    }
    for key in _SENT_BY_HTCONDOR & job.commands.keys() if request.copies_at_start else ():
        result[key] = source_of(request, job.commands[key])
    if any("/" in path and not path.startswith("/") for path in carried.inputs):
        result["preserve_relative_paths"] = "true"
    if gathers_results(job):
        result.update(_output_commands(job, carried, folder, member))
    return result


def on_node(request: Request, transfer_list: TransferList) -> Request:
    """The request as the wrapper must see it."""
    script_folder = os.path.dirname(script_place.arrival_of(request.script_path or ""))
    return request._replace(
        executable=transfer_list.executable,
        arguments=transfer_list.arguments,
        directory=None,
        script_start=None,
        copies_at_start=False,
        folders=(*transfer_list.folders, *filter(None, [script_folder])),
        stdin_path=None if request.stdin_path == "/dev/null" else _in_scratch(request.stdin_path),
        stdout_path=None,
        stderr_path=jobscript.SAME_AS_STDOUT if request.stderr_path == request.stdout_path else None,
        pre_launch=_in_scratch(request.pre_launch),
        post_launch=_in_scratch(request.post_launch),
    )
