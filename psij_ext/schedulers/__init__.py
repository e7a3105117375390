"""One folder for each scheduler. The shared code finds them by looking, and names none."""

from __future__ import annotations

from importlib import import_module

from psij_ext.schedulers.base.scheduler import Scheduler


def scheduler_class(name: str) -> type[Scheduler]:
    client: type[Scheduler] = import_module(f"psij_ext.schedulers.{name}.client").Client
    return client
