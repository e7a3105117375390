"""Makes a request for each row of a table. This is the one place that fills in `{column}` and `{row}`.

Plain text is filled in on the request. What must be read first, such as a size or a list of ids, is filled in as it
was typed, and read once for each set of cells.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any, Callable

from psij_ext.core.errors import BadInput, Unsupported
from psij_ext.core.request import Request
from psij_ext.core.text import excerpt
from psij_ext.inputs import values
from psij_ext.inputs.files import check_count
from psij_ext.inputs.specs import output_paths, spec
from psij_ext.inputs.sweeps.commands import code_among
from psij_ext.inputs.sweeps.table import Table, check_cells

#: Stands where a column's number would, for `{row}`. The row's number is put after its last cell.
_ROW_NUMBER = -1
_MOST_REQUESTS = 20_000
#: A job writes there.
_PLACES = ("directory", *output_paths.FIELDS)
#: In these, as in arguments, each brace must belong to a placeholder or be doubled.
_STRICT_FIELDS = ("executable", "name", *_PLACES)
_OTHER_FIELDS = ("stdin_path", "pre_launch", "post_launch", "shell")
#: The typed values that go into a submit file or a query, and those among them that are only text to psij-ext.
_CUSTOM = re.compile(r"set\.|attributes\.custom_attributes\.", re.IGNORECASE).match
_FREE_TEXT = re.compile(r"[\w.]*\b(group|comment|send|start_time)(=|$)", re.IGNORECASE).match
_JOB_NAME = re.compile(r"[\w.]*\bjob-name(=|$)", re.IGNORECASE).match
_MEANS_NOTHING_AS_CODE = re.compile(r"[\w.,:=+/@%-]*").fullmatch
_BRACES = "write {{ and }} for plain braces"

Typed = Mapping[str, Any]


def _columns_named(name: str, table: Table) -> list[int]:
    numbers = [number for number, column in enumerate(table.columns) if column == name]
    if name == "row" and numbers:
        raise BadInput(f"{{row}} is the row's number, but {table.path} has a column of that name too: rename it")
    if name == "row":
        return [_ROW_NUMBER]
    numbers = numbers or [number for number, column in enumerate(table.columns) if column.lower() == name.lower()]
    if len(numbers) > 1:
        raise BadInput(f"{table.path} has {len(numbers)} columns that are named {excerpt(name)}: rename one")
    return numbers if name else []


class _Template:
    """Unless it is strict, braces around anything but a name are text, as in JSON and in the schedulers' lists."""

    def __init__(self, text: str, table: Table, *, is_strict: bool = True) -> None:
        self.text = text
        #: The numbers of those that it uses.
        self.columns: list[int] = []
        self._table = table
        self._is_strict = is_strict
        doubled = r"\{\{|\}\}" if is_strict else r"\{\{[^\W\d][\w -]*\}\}"
        self._pattern = re.sub(doubled + r"|\{([^{}]*)\}|[{}]", self._piece, text)

    def _piece(self, found: re.Match[str]) -> str:
        if found[0].startswith(("{{", "}}")):
            return found[0]
        name = (found[1] or "").strip()
        if columns := _columns_named(name, self._table):
            self.columns += columns
            return "{}"
        if not (self._is_strict or name.isidentifier()):
            return found[0].replace("{", "{{").replace("}", "}}")
        if found[1] is None:
            raise BadInput(f"{excerpt(self.text)} has a lone {found[0]}: {_BRACES}")
        raise BadInput(
            f"{self._table.path} has no column {{{name[:80]}}}, as its header has {excerpt(self._table.columns)}: "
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


def _each_text(value: Any, where: str, change: Callable[[str, str], object]) -> Any:
    """A copy in which `change` has replaced each text. It is also given the keys that lead there."""
    if isinstance(value, dict):
        return {key: _each_text(item, f"{where}.{key}".lstrip("."), change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, where, change) for item in value]
    if isinstance(value, str) and "{" in value:
        return change(value, f"set.{value}" if where == "set" else where)
    return value


class _Reader:
    """Reads what was typed, with a row's cells in it."""

    def __init__(self, typed: Typed, read: Callable[[Typed], Request], table: Table) -> None:
        self._typed, self._read, self._table = typed, read, table
        self._templates: dict[str, _Template] = {}
        self._for_scheduler: set[int] = set()
        self._requests: dict[tuple[str, ...], Request] = {}
        #: Only these are copied for each row.
        self._varying: dict[str, Any] = {}
        for key, value in typed.items():
            if _each_text(value, key, self._note) != value:
                self._varying[key] = value
        self.columns = sorted({number for template in self._templates.values() for number in template.columns})

    def _note(self, text: str, where: str) -> None:
        if not _JOB_NAME(where):  # which is filled in on the request
            self._templates[text] = _Template(text, self._table, is_strict=False)
            if _CUSTOM(where) and not _FREE_TEXT(where):
                self._for_scheduler.update(self._templates[text].columns)

    def request(self, cells: list[str]) -> Request:
        if (key := tuple([cells[number] for number in self.columns])) not in self._requests:
            check_count(len(self._requests) + 1, "different requests", "the table", _MOST_REQUESTS)
            for cell in (cells[number] for number in self._for_scheduler):
                if not _MEANS_NOTHING_AS_CODE(cell.replace(" ", "")):
                    raise BadInput(
                        f"the scheduler would read the cell {excerpt(cell)} as code: "
                        "put its quotes and operators into the attribute, around the {column}"
                    )

            def filled(text: str, where: str) -> str:
                return text if _JOB_NAME(where) else self._templates[text].fill(cells)

            self._requests[key] = self._read({**self._typed, **_each_text(self._varying, "", filled)})
        return self._requests[key]


class _Variable:
    """A value of a spec's environment, in which `${NAME}` is no placeholder."""

    def __init__(self, value: str, table: Table) -> None:
        pieces = re.split(rf"(\$\$?\{{{spec.VARIABLE_NAME}\}})", value)
        self.templates = [_Template(text, table, is_strict=False) for text in pieces[::2]]
        self._references = [*pieces[1::2], ""]

    def fill(self, cells: list[str]) -> str:
        return "".join(spec.literal(text.fill(cells)) + after for text, after in zip(self.templates, self._references))


class _Filler:
    """Fills in the text of a request."""

    def __init__(self, request: Request, table: Table, flag_variables: Mapping[str, str]) -> None:
        texts = {name: text for name in (*_STRICT_FIELDS, *_OTHER_FIELDS) if (text := getattr(request, name))}
        for name in texts.keys() & output_paths.FIELDS:
            texts[name] = output_paths.with_index(texts[name], "{row}")
        self._fields = {name: _Template(text, table, is_strict=name in _STRICT_FIELDS) for name, text in texts.items()}
        self._arguments = [_Template(word, table) for word in request.arguments]
        self._of_flags = {name: _Template(text, table) for name, text in flag_variables.items()}
        self._of_spec = {
            name: _Variable(value, table)
            for name, value in request.environment.items()
            if "{" in value and name not in flag_variables and name not in request.passed_on
        }
        code = code_among(request.executable, request.arguments)
        self._in_code = {number for place in code for number in self._arguments[place].columns}
        templates = [*self._fields.values(), *self._arguments, *self._of_flags.values()]
        templates += [text for variable in self._of_spec.values() for text in variable.templates]
        self.columns = {number for template in templates for number in template.columns}

    def filled(self, request: Request, cells: list[str]) -> Request:
        for column in self._in_code:
            if not _MEANS_NOTHING_AS_CODE(cells[column]):
                raise BadInput(
                    f"the cell {excerpt(cells[column])} would be split or run as code: "
                    """pass it as an argument, as in sh -c './sim "$1"' sh {column}"""
                )
        fields: dict[str, Any] = {
            name: values.short(text.fill_path(cells) if name in _PLACES else text.fill(cells), name)
            for name, text in self._fields.items()
        }
        if self._of_flags or self._of_spec:
            variables = {name: variable.fill(cells) for name, variable in self._of_spec.items()}
            variables.update((name, spec.literal(text.fill(cells))) for name, text in self._of_flags.items())
            fields["environment"] = {**request.environment, **spec.environment(variables, "environment")}
        arguments = tuple([values.string(text.fill(cells), "an argument") for text in self._arguments])
        return request._replace(arguments=arguments, array_index=int(cells[_ROW_NUMBER]), **fields)


def refuse_placeholders(texts: Collection[str], where: str, table: Table) -> None:
    """For what is the same for all the rows."""
    for text in texts:
        if any(_columns_named(name.strip(), table) for name in re.findall(r"\{([^{}]*)\}", text)):
            raise BadInput(f"{where} cannot differ by row, so {excerpt(text)} is not filled in: leave out the braces")


def _for_rows(table: Table, make: Callable[[list[str]], Request], count: int) -> list[Request]:
    requests = []
    for number, (line, cells) in enumerate(table.rows[:count], 1):
        try:
            requests.append(make([*cells, str(number)]))
        except (BadInput, Unsupported) as error:
            error.args = (f"{table.path}, line {line}: {error}",)
            raise
    return requests


def expand(
    table: Table, typed: Typed, read: Callable[[Typed], Request], flag_variables: Mapping[str, str]
) -> list[Request]:
    """`typed` has the flags and the parts of a spec that `read` makes a request of. The variables are of --env."""
    reader = _Reader(typed, read, table)
    check_cells(table, set(reader.columns) - {_ROW_NUMBER})
    # With no cell in it, an error is about no line.
    (first,) = _for_rows(table, reader.request, 1) if reader.columns else [reader.request([])]
    spec.check_array_size([first], len(table.rows), own_arguments=True)
    refuse_placeholders([name for name, *_ in first.files], "the name of an inline file", table)
    filler = _Filler(first, table, flag_variables)
    check_cells(table, filler.columns - {_ROW_NUMBER})
    requests = _for_rows(table, lambda cells: filler.filled(reader.request(cells), cells), len(table.rows))
    if not (reader.columns or filler.columns):
        unused = f"no {{column}} of {table.path} is used, so the jobs differ only in PSIJ_ARRAY_INDEX"
        requests[0] = requests[0]._replace(warnings=(*first.warnings, unused))
    return requests
