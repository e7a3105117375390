"""Where commands run and files live: this machine, or another over ssh."""

from __future__ import annotations

from psij_ext.host.base import Command, Host, Result
from psij_ext.inputs.settings import Settings

__all__ = ["Command", "Host", "Result", "connect"]


def connect(settings: Settings) -> Host:
    if settings.submit_host:
        from psij_ext.host.ssh import shared_host

        return shared_host(settings.submit_host, settings.ssh_command, settings.strict_host_checking)
    from psij_ext.host.local import LocalHost

    return LocalHost()
