"""Jobs on pools with no shared disk: HTCondor carries the files, and the job runs in a scratch directory."""

from __future__ import annotations

import os
from typing import NamedTuple

from psij_ext.errors import Unsupported
from psij_ext.host import Host
from psij_ext.model import Request
from psij_ext.schedulers.htcondor.native import safe_path
from psij_ext.schedulers.htcondor.render import SubmitDescription
from psij_ext.wrapper import jobscript

# Each node has its own, and a copy from another system might not run.
_INSTALLED = ("/bin/", "/sbin/", "/usr/", "/opt/", "/cvmfs/")


class TransferList(NamedTuple):
    inputs: tuple[str, ...]
    #: The program's name on the node.
    executable: str | None


def banned_in_outputs(job: SubmitDescription) -> str:
    """HTCondor sends a file back to the wrong place, and says nothing, if its path has one of these."""
    return r';="\\' + (r"\s" if job.spooled else "")


def list_for(request: Request, job: SubmitDescription, host: Host) -> TransferList:
    """What must go with the job besides the user's list. Also checks the paths that HTCondor will see."""
    if request.node_count > 1:
        raise Unsupported("resources.node_count: a job on several nodes needs a shared disk, and no image")
    if request.launch_command:
        raise Unsupported(f"launcher {request.launcher} needs a shared disk")
    safe_path(request.directory or "", "directory")
    safe_path(request.stdin_path or "", "stdin_path", ",")
    for field in ("stdout_path", "stderr_path"):
        safe_path(getattr(request, field) or "", field, banned_in_outputs(job))

    files = {"pre_launch": request.pre_launch, "post_launch": request.post_launch}
    executable, send_program = request.executable, job.send_program
    if executable:
        path = os.path.join(request.directory or "", executable)
        if send_program is None:
            on_node = executable.startswith("/" if job.in_image else _INSTALLED) or "/" not in executable
            send_program = not on_node and host.sizes([path])[0] >= 0
        if send_program:
            files["executable"], executable = path, _in_scratch(path)
    inputs = {safe_path(path, field, ',"'): None for field, path in files.items() if path}
    carried = {*inputs, request.stdin_path or "/dev/null"}
    if len({os.path.basename(path) for path in carried}) < len(carried):
        raise Unsupported("executable, stdin_path, pre_launch and post_launch need different names to be transferred")
    return TransferList(tuple(inputs), executable)


def _in_scratch(path: str | None) -> str | None:
    return path and f"./{os.path.basename(path)}"


def commands(request: Request, transfer_list: TransferList, wrapper: str, listed: str | None) -> dict[str, str]:
    """`wrapper` is this member's own file, which goes along too."""
    stdout, stderr = request.stdout_path or "", request.stderr_path or ""
    return {
        "initialdir": request.directory or "",
        "input": request.stdin_path or "/dev/null",
        "output": stdout,
        "error": "/dev/null" if stderr == stdout else stderr,
        "transfer_input_files": ", ".join([wrapper, *transfer_list.inputs, *([listed] if listed else [])]),
    }


def on_node(request: Request, transfer_list: TransferList) -> Request:
    """The request as the wrapper must see it."""
    return request._replace(
        executable=transfer_list.executable,
        directory=None,
        stdin_path=None if request.stdin_path == "/dev/null" else _in_scratch(request.stdin_path),
        stdout_path=None,
        stderr_path=jobscript.SAME_AS_STDOUT if request.stderr_path == request.stdout_path else None,
        pre_launch=_in_scratch(request.pre_launch),
        post_launch=_in_scratch(request.post_launch),
    )
