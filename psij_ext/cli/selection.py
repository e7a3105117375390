"""The selectors: --id, --ids-from, --owner and --state."""

from __future__ import annotations

import json
import re
from argparse import Namespace
from typing import Callable

from psij_ext.errors import BadInput
from psij_ext.inputs import values
from psij_ext.inputs.files import read_text
from psij_ext.model import Record, State
from psij_ext.text import unknown

MAX_IDS = 200_000


def _listed_ids(text: str) -> list[str]:
    """Ids as people list them, or as our own verbs print them."""
    if text.lstrip().startswith(("[", "{")):
        try:
            rows = json.loads(text)
            if not isinstance(rows, list):
                raise TypeError
            return [values.string(row["native_id"] if isinstance(row, dict) else row, "an id") for row in rows]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise BadInput("a list of ids in JSON must hold strings, or objects with a native_id") from None
    words = re.findall(r"[^\s,;]+", re.sub(r"(?m)^\s*#.*$", "", text))
    return [word for word in (word.strip("\"'") for word in words) if word]


def given_ids(options: Namespace) -> list[str] | None:
    """None if neither option is there."""
    if options.id is None and options.ids_from is None:
        return None
    ids = [word for given in options.id or () for word in given.replace(",", " ").split()]
    if options.ids_from is not None:
        ids += _listed_ids(read_text(options.ids_from, f"the list of ids {options.ids_from}"))
    if len(ids) > MAX_IDS:
        raise BadInput(f"{len(ids)} ids are more than the limit of {MAX_IDS} for one call")
    return ids


class Selection:
    def __init__(self, options: Namespace, check_id: Callable[[str], str]) -> None:
        ids = given_ids(options)
        self.ids = None if ids is None else [check_id(text) for text in ids]
        self.owner = None if options.owner is None else values.user_name(options.owner, "--owner")
        self.states = {
            word.upper().replace("CANCELLED", "CANCELED") for word in values.words(options.state or [], "--state")
        }
        for word in self.states - set(State.ALL):
            raise unknown("state", word, map(str.lower, State.ALL))
        if options.state and not self.states:
            raise BadInput("--state names no state")
        if options.verb != "get_info" and ids is None and not self.owner and not self.states:
            raise BadInput("say which jobs, with --id, --ids-from, --owner or --state")

    def admits(self, record: Record) -> bool:
        return self.owner in (None, record.owner) and (not self.states or record.current_state in self.states)
