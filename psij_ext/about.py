"""This package's version and schedulers. It imports nothing of the package, so that every layer can use it."""

import os

__version__ = "0.2.0"


def scheduler_names() -> list[str]:
    """The executors that this package provides: one for each folder in schedulers/."""
    folder = os.path.join(os.path.dirname(__file__), "schedulers")
    return sorted(name for name in os.listdir(folder) if os.path.isfile(f"{folder}/{name}/client.py"))
