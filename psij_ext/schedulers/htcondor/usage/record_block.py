"""A run of history records, read an attribute at a time. That way most of the work runs outside Python's loop."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Callable, NamedTuple

from psij_ext.core.lazy import cached_property

#: Of each record: the text after an attribute's `=`, which is empty if the attribute is unset.
Column = Sequence[str]
#: With two values for one of these, a record was cut short, or files were joined with nothing between them.
IDS = ("clusterid", "globaljobid")

_LINES = re.compile(r"\n[ \t]*(\w+)[ \t]*= ?(.*)").findall
_ID_LINES = re.compile(rf"(?i)\n[ \t]*({'|'.join(IDS)})[ \t]*= ?(.*)").findall


class Table(NamedTuple):
    #: By name, in lower case.
    columns: Mapping[str, Column]
    holds_two_jobs: Sequence[bool]

    def backwards(self) -> Table:
        return Table({name: column[::-1] for name, column in self.columns.items()}, self.holds_two_jobs[::-1])


def _holds_two_jobs(record: str) -> bool:
    ids = {(name.lower(), text) for name, text in _ID_LINES(record)}
    return len(ids) > len(dict(ids))


class RecordBlock:
    """The records themselves are read only if `table` lacks an attribute that is asked for."""

    def __init__(self, read_records: Callable[[], list[str]], table: Table | None = None) -> None:
        self._read_records = read_records
        self._table = table or Table({}, [*map(_holds_two_jobs, self.records)])

    def __len__(self) -> int:
        return len(self._table.holds_two_jobs)

    @cached_property
    def records(self) -> list[str]:
        return self._read_records()

    @cached_property
    def _attributes(self) -> list[dict[str, str]]:
        """Of two lines with one name, HTCondor too takes the last."""
        return [{name.lower(): text for name, text in _LINES(record)} for record in self.records]

    def damaged(self) -> set[int]:
        """The places of the records that are."""
        return {place for place, is_damaged in enumerate(self._table.holds_two_jobs) if is_damaged}

    def column(self, name: str) -> Column:
        if name in self._table.columns:
            return self._table.columns[name]
        if self._table.columns:  # a block with a table is large, and few names are missing from it
            find = re.compile(rf"(?i)\n[ \t]*{name}[ \t]*= ?(.*)").findall
            return [(find(record) or [""])[-1] for record in self.records]
        return [attributes.get(name, "") for attributes in self._attributes]
