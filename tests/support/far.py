"""A remote host whose ssh is a script that runs the session on this machine."""

from psij_ext.host.ssh.connection import Route
from psij_ext.host.ssh.host import SshHost
from support import write_program


def far_host(folder, session='exec bash -c "${@: -1}"', **options):
    text = f"#!/bin/bash\n[[ $1 != -G ]] || exit 255\necho >>{folder}/sessions; echo Welcome\n{session}\n"
    return SshHost(Route("far", (str(write_program(folder / "ssh", text)),)), **options)
