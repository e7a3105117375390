"""Reads the table of `--each`, as spreadsheets save it and as people type it."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from psij_ext.core.errors import BadInput
from psij_ext.core.text import excerpt
from psij_ext.inputs.files import check_count, read_text
from psij_ext.inputs.specs.spec import MAX_JOBS
from psij_ext.inputs.sweeps.template import Columns

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs"}
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?").fullmatch
#: With a decimal comma, or with its thousands set apart.
_LOCAL_NUMBER = re.compile(
    r"[-+]?([0-9]+,[0-9]+([eE][-+]?[0-9]+)?|[0-9]{1,3}([, \xa0\u202f'][0-9]{3})+([.,][0-9]+)?"
    r"|[0-9]{1,3}(\.[0-9]{3})+,[0-9]+)"
).fullmatch
#: Words that people put among numbers on purpose.
_AMONG_NUMBERS = ("none", "null", "na", "nan", "inf", "-inf", "auto", "all", "default", "true", "false")
_ROWS_TO_JUDGE_BY = 200


class Row(NamedTuple):
    #: In the file, for messages.
    line: int
    cells: list[str]


class Table(NamedTuple):
    path: str
    separator: str
    columns: list[str]
    rows: list[Row]
    is_verbatim: bool

    @property
    def header(self) -> Columns:
        return Columns(self.path, self.columns)


def _ambiguous(path: str, line: int, problem: str) -> BadInput:
    return BadInput(f"{path}, line {line}: {problem}, or give --verbatim to take the table as it is written")


def trimmed(line: str, separator: str) -> str:
    """Without the spaces around cells, which csv cannot tell from those inside quotes."""
    spaces = " \t\xa0".replace(separator, "")
    if spaces[0] not in line and spaces[1] not in line and spaces[-1] not in line:
        return line
    cells = re.findall(f'[{spaces}]*("[^"]*(?:""[^"]*){{0,65536}}"?)?([^{separator}]*)({separator}?)', line)
    return "".join([quoted + plain.rstrip(spaces) + end for quoted, plain, end in cells])


def _rows(text: str, separator: str, path: str, *, is_verbatim: bool) -> Iterator[Row]:
    """Without the empty ones."""
    check_count(text.count(separator) + text.count("\n"), "cells", path)
    check_count(text.count('"') // 2, "quoted cells", path)
    lines, line, count = text.split("\n"), 1, 0

    def prepared() -> Iterator[str]:
        for number, one in enumerate(lines, 1):
            opening = "" if number == line else '"'  # it goes on with a quoted cell
            yield (one if is_verbatim else trimmed(opening + one, separator)[len(opening) :]) + "\n"

    reader = csv.reader(prepared(), delimiter=separator, strict=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                if count and not is_verbatim and lines[line - 1].lstrip(" ").startswith("#"):
                    raise _ambiguous(path, line, "a row that starts with # may be a comment: delete it")
                check_count(count, "rows", path, MAX_JOBS)
                count += 1
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}, line {line}: {error}; check the quotes, or save it from a spreadsheet") from None


def _parted_by(text: str, separator: str, path: str, *, is_verbatim: bool) -> Table:
    found = _rows(text, separator, path, is_verbatim=is_verbatim)
    if not (header := next(found, None)):
        raise BadInput(f"{path} is empty: its first line must name the columns, and each further line is a job")
    columns, rows = [name.strip() for name in header.cells], []
    while not columns[-1]:
        columns.pop()
    for row in found:
        line, cells = row
        if len(cells) < len(columns) or any(map(str.strip, cells[len(columns) :])):
            raise BadInput(
                f"{path}, line {line}: the header in line {header.line} names {len(columns)} columns, parted by "
                f"{_SEPARATORS[separator]}, but this row has {len(cells)} cells; give each row a cell for each column, "
                "and put quotes around a cell that holds the separator"
            )
        if cells == header.cells and not is_verbatim:
            raise _ambiguous(path, line, "the header stands there again: delete that line")
        rows.append(row)
    if not rows:
        raise BadInput(f"{path} has a header and no rows: add a line for each job")
    return Table(path, separator, columns, rows, is_verbatim)


def separators_in_header(text: str) -> list[str]:
    header = re.search(r'(?m)^[^\n]*[^\s,;"][^\n]*', re.sub(r'"[^"]*"', "x", text[:65536]))
    return [separator for separator in _SEPARATORS if header and separator in header[0]]


def parse(text: str, path: str, *, is_verbatim: bool) -> Table:
    """Only one separator may give a table."""
    if declared := re.match(r'"?sep=([,;\t])"?(?=\n)', text):
        return _parted_by(text[declared.end() :], declared[1], path, is_verbatim=is_verbatim)
    in_header = separators_in_header(text)
    found, errors = [], []
    for separator in in_header or _SEPARATORS:
        try:
            found.append(_parted_by(text, separator, path, is_verbatim=is_verbatim))
        except BadInput as error:
            errors.append(str(error))
        if found and not in_header:
            break
        if len(found) > 1:
            kinds = " or by ".join(_SEPARATORS[table.separator] for table in found)
            raise BadInput(
                f"{path} is ambiguous, as its cells could be parted by {kinds}: put quotes around the names "
                "in the header, or make the first line sep=, or sep=;"
            )
    if not found:
        raise BadInput(errors[0])
    return found[0]


def _is_word(cell: str) -> bool:
    return bool(cell) and not _NUMBER(cell) and cell.lower() not in _AMONG_NUMBERS


def _check_ends(table: Table) -> None:
    """A spreadsheet may have its units under the header, and its totals at the foot."""
    (line, first), *others = table.rows[:_ROWS_TO_JUDGE_BY]
    numeric = [
        first[column]
        for column in range(min(len(table.columns), _ROWS_TO_JUDGE_BY))
        if 2 * sum(bool(_NUMBER(row.cells[column])) for row in others) > len(others)
    ]
    if (words := list(filter(_is_word, numeric))) and not any(map(_NUMBER, numeric)):
        problem = f"{excerpt(words[0])} stands above numbers, as in a row of units: delete that row"
        raise _ambiguous(table.path, line, problem)
    line, last = table.rows[-1]
    if others and re.fullmatch(r"(?i)(grand )?(totals?|totaux) ?:?", next(filter(None, last), "")):
        raise _ambiguous(table.path, line, "this looks like a row of totals: delete it")


def check_cells(table: Table, columns: Collection[int]) -> None:
    """Of the columns that are used. Most programs read `0,5` as 0, and say nothing."""
    if table.is_verbatim or not columns:
        return
    _check_ends(table)
    for line, cells in table.rows:
        for column in columns:
            if _LOCAL_NUMBER(cells[column]):
                problem = f"a program may misread the number {cells[column]}: write numbers as in 0.5 and 1000"
                raise _ambiguous(table.path, line, problem)


def text_of(path: str) -> str:
    text = read_text(path, f"the table {path}")
    if "\0" in text:
        raise BadInput(f"{path} is not a text file: save the table as CSV, in UTF-8")
    return text
