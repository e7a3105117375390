"""Where commands run and files live: this machine, or another over ssh."""

from __future__ import annotations

from typing import TYPE_CHECKING

from psij_ext.host.base import Command, Host, Result
from psij_ext.inputs.settings import Settings
from psij_ext.text import quote

if TYPE_CHECKING:
    from psij_ext.host.connection import Route

__all__ = ["Command", "Host", "Result", "connect", "route_of"]


def route_of(settings: Settings) -> Route:
    from psij_ext.host.connection import Route

    config = f"--config {quote(settings.config_file)} " if settings.config_file else ""
    return Route(settings.submit_host or "", settings.ssh_command, settings.strict_host_checking, config)


def connect(settings: Settings, *, may_submit: bool = True) -> Host:
    if settings.submit_host:
        from psij_ext.host.ssh import shared_host

        return shared_host(route_of(settings), settings.login_shell, may_submit)
    from psij_ext.host.local import LocalHost

    return LocalHost()
