"""HTCondor and OAR executors for PSI/J.

Names load on first use: the helper scripts import this package and must not pay for PSI/J.
"""

import os

__version__ = "0.1.0"

_HOMES = {
    "Outcome": "model",
    "Record": "model",
    "State": "model",
    "UsageRow": "model",
    "SubmitError": "bridge.exceptions",
}


def scheduler_names() -> list[str]:
    """The executors that this package provides: one for each folder in schedulers/."""
    folder = os.path.join(os.path.dirname(__file__), "schedulers")
    return sorted(name for name in os.listdir(folder) if os.path.isfile(f"{folder}/{name}/client.py"))


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name in _HOMES:
        return getattr(import_module(f"psij_ext.{_HOMES[name]}"), name)
    for scheduler in scheduler_names():
        if name.lower() in (f"{scheduler}executor", f"{scheduler}config"):
            return getattr(import_module(f"psij_ext.schedulers.{scheduler}.executor"), name)
    raise AttributeError(f"module 'psij_ext' has no attribute {name!r}")
