"""Makes a request for each row of a table, by filling in `{column}` and `{row}`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from psij_ext.errors import BadInput
from psij_ext.inputs import spec, values
from psij_ext.inputs.table import Table
from psij_ext.model import Request
from psij_ext.text import excerpt

#: Stands where a column's number would, for `{row}`. The row's number is put after its last cell.
_ROW_NUMBER = -1
_FIELDS = ("executable", "name", "directory", "stdout_path", "stderr_path")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh")
_MEANS_NOTHING_TO_A_SHELL = re.compile(r"[\w.,:=+/@%-]*").fullmatch
_NUMBER = re.compile(r"\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?\s*").fullmatch
_BRACES = "write {{ and }} for plain braces"


def _column_number(name: str, table: Table) -> int:
    numbers = [number for number, column in enumerate(table.columns) if column == name]
    if name == "row" and numbers:
        raise BadInput(f"{{row}} is the row's number, but {table.path} has a column of that name too: rename it")
    if name == "row":
        return _ROW_NUMBER
    numbers = numbers or [number for number, column in enumerate(table.columns) if column.lower() == name.lower()]
    if len(numbers) > 1:
        raise BadInput(f"{table.path} has {len(numbers)} columns that are named {excerpt(name)}: rename one")
    if not numbers or not name:
        raise BadInput(
            f"{table.path} has no column {{{name[:80]}}}, as its header has {excerpt(table.columns)}: "
            f"the first line must name the columns; {_BRACES}"
        )
    return numbers[0]


class _Template:
    def __init__(self, text: str, table: Table) -> None:
        #: The numbers of those that it uses.
        self.columns: list[int] = []
        self._pattern = re.sub(r"\{\{|\}\}|\{([^{}]*)\}|[{}]", lambda found: self._piece(found, table), text)

    def _piece(self, found: re.Match[str], table: Table) -> str:
        if found[0] in ("{", "}"):
            raise BadInput(f"{excerpt(found.string)} has a lone {found[0]}: {_BRACES}")
        if found[1] is None:
            return found[0]
        self.columns.append(_column_number(found[1].strip(), table))
        return "{}"

    def fill(self, cells: list[str]) -> str:
        return self._pattern.format(*[cells[number] for number in self.columns])


def shell_text(request: Request) -> Iterator[int]:
    """The places of the arguments that a shell will read as commands, as in `bash -c TEXT`."""
    words = (request.executable or "", *request.arguments)
    for shell in (place for place, word in enumerate(words) if os.path.basename(word) in _SHELLS):
        place, takes_text = shell + 1, False
        while place < len(words) and words[place].startswith(("-", "+")):
            is_short = not words[place].startswith("--")
            takes_text |= is_short and "c" in words[place]
            place += 2 if is_short and words[place].endswith(("o", "O")) else 1  # as in `-eo pipefail`
        if takes_text and place < len(words):
            yield place - 1


class _Sweep:
    def __init__(self, request: Request, table: Table, variables: Mapping[str, str]) -> None:
        self._request = request
        self._fields = {name: _Template(text, table) for name in _FIELDS if (text := getattr(request, name))}
        self._arguments = [_Template(word, table) for word in request.arguments]
        self._variables = {name: _Template(text, table) for name, text in variables.items()}
        self._in_shell = {number for place in shell_text(request) for number in self._arguments[place].columns}
        templates = (*self._fields.values(), *self._arguments, *self._variables.values())
        self.columns = {number for template in templates for number in template.columns}

    def request(self, number: int, row: list[str]) -> Request:
        cells = [*row, str(number)]
        for column in self._in_shell:
            if not _MEANS_NOTHING_TO_A_SHELL(cells[column]):
                raise BadInput(
                    f"the shell would split or run the cell {excerpt(cells[column])}: "
                    """pass it as an argument, as in sh -c './sim "$1"' sh {column}"""
                )
        fields: dict[str, Any] = {name: values.short(text.fill(cells), name) for name, text in self._fields.items()}
        if self._variables:
            filled = {name: spec.literal(text.fill(cells)) for name, text in self._variables.items()}
            fields["environment"] = {**self._request.environment, **spec.environment(filled, "--env")}
        arguments = tuple([values.string(text.fill(cells), "an argument") for text in self._arguments])
        return self._request._replace(arguments=arguments, array_index=number, **fields)


def _warnings(table: Table, used: Collection[int]) -> Iterator[str]:
    if not used:
        yield f"no {{column}} of {table.path} is used, so the jobs differ only in PSIJ_ARRAY_INDEX"
    for column in sorted(set(used) - {_ROW_NUMBER}):
        yield from _odd_numbers(table, column)


def _odd_numbers(table: Table, column: int) -> Iterator[str]:
    """A row of units or totals shows as a few words in a column of numbers."""
    odd = [row for row in table.rows if not _NUMBER(row.cells[column])]
    if comma := next((row for row in odd if re.fullmatch(r"-?\d+,\d+", row.cells[column])), None):
        yield f"cells are passed as they are written, so {comma.cells[column]} in line {comma.line} keeps its comma"
    elif 0 < 2 * len(odd) < len(table.rows):
        yield (
            f"{table.path}, line {odd[0].line}: {excerpt(odd[0].cells[column])} is passed as it is written, "
            f"although most cells of the column {excerpt(table.columns[column])} are numbers"
        )


def expand(request: Request, table: Table, variables: Mapping[str, str]) -> list[Request]:
    """`variables` are those of the environment that may name columns."""
    spec.check_job_count(len(table.rows))
    spec.check_array_size([request], len(table.rows), own_arguments=True)
    paths: dict[str, Any] = {"stdout_path": request.stdout_path, "stderr_path": request.stderr_path}
    request = request._replace(**{name: path.replace("%a", "{row}") for name, path in paths.items() if path})
    sweep, requests = _Sweep(request, table, variables), []
    for number, row in enumerate(table.rows, 1):
        try:
            requests.append(sweep.request(number, row.cells))
        except BadInput as error:
            raise BadInput(f"{table.path}, line {row.line}: {error}") from None
    requests[0] = requests[0]._replace(warnings=(*request.warnings, *_warnings(table, sweep.columns)))
    return requests
