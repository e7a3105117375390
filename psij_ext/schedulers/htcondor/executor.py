"""The PSI/J executor `htcondor`."""

from psij_ext.bridge.config import Config
from psij_ext.bridge.executor import SchedulerExecutor
from psij_ext.schedulers.htcondor.settings import HTCondorSettings


class HTCondorConfig(Config):
    """Takes the settings of docs/sites.md as keyword arguments."""

    settings_class = HTCondorSettings


class HTCondorExecutor(SchedulerExecutor):
    """Runs jobs on an HTCondor pool."""

    _NAME_ = "htcondor"
    config_class = HTCondorConfig
