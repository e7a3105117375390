"""The selectors: ids, --ids-from, --owner, --state, --group, --name, --cause, --row, the times and the page."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence, Sized
from functools import partial
from itertools import islice
from typing import Callable, ClassVar

from psij_ext.cli import habits
from psij_ext.cli.output import printer
from psij_ext.cli.verb import Keys, Verb, option, switch
from psij_ext.core.errors import UNKNOWN_ID, BadInput, Code, Refused
from psij_ext.core.model import Record
from psij_ext.core.text import some_of
from psij_ext.inputs import values
from psij_ext.inputs.files import check_count, check_json_size, read_text
from psij_ext.inputs.specs.attributes import group_name
from psij_ext.jobs.query.answers import Found
from psij_ext.jobs.query.find import Purpose, find
from psij_ext.jobs.query.selection import Selection
from psij_ext.session import Session

MAX_IDS = 200_000

selector = partial(option, group="selectors (they intersect)")


class Selecting(Verb):
    arguments = "[ID...]"
    formats: ClassVar[Sequence[str]] = ("json", "table", "ids")
    #: Ended jobs are selected too, unasked.
    takes_ended_jobs = False
    #: With no ids, group or time, it takes the jobs that ended in the last day.
    is_for_campaigns = False
    #: It only reads, and takes other users' jobs unasked.
    is_for_everybody = False
    needs_a_selector = True
    #: Unless jobs are named by their ids, one that has been sent again is left out.
    takes_latest_attempts = False
    #: It speaks of a pack's rows, and not of the pack.
    takes_rows = False

    words: Sequence[str] = option(keys=Keys.ALL, metavar="ID", help="job ids, as with --id")
    id: list[str] | None = selector(
        "--id", keys=Keys.ALL, action="append", help="a job id; repeat it, or separate ids with commas"
    )
    ids_from: str | None = selector(
        "--ids-from", keys=Keys.ALL, names_a_file=True, metavar="FILE", help="a file of ids, or - for standard input"
    )
    owner: str | None = selector("--owner", keys=Keys.ALL, metavar="USER", help="only this user's jobs")
    state: list[str] | None = selector(
        "--state", keys=Keys.ALL, action="append", help="only jobs in these states, such as queued,held"
    )
    group: str | None = selector("--group", keys=Keys.ALL, help="only your jobs of this group, ended ones too")
    name: str | None = selector(
        "--name", keys=Keys.ALL, metavar="GLOB", help="only your jobs with such a name, as in 'sim*'"
    )
    cause: list[str] | None = selector(
        "--cause",
        keys=Keys.ALL,
        action="append",
        help="only your jobs that ended for these causes, such as time,memory",
    )
    row: list[str] | None = selector(
        "--row",
        keys=Keys.ALL,
        action="append",
        metavar="ROWS",
        help="only your jobs for these rows of a table, or indices of an array, such as 1-5,9",
    )
    # Some verbs make options of these.
    all_users = False
    since: str | None = None
    until: str | None = None
    limit: str | None = None
    before: str | None = None

    def hints(self, unknown_flags: Sequence[str]) -> list[str]:
        return habits.hints(unknown_flags, is_sending=False)

    @property
    def plain_ids(self) -> Sequence[str]:
        """The plain arguments that are ids."""
        return self.words

    @property
    def selects_by_kind(self) -> bool:
        """Whether there is a selector other than ids."""
        selectors = (self.owner, self.state, self.group, self.name, self.cause, self.row, self.since, self.until)
        return any(given is not None for given in selectors)

    def given_ids(self) -> list[str] | None:
        """None if they are given in none of the three ways."""
        if self.id is None and self.ids_from is None and not self.plain_ids:
            return None
        ids = [word for given in (*(self.id or ()), *self.plain_ids) for word in given.replace(",", " ").split()]
        if self.ids_from is not None:
            ids += _listed_ids(read_text(self.ids_from, f"the list of ids {self.ids_from}"))
        check_count(len(ids), "ids", "this call", MAX_IDS)
        return ids

    def plain_selection(self, check_id: Callable[[str], str]) -> Selection:
        """By id, owner and state, which any executor can serve."""
        given = self.given_ids()
        ids = None if given is None else [check_id(text) for text in given]
        owner = owner_in(self.owner)
        states = values.states(self.state, "--state")
        others = (ids, self.group, self.name, self.cause, self.row, self.since, self.until)
        if self.needs_a_selector and not (owner or states) and all(given is None for given in others):
            raise BadInput("say which jobs, with ids, --ids-from, --group, --name, --state, --cause, --row or --owner")
        return Selection(ids, owner, states)

    def selection(self, session: Session) -> Selection:
        selection = self.plain_selection(session.scheduler.jobs.check_id)
        ids, since = selection.ids, self.since
        group = None if self.group is None else group_name(self.group, "--group")
        causes = values.causes(self.cause, "--cause")
        if since is None and self.is_for_campaigns and ids is None and not group and self.until is None:
            since = "1d"
        owner = allowed_owner(self, session, selection.owner, all_users=self.all_users)
        return selection._replace(
            owner=owner or (session.workdir.owner if self._is_own_by_default(ids) else None),
            hides_others=self.own_jobs,
            group=group,
            name=None if self.name is None else values.short(self.name, "--name"),
            causes=causes,
            since=None if since is None else values.past_time(since, "--since"),
            until=None if self.until is None else values.past_time(self.until, "--until"),
            limit=None if self.limit is None else values.integer(self.limit, "--limit"),
            before=None if self.before is None else session.scheduler.jobs.check_id(self.before.strip()),
            with_ended=bool(group or causes or since or self.until or self.takes_ended_jobs),
            rows=[span for given in self.row or () for span in _rows_in(given)],
            only_latest=self.takes_latest_attempts and ids is None,
            by_rows=self.takes_rows or bool(self.row),
        )

    def _is_own_by_default(self, ids: object) -> bool:
        """A job that is named by its id is shown whoever owns it."""
        by_label = any(given is not None for given in (self.group, self.name, self.cause, self.row))
        return not self.all_users and (by_label or (ids is None and not self.is_for_everybody))

    def group_is_unknown(self, found: Sized) -> bool:
        """Says so too, as a slip in its name would otherwise look like a group with nothing left to do."""
        other_selectors = (self.state, self.cause, self.name, self.row, self.since, self.id, self.ids_from)
        if found or not self.group or self.plain_ids or self.until or self.before or any(other_selectors):
            return False
        printer.say(f"no job of the group {self.group} is found: `psij-ext ls --summary --since 30d` lists your groups")
        return True

    def chosen_jobs(self, session: Session, purpose: Purpose = Purpose.COUNT) -> Found:
        """For a verb that has nothing to give unless each id is known, and some job is selected."""
        selection = self.selection(session)
        found = find(session, selection, purpose)
        if found.unknown_ids and selection.ids is not None:
            problem = f"{UNKNOWN_ID}: {some_of(found.unknown_ids)}"
        elif not found.records:
            problem = "no job is selected"
        else:
            return found
        raise Refused(problem, code=Code.UNKNOWN_ID).advised(printer.LIST_THE_JOBS)


class SelectingByTime(Selecting):
    since: str | None = selector(
        "--since", keys=Keys.ALL, metavar="TIME", help="also jobs that ended since a date, yesterday, or 36h ago"
    )
    until: str | None = selector("--until", keys=Keys.ALL, metavar="TIME", help="only jobs that ended before this time")


class ListingVerb(SelectingByTime):
    needs_a_selector = False

    limit: str | None = selector("--limit", keys=Keys.ALL, metavar="N", help="only the N newest jobs, the newest first")
    before: str | None = selector(
        "--before", keys=Keys.ALL, metavar="ID", help="the next page: give the last id of the page before"
    )
    explain: bool = switch(
        "--explain", keys=Keys.ALL, help="find out why waiting jobs wait, and put it into their reason"
    )
    columns: str | None = option(
        "--columns", keys=Keys.ALL, metavar="NAMES", help="a table's columns, such as id,state,max_memory"
    )
    rows: bool = switch("--rows", keys=Keys.ALL, help="each row of a table or array: its cells, and its latest attempt")

    def selection(self, session: Session) -> Selection:
        if self.rows:
            self.takes_ended_jobs = self.is_for_campaigns = self.takes_latest_attempts = self.takes_rows = True
            self.is_for_everybody = False
        return super().selection(session)

    def show(self, session: Session, records: Iterable[Record]) -> None:
        if self.explain:
            from psij_ext.jobs.query.explain import explained

            records = explained(session.scheduler, list(records))
        if self.rows and not (self.limit or self.before):
            records = sorted(records, key=lambda record: (record.group or "", record.array_index or 0))
        printer.records(self, records)


def _rows_in(given: str) -> list[range]:
    if not (spans := values.ranges(given)):
        raise values.wrong("--row", "rising ranges or numbers, such as 7 or 1-5,9", given)
    return spans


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


def check_parents(session: Session, options: Verb, parents: Iterable[str]) -> None:
    """A child's fate tells its parent's, so under a key's --own-jobs it may wait only for the account's own."""
    if options.own_jobs:
        ids = [session.scheduler.jobs.check_id(parent) for parent in parents if not parent.startswith("#")]
        own = Selection(ids, session.workdir.owner, hides_others=True)
        if others := find(session, own, Purpose.FOLLOW).unknown_ids:
            raise Refused(f"a dependency: {UNKNOWN_ID}: {some_of(others)}", code=Code.UNKNOWN_ID).advised(
                printer.LIST_THE_JOBS
            )


def say_unknown(ids: Sequence[str | None]) -> None:
    if ids:
        printer.say(f"{UNKNOWN_ID}: {some_of(ids)}. {printer.LIST_THE_JOBS}")


def owner_in(given: str | None) -> str | None:
    return None if given is None else values.user_name(given, "--owner")


def allowed_owner(options: Verb, session: Session, owner: str | None, *, all_users: bool = False) -> str | None:
    """That of --owner, unless a restricted key may see only one."""
    if owner and all_users:
        raise BadInput("give either --owner or --all-users")
    if options.own_jobs and (all_users or owner not in (None, session.workdir.owner)):
        flag = "--all-users" if all_users else "--owner"
        raise Refused("this key may only see its own account's jobs", code=Code.NOT_ALLOWED).advised(
            f"Leave out {flag}."
        )
    return session.workdir.owner if options.own_jobs else owner
