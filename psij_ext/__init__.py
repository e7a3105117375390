"""HTCondor and OAR executors for PSI/J.

Names load on first use: the helper scripts import this package and must not pay for PSI/J.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from psij_ext.about import __version__

_MODULE_OF = {
    "FunctionExecutor": "functions.executor",
    "HTCondorConfig": "schedulers.htcondor.executor",
    "HTCondorExecutor": "schedulers.htcondor.executor",
    "JobError": "bridge.exceptions",
    "OARConfig": "schedulers.oar.executor",
    "OARExecutor": "schedulers.oar.executor",
    "Outcome": "core.model",
    "Record": "core.model",
    "State": "core.model",
    "SubmitError": "bridge.exceptions",
    "UsageRow": "core.history",
    "literal": "inputs.specs.spec",
}

__all__ = [
    "FunctionExecutor",
    "HTCondorConfig",
    "HTCondorExecutor",
    "JobError",
    "OARConfig",
    "OARExecutor",
    "Outcome",
    "Record",
    "State",
    "SubmitError",
    "UsageRow",
    "__version__",
    "literal",
]

if TYPE_CHECKING:
    from psij_ext.bridge.exceptions import JobError, SubmitError
    from psij_ext.core.history import UsageRow
    from psij_ext.core.model import Outcome, Record, State
    from psij_ext.functions.executor import FunctionExecutor
    from psij_ext.inputs.specs.spec import literal
    from psij_ext.schedulers.htcondor.executor import HTCondorConfig, HTCondorExecutor
    from psij_ext.schedulers.oar.executor import OARConfig, OARExecutor
else:
    # Hidden from type checkers, which would then accept any name.
    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'psij_ext' has no attribute {name!r}")
        return getattr(import_module(f"psij_ext.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
