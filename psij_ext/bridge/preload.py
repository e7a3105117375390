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
    *("psij_ext.inputs.specs.script_file", "psij_ext.inputs.sweeps.table"),
    *(f"encodings.utf_{name}" for name in ("8_sig", "16", "16_be", "16_le", "32", "32_be", "32_le")),
)


@cache
def preload(scheduler: str) -> None:
    for name in _ON_DEMAND:
        import_module(name)
    for name in ("filelock", "sqlite3"):
        with suppress(ImportError):  # a plain copy of the repository, or a site's own Python, may lack one
            import_module(name)
    for package in ("psij_ext.jobs", "psij_ext.store", f"psij_ext.schedulers.{scheduler}"):
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            import_module(module.name)
