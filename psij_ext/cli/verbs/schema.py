"""The verb schema."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.resources import files

from psij_ext.cli.output import printer
from psij_ext.cli.verb import Keys, Verb, option
from psij_ext.core.errors import BadInput
from psij_ext.core.text import unknown


class Schema(Verb):
    about = "list the JSON Schemas of what the verbs read and print, or print one"
    examples = ("psij-ext schema", "psij-ext schema record")
    arguments = "[NAME]"
    keys = Keys.ALL
    needs_an_executor = False

    words: Sequence[str] = option(keys=Keys.ALL, metavar="NAME", help="such as record, spec or error")

    def run(self) -> int:
        schemas = {file.name.removesuffix(".json"): file for file in (files("psij_ext") / "schemas").iterdir()}
        names = [word.removesuffix(".json") for word in self.words]  # as a `$ref` has it
        if len(names) > 1:
            raise BadInput("schema takes one name")
        if names and names[0] not in schemas:
            raise unknown("schema", names[0], schemas)
        document = json.loads(schemas[names[0]].read_bytes()) if names else sorted(schemas)
        if self.format == "table":
            print(json.dumps(document, indent=2) if names else "\n".join(document))
        else:
            printer.json_line(document)
        return 0
