"""Makes the requests of submit and run, from a command, a job script or JSON specs, and from the flags.

`Sending` is the base of both verbs.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from typing import TYPE_CHECKING, Any

from psij_ext.cli.options import job_flags
from psij_ext.cli.options.job_flags import JobFlags, job_flag
from psij_ext.cli.verb import Keys, option
from psij_ext.core.errors import BadInput, Code, Error, Refused, Unreadable
from psij_ext.core.request import Request
from psij_ext.inputs import values
from psij_ext.inputs.files import read_text
from psij_ext.inputs.reading import Reading
from psij_ext.inputs.settings import Settings
from psij_ext.inputs.specs import attributes, spec
from psij_ext.inputs.specs.overlay import asked_for, changed
from psij_ext.jobs.submit.submission import reading_for

if TYPE_CHECKING:
    from psij_ext.inputs.headers.header import Header
    from psij_ext.session import Session

#: Of a program: as much as is searched for header lines.
_START_BYTES = 256 * 1024


class Sending(JobFlags):
    arguments = "[FILE | -- COMMAND...]"
    takes_a_command = True

    words: Sequence[str] = option(keys=Keys.WRITING, metavar="FILE", help="a job script, and its arguments")
    token: str | None = option(
        "--token", keys=Keys.WRITING, metavar="KEY", help="a repeat with this token gives the same jobs"
    )
    job_name: str | None = job_flag("-n", "--name", keys=Keys.WRITING, metavar="NAME", help="the job's name")
    job_group: str | None = job_flag(
        "--group", keys=Keys.WRITING, metavar="GROUP", help="a label by which to find the jobs again"
    )
    # submit makes options of these.
    each: str | None = None
    verbatim = False
    array: str | None = None
    pack: str | None = None
    max_running: str | None = None

    def hints(self, unknown_flags: Sequence[str]) -> list[str]:
        return [*super().hints(unknown_flags), "a command and its own options go after --"]

    def why_closed(self, allowed_verbs: Collection[str]) -> str | None:
        if self.words and self.words[0] != "-":
            return "name a job script: send it on standard input, as `submit -`"
        return None


class JobInput:
    def __init__(self, options: Sending, settings: Settings, session: Session | None = None) -> None:
        """There is a session if psij-ext itself drives the scheduler."""
        self._reading = reading_for(session, options.token) if session else Reading()
        self._options = options
        self._settings = settings
        self._host = session.host if session else None
        self._is_oar_3 = session.scheduler.reads_scripts_as_oar_3 if session else lambda: False
        #: Of a job script, or of a script that is given as the command.
        self._header: Header | None = None
        #: The fields of a job script that no spec has.
        self._script_fields: Mapping[str, Any] = {}
        self._check_array()
        #: Those that were given as JSON.
        self._specs: Sequence[object] = ()
        self.requests: list[Request] = []
        self._document = self._given()
        with self.naming_specs():
            self.requests = self._packed(self._reading.finished(self._multiplied()))
        job_flags.check_exclude(options, sends_files=any(request.send for request in self.requests))

    @contextmanager
    def naming_specs(self) -> Iterator[None]:
        """Makes an error about a job one about the spec that it was made from, with its key as that spells it."""
        try:
            yield
        except Error as error:
            if error.index is None or not self._specs:
                error.index = error.field = None
                raise
            error.index = error.index * len(self._specs) // len(self.requests or self._specs)  # each makes as many
            error.field = error.field and attributes.as_spelt(
                error.field, self._specs[error.index], self._settings.scheduler
            )
            raise

    def _check_array(self) -> None:
        if self._reading.refuses_habits and (lone := re.fullmatch(r"\s*([0-9]+)\s*(%.*)?", self._options.array or "")):
            number, limit = lone[1], lone[2] or ""
            many = f"1-{number}{limit} for {number} jobs, or " if number.strip("0") else ""
            raise BadInput(f"--array takes indices: write {many}{number}-{number} for the one job with that index")
        if self._options.verbatim and self._options.each is None:
            raise BadInput("--verbatim is for the table of --each")

    # What was given

    def _given(self) -> object:
        options = self._options
        path, *arguments = options.words or ["-"]
        if options.each == "-" == path and (options.words or not options.command):
            raise BadInput("standard input cannot be both the table and the job: give a command after --")
        if options.words:
            return self._from_file(path, [*arguments, *(options.command or ())])
        if options.command:
            if self._reading.reads_header_of_command:
                self._read_header_of_command(options.command)
            return {"executable": options.command[0], "arguments": options.command[1:]}
        if options.command is not None or not sys.stdin or sys.stdin.isatty():
            raise BadInput("give a command after --, a job script, or a job spec on standard input")
        return self._from_json(read_text("-", "the spec"))

    def _from_json(self, text: str) -> object:
        document = spec.parse_json(text)
        self._specs = document if isinstance(document, list) else [document]
        return document

    def _from_file(self, path: str, arguments: list[str]) -> object:
        from psij_ext.inputs.specs import script_file

        text = script_file.text_of(path)
        if script_file.holds_specs(path, text):
            if arguments:
                raise BadInput(f"{path} holds JSON specs, which take no arguments: put those into the file")
            return self._from_json(text)
        self._header = self._reading.header(text, self._settings)
        self._script_fields = script_file.place_of(path, text, is_remote=bool(self._host and self._host.remote))
        if path != "-" and "name" not in self._header.fields:
            self._script_fields = {"name": os.path.basename(path), **self._script_fields}
        return {"script": text, "arguments": arguments}

    def _read_header_of_command(self, command: Sequence[str]) -> None:
        from psij_ext.inputs.sweeps.commands import SHELLS, script_of

        path, interpreter = script_of(command) or ("", None)
        text = os.fsdecode(self._start_of(path) if path else b"")
        if not text or "\0" in text:
            return
        if text.partition("\n")[0].endswith("\r") and (interpreter in SHELLS if interpreter else text.startswith("#!")):
            raise BadInput(
                f"{path} has Windows line endings, so it cannot be run: "
                "convert it with dos2unix, or give it as a job script, with no -- before it"
            )
        self._header = self._reading.header(text, self._settings)
        if "directory" in self._header.fields and not (path.startswith("/") or self._options.chdir):
            raise BadInput(f"{path} has an #OAR -d line, and would be looked for there: give it with no -- before it")

    def _start_of(self, program: str) -> bytes:
        """Empty if it cannot be read, as the nodes may yet have it."""
        options, host = self._options, self._host
        with suppress(OSError, Unreadable):
            if options.send and not options.is_restricted and os.path.isfile(program):
                with open(program, "rb") as file:
                    return file.read(_START_BYTES)
            if host:
                return host.read(host.absolute(program, host.resolve(options.chdir or "")), 0, _START_BYTES) or b""
        return b""

    # The jobs that it makes

    def _read(self, document: object, flags: Mapping[str, Any]) -> list[Request]:
        """Without the flags, which only settle a header here."""
        options = self._options
        settled = asked_for({**flags, "array": options.array or options.each, "each": options.each}, self._settings)
        if self._script_fields and isinstance(document, dict):
            named = {**self._script_fields, **flags} if self._reading.fills_in_script_name else flags
            document = {**document, "name": named.get("name")}  # for %jobname%
        given = self._reading.specs(document, self._settings, self._header, settled)
        job_flags.check_paths_to_send(options, [path for request in given for path in request.send])
        given = [request._replace(**self._script_fields) for request in given] if self._script_fields else given
        return spec.throttled(given, options.max_running)

    def _flags(self, options: Sending) -> dict[str, Any]:
        return job_flags.read(options, self._settings, refuses_habits=self._reading.refuses_habits)

    def _multiplied(self) -> list[Request]:
        options, array = self._options, self._header.array if self._header else {}
        if options.is_restricted and "array-param-file" in array:
            raise Refused(
                "this key may not use #OAR --array-param-file, which names a file of this host", code=Code.NOT_ALLOWED
            )
        if options.each is not None:
            is_one_job = not isinstance(self._document, list) or len(self._document) == 1
            if options.array is not None or array or not is_one_job:
                raise BadInput("--each makes a job for each row from one command, script or spec, with no array")
            return self._for_each_row(options.each)
        flags = self._flags(options)
        requests = [changed(given, flags, self._settings) for given in self._read(self._document, flags)]
        if not array:
            return requests if options.array is None else spec.expand_array(requests, options.array)
        (request,) = requests
        return self._reading.array(request, array, options.array, self._is_oar_3)

    def _packed(self, requests: list[Request]) -> list[Request]:
        if self._options.pack is None:
            return requests
        size = values.integer(self._options.pack, "--pack")
        if any(request.array_index is None for request in requests):
            raise BadInput("--pack is for the rows of --each, or the indices of an array")
        if any(parent[0] == "#" for parent in spec.parents_of(requests)):
            raise BadInput(
                "the rows of packs cannot wait for each other: submit the parents first, or leave out --pack"
            )
        return [request._replace(pack=size) for request in requests]

    def _for_each_row(self, path: str) -> list[Request]:
        from psij_ext.inputs.sweeps import sweep

        options, document = self._options, self._document
        given = values.mapping(document[0] if isinstance(document, list) else document, "a job spec")
        parts = {key: value for key, value in given.items() if key.strip().lower() in ("resources", "attributes")}
        fixed = {key: value for key, value in given.items() if key not in parts}
        row_options = copy(options)
        last: tuple[object, Request] | None = None

        def read(typed: Mapping[str, Any]) -> Request:
            nonlocal last
            vars(row_options).update((name, typed[name]) for name in job_flags.TYPED)
            flags = self._flags(row_options)
            own_parts = {key: typed[key] for key in parts}
            if not last or last[0] != own_parts:
                (request,) = self._read({**fixed, **own_parts}, flags)
                fixed.pop("files", None)  # they may be large, so they are read once
                last = own_parts, request._replace(files=last[1].files) if last else request
            return changed(last[1], flags, self._settings)

        rows = self._reading.table(path, is_verbatim=options.verbatim)
        sweep.refuse_placeholders([options.token or ""] if self._reading.refuses_habits else [], "--token", rows)
        asked = self._header.fields if self._header else {}
        for_scheduler = [text for items in asked.get("native", {}).values() for text in items]
        for_scheduler += [asked.get(field, "") for field in ("account", "queue_name")]
        sweep.refuse_placeholders(for_scheduler, "a header line for the scheduler, unlike a flag,", rows)
        typed = {**parts, **{name: getattr(options, name) for name in job_flags.TYPED}}
        return sweep.expand(rows, typed, read, job_flags.variables(options))
