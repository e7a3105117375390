"""Runs the scripts, and checks everything that they print against the shipped schemas."""

import json
import subprocess
import sys
from functools import cache
from typing import NamedTuple

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from support import CHECKOUT

_SCHEMAS = {
    **dict.fromkeys(("get_info", "wait"), "records"),
    **dict.fromkeys(("hold", "release", "delete"), "outcomes"),
    **dict.fromkeys(("accounts", "queues"), "names"),
    "submit": "submitted",
    "resubmit": "resubmitted",
    "ls": "records",
    "fetch": "files",
    "clean": "cleaned",
    "connect": "connection",
}
_VIEWS = {"--summary": "groups", "--rows": "rows", "--errors": "failures"}


@cache
def validator(name):
    schemas = {path.name: json.loads(path.read_text()) for path in (CHECKOUT / "psij_ext/schemas").glob("*.json")}
    registry = Registry().with_resources((key, Resource.from_contents(schema)) for key, schema in schemas.items())
    return Draft202012Validator(schemas[f"{name}.json"], registry=registry)


class Run(NamedTuple):
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def lines(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def error(self):
        return self.json["error"]

    def column(self, key):
        return [row[key] for row in self.json]


def _is_for_people(verb, arguments):
    return (
        verb in ("run", "schema")
        or (verb == "fetch" and "-" in arguments)
        or (verb == "ls" and "json" not in arguments)
    )


def _check_output(verb, arguments, run):
    if run.stdout.startswith('{"error"'):
        validator("error").validate(run.json)
    elif {"table", "ids", "--columns", "--help", "--version"} & set(arguments) or _is_for_people(verb, arguments):
        return
    elif verb == "logs" and "-f" in arguments:
        for line in run.lines:
            validator("logs").validate(line)
    elif "--follow" in arguments or verb == "usage":
        name = "record" if verb == "wait" else "summary" if "--summary" in arguments else "usage"
        for line in run.lines[:200] if verb == "wait" or "jsonl" in arguments else ():
            validator(name).validate(line)
    else:
        flagged = {"--dry-run": "dry-run", "--wait": "records"} if verb == "submit" else _VIEWS
        name = next((flagged[word] for word in arguments if word in flagged), _SCHEMAS.get(verb, verb))
        validator(name).validate(run.json[:200] if isinstance(run.json, list) else run.json)


def command_line(verb, *arguments):
    return [sys.executable, str(CHECKOUT / f"scripts/{verb}.py"), *map(str, arguments)]


def run_script(verb, *arguments, stdin=None, code=0, **options):
    """`code=None` accepts any exit code."""
    given = stdin if isinstance(stdin, bytes) else b"" if stdin is None else json.dumps(stdin).encode()
    done = subprocess.run(command_line(verb, *arguments), input=given, capture_output=True, **options)
    run = Run(done.returncode, done.stdout.decode(), done.stderr.decode())
    assert code in (None, run.code), run
    assert "Traceback" not in run.stderr, run.stderr
    _check_output(verb, list(map(str, arguments)), run)
    if verb == "submit" and not run.code and isinstance(stdin, (dict, list)):
        validator("spec").validate(stdin[:200] if isinstance(stdin, list) else stdin)
    return run
