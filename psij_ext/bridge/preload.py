"""Imports now what the scripts leave for later.

A process that forks while another thread is importing a module can never use that module in the child.
"""

import pkgutil
from contextlib import suppress
from functools import cache
from importlib import import_module

_ON_DEMAND = (
    *("psij_ext.host.ssh.host", "configparser", "difflib", "fnmatch", "hashlib", "random", "shlex", "tempfile"),
    *("psij_ext.wrapper.watcher", "psij_ext.inputs.headers.header", "psij_ext.host.ssh.tar"),
    *(f"encodings.utf_{name}" for name in ("8_sig", "16", "16_be", "16_le", "32", "32_be", "32_le")),
)


@cache
def preload(scheduler: str) -> None:
    for name in _ON_DEMAND:
        import_module(name)
    with suppress(ImportError):  # a Python that a site built itself may lack it, and only some exports need it
        import_module("sqlite3")
    for package in ("psij_ext.jobs", f"psij_ext.schedulers.{scheduler}"):
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            import_module(module.name)
