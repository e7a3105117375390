"""What PSI/J's descriptors point at.

PSI/J loads a plugin's module from its file, as a second copy, in the middle of `import psij`.
A stand-in that imports the real class later keeps `isinstance` true in any import order.
"""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def stand_in(scheduler: str) -> type:
    from psij import JobExecutor

    def real_executor(_: type, url: Any = None, config: Any = None) -> Any:
        names = vars(import_module(f"psij_ext.schedulers.{scheduler}.executor"))
        (executor,) = (value for value in names.values() if getattr(value, "_NAME_", None) == scheduler)
        return executor(url=url, config=config)

    return type("StandIn", (JobExecutor,), {"__new__": real_executor})


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return import_module("psij_ext._plugin").stand_in(name)
