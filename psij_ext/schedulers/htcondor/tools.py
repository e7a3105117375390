"""Every HTCondor command line. Jobs are named `CLUSTER.PROC`, and a schedd of None is the local one."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Callable, NamedTuple

from psij_ext.core.errors import INCOMPLETE, Interrupted, Misconfigured, Unreachable
from psij_ext.core.model import Submitted
from psij_ext.core.text import quote_all
from psij_ext.host import Command, Host, Result
from psij_ext.schedulers.htcondor.formats import ads, factories, ids, replies
from psij_ext.schedulers.htcondor.formats.ads import Ad
from psij_ext.schedulers.htcondor.settings import HTCondorSettings
from psij_ext.schedulers.programs import Programs

_ESSENTIAL = (
    *("condor_submit", "condor_q", "condor_history", "condor_status"),
    *("condor_hold", "condor_release", "condor_rm"),
)
_OCCASIONAL = (
    *("condor_config_val", "condor_continue", "condor_qedit"),
    *("condor_tail", "condor_transfer_data", "condor_reschedule", "condor_ping"),
)
_ACTIONS = {"hold": "condor_hold", "release": "condor_release", "delete": "condor_rm", "continue": "condor_continue"}
_SITE_VARIABLES = ("CONDOR_CONFIG", "_CONDOR_SCHEDD_HOST", "_CONDOR_SCHEDD_NAME")
_NO_HISTORY = re.compile(r"(?i)no history file|HISTORY (is unset|is not defined|undefined)")
_NO_REMOTE_HISTORY = "Remote history has been disabled"
#: The defaults of HISTORY_HELPER_MAX_HISTORY in older releases, at which a schedd stops without a word.
USUAL_CAPS = (10_000, 50_000)
#: An option for each query that asks no daemon, and a word that it prints.
_PROBES = {
    "condor_q": ("-version", "CondorVersion"),
    "condor_status": ("-version", "CondorVersion"),
    "condor_history": ("-help", "Usage"),
}
_FACTORY_BY_DEFAULT = "_CONDOR_SUBMIT_FACTORY_JOBS_BY_DEFAULT"
#: Seconds, for a question that a submit can do without.
_SHORT_WAIT = 10


class Configuration(NamedTuple):
    #: Those that were asked for, and those that say where further files may be.
    values: Mapping[str, str]
    #: Those that it was read from.
    files: Sequence[str]


class CondorTools:
    def __init__(self, host: Host, settings: HTCondorSettings) -> None:
        self._host = host
        self._settings = settings
        self._programs = Programs(host, settings, (*_ESSENTIAL, *_OCCASIONAL))

    def locate(self) -> str:
        return self._programs.locate(_ESSENTIAL)

    def is_wrapped(self) -> bool:
        """Whether a script of the site's stands in front of the tools, and so may choose the schedd in any way."""
        return any(map(self._programs.is_script, ("condor_submit", "condor_config_val")))

    def site_key(self, *, without_schedd_host: bool = False) -> str:
        configured, inherited = self._settings.environment, self._host.environment()
        if without_schedd_host:
            configured = {**configured, "_CONDOR_SCHEDD_HOST": ""}
        values = [configured.get(name, inherited.get(name, "")) for name in _SITE_VARIABLES]
        return "\n".join([self._settings.pool or "", *values])

    def ignore_schedd_host(self) -> None:
        """From now on, a command that names no schedd goes to this machine's own, whatever SCHEDD_HOST says."""
        names = ("_CONDOR_SCHEDD_HOST", *self._host.environment(), *self._settings.environment)
        emptied = {name: "" for name in names if name.upper() == "_CONDOR_SCHEDD_HOST"}
        self._programs.variables = {**self._settings.environment, **emptied}

    def pool_options(self) -> list[str]:
        return ["-pool", self._settings.pool] if self._settings.pool else []

    def schedd_options(self, schedd: str | None) -> list[str]:
        return [*self.pool_options(), "-name", schedd] if schedd else []

    def _run(self, tool: str, schedd: str | None, *arguments: str) -> Result:
        return self._programs.run(tool, *self.schedd_options(schedd), *arguments)

    def _ads(self, tool: str, answer: Result) -> list[Ad]:
        text = answer.checked().stdout
        if ads.has_no_data(text):
            self._programs.confirm_nothing_found(tool, answer, *_PROBES[tool])
            return []
        del answer  # its bytes would add to the peak of a large query
        return ads.parse(text)

    # Jobs

    def queued(self, schedd: str | None, jobs: Sequence[str], attributes: Sequence[str]) -> dict[str, Ad]:
        """These jobs or clusters, and maybe others."""
        return self._queue(schedd, ids.queue_selection(jobs), attributes)

    def queued_where(self, schedd: str | None, constraint: str, attributes: Sequence[str]) -> dict[str, Ad]:
        return self._queue(schedd, ["-constraint", constraint], attributes)

    def read_queue(
        self, schedd: str | None, constraint: str, attributes: Sequence[str], take: Callable[[dict[str, Ad]], None]
    ) -> None:
        """The same in portions, which `take` works on while condor_q prints the next.

        `-stream-results` would cost condor_q half as much CPU again.
        """

        def read_beginning(output: bytes) -> bytes:
            listed, rest = ads.parse_beginning(output)
            take(ads.from_queue(listed))
            return rest

        command = self._queue_command(schedd, ["-constraint", constraint], attributes)
        take(ads.from_queue(self._ads("condor_q", self._host.run(command, read_beginning))))

    def _queue(self, schedd: str | None, selection: Sequence[str], attributes: Sequence[str]) -> dict[str, Ad]:
        return ads.from_queue(self._queue_ads(schedd, selection, attributes))

    def _queue_ads(self, schedd: str | None, selection: Sequence[str], attributes: Sequence[str]) -> list[Ad]:
        return self._ads("condor_q", self._host.run(self._queue_command(schedd, selection, attributes)))

    def _queue_command(self, schedd: str | None, selection: Sequence[str], attributes: Sequence[str]) -> Command:
        options = ["-allusers", *selection, "-json", "-attributes", ",".join(attributes)]
        return self._programs.command("condor_q", *self.schedd_options(schedd), *options)

    def factories(self, schedd: str | None, clusters: Sequence[str] | None) -> dict[str, Ad]:
        """By cluster: those of these, or of all, whose jobs are made a few at a time; and maybe others."""
        selection = [] if clusters is None else ids.queue_selection(clusters)
        listed = self._queue_ads(schedd, ["-factory", *selection], factories.ATTRIBUTES)
        return {str(ad["ClusterId"]): ad for ad in listed if "ClusterId" in ad and "ProcId" not in ad}

    def history(self, schedd: str | None, selection: Sequence[str]) -> list[Ad]:
        return self._history(schedd, selection) or []

    def has_history(self, schedd: str | None) -> bool:
        """Whether it keeps one, and this machine can read it."""
        return self._history(schedd, ["-limit", "1"]) is not None

    def _history(self, schedd: str | None, selection: Sequence[str]) -> list[Ad] | None:
        answer = self._run("condor_history", schedd, *selection, "-json", "-attributes", ",".join(ads.FULL))
        if answer.code and _NO_HISTORY.search(answer.stderr + answer.stdout):
            return None
        if _NO_REMOTE_HISTORY in answer.stderr + answer.stdout:
            nearby = self.history(None, selection) if schedd else []  # this may be the schedd's own machine
            return [ad for ad in nearby if str(ad.get("GlobalJobId")).startswith(f"{schedd}#")] or None
        return self._ads("condor_history", answer)

    def history_as_it_comes(self, schedd: str | None, selection: Sequence[str]) -> Iterator[Ad]:
        """For a reader that may stop early. It does not tell an empty answer from a complaint."""
        options = [*self.schedd_options(schedd), *selection, "-jsonl", "-attributes", ",".join(ads.FULL)]
        try:
            for line in _lines(self._host.stream(self._programs.command("condor_history", *options))):
                if line.startswith(b"{"):
                    yield ads.parse_line(line)
        except Unreachable as error:
            if not _says_no_history(str(error)):
                raise

    def history_owners(self, schedd: str | None, since: int | None, limit: int) -> list[str]:
        """Of the newest records."""
        answer = self._run("condor_history", schedd, *back_to(since), "-limit", str(limit), "-af", "Owner")
        return [] if _says_no_history(answer.stderr + answer.stdout) else answer.checked().stdout.split()

    def stream_history(self, schedd: str | None, since: int | None, formats: dict[str, str]) -> Iterator[bytes]:
        """The records back to that time at least, with each attribute printed in its format."""
        options = [*self.schedd_options(schedd), *back_to(since), *_format_options(formats)]
        return self._host.stream(self._programs.command("condor_history", *options))

    def print_history(self, text: str, formats: dict[str, str]) -> bytes:
        """The same for the records in this text."""
        folder = self._host.run(Command(["mktemp", "-d"])).checked().stdout.rstrip("\n")
        try:
            self._host.write(folder, {"history": os.fsdecode(text.encode(errors="surrogateescape"))})
            answer = self._run("condor_history", None, "-file", f"{folder}/history", *_format_options(formats))
        finally:
            self._host.remove([folder])
        if answer.code:
            raise Unreachable(f"{INCOMPLETE}{answer.complaint}")
        return answer.output

    def history_file(self) -> str | None:
        """The file that condor_history reads when no schedd is named. None if a site's own command may know better."""
        if "condor_history" in self._settings.bin_overrides:
            return None
        answer = self._programs.run("condor_config_val", "HISTORY")
        return None if answer.code else answer.stdout.strip().rpartition("\n")[2]

    def tail(self, schedd: str | None, job: str, stream: str, size: int) -> bytes:
        """The end of a running job's stdout or stderr, from its node."""
        which = ["-no-stdout", "-stderr"] if stream == "stderr" else []
        return self._run("condor_tail", schedd, "-maxbytes", str(size), *which, job).checked().output

    def match_analysis(self, schedd: str | None, job: str) -> list[str]:
        """What stands between an idle job and the slots."""
        return replies.obstacles(self._run("condor_q", schedd, "-better-analyze", job).checked().stdout)

    # Actions

    def act(self, action: str, schedd: str | None, jobs: Sequence[str]) -> dict[str, str]:
        """HTCondor's result code for each job. The actions are hold, release, delete and continue."""
        answer = replies.confirmed(self._run(_ACTIONS[action], schedd, "-long", *jobs))
        codes = replies.action_codes(answer.stdout)
        if answer.code and not codes:
            raise Unreachable(answer.complaint)
        return codes

    def act_where(self, action: str, schedd: str | None, constraint: str, *options: str) -> dict[str, str]:
        """A constraint that no job meets exits 1 like an outage, so a failure here gives no codes."""
        answer = self._run(_ACTIONS[action], schedd, "-long", *options, "-constraint", constraint)
        return replies.action_codes(replies.confirmed(answer).stdout)

    def try_where(self, action: str, schedd: str | None, constraint: str, *options: str) -> str | None:
        """Gives HTCondor's complaint if it did not act, as when no job meets the constraint."""
        answer = self._run(_ACTIONS[action], schedd, *options, "-constraint", constraint)
        return answer.complaint if answer.code else None

    def edit_where(self, schedd: str | None, constraint: str, attributes: Mapping[str, str]) -> str | None:
        """Sets these expressions. Gives HTCondor's complaint if it did not, as when no job meets the constraint."""
        pairs = [word for pair in attributes.items() for word in pair]
        answer = self._run("condor_qedit", schedd, "-constraint", constraint, *pairs)
        if answer.code and replies.was_not_reached(answer):
            raise Unreachable(answer.complaint)
        return answer.complaint if answer.code else None

    def set_factory_mode(self, schedd: str | None, cluster: str, mode: int) -> str | None:
        """Gives HTCondor's complaint if it would not."""
        answer = self._run("condor_qedit", schedd, cluster, factories.PAUSED, str(mode))
        if answer.code and replies.was_not_reached(answer):
            raise Unreachable(answer.complaint)
        return answer.complaint if answer.code else None

    def reschedule(self, schedd: str | None) -> None:
        """Some pools deny it, and HTCondor 25.14 ignores it."""
        self._run("condor_reschedule", schedd)

    def fetch_output(self, schedd: str | None, jobs: Sequence[str], timeout: float) -> str | None:
        """Brings back the output of spooled jobs. Gives HTCondor's complaint if that failed."""
        command = self._programs.command("condor_transfer_data", *self.schedd_options(schedd), *jobs)
        # Over ssh, only a stream has a session of its own, and keeps no query waiting.
        is_long = timeout > command.timeout
        try:
            answer = self._host.run(command._replace(timeout=timeout, streaming=is_long))
        except Interrupted as error:
            return f"{error}; `wait` gives it as long as it needs"
        except Unreachable as error:
            return str(error)
        return answer.complaint if answer.code else None

    # Submitting

    def _submit_command(self, schedd: str | None, path: str, spool: bool) -> Command:
        options = [*self.schedd_options(schedd), *(["-spool"] if spool else [])]
        return self._programs.command("condor_submit", *options, "-terse", path)._replace(repeatable=False)

    def submit_line(self, schedd: str | None, path: str, *, spool: bool) -> str:
        return quote_all(self._submit_command(schedd, path, spool).argv)

    def submit(self, schedd: str | None, path: str, count: int, *, spool: bool, is_plain: bool = False) -> Submitted:
        """Sends a submit file of `count` jobs. Raises Interrupted unless it is sure what went in.

        A site may have jobs made late by default. That suits only plain ones: a factory spools nothing, holds each
        job anew, and gives all the first one's requirements.
        """
        command = self._submit_command(schedd, path, spool)
        if not is_plain:
            command = command._replace(environment={**command.environment, _FACTORY_BY_DEFAULT: "false"})
        answer = self._host.run(command)
        return Submitted(replies.submitted_jobs(answer, count), replies.notices(answer))

    def is_submitting(self, path: str) -> bool:
        """Whether some process is sending this file of a batch."""
        folder, name = os.path.split(path)
        return self._host.is_running(f"{os.path.basename(folder)}/{name}")

    def unused_commands(self, submit_file: str) -> list[str]:
        """The commands in this text that HTCondor does not know, by a dry run."""
        command = self._programs.command("condor_submit", "-dry-run", "/dev/null", "-")
        piped = ["bash", "--norc", "-c", 'printf %s "$1" | "${@:2}"', "bash", submit_file, *command.argv]
        warnings = self._host.run(command._replace(argv=piped, shown=command.argv)).stderr
        return re.findall(r"the line '(\w+) ?=.*was unused", warnings)

    def extended_commands(self, schedd: str | None) -> list[str]:
        """The submit commands that this schedd adds to HTCondor's. A dry run does not know them."""
        return replies.extended_commands(self._run("condor_submit", schedd, "-capabilities").checked().stdout)

    def variables_for_watcher(self) -> dict[str, str]:
        return self._programs.environment("CONDOR_CONFIG")

    # The pool

    def version(self) -> str:
        answer = self._programs.run("condor_q", "-version").checked()
        if found := re.search(r"CondorVersion: ([0-9.]+)", answer.stdout):
            return found[1]
        raise Unreachable(answer.complaint)

    def slots(self, attributes: Sequence[str]) -> list[Ad]:
        return self._status("-attributes", ",".join(attributes))

    def has_slot(self, constraint: str) -> bool:
        options = [*self.pool_options(), "-limit", "1", "-constraint", constraint, "-json", "-attributes", "Name"]
        return bool(self._ads("condor_status", self._run_briefly("condor_status", *options)))

    def _run_briefly(self, tool: str, *arguments: str) -> Result:
        command = self._programs.command(tool, *arguments)
        return self._host.run(command._replace(timeout=min(command.timeout, _SHORT_WAIT)))

    def own_configuration(self, *names: str) -> Configuration:
        """As the user's own commands see it. No daemon is asked."""
        names += ("LOCAL_CONFIG_FILE", "LOCAL_CONFIG_DIR", "USER_CONFIG_FILE")
        command = self._programs.command("condor_config_val", "-expand", "-dump", f"^({'|'.join(names)})$")
        dump = self._host.run(command._replace(environment=self._settings.environment)).checked().stdout
        return Configuration(replies.configuration(dump), replies.configuration_files(dump))

    def schedd_configuration(self, schedd: str | None, pattern: str) -> dict[str, str]:
        options = [*self.schedd_options(schedd), "-schedd", "-expand", "-dump", pattern]
        return replies.configuration(self._run_briefly("condor_config_val", *options).checked().stdout)

    def name_at(self, schedd: str | None) -> str:
        """The owner that it would give to a job of ours, or nothing if that is the login's name."""
        options = [*self.schedd_options(schedd), "-type", "schedd", "-verbose", "QMGMT_WRITE_CMD"]
        with suppress(Misconfigured):  # a site that wraps the tools may leave this one out
            return replies.mapped_name(self._run_briefly("condor_ping", *options).checked().stdout)
        return ""

    def schedds(self, attributes: Sequence[str]) -> list[Ad]:
        return self._status("-schedd", "-attributes", ",".join(attributes))

    def _status(self, *arguments: str) -> list[Ad]:
        answer = self._programs.run("condor_status", *self.pool_options(), "-json", *arguments)
        return self._ads("condor_status", answer)

    def group_map_path(self) -> str | None:
        answer = self._programs.run("condor_config_val", "CLASSAD_USER_MAPFILE_AssignAccountingGroup")
        if "Not defined" in answer.stderr + answer.stdout:
            return None
        return answer.checked().stdout.strip().rpartition("\n")[2]

    def default_schedd_is_named(self) -> bool:
        with suppress(Misconfigured):  # a site that wraps the tools may leave this one out
            return not self._programs.run("condor_config_val", "SCHEDD_HOST").code
        return False

    def history_caps(self, schedd: str | None) -> Sequence[int]:
        """The most records that the schedd reads for one query; or, if it will not tell, what that may be."""
        with suppress(Misconfigured):
            words = self._run("condor_config_val", schedd, "-schedd", "HISTORY_HELPER_MAX_HISTORY").stdout.split()
            if words and words[-1].isdecimal():
                return [int(words[-1])]
        return USUAL_CAPS


def _format_options(formats: dict[str, str]) -> list[str]:
    return [word for name, form in formats.items() for word in ("-format", form, name)]


def back_to(epoch: int | None) -> list[str]:
    """The option that stops condor_history at a record which has only ends before that time behind it.

    The order is that of leaving the queue, where a spooled job may stay until it is fetched, and ten days more.
    """
    if not epoch:
        return []
    left_at_once = 'unparse(LeaveJobInQueue) == "false" || LeaveJobInQueue =?= undefined'
    fetched_long_ago = f"(StageOutFinish > 0 && StageOutFinish < {epoch - 11 * 86400}) =?= true"
    return ["-since", f"EnteredCurrentStatus < {epoch - 3600} && ({left_at_once} || {fetched_long_ago})"]


def _lines(pieces: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        yield from lines
    yield rest


def _says_no_history(words: str) -> bool:
    return bool(_NO_HISTORY.search(words)) or _NO_REMOTE_HISTORY in words
