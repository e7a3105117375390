"""The PSI/J executor `oar`."""

from psij_ext.bridge.config import Config
from psij_ext.bridge.executor import SchedulerExecutor
from psij_ext.schedulers.oar.settings import OARSettings


class OARConfig(Config):
    """Takes the settings of docs/sites.md as keyword arguments."""

    settings_class = OARSettings


class OARExecutor(SchedulerExecutor):
    """Runs jobs on an OAR cluster."""

    _NAME_ = "oar"
    config_class = OARConfig
