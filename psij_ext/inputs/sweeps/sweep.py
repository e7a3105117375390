"""Makes a request for each row of a table.

Plain text is filled in on the request. What must be read first, such as a size or a list of ids, is filled in as it
was typed, and read once for each set of cells.
"""

from __future__ import annotations

import re
from collections import Counter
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
from psij_ext.inputs.sweeps.template import ROW_NUMBER, Template

_MOST_REQUESTS = 20_000
#: A job writes there.
_PLACES = ("directory", *output_paths.FIELDS)
#: In these, as in arguments, each brace must belong to a placeholder or be doubled.
_STRICT_FIELDS = ("executable", "name", *_PLACES)
_OTHER_FIELDS = ("stdin_path", "pre_launch", "post_launch", "shell")
#: The typed values that go into a submit file or a query, and those among them that are only text to psij-ext.
_CUSTOM = re.compile(r"set\.|attributes\.custom_attributes\.", re.IGNORECASE).match
_FREE_TEXT = re.compile(r"[\w.]*\b(group|comment|send|send_exclude|start_time)(=|$)", re.IGNORECASE).match
_JOB_NAME = re.compile(r"[\w.]*\bjob-name(=|$)", re.IGNORECASE).match
_MEANS_NOTHING_AS_CODE = re.compile(r"[\w.,:=+/@%-]*").fullmatch

Typed = Mapping[str, Any]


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
        self._templates: dict[str, Template] = {}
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
            self._templates[text] = Template(text, self._table.header, is_strict=False)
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
        self.templates = [Template(text, table.header, is_strict=False) for text in pieces[::2]]
        self._references = [*pieces[1::2], ""]

    def fill(self, cells: list[str]) -> str:
        return "".join(spec.literal(text.fill(cells)) + after for text, after in zip(self.templates, self._references))


class _Filler:
    """Fills in the text of a request."""

    def __init__(self, request: Request, table: Table, flag_variables: Mapping[str, str]) -> None:
        texts = {name: text for name in (*_STRICT_FIELDS, *_OTHER_FIELDS) if (text := getattr(request, name))}
        for name in texts.keys() & output_paths.FIELDS:
            texts[name] = output_paths.with_index(texts[name], "{row}")
        self._fields = {
            name: Template(text, table.header, is_strict=name in _STRICT_FIELDS) for name, text in texts.items()
        }
        self._arguments = [Template(word, table.header) for word in request.arguments]
        self._of_flags = {name: Template(text, table.header) for name, text in flag_variables.items()}
        self._of_spec = {
            name: _Variable(value, table)
            for name, value in request.environment.items()
            if "{" in value and name not in flag_variables and name not in request.passed_on
        }
        # A name that is empty, or stands twice, could never be asked for.
        counts = Counter(table.columns)
        self._named = [(name, number) for number, name in enumerate(table.columns) if name and counts[name] == 1]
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
        fields["cells"] = {name: cells[number] for name, number in self._named}
        return request._replace(arguments=arguments, array_index=int(cells[ROW_NUMBER]), **fields)


def refuse_placeholders(texts: Collection[str], where: str, table: Table) -> None:
    """For what is the same for all the rows."""
    for text in texts:
        if any(table.header.numbers_of(name.strip()) for name in re.findall(r"\{([^{}]*)\}", text)):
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
    check_cells(table, set(reader.columns) - {ROW_NUMBER})
    # With no cell in it, an error is about no line.
    (first,) = _for_rows(table, reader.request, 1) if reader.columns else [reader.request([])]
    spec.check_array_size([first], len(table.rows), own_arguments=True)
    refuse_placeholders([name for name, *_ in first.files], "the name of an inline file", table)
    filler = _Filler(first, table, flag_variables)
    check_cells(table, filler.columns - {ROW_NUMBER})
    requests = _for_rows(table, lambda cells: filler.filled(reader.request(cells), cells), len(table.rows))
    if not (reader.columns or filler.columns):
        unused = f"no {{column}} of {table.path} is used, so the jobs differ only in PSIJ_ARRAY_INDEX"
        requests[0] = requests[0]._replace(warnings=(*first.warnings, unused))
    return requests
