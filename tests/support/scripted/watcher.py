"""The real watcher, on a scripted scheduler. It moves only when a test lets it."""

import base64
import json
from copy import copy

import pytest

from psij_ext.schedulers import scheduler_class
from psij_ext.watcher.watch import Watcher
from psij_ext.wrapper import watcher


@pytest.fixture(autouse=True)
def orders_in_place_of_archive(monkeypatch):
    """A scripted watcher needs no copy of the package, and making one takes longer than a whole test."""
    monkeypatch.setattr(watcher, "_archive", str.encode)


class ScriptedWatcher:
    """With a host of its own on the same files and programs, so that its calls are not taken for a client's."""

    def __init__(self, clients_host, program, *arguments):
        orders = json.loads(base64.b64decode(clients_host.files[program].split()[-1]))
        self.host = copy(clients_host)
        self.host.calls, self.host._intercept = [], None
        self._orders, self._arguments = orders, arguments
        self.restart()

    def restart(self):
        """It forgets all that it had in memory."""
        client = scheduler_class(self._orders["scheduler"])
        scheduler = client(client.settings_class(), self.host, self.host.clock)
        scheduler.workdir.use_site_folder(self._orders["post"]["site_folder"])
        gates = scheduler.gates({**self._orders["post"], "arguments": self._arguments})
        self.process = Watcher(scheduler, gates, self.host.clock)
        self.process._begin()
