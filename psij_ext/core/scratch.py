"""For more jobs than memory should hold."""

from __future__ import annotations

import pickle
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Callable, TypeVar

from psij_ext.core.errors import StorageError

T = TypeVar("T")


def no_room(cause: object) -> StorageError:
    error = StorageError(f"cannot write a temporary file: {cause}")
    error.advice = "Set TMPDIR to a folder that has room."
    return error


def without_repeats(items: Iterable[T], key: Callable[[T], str]) -> Iterator[T]:
    """The first item of each key. It keeps only their 64-bit hashes, where a set would take ten times as much."""
    buckets: dict[int, array[int]] = defaultdict(partial(array, "q"))
    for item in items:
        digest = hash(key(item))
        if digest not in (bucket := buckets[digest & 0x3FFF]):
            bucket.append(digest)
            yield item


def sorted_on_disk(items: Iterable[T], key: Callable[[T], tuple[int, int]]) -> Iterator[T]:
    """SQLite makes its file once its cache is full, keeps it private, and leaves it no name."""
    import sqlite3

    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.execute("CREATE TABLE items (major INTEGER, minor INTEGER, item BLOB)")
            rows = ((*key(item), pickle.dumps(item)) for item in items)
            database.executemany("INSERT INTO items VALUES (?, ?, ?)", rows)
            for (item,) in database.execute("SELECT item FROM items ORDER BY major, minor, rowid"):
                yield pickle.loads(item)
    except sqlite3.OperationalError as error:
        raise no_room(error) from None
