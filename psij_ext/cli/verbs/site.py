"""The verbs that describe the cluster."""

from __future__ import annotations

from psij_ext.cli.output import printer
from psij_ext.cli.verb import Keys, Verb, option
from psij_ext.jobs import site


class ClusterInfo(Verb):
    about = "count the nodes, processors and GPUs, in use and in all"
    examples = ("psij-ext cluster_info --format table",)
    keys = Keys.ALL

    def run(self) -> int:
        printer.result(self, site.cluster_info(self.open_session()))
        return 0


class Nodes(Verb):
    about = "list the nodes"
    examples = ("psij-ext nodes --state suspected,dead --format table",)
    keys = Keys.ALL

    state: str | None = option("--state", keys=Keys.ALL, help="alive, draining, suspected, standby, absent or dead")

    def run(self) -> int:
        printer.result(self, site.nodes(self.open_session(), self.state))
        return 0


class Accounts(Verb):
    about = "list the accounts that you can charge"
    examples = ("psij-ext accounts --format table",)
    keys = Keys.ALL

    def run(self) -> int:
        printer.result(self, site.accounts(self.open_session()))
        return 0


class Queues(Verb):
    about = "list the queues"
    examples = ("psij-ext queues --format table",)
    keys = Keys.ALL

    def run(self) -> int:
        printer.result(self, site.queues(self.open_session()))
        return 0
