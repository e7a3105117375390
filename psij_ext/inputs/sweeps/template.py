"""Text with `{column}` and `{row}` in it. This is the one place that reads them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from psij_ext.core.errors import BadInput
from psij_ext.core.text import excerpt

#: Stands where a column's number would, for `{row}`. The row's number is put after its last cell.
ROW_NUMBER = -1
_BRACES = "write {{ and }} for plain braces"


class Columns(NamedTuple):
    #: What has them, for messages.
    source: str
    names: Sequence[str]

    def numbers_of(self, name: str) -> list[int]:
        """At most one."""
        numbers = [number for number, column in enumerate(self.names) if column == name]
        if name == "row" and numbers:
            raise BadInput(f"{{row}} is the row's number, but {self.source} has a column of that name too: rename it")
        if name == "row":
            return [ROW_NUMBER]
        numbers = numbers or [number for number, column in enumerate(self.names) if column.lower() == name.lower()]
        if len(numbers) > 1:
            raise BadInput(f"{self.source} has {len(numbers)} columns that are named {excerpt(name)}: rename one")
        return numbers if name else []


class Template:
    """Unless it is strict, braces around anything but a name are text, as in JSON and in the schedulers' lists."""

    def __init__(self, text: str, known: Columns, *, is_strict: bool = True) -> None:
        self.text = text
        #: The numbers of those that it uses.
        self.columns: list[int] = []
        self._known = known
        self._is_strict = is_strict
        doubled = r"\{\{|\}\}" if is_strict else r"\{\{[^\W\d][\w -]*\}\}"
        self._pattern = re.sub(doubled + r"|\{([^{}]*)\}|[{}]", self._piece, text)

    def _piece(self, found: re.Match[str]) -> str:
        if found[0].startswith(("{{", "}}")):
            return found[0]
        name = (found[1] or "").strip()
        if columns := self._known.numbers_of(name):
            self.columns += columns
            return "{}"
        if not (self._is_strict or name.isidentifier()):
            return found[0].replace("{", "{{").replace("}", "}}")
        if found[1] is None:
            raise BadInput(f"{excerpt(self.text)} has a lone {found[0]}: {_BRACES}")
        raise BadInput(
            f"{self._known.source} has no column {{{name[:80]}}}, as its header has {excerpt(self._known.names)}: "
            f"the first line must name the columns; {_BRACES}"
        )

    def fill(self, cells: list[str]) -> str:
        return self._pattern.format(*[cells[number] for number in self.columns])

    def fill_path(self, cells: list[str]) -> str:
        """A cell may name the folder in which the path starts, and may not lead out of another."""
        path = self.fill(cells)
        climbs = ".." in path and path.split("/").count("..") > self.text.split("/").count("..")
        if climbs or (path.startswith(("/", "~/")) and self.text[0] == "{" and not self._starts_in_a_cell(cells)):
            raise BadInput(
                f"a cell would lead the path {excerpt(self.text)} out of its folder, to {excerpt(path)}: "
                "name the file by {row}, or give its absolute path or folder as a cell of its own"
            )
        return path

    def _starts_in_a_cell(self, cells: list[str]) -> bool:
        return self._pattern.partition("/")[0] == "{}" and bool(cells[self.columns[0]])
