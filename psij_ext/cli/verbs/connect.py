"""The verb connect, which alone may prompt."""

from __future__ import annotations

from argparse import Namespace

from psij_ext.cli.output import printer
from psij_ext.core.errors import BadInput
from psij_ext.host import route_of
from psij_ext.host.ssh.connection import Connection
from psij_ext.inputs.settings import Settings


def connect(settings: Settings, options: Namespace) -> int:
    if not settings.submit_host:
        raise BadInput("connect needs a host: give --url ssh://user@host, or set submit_host")
    connection = Connection(route_of(settings))
    has_changed = connection.close() if options.close else connection.open_with_prompts()
    is_open = bool(connection.live_socket())
    if options.close and is_open:
        printer.say("the connection stays open, as psij-ext did not open it")
    printer.result(options, {"host": connection.address, "connected": is_open, "changed": has_changed})
    return 0
