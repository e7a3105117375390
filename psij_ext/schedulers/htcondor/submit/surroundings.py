"""What a submit must know of the pool. The answers are kept for a while, as they cost more than the submit itself."""

from __future__ import annotations

import json
import re
import zlib
from contextlib import suppress
from functools import partial
from typing import Any, Callable

from psij_ext.core.clock import Clock
from psij_ext.core.errors import Error, Unreachable
from psij_ext.core.lazy import cached_property
from psij_ext.schedulers.htcondor.formats import native
from psij_ext.schedulers.htcondor.query.schedds import Schedds
from psij_ext.schedulers.htcondor.settings import HTCondorSettings
from psij_ext.schedulers.htcondor.submit.placement import ALL, NONE, SOME, UNKNOWN, Disk
from psij_ext.schedulers.htcondor.tools import CondorTools, Configuration
from psij_ext.store.layout import Workdir

FILE = "pool.json"

_KEEP_SECONDS = 600
_KEEP_SECONDS_UNANSWERED = 60
#: Before a question: its last answer, for when the schedd gives none.
_LAST_KNOWN = "last "
#: Past this many, jobs of one submit that differ only in the values of their own attributes share an answer.
_MOST_QUESTIONS = 20
_CONFIGURATION = "configuration"
_RELEASE = "SYSTEM_PERIODIC_RELEASE"
_SCOPE = "(TARGET|MY)[.]"


class Surroundings:
    """Made for one submit. A question that fails has the answer None, and never stops the submit."""

    def __init__(
        self, tools: CondorTools, settings: HTCondorSettings, schedds: Schedds, workdir: Workdir, clock: Clock
    ) -> None:
        self._settings = settings
        self.schedds = schedds
        self._tools = tools
        self._workdir = workdir
        self._clock = clock
        self._has_new_answers = False
        self._fit_questions: set[str] = set()
        self._fits_by_kind: dict[tuple[str, ...], bool] = {}

    @cached_property
    def default_schedd(self) -> str | None:
        return self._settings.schedd or self.schedds.for_new_jobs(self._own_configuration())

    def _own_configuration(self) -> Configuration | None:
        """It is kept only if it names no schedd, and serves only while nothing that it is made from has changed."""
        from psij_ext.schedulers.htcondor.submit import configuration

        fingerprint = partial(configuration.fingerprint, self._workdir.host, self._settings)
        with suppress(AttributeError, KeyError, TypeError, ValueError):  # none is kept, or it is damaged
            _, (then, values, files) = self._stored[_CONFIGURATION]
            if fingerprint(kept := Configuration(values, files)) == then:
                return kept
        found = self.schedds.read_configuration()
        if not found or found.values.get("SCHEDD_HOST") or (now := fingerprint(found)) is None:
            return found
        if self._tools.is_wrapped():
            return found
        again = self.schedds.read_configuration()  # it may have changed before the fingerprint was taken
        if again == found:
            self._keep(_CONFIGURATION, [now, found.values, found.files])
        return again

    @cached_property
    def _stored(self) -> dict[str, list[Any]]:
        """By question: when it was asked, and its answer. Only those that still hold."""
        with suppress(Error, AttributeError, TypeError, ValueError):  # a damaged file only costs the questions
            now, found = self._clock.epoch(), self._workdir.read_json(f"{self._workdir.site_folder}/{FILE}")
            return {
                question: [asked_at, answer]
                for question, (asked_at, answer) in found.items()
                if 0 <= now - asked_at < (_KEEP_SECONDS_UNANSWERED if answer is None else _KEEP_SECONDS)
                or question.startswith(_LAST_KNOWN)
            }
        return {}

    def _answer(self, question: str, ask: Callable[[], Any]) -> Any:
        if question not in self._stored:
            try:
                answer = ask()
            except Unreachable:
                answer = None
            self._keep(question, answer)
        return self._stored[question][1]

    def _keep(self, question: str, answer: object) -> None:
        self._stored[question], self._has_new_answers = [self._clock.epoch(), answer], True

    def forget(self) -> None:
        self._stored.clear()

    def save(self) -> None:
        if self._has_new_answers:
            self._has_new_answers = False
            with suppress(Error):
                self._workdir.write(self._workdir.site_folder, {FILE: json.dumps(self._stored)}, atomic=True)

    def _schedd_configuration(self, schedd: str | None) -> dict[str, str]:
        pattern = f"UID_DOMAIN|{_RELEASE}"  # a schedd takes a leading ^ for another kind of question
        return self._answer(f"schedd {schedd or ''}", lambda: self._tools.schedd_configuration(schedd, pattern)) or {}

    def owner(self, schedd: str | None) -> str:
        """A map file or a token can give the user another name there than the login's."""
        name: str | None = self._answer(f"owner {schedd or ''}", lambda: self._tools.name_at(schedd))
        last = f"{_LAST_KNOWN}owner {schedd or ''}"
        if name is None:
            name = self._stored.get(last, [0, ""])[1]
        self._stored[last] = [0, name]
        self.save()
        return name or self._workdir.host.identity.user

    def release_rules(self, schedd: str | None) -> tuple[str, ...]:
        """The expressions by which the site releases held jobs."""
        found = self._schedd_configuration(schedd)
        names = found.get(f"{_RELEASE}_NAMES", "").upper().replace(",", " ").split()
        return tuple(filter(None, map(found.get, [_RELEASE, *(f"{_RELEASE}_{name}" for name in names)])))

    def disk(self, schedd: str | None, own_domain: str | None = None) -> Disk:
        """`own_domain` is the FileSystemDomain that the job itself sets."""
        answer = self._answer(f"disk {schedd or ''} {own_domain or ''}", lambda: self._ask_disk(schedd, own_domain))
        return Disk(*answer) if answer else Disk(UNKNOWN)

    def _ask_disk(self, schedd: str | None, own_domain: str | None) -> Disk | None:
        own = self._tools.own_configuration("FILESYSTEM_DOMAIN", "UID_DOMAIN").values
        uid_domain = self._schedd_configuration(schedd).get("UID_DOMAIN") or own.get("UID_DOMAIN")
        file_system_domain = own_domain or own.get("FILESYSTEM_DOMAIN")
        if not (uid_domain and file_system_domain):
            return None
        disk = Disk(UNKNOWN, file_system_domain, uid_domain)
        some_share, some_do_not = self._tools.has_slot(disk.constraint), self._tools.has_slot(f"!({disk.constraint})")
        if some_share:
            return disk._replace(slots=SOME if some_do_not else ALL)
        return disk._replace(slots=NONE) if some_do_not else None

    def fits_sharing_slot(self, disk: Disk, attributes: dict[str, str], needs: str) -> bool:
        """Whether a slot that can use the files would take this job. Anything that is unclear counts as a yes."""
        # The collector has no job to match against, so the job's attributes go in a record inside the constraint.
        record = "".join(f"{name} = {value}; " for name, value in attributes.items())
        job = native.string(re.sub(_SCOPE, "", f"[{record}PsijFits = ({needs}) && (", flags=re.I))
        start = f'replaceall("{_SCOPE}", unparse(Start), "", "i")'
        constraint = f'{disk.constraint} && eval(strcat({job}, {start}, ")].PsijFits")) =!= false'
        kind = (
            needs,
            *(f"{name}={value}" if name.startswith("Request") else name for name, value in attributes.items()),
        )
        question = f"fit {zlib.crc32(ascii(constraint).encode())}"
        if (
            question in self._fit_questions
            or len(self._fit_questions) < _MOST_QUESTIONS
            or kind not in self._fits_by_kind
        ):
            self._fit_questions.add(question)
            self._fits_by_kind[kind] = self._answer(question, lambda: self._tools.has_slot(constraint)) is not False
        return self._fits_by_kind[kind]
