"""All that is known of what earlier releases stored. The first is 8b84cd5, and the second 9896bba.

Nothing is rewritten, as their jobs and watchers may still be at work. Each thing is given today's form as it is read.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable

from psij_ext.core.errors import StorageError
from psij_ext.core.model import NO_JOB_NAME, PLAIN_PERCENT_A, Cause
from psij_ext.core.reasons import Awaited, waits_for, why_gated
from psij_ext.inputs.reading import Reading
from psij_ext.inputs.settings import Settings
from psij_ext.store.layout import MET, RECEIPT, Workdir

if TYPE_CHECKING:
    from psij_ext.core.request import Request
    from psij_ext.inputs.headers.header import Header
    from psij_ext.inputs.sweeps.table import Table

# Tokens

#: The first release left this as the ledger of a submit that was refused.
EMPTY_LEDGER = b"null"


def reading_for(ledger: Mapping[str, Any]) -> Reading:
    """That of the release which stored this ledger."""
    return Reading() if "checksums" in ledger else _SecondReading() if ledger.get("shortened") else _FirstReading()


def earlier_digest(ledger: Mapping[str, Any], requests: Sequence[Request]) -> str | None:
    """None for a ledger of today. Both releases took each directory as it was typed."""
    from psij_ext.store.digest import digest

    return None if "checksums" in ledger else digest(requests, shortened=bool(ledger.get("shortened")))


class _SecondReading(Reading):
    refuses_habits = reads_header_of_command = uses_default_duration = False
    fills_in_script_name = True

    def header(self, script: str, settings: Settings) -> Header:
        return _header_before_here_document(script, settings, takes_arrays=True)

    def _header_in_spec(self, script: str, settings: Settings) -> Header:
        return _header_before_here_document(script, settings, takes_arrays=False)

    def specs(
        self, given: object, settings: Settings, header: Header | None, settled: Collection[str]
    ) -> list[Request]:
        """A script kept its line endings."""
        requests = []
        for one in given if isinstance(given, list) else [given]:
            script = {key.strip().lower(): one[key] for key in one}.get("script") if isinstance(one, dict) else None
            if isinstance(script, str):
                (request,) = super().specs(one, settings, header or self._header_in_spec(script, settings), settled)
                requests.append(request._replace(script=script))
            else:
                requests += super().specs([one], settings, header, settled)
        return requests

    def array(
        self, request: Request, array: Mapping[str, str], indices: str | None, is_oar_3: Callable[[], bool]
    ) -> list[Request]:
        """Parameters were cut as on OAR 2, and then split into words."""
        import shlex

        request = request._replace(environment={"OAR_ARRAY_INDEX": "${PSIJ_ARRAY_INDEX}", **request.environment})
        members = []
        for member in super().array(request, array, indices, lambda: False):
            words: list[str] = []
            with suppress(ValueError):
                words = shlex.split(member.parameter_line or "")
            members.append(member._replace(arguments=(*member.arguments, *words), parameter_line=None))
        return members

    def table(self, path: str, *, is_verbatim: bool) -> Table:
        """No row was refused, and cells were trimmed only if the header had spaces around its own."""
        from psij_ext.inputs.sweeps import table

        text = table.text_of(path)
        header = re.sub('"[^"]*"', "x", text.lstrip("\n").partition("\n")[0])
        separator = next(iter(table.separators_in_header(text)), ",")
        if re.search(f"^ | $| {separator}|{separator} ", header):
            text = "\n".join(table.trimmed(line, separator) for line in text.split("\n"))
        return table.parse(text, path, is_verbatim=True)

    def finished(self, requests: list[Request]) -> list[Request]:
        return [
            one._replace(stdout_path=_filled(one.stdout_path, one), stderr_path=_filled(one.stderr_path, one))
            for one in requests
        ]


class _FirstReading(_SecondReading):
    def takes_psij_attribute(self, key: str) -> bool:
        return "." in key

    def _header_in_spec(self, script: str, settings: Settings) -> Header:
        return super()._header_in_spec("", settings)


def _header_before_here_document(script: str, settings: Settings, *, takes_arrays: bool) -> Header:
    """It refuses no line."""
    from psij_ext.inputs.headers.header import HERE_DOCUMENT, Header

    found = HERE_DOCUMENT.search(script)
    header = Header(script[: found.start() if found else None], settings, takes_arrays=takes_arrays)
    header.unmet = []
    return header


def _filled(path: str | None, request: Request) -> str | None:
    """Every `%a` was the index, in a header and in `%arrayid%` too."""
    if not path:
        return path
    path = path.replace(NO_JOB_NAME, "").replace(PLAIN_PERCENT_A, "%a")
    return path if request.array_index is None else path.replace("%a", str(request.array_index))


# A batch's files. One with no specs or no retention needs nothing, as those may be missing today too.


def stored_requests(requests: list[Request]) -> list[Request]:
    """The second release stored secrets, and did not mark shared outputs."""
    from psij_ext.inputs.specs.secrets import without_secrets
    from psij_ext.inputs.specs.spec import with_shared_outputs

    return with_shared_outputs(list(without_secrets(requests)))


_CAUSES_BY_FIRST_WORDS = {
    "post_launch": Cause.EXIT,
    "Its results": Cause.EXIT,
    "It was stopped": Cause.PREEMPTED,
    "It was released": Cause.DEPENDENCY,
}


def cause_of_note(key: str, words: str) -> Cause:
    """For a note that has only words."""
    causes = (cause for start, cause in _CAUSES_BY_FIRST_WORDS.items() if words.startswith(start))
    return Cause.DEPENDENCY if key.startswith("id:") else next(causes, Cause.START)


# HTCondor's watchers

#: In a batch's folder. The first release sent a watcher from there, and its children do not name one.
OWN_WATCHER_SUBMIT_FILE = "watcher.sub"
NAMES_NO_WATCHER = "PsijWatchedBy =?= undefined"
#: A watcher of the second release is replaced. It takes its children along, unless it is given these attributes first.
IS_OUTDATED_WATCHER = "PsijAtWork =?= undefined"
SPARING_CHILDREN = {"OtherJobRemoveRequirements": '"false"'}
SPARES_CHILDREN = '(PsijAtWork =!= undefined || OtherJobRemoveRequirements =?= "false")'
#: It also holds a job for a moment as it lets it run, which stays in that job's log.
IS_HELD_TO_WAKE_UP = "HoldReasonSubCode =?= 7402"


def is_wake_up(hold_reason: str | None) -> bool:
    return (hold_reason or "").startswith("psij-ext is letting it run")


# OAR's watchers, and its commands

#: A quote within quotes, as the first release wrote it in a job's command, and as it is written now.
QUOTE_IN_COMMAND = r"""'(\\'|"'")'"""


def seconds_of_silence(name: str, usual: float) -> float:
    """Until the watcher with this name counts as dead. That of the second release wrote its bare PID once a minute."""
    return usual if "@" in name else 300


class OwnWatcher:
    """The job that the first release sent with a batch of children on OAR. It reads these files in their folder."""

    #: Lists the children for as long as their dependencies are not met.
    WAITING = "waiting"
    _SCRIPT = "watch.sh"
    #: Written when they are met. The children's wrappers wait for it.
    _GO = "go"
    #: Has the id of the newest watcher job.
    _JOB = "watcher"
    #: Tells the watcher job to leave.
    _DISMISSED = "dismissed"
    #: The watcher job has left, as its node lacks OAR's commands.
    _STUCK = "stuck"
    #: A folder with a file for each child that the user holds, by id.
    _HELD = "held"

    def __init__(self, workdir: Workdir, folder: str) -> None:
        self._workdir, self._folder = workdir, folder

    def _read(self, name: str) -> str | None:
        return self._workdir.read(f"{self._folder}/{name}")

    def _held(self) -> set[str]:
        return set(self._workdir.host.names(f"{self._folder}/{self._HELD}"))

    def children(self) -> list[str]:
        return (self._read(self.WAITING) or "").split()

    def dismiss(self) -> list[str]:
        """Gives the newest watcher's id. Both sides write and then read, so one of them sees the other."""
        self._workdir.write(self._folder, {self._DISMISSED: ""})
        return [job_id for job_id in (self._read(self._JOB) or "").split() if job_id.isdecimal()]

    def reasons(self, ids: Collection[str]) -> dict[str, str | None]:
        """For the children that wait: why, or None if the user holds it as well."""
        if self._read(self.WAITING) is None:
            return {}
        reason, held = waits_for(Awaited.GATE, (self._read(self._STUCK) or why_gated(True, None)).strip()), self._held()
        return {native_id: None if native_id in held else reason for native_id in ids}

    def set_hold(self, ids: Sequence[str], *, held: bool) -> Sequence[str]:
        """Gives the ids if the watcher is sure to see it."""
        if held:
            self._workdir.write(f"{self._folder}/{self._HELD}", dict.fromkeys(ids, ""))
        else:
            self._workdir.host.remove([f"{self._folder}/{self._HELD}/{native_id}" for native_id in ids])
        return ids if self._read(self._GO) is None else ()

    def let_wrappers_go(self) -> None:
        if self._read(self._SCRIPT) is not None:
            self._workdir.write(self._folder, {self._GO: ""})

    def replace_if_stuck(self) -> bool:
        if os.path.dirname(self._folder) != self._workdir.batches or self._read(self._STUCK) is None:
            return False
        ids, listed = self.children(), re.search(r"conditions=\((.*?)\)", self._read(self._SCRIPT) or "")
        if ids and listed:
            from psij_ext.core.request import Request

            child = Request(dependencies=tuple(re.findall(r"(\w+):([0-9]+)", listed[1])))
            with suppress(StorageError):
                self.replace(dict.fromkeys(ids, child))
                return True
        return False

    def replace(self, requests: Mapping[str, Request], throttle: str | None = None) -> None:
        """Hands the batch, given by id, to today's watcher, unless this one has let it run."""
        from psij_ext.store import waits

        if self._read(self._GO) is not None:
            return
        workdir, folder, listed = self._workdir, self._folder, list(requests.values())
        was_marked, held = bool(self.children()), self._held()
        members = [n for n, (key, one) in enumerate(requests.items()) if (key in held if was_marked else one.hold)]
        self.dismiss()
        waits.set_holds(workdir, folder, members, held=True)
        workdir.write(folder, {RECEIPT: json.dumps(list(requests))})
        waits.announce(workdir, folder, throttle, listed[0].max_running)
        workdir.write(folder, {MET: self._read(MET) or "", **waits.files(listed, throttle)}, atomic=True)
