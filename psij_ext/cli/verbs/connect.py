"""The verb connect, which alone may prompt."""

from __future__ import annotations

from psij_ext.about import scheduler_names
from psij_ext.cli.output import printer
from psij_ext.cli.verb import Verb, switch, which_scheduler
from psij_ext.core.errors import BadInput
from psij_ext.host import route_of
from psij_ext.host.ssh.connection import Connection
from psij_ext.inputs.settings import Settings


class Connect(Verb):
    about = "log in with ssh's own prompts, and keep the connection for later calls"
    examples = ("psij-ext connect --url ssh://me@frontend", "psij-ext connect --url ssh://me@frontend --close")
    needs_an_executor = False

    close: bool = switch("--close", help="end the connection that psij-ext opened")

    def run(self) -> int:
        settings = self._settings()
        if not settings.submit_host:
            raise BadInput("connect needs a host: give --url ssh://user@host, or set submit_host")
        connection = Connection(route_of(settings))
        has_changed = connection.close() if self.close else connection.open_with_prompts()
        is_open = bool(connection.live_socket())
        if self.close and is_open:
            printer.say("the connection stays open, as psij-ext did not open it")
        printer.result(self, {"host": connection.address, "connected": is_open, "changed": has_changed})
        return 0

    def _settings(self) -> Settings:
        """No scheduler need be named if the way to the host is the same for all."""
        named = self.named_executor()
        each = [self.settings_of(name) for name in scheduler_names() if named in (None, name)]
        each = [settings for settings in each if settings.submit_host] or each
        if len(set(map(route_of, each))) != 1:
            raise which_scheduler()
        return each[0]
