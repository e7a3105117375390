"""Tells PSI/J about our executors. An error here would break `import psij`, so it does little."""

from packaging.version import Version
from psij.descriptor import Descriptor

from psij_ext.about import __version__, scheduler_names

__PSI_J_EXECUTORS__ = [
    Descriptor(name=name, version=Version(__version__), cls=f"psij_ext._plugin.{name}") for name in scheduler_names()
]
