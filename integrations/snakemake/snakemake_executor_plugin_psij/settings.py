"""The plugin's flags, and what it asks of Snakemake."""

from dataclasses import dataclass, field
from typing import Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    # Snakemake makes the flags from these annotations, and understands `Optional` but not `|`.
    scheduler: Optional[str] = field(
        default=None, metadata={"help": "htcondor or oar. The default is the value of PSIJ_EXT_EXECUTOR."}
    )
    config: Optional[str] = field(default=None, metadata={"help": "An INI file with more settings for psij-ext."})


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    # Snakemake does so only if --shared-fs-usage says that the nodes lack the sources.
    job_deploy_sources=True,
    # On a command line, other users of the node could read their values. They go in the job's environment instead.
    pass_envvar_declarations_to_cmd=False,
    # Nodes often have no network to install from.
    auto_deploy_default_storage_provider=False,
)
