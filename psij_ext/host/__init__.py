"""Where commands run and files live: this machine, or another over ssh."""

from __future__ import annotations

from typing import TYPE_CHECKING

from psij_ext.core.text import quote
from psij_ext.host.base import Command, Host, Result
from psij_ext.inputs.settings import Settings

if TYPE_CHECKING:
    from psij_ext.host.ssh.connection import Route

__all__ = ["Command", "Host", "Result", "connect", "route_of"]


def route_of(settings: Settings) -> Route:
    from psij_ext.host.ssh.connection import Route

    return Route(settings.submit_host or "", settings.ssh_command, settings.strict_host_checking)


def connect(settings: Settings, *, reads_login_afresh: bool = True, config_file: str | None = None) -> Host:
    if not settings.submit_host:
        from psij_ext.host.local import LocalHost

        return LocalHost()
    from psij_ext.host.ssh.host import shared_host

    host = shared_host(route := route_of(settings), settings.login_shell)
    if reads_login_afresh:
        host.read_login_afresh()
    if not route.is_plain:
        config = f"--config {quote(config_file)} " if config_file else ""
        host.connection.flags = f"--executor {settings.scheduler} {config}"
    return host
