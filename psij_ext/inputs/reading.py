"""The steps from what a user gives to the requests of a submit. A token's digest depends on each."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Callable

from psij_ext.inputs.settings import Settings

if TYPE_CHECKING:
    from psij_ext.core.request import Request
    from psij_ext.inputs.headers.header import Header
    from psij_ext.inputs.sweeps.table import Table


class Reading:
    """A repeat of a submit must be read as its first try was, so store/upgrade.py has variants of this."""

    #: What another tool would take in another sense is refused, as are `--array 3` and `%j` in a path.
    refuses_habits = True
    reads_header_of_command = True
    #: `%jobname%` in a header stands for the script's file name, if the job has no other.
    fills_in_script_name = False
    #: For a PSI/J spec that sets no duration.
    uses_default_duration = True

    def takes_psij_attribute(self, key: str) -> bool:
        return True

    def header(self, script: str, settings: Settings) -> Header:
        """Of a job script."""
        from psij_ext.inputs.headers.header import Header

        return Header(script, settings, takes_arrays=True)

    def specs(
        self, given: object, settings: Settings, header: Header | None, settled: Collection[str]
    ) -> list[Request]:
        from psij_ext.inputs.specs.spec import read_specs

        return read_specs(given, settings, header=header, settled=settled)

    def array(
        self, request: Request, array: Mapping[str, str], indices: str | None, is_oar_3: Callable[[], bool]
    ) -> list[Request]:
        """The one that a header asks for."""
        from psij_ext.inputs.specs.script_file import as_array

        return as_array(request, array, indices, is_oar_3)

    def table(self, path: str, *, is_verbatim: bool) -> Table:
        from psij_ext.inputs.sweeps import table

        return table.parse(table.text_of(path), path, is_verbatim=is_verbatim)

    def finished(self, requests: list[Request]) -> list[Request]:
        return requests
