"""Reads the table of `--each`, as spreadsheets save it and as people type it."""

from __future__ import annotations

import csv
import io
import re
from typing import NamedTuple

from psij_ext.errors import BadInput
from psij_ext.inputs.files import read_text

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs"}


class Row(NamedTuple):
    #: In the file, for messages.
    line: int
    cells: list[str]


class Table(NamedTuple):
    path: str
    separator: str
    columns: list[str]
    rows: list[Row]


def _rows(text: str, separator: str, path: str, *, is_padded: bool = False) -> list[Row]:
    """Without the empty ones."""
    if is_padded:
        text = re.sub(f'(?m)" +(?={separator}|$)', '"', text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=is_padded, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append(Row(line, [cell.strip(" ") for cell in cells] if is_padded else cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}, line {line}: {error}; check the quotes, or save it from a spreadsheet") from None
    return rows


def _parse(text: str, separator: str, path: str) -> Table:
    """Spaces around cells are dropped only if the header has them too, as in a table that was typed."""
    first_line = text.lstrip("\n").partition("\n")[0]
    is_padded = bool(re.search(f"^ | $| {separator}|{separator} ", re.sub('"[^"]*"', "x", first_line)))
    found = _rows(text, separator, path, is_padded=is_padded)
    if not found:
        raise BadInput(f"{path} is empty: its first line must name the columns, and each further line is a job")
    header, *rows = found
    columns = [name.strip() for name in header.cells]
    while not columns[-1]:
        columns.pop()
    for line, cells in rows:
        if len(cells) < len(columns) or any(map(str.strip, cells[len(columns) :])):
            raise BadInput(
                f"{path}, line {line}: the header in line {header.line} names {len(columns)} columns, parted by "
                f"{_SEPARATORS[separator]}, but this row has {len(cells)} cells; give each row a cell for each column, "
                "and put quotes around a cell that holds the separator"
            )
        if cells == header.cells:
            raise BadInput(f"{path}, line {line}: the header stands there again; delete that line")
    if not rows:
        raise BadInput(f"{path} has a header and no rows: add a line for each job")
    return Table(path, separator, columns, rows)


def _separators_in_header(text: str) -> list[str]:
    header = re.search(r'(?m)^[^\n]*[^\s,;"][^\n]*', re.sub(r'"[^"]*"', "x", text[:65536]))
    return [separator for separator in _SEPARATORS if header and separator in header[0]]


def read(path: str) -> Table:
    text = read_text(path, f"the table {path}")
    if "\0" in text:
        raise BadInput(f"{path} is not a text file: save the table as CSV, in UTF-8")
    if declared := re.match(r'"?sep=([,;\t])"?(?=\n)', text):
        return _parse(text[declared.end() :], declared[1], path)
    in_header = _separators_in_header(text)
    tables, errors = [], []
    for separator in in_header or _SEPARATORS:
        try:
            tables.append(_parse(text, separator, path))
        except BadInput as error:
            errors.append(error)
    if not tables:
        raise errors[0]
    if in_header and len(tables) > 1:
        kinds = " or by ".join(_SEPARATORS[table.separator] for table in tables)
        raise BadInput(
            f"{path} is ambiguous, as its cells could be parted by {kinds}: put quotes around the names "
            "in the header, or make the first line sep=, or sep=;"
        )
    return tables[0]
