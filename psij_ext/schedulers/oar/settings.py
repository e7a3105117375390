from __future__ import annotations

from psij_ext.inputs import values
from psij_ext.inputs.settings import Settings, command_line

#: As `memory_property`: OAR is not to be asked for memory.
NO_PROPERTY = "none"


def _property_name(value: object, field: str) -> str:
    return values.matching(value, field, "[A-Za-z_][A-Za-z0-9_]*", "the name of a resource property")


class OARSettings(Settings):
    scheduler = "oar"
    submit_tool = "oarsub"
    header_prefix = "#OAR"
    native_twins = {
        **dict.fromkeys(("node_count", "cpu_cores_per_process", "gpu_cores_per_process"), ("resource",)),
        **{"exclusive_node_use": ("resource",), "name": ("name",), "account": ("project",), "queue_name": ("queue",)},
    }

    poll_interval: float = 6
    core_property: str = "core"
    gpu_property: str = "gpu"
    memory_property: str | None = None
    remote_shell: tuple[str, ...] = ("oarsh",)
    queues: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()

    readers = {
        **Settings.readers,
        **dict.fromkeys(("core_property", "gpu_property", "memory_property"), _property_name),
        "remote_shell": command_line,
        "queues": values.words,
        "accounts": values.words,
    }

    def is_given(self, name: str) -> bool:
        """Whether the user chose this setting, rather than leave it at its default."""
        return name in vars(self)
