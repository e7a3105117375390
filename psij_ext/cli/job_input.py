"""Makes the requests of submit and run, from a command, a job script or JSON specs, and from the flags."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Mapping
from typing import Callable

from psij_ext.cli import job_flags
from psij_ext.errors import BadInput, Refused
from psij_ext.inputs import spec
from psij_ext.inputs.files import read_text
from psij_ext.inputs.overlay import changed
from psij_ext.inputs.settings import Settings
from psij_ext.model import Request


class JobInput:
    def __init__(self, options: Namespace, settings: Settings) -> None:
        self._options = options
        self._settings = settings
        self._flags = job_flags.read(options, settings)
        self._document: object = None
        #: What a job script's header says of an array.
        self._array: Mapping[str, str] = {}
        self.requests = self._multiplied(self._given())

    def _given(self) -> list[Request]:
        options = self._options
        path, *arguments = options.words or ["-"]
        if options.each == "-" == path and (options.words or not options.command):
            raise BadInput("standard input cannot be both the table and the job: give a command after --")
        if options.words:
            return self._from_file(path, [*arguments, *(options.command or ())])
        if options.command:
            self._document = {"executable": options.command[0], "arguments": options.command[1:]}
        elif options.command is not None or not sys.stdin or sys.stdin.isatty():
            raise BadInput("give a command after --, a job script, or a job spec on standard input")
        else:
            self._document = spec.parse_json(read_text("-", "the spec"))
        return spec.read_specs(self._document, self._settings)

    def _from_file(self, path: str, arguments: list[str]) -> list[Request]:
        from psij_ext.inputs import script_file

        text = script_file.text_of(path)
        if not script_file.holds_specs(path, text):
            request, self._array = script_file.read(path, text, arguments, self._flags.get("name"), self._settings)
            return [request]
        if arguments:
            raise BadInput(f"{path} holds JSON specs, which take no arguments: put those into the file")
        return spec.read_specs(spec.parse_json(text), self._settings)

    def as_released(self) -> Callable[[int], list[Request]] | None:
        """The first release read no script's header, and its tokens depend on that."""
        if self._options.words or self._flags or self._options.each:
            return None
        document, settings = self._document, self._settings
        return lambda release: self._multiplied(spec.read_specs(document, settings, ignore_header=release == 1))

    def _multiplied(self, given: list[Request]) -> list[Request]:
        options = self._options
        job_flags.check_paths_to_send(options, [path for request in given for path in request.send])
        if options.gated and "array-param-file" in self._array:
            raise Refused("this key may not use #OAR --array-param-file, which names a file of this host")
        requests = [changed(request, self._flags, self._settings) for request in given]
        requests = spec.throttled(requests, options.max_running)
        if options.each is not None:
            if options.array is not None or self._array or len(requests) != 1:
                raise BadInput("--each makes a job for each row from one command, script or spec, with no array")
            from psij_ext.inputs import sweep, table

            return sweep.expand(requests[0], table.read(options.each), job_flags.variables(options))
        if self._array:
            from psij_ext.inputs import script_file

            return script_file.as_array(requests[0], self._array, options.array)
        return requests if options.array is None else spec.expand_array(requests, options.array)
