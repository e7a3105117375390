"""Every OAR command line, and the SQL in them. Jobs come back as dicts, by id."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from psij_ext.core.errors import Error, Interrupted, Unreachable
from psij_ext.core.lazy import cached_property
from psij_ext.core.model import Action, Effect, Outcome, Submitted
from psij_ext.core.text import chunks, quote_all
from psij_ext.host import Command, Host, Result
from psij_ext.schedulers.oar.formats import parse, replies
from psij_ext.schedulers.oar.formats.parse import Job, Resource
from psij_ext.schedulers.oar.settings import OARSettings
from psij_ext.schedulers.programs import Programs

_NAMES = ("oarsub", "oarstat", "oarnodes", "oardel", "oarhold", "oarresume")
_ACTIONS = {Action.HOLD: "oarhold", Action.RELEASE: "oarresume", Action.DELETE: "oardel"}
_STATES_PER_QUERY = 20_000
_RECORDS_PER_QUERY = 2000
# OAR's own directory and output options cannot take every path, and one quote in `-d` takes the node
# out of service. So they get fixed values, and the wrapper does that work.
_NO_PATHS = ("-d", "/", "-O", "/dev/null", "-E", "/dev/null")
#: Any other long option is the user's own, and may hold a secret, as --import-job-key-inline does.
_PRIVATE_OPTION = r"(?s)^(--(?!name=|project=|queue=)[\w-]+=).*"
_IS_IDEMPOTENT = "EXISTS (SELECT 1 FROM job_types t WHERE t.job_id = jobs.job_id AND t.type = 'idempotent')"
#: A search goes back this many jobs further than the time asks for, so that a wrong clock does not hide a job.
_SPARE_IDS = 100_000
#: OAR 3 looks at ended jobs only within a span of time.
_ALL_TIME = "1970-01-03 00:00:00, 2037-12-31 00:00:00"
#: It prints no record of a job that never had nodes, but has a stop time.
_IS_PRINTED = (
    "(stop_time = 0 OR EXISTS (SELECT 1 FROM assigned_resources a WHERE a.moldable_job_id = assigned_moldable_job))"
)
_HAS_ENDED = "state IN ('Terminated', 'Error')"
_IS_UNFINISHED = "state IN ({})".format(", ".join(f"'{word}'" for word in parse.LIVE_WORDS))


class NoVersion(Unreachable):
    """`oarstat -V` ran and told none, as through a site's wrapper that passes on only listings."""


class OarsubCall(NamedTuple):
    """One job or one array."""

    name: str
    options: Sequence[str]
    #: Shell text.
    command: str
    #: For an array: a file with a line for each member, which is appended to the command.
    parameter_file: str | None = None
    size: int = 1
    #: Only the watcher looks after it, so nobody would notice if it were left half written.
    is_unattended: bool = False


class OarTools:
    def __init__(self, host: Host, settings: OARSettings) -> None:
        self._host = host
        self._settings = settings
        self._programs = Programs(host, settings, _NAMES, setuid=True)

    def locate(self) -> str:
        return self._programs.locate(_NAMES)

    def site_key(self) -> str:
        return self._settings.bin or ""

    @cached_property
    def version(self) -> str:
        answer = replies.without_traceback(self._programs.run("oarstat", "-V"))
        if found := parse.version(answer.stdout + answer.stderr):
            return found
        raise NoVersion(answer.complaint)

    @property
    def is_version_2(self) -> bool:
        return self.version.startswith("2.")

    def local_time(self, epoch: int) -> str:
        """As OAR reads dates: on the cluster's clock, whatever the user's TZ. It is never earlier than `epoch`.

        Of the hour that comes twice each autumn, OAR would take the first. So a time in the second moves to its end.
        """
        while (time := self._date(epoch)) <= self._date(epoch - 3600):
            epoch += 900 - epoch % 900
        return time

    def _date(self, epoch: int) -> str:
        date = Command(["env", "-u", "TZ", "date", "-d", f"@{epoch}", "+%F %T"])
        return self._host.run(date).checked().stdout.strip()

    def _query(self, tool: str, *arguments: str) -> str:
        return self._data(tool, self._programs.run(tool, *arguments))

    def _data(self, tool: str, answer: Result) -> str:
        text = replies.query_output(answer)
        if parse.has_no_data(text):
            self._programs.confirm_nothing_found(tool, answer, "-V", "OAR version")
            return ""
        return text

    # Jobs by id

    def states(self, ids: Iterable[str]) -> dict[str, str]:
        """The one cheap query."""
        return self._by_id(ids, "-s", str)

    def events(self, ids: Iterable[str]) -> dict[str, list[Any]]:
        """For OAR 3, whose job records have none. It prints their dates in the caller's time zone."""
        found = {}
        for selection in _selections(ids, _STATES_PER_QUERY):
            command = self._programs.command("oarstat", "-e", "-J", *selection)
            answer = self._host.run(command._replace(environment={**command.environment, "TZ": "UTC0"}))
            found.update(parse.by_id(self._data("oarstat", answer), list))
        return found

    def with_events(self, jobs: dict[str, Job]) -> dict[str, Job]:
        apart = self.events(job_id for job_id, job in jobs.items() if "events" not in job)
        return {job_id: {**job, "events": apart[job_id]} if job_id in apart else job for job_id, job in jobs.items()}

    def walltimes(self, ids: Iterable[str]) -> dict[str, int]:
        """For OAR 3, which prints them only in text."""
        found = {}
        for selection in _selections(ids, _RECORDS_PER_QUERY):
            found.update(parse.walltimes(replies.query_output(self._programs.run("oarstat", "-f", *selection))))
        return found

    def resources(self, ids: Iterable[str]) -> dict[str, list[Resource]]:
        """For OAR 3, whose job records have none."""
        return self._by_id(ids, "-p", list)

    def jobs(self, ids: Iterable[str], *, full: bool = True) -> dict[str, Job]:
        found = {}
        for text in self._oarstat(ids, _RECORDS_PER_QUERY, ["-f"] if full else []):
            found.update(parse.jobs(text))
        return found

    def _by_id(self, ids: Iterable[str], option: str, kind: type) -> dict[str, Any]:
        found = {}
        for text in self._oarstat(ids, _STATES_PER_QUERY, [option]):
            found.update(parse.by_id(text, kind))
        return found

    def _oarstat(self, ids: Iterable[str], per_query: int, options: Sequence[str]) -> Iterator[str]:
        for selection in _selections(ids, per_query):
            yield self._query("oarstat", *options, "-J", *selection)

    # Successors, for OAR 3

    def ids_in_array(self, array: int) -> list[str]:
        return list(parse.by_id(self._query("oarstat", "-s", "-J", "--array", str(array)), str))

    def copies_of(self, array: int, ids: Sequence[str]) -> dict[str, Job]:
        """The resubmissions of these idempotent jobs, as far as they have records."""
        sql = f"jobs.resubmit_job_id IN ({','.join(ids)}) AND {_IS_IDEMPOTENT}"
        return self._select("-f", "--array", str(array), "--sql", sql)

    def copied_to(self, ids: Sequence[str], lowest: str, highest: str) -> list[str]:
        """Those of these idempotent jobs that were resubmitted under an id in that range."""
        copied = f"SELECT later.resubmit_job_id FROM jobs later WHERE later.job_id BETWEEN {lowest} AND {highest}"
        return self._those_where(ids, f"jobs.job_id IN ({copied}) AND {_IS_IDEMPOTENT}")

    def replaced_by_hidden_ones(self, owner: str | None) -> dict[str, Job]:
        """The ended jobs whose successors wait, and have no record."""
        hidden = f"{_IS_UNFINISHED}{_of(owner)} AND NOT {_IS_PRINTED}"
        return self._search(f"SELECT resubmit_job_id FROM jobs WHERE {hidden}")

    # Searches

    def unfinished(self, owner: str | None = None, *, full: bool = True) -> dict[str, Job]:
        return self._select(*(["-f"] if full else []), *(["-u", owner] if owner else []))

    def jobs_running_script(self, path: str, owner: str, since: int) -> dict[str, Job]:
        """The jobs, ended ones too, whose command names this file of a batch; and maybe others."""
        named = f"command LIKE '%/{_within_batches(path)}%'"
        return self._search(f"SELECT job_id FROM jobs WHERE {_ids_since(since)}{_of(owner)} AND {named}")

    def half_written(self, ids: Sequence[str]) -> list[str]:
        """oarsub writes a job in several steps, with no transaction. Only once it is whole does it log a state.

        Once released, such a job would run without its types. With no resources, it stops OAR 3's scheduler.
        """
        logged = (
            "SELECT 1 FROM job_state_logs s WHERE s.job_id = jobs.job_id AND s.job_state NOT IN ('toError', 'Error')"
        )
        return self._those_where(ids, f"jobs.resubmit_job_id = 0 AND NOT EXISTS ({logged})")

    def seen_half_written(self, ids: Sequence[str]) -> list[str]:
        """The same, but none at a site whose oarstat refuses that query. An outage still raises."""
        with suppress(Unreachable):
            return self.half_written(ids)
        self.states(ids[:1])
        with suppress(Unreachable):  # the outage may have just ended
            return self.half_written(ids)
        return []

    def ids_submitted_since(self, owner: str | None, since: int) -> list[str]:
        recent = f"{_ids_since(since)} AND submission_time >= {since}{_of(owner)}"
        found = self._search(f"SELECT job_id FROM jobs WHERE {recent}")
        return [job_id for job_id, job in found.items() if not parse.is_watcher(job)]

    def one_job_of_each(self, column: str, owner: str, since: int) -> dict[str, Job]:
        """At least one job for each value that this column has among the owner's."""
        recent = f"{_ids_since(since)} AND submission_time >= {since}{_of(owner)}{self._printed}"
        return self._search(f"SELECT MAX(job_id) FROM jobs WHERE {recent} GROUP BY {column}")

    def history_pages(
        self,
        owner: str | None,
        since: int | None,
        page_size: int,
        *,
        only_recent_ids: bool = False,
        only_copies: bool = False,
        with_unfinished: bool = False,
        below: int | None = None,
    ) -> Iterator[dict[str, Job]]:
        """Ended jobs and maybe others, the newest page first."""
        ended = _ended_since(since) + (f" AND {_ids_since(since)}" if since and only_recent_ids else "")
        shared = _of(owner) + self._printed + (" AND resubmit_job_id > 0" if only_copies else "")
        newest = f"ORDER BY job_id DESC LIMIT {page_size}"
        below = below or 2**31
        while True:
            # Each kind apart, so that the database can use an index for each.
            over, live = (
                f"SELECT job_id FROM jobs WHERE {kind}{shared} AND job_id < {below} {newest}"
                for kind in (ended, _IS_UNFINISHED)
            )
            both = f"SELECT job_id FROM (({over}) UNION ({live})) AS kinds {newest}"
            page = self._search(both if with_unfinished else over, "-f")
            yield page
            if len(page) < page_size:
                return
            below = min(map(int, page))

    def hides_ended_jobs(self, owner: str | None, since: int | None, *, apart_from_batches_in: str = "") -> bool:
        """OAR 3 cannot be made to print them. But it can be asked to print another job if there are any."""
        if self.is_version_2:
            return False
        hidden = f"{_HAS_ENDED}{_of(owner)} AND NOT {_IS_PRINTED}"
        hidden += f" AND {_ids_since(since)} AND {_has_event_since(since)}" if since else ""
        hidden += f" AND command NOT LIKE '%/{apart_from_batches_in}/batches/%'" if apart_from_batches_in else ""
        any_job = f"SELECT job_id FROM jobs WHERE EXISTS (SELECT 1 FROM jobs WHERE {hidden}){self._printed}"
        return bool(self._search(f"{any_job} ORDER BY job_id DESC LIMIT 1"))

    @property
    def _printed(self) -> str:
        return "" if self.is_version_2 else f" AND {_IS_PRINTED} AND state <> 'toError'"

    def _search(self, ids: str, *options: str) -> dict[str, Job]:
        """The jobs, ended ones too, whose ids this query gives. Each has its command."""
        options = options if self.is_version_2 else ("-f", "-g", _ALL_TIME)
        return self._select(*options, "--sql", f"jobs.job_id IN (SELECT * FROM ({ids}) AS found)")

    def _those_where(self, ids: Sequence[str], sql: str) -> list[str]:
        found: dict[str, Job] = {}
        for some in chunks(ids, _RECORDS_PER_QUERY):
            # OAR 3 looks at ended jobs only if they are named, and OAR 2 takes either names or SQL.
            names = [] if self.is_version_2 else [word for job_id in some for word in ("-j", job_id)]
            found.update(self._select(*names, "--sql", f"jobs.job_id IN ({','.join(some)}) AND {sql}"))
        return [job_id for job_id in ids if job_id in found]

    def _select(self, *options: str) -> dict[str, Job]:
        return parse.jobs(self._query("oarstat", "-J", *options))

    # Nodes

    def resources_by_host(self) -> dict[str, list[Resource]]:
        return parse.by_host(self._query("oarnodes", "-J"))

    @cached_property
    def one_resource_by_host(self) -> dict[str, list[Resource]]:
        """For what is true of a whole node. A large site has a hundred resources for each."""
        if not self.is_version_2:
            return self.resources_by_host()
        firsts = "SELECT MIN(resource_id) FROM resources WHERE type = 'default' GROUP BY network_address"
        return parse.by_host(self._query("oarnodes", "-J", "--sql", f"resource_id IN ({firsts})"))

    def killed_as_a_node_became(self, state: str, ids: Sequence[str]) -> list[str]:
        """Those of these jobs whose kill was asked for just as one of their nodes fell into that state."""
        fell = (
            "SELECT 1 FROM assigned_resources a, resource_logs l, event_logs e "
            "WHERE a.moldable_job_id = jobs.assigned_moldable_job AND l.resource_id = a.resource_id "
            f"AND l.attribute = 'state' AND l.value = '{state}' AND e.job_id = jobs.job_id "
            "AND e.type = 'FRAG_JOB_REQUEST' AND e.date BETWEEN l.date_start - 2 AND l.date_start + 10"
        )
        return self._those_where(ids, f"EXISTS ({fell})")

    # Changes

    def request(self, action: Action, ids: Sequence[str], *, running: bool = False) -> dict[str, Outcome]:
        """Asks for a hold, release or delete. `running` allows a hold of running jobs."""
        outcomes: dict[str, Outcome] = {}
        while ids:  # OAR 3 stops at the first id that it refuses
            answer = replies.without_traceback(self._programs.run(_ACTIONS[action], *(["-r"] if running else []), *ids))
            outcomes.update(replies.action_outcomes(action, answer))
            rest = [job_id for job_id in ids if job_id not in outcomes]
            if len(rest) == len(ids):
                outcomes.update((job_id, Outcome(job_id, Effect.FAILED, answer.complaint)) for job_id in rest)
                break
            ids = rest
        return outcomes

    def _submit_options(self, call: OarsubCall) -> list[str]:
        """All that comes before the job's command."""
        options = [f"--name={call.name}", *_NO_PATHS, *call.options]
        if call.parameter_file:
            # The file's name reaches a shell unquoted, so oarsub is run inside its folder.
            options += ["--array-param-file", os.path.basename(call.parameter_file)]
        return options

    def _submit_command(self, call: OarsubCall) -> Command:
        command = self._programs.command("oarsub", *self._submit_options(call), call.command)
        return command._replace(
            directory=call.parameter_file and os.path.dirname(call.parameter_file),
            repeatable=False,
            shown=[re.sub(_PRIVATE_OPTION, r"\1...", word) for word in command.argv],
        )

    def submit_line(self, call: OarsubCall) -> str:
        return quote_all(self._submit_command(call).argv)

    def submit(self, call: OarsubCall) -> Submitted:
        """Raises Interrupted unless it is sure what went in."""
        answer = self._host.run(self._submit_command(call))
        ids = replies.submitted_jobs(answer, call.size)
        if call.is_unattended and call.size == 1:  # to ask for every job would add over half to each submit
            self._require_whole(ids)
        return Submitted(ids, replies.notices(answer))

    def _require_whole(self, ids: Sequence[str]) -> None:
        """Of a single job, OAR 2 prints the id all the same if it loses its database. The job then stays on hold."""
        try:
            with suppress(NoVersion):
                if not self.is_version_2:
                    return
            half_written = self.seen_half_written(ids)
        except Error as error:
            raise Interrupted(str(error)) from None
        if half_written:
            raise Interrupted(replies.LOST_DATABASE)

    def is_submitting(self, script: str) -> bool:
        """Whether some process is sending a job that runs this file of a batch. A running job has lost the quote."""
        return self._host.is_running(f"{_within_batches(script)}'")

    def wake_server(self) -> None:
        """OAR 2's oarresume calls the server even when it has no such job, and no job has this id."""
        self._programs.run("oarresume", "0")

    def variables_for_watcher(self) -> dict[str, str]:
        return self._programs.environment()


def job_command(script: str) -> str:
    """What OAR runs. Single quotes, as the user's shell may not be bash.

    No backslash: OAR 3 passes one on to Perl unescaped, and then takes the node out of service.
    """
    return "exec /bin/bash '" + script.replace("'", "'\"'\"'") + "'"


def _selections(ids: Iterable[str], per_query: int) -> Iterator[list[str]]:
    for some in chunks(list(dict.fromkeys(ids)), per_query):
        yield [word for job_id in some for word in ("-j", job_id)]


def _of(owner: str | None) -> str:
    return f" AND job_user = '{owner}'" if owner else ""


def _has_event_since(since: int) -> str:
    return f"EXISTS (SELECT 1 FROM event_logs e WHERE e.job_id = jobs.job_id AND e.date >= {since})"


def _ended_since(since: int | None) -> str:
    if not since:
        return _HAS_ENDED
    # A job that was removed before it started has only events, and no stop time.
    lately = f"submission_time >= {since} OR {_has_event_since(since)}"
    return f"{_HAS_ENDED} AND (stop_time >= {since} OR (stop_time = 0 AND ({lately})))"


def _ids_since(since: int) -> str:
    """SQL that spares a large site a pass over its millions of jobs: ids have an index, and times and users none."""
    last_before = f"SELECT job_id FROM jobs WHERE submission_time < {since} ORDER BY job_id DESC LIMIT 1"
    # With both ends given, the database expects few rows, and so uses the index.
    return f"job_id BETWEEN COALESCE(({last_before}), 0) - {_SPARE_IDS} AND (SELECT MAX(job_id) FROM jobs)"


def _within_batches(path: str) -> str:
    """`MARK/FILE`, which is unique, and safe in SQL."""
    return "/".join(path.split("/")[-2:])
