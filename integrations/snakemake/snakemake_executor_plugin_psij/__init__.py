"""The names that Snakemake looks for in an executor plugin."""

from snakemake_executor_plugin_psij.executor import Executor
from snakemake_executor_plugin_psij.settings import ExecutorSettings, common_settings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
