"""Makes the data set that can leave the site. docs/usage.md says what it keeps, and what risk remains."""

from __future__ import annotations

import os
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Callable, NamedTuple

from psij_ext.core.history import UsageRow
from psij_ext.core.log import warn
from psij_ext.core.scratch import sorted_on_disk
from psij_ext.usage.export import Usage
from psij_ext.usage.pseudonyms import Keyed

COLUMNS = (*UsageRow._fields, "WaitTime")
POOL = "pooled"
#: In a group of two, each member could tell which rows are the other's.
_FEWEST_PEOPLE = 3
_DAY = 86400

Members = Mapping["str | None", "set[str | None]"]


class Published(NamedTuple):
    usage: Usage
    #: Seconds from the submit to the first start, which the coarse dates no longer tell.
    wait_time: int | None


class Names(NamedTuple):
    of_owner: Callable[[str], str]
    of_group: Callable[[str], str]

    @classmethod
    def fresh(cls) -> Names:
        """Their keys are never stored. A name is one piece here, so that neither its dots nor its parts show."""
        return cls(Keyed(os.urandom(32), "drop").piece, Keyed(os.urandom(32), "drop").piece)

    @classmethod
    def lasting(cls, salt: bytes) -> Names:
        return cls(Keyed(salt, "drop").name, Keyed(salt, "drop").name)


def _day(epoch: int | None) -> int | None:
    return epoch and int(epoch) // _DAY * _DAY


def _coarsened(usage: Usage) -> Published:
    row = usage.row
    coarse = row._replace(
        **dict.fromkeys(("ClusterId", "ProcId", "Cmd", "TransferOutput", "Iwd")),
        QDate=_day(row.QDate),
        JobStartDate=_day(row.JobStartDate),
        CompletionDate=_day(row.CompletionDate),
        RequestCpus=row.RequestCpus and row.RequestCpus * usage.nodes,
        RequestGpus=row.RequestGpus and row.RequestGpus * usage.nodes,
    )
    wait_time = max(0, row.JobStartDate - row.QDate) if row.JobStartDate and row.QDate else None
    return Published(Usage(coarse, usage.ended_at, 1), wait_time)


def _pooled_groups(members: Members) -> set[str | None]:
    """The jobs that have no group count as a group."""
    pool = {group for group, people in members.items() if len(people) < _FEWEST_PEOPLE}
    others = members.keys() - pool
    # A pool of one person would point to that person just as the group did.
    if others and len({person for group in pool for person in members[group]}) == 1:
        pool.add(min(others, key=lambda group: (group is not None, len(members[group]), group)))
    return pool


def published(usages: Iterable[Usage], names: Names) -> Iterator[Published]:
    """The latest day first, and within a day in random order. No row comes before all have been read."""
    members: dict[str | None, set[str | None]] = defaultdict(set)
    chance = random.Random()

    def noted(usage: Usage) -> Published:
        members[usage.row.AcctGroup or None].add(usage.row.Owner)
        return _coarsened(usage)

    pool = None
    for usage, wait_time in sorted_on_disk(
        map(noted, usages), lambda job: (-(_day(job.usage.ended_at) or 0), chance.getrandbits(62))
    ):
        if pool is None:
            pool = _pooled_groups(members)
            if len(set().union(*members.values())) < _FEWEST_PEOPLE:
                warn(f"these are the jobs of fewer than {_FEWEST_PEOPLE} people, whom no pooling can hide")
        owner, group = usage.row.Owner, usage.row.AcctGroup or None
        row = usage.row._replace(
            Owner=owner and names.of_owner(owner), AcctGroup=POOL if group in pool else group and names.of_group(group)
        )
        yield Published(usage._replace(row=row), wait_time)
