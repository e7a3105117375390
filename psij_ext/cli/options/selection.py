"""The selectors: ids, --ids-from, --owner, --state, --group, --name, --cause, the times and the page."""

from __future__ import annotations

import json
import re
from argparse import Namespace
from collections.abc import Iterable, Sequence, Sized
from itertools import islice
from typing import Callable

from psij_ext.cli.output import printer
from psij_ext.core.errors import UNKNOWN_ID, BadInput, Code, Refused
from psij_ext.core.model import Record
from psij_ext.core.text import some_of
from psij_ext.inputs import selectors, values
from psij_ext.inputs.files import check_count, check_json_size, read_text
from psij_ext.inputs.specs.attributes import group_name
from psij_ext.jobs.query.find import find, single_id
from psij_ext.jobs.query.selection import Selection
from psij_ext.session import Session

#: With no ids, these take your own jobs, with those that ended in the last day.
_FOR_CAMPAIGNS = ("ls", "resubmit")
#: These only read, and take other users' jobs unasked.
_FOR_EVERYBODYS_JOBS = ("get_info", "wait")

MAX_IDS = 200_000


def _listed_ids(text: str) -> list[str]:
    """Ids as people list them, or as the verbs print them."""
    if text.lstrip().startswith(("[", "{")):
        check_json_size(text, "the list of ids")
        try:
            rows = json.loads(text)
            if not isinstance(rows, list):
                raise TypeError
            return [values.string(row["native_id"] if isinstance(row, dict) else row, "an id") for row in rows]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise BadInput("a list of ids in JSON must hold strings, or objects with a native_id") from None
    without_comments = re.sub(r"(?m)^[^\S\n]*#.*$", "", text)
    words = re.finditer(r"""[^\s,;"'][^\s,;]*""", without_comments)
    return [word[0].rstrip("\"'") for word in islice(words, MAX_IDS + 1)]


def given_ids(options: Namespace) -> list[str] | None:
    """None if they are given in none of the three ways."""
    if options.id is None and options.ids_from is None and not options.words:
        return None
    ids = [word for given in (*(options.id or ()), *options.words) for word in given.replace(",", " ").split()]
    if options.ids_from is not None:
        ids += _listed_ids(read_text(options.ids_from, f"the list of ids {options.ids_from}"))
    check_count(len(ids), "ids", "this call", MAX_IDS)
    return ids


def one_job(session: Session, native_id: str, options: Namespace) -> Record:
    owner = session.workdir.owner if options.own_jobs else None
    if found := find(session, Selection([single_id(session, native_id)], owner)).records:
        return found[0]
    raise Refused(f"{UNKNOWN_ID}: {native_id}", code=Code.UNKNOWN_ID).advised(printer.LIST_THE_JOBS)


def check_parents(session: Session, options: Namespace, parents: Iterable[str]) -> None:
    """A child's fate tells its parent's, so under the gate's --own-jobs it may wait only for the account's own."""
    if options.own_jobs:
        ids = [session.scheduler.jobs.check_id(parent) for parent in parents if not parent.startswith("#")]
        own = Selection(ids, session.workdir.owner, hides_others=True)
        if others := find(session, own, to_follow=True).unknown_ids:
            raise Refused(f"a dependency: {UNKNOWN_ID}: {some_of(others)}", code=Code.UNKNOWN_ID).advised(
                printer.LIST_THE_JOBS
            )


def group_is_unknown(options: Namespace, found: Sized) -> bool:
    """Says so too, as a slip in its name would otherwise look like a group with nothing left to do."""
    other_selectors = (options.state, options.cause, options.name, options.since, options.id, options.ids_from)
    if found or not options.group or options.words or options.until or options.before or any(other_selectors):
        return False
    printer.say(f"no job of the group {options.group} is found: `psij-ext ls --summary --since 30d` lists your groups")
    return True


def _is_own_by_default(options: Namespace, ids: Sequence[str] | None) -> bool:
    """A job that is named by its id is shown whoever owns it."""
    by_label = any(given is not None for given in (options.group, options.name, options.cause))
    is_for_everybody = options.verb in _FOR_EVERYBODYS_JOBS and not options.forever
    return not options.all_users and (by_label or (ids is None and not is_for_everybody))


def owner_of(options: Namespace, session: Session) -> str | None:
    """That of --owner, unless the gate allows only one."""
    owner = None if options.owner is None else values.user_name(options.owner, "--owner")
    if owner and options.all_users:
        raise BadInput("give either --owner or --all-users")
    if options.own_jobs and (options.all_users or owner not in (None, session.workdir.owner)):
        flag = "--all-users" if options.all_users else "--owner"
        raise Refused("this key may only see its own account's jobs", code=Code.NOT_ALLOWED).advised(
            f"Leave out {flag}."
        )
    return session.workdir.owner if options.own_jobs else owner


def read_selection(options: Namespace, session: Session) -> Selection:
    selection = read_plain_selection(options, session.scheduler.jobs.check_id)
    ids = selection.ids
    group = None if options.group is None else group_name(options.group, "--group")
    causes = selectors.causes(options.cause, "--cause")
    since = options.since
    is_campaign = options.verb in _FOR_CAMPAIGNS or options.forever
    if since is None and is_campaign and ids is None and not group and options.until is None:
        since = "1d"
    return selection._replace(
        owner=owner_of(options, session) or (session.workdir.owner if _is_own_by_default(options, ids) else None),
        hides_others=options.own_jobs,
        group=group,
        name=None if options.name is None else values.short(options.name, "--name"),
        causes=causes,
        since=None if since is None else values.past_time(since, "--since"),
        until=None if options.until is None else values.past_time(options.until, "--until"),
        limit=None if options.limit is None else values.integer(options.limit, "--limit"),
        before=None if options.before is None else session.scheduler.jobs.check_id(options.before.strip()),
        with_ended=bool(group or causes or since or options.until or options.verb in (*_FOR_CAMPAIGNS, "clean")),
    )


def read_plain_selection(options: Namespace, check_id: Callable[[str], str]) -> Selection:
    """By id, owner and state, which any executor can serve."""
    given = given_ids(options)
    ids = None if given is None else [check_id(text) for text in given]
    owner = None if options.owner is None else values.user_name(options.owner, "--owner")
    states = selectors.states(options.state, "--state")
    by_label = (options.group, options.name, options.cause, options.since, options.until)
    if options.verb == "get_info":
        if not ids and options.ids_from is None:
            ids = None  # `--id=` is how a portal asks for all jobs
    elif not (options.verb == "ls" or options.forever or owner or states) and all(
        given is None for given in (ids, *by_label)
    ):
        raise BadInput("say which jobs, with ids, --ids-from, --group, --name, --state, --cause or --owner")
    return Selection(ids, owner, states)
