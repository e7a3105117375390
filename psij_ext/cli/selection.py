"""The selectors: --id, --ids-from, --owner and --state."""

from __future__ import annotations

import json
import re
from argparse import Namespace
from typing import Callable

from psij_ext.errors import BadInput
from psij_ext.inputs import values
from psij_ext.inputs.files import read_text
from psij_ext.model import State
from psij_ext.operations.find import Selection
from psij_ext.text import unknown

MAX_IDS = 200_000


def _listed_ids(text: str) -> list[str]:
    """Ids as people list them, or as the verbs print them."""
    if text.lstrip().startswith(("[", "{")):
        try:
            rows = json.loads(text)
            if not isinstance(rows, list):
                raise TypeError
            return [values.string(row["native_id"] if isinstance(row, dict) else row, "an id") for row in rows]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise BadInput("a list of ids in JSON must hold strings, or objects with a native_id") from None
    without_comments = re.sub(r"(?m)^[^\S\n]*#.*$", "", text)
    words = [word.strip("\"'") for word in re.findall(r"[^\s,;]+", without_comments)]
    return [word for word in words if word]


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


def _states(given: list[str] | None) -> set[str]:
    states = {word.upper().replace("CANCELLED", "CANCELED") for word in values.words(given or [], "--state")}
    if given and not states:
        raise BadInput("--state names no state")
    if unknown_states := states - set(State.ALL):
        raise unknown("state", min(unknown_states), map(str.lower, State.ALL))
    return states


def read_selection(options: Namespace, check_id: Callable[[str], str]) -> Selection:
    given = given_ids(options)
    ids = None if given is None else [check_id(text) for text in given]
    owner = None if options.owner is None else values.user_name(options.owner, "--owner")
    states = _states(options.state)
    if options.verb == "get_info":
        if not ids and options.ids_from is None:
            ids = None  # `--id=` is how a portal asks for all jobs
    elif ids is None and not owner and not states:
        raise BadInput("say which jobs, with --id, --ids-from, --owner or --state")
    return Selection(ids, owner, states)
