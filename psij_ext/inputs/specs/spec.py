"""Reads a job spec, as JSON or as the bridge gives it, into a request."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Callable

from psij_ext.core.errors import BadInput, Code, Error, Unsupported
from psij_ext.core.model import JOB_ID_IN_PATH
from psij_ext.core.request import Request
from psij_ext.core.text import excerpt, quote, unknown
from psij_ext.inputs import values
from psij_ext.inputs.files import check_count, check_json_size, with_unix_lines
from psij_ext.inputs.specs import attributes, output_paths
from psij_ext.inputs.specs.overlay import asked_for, overlay

if TYPE_CHECKING:
    from psij_ext.inputs.headers.header import Header
    from psij_ext.inputs.settings import Settings

MAX_JOBS = 100_000
MAX_NESTING = 16
MAX_SCRIPT_BYTES = 8 * 2**20
MAX_ARRAY_BYTES = 128 * 2**20
_MOST_HEADER_LINES = 200_000
#: A member parses only its own wrapper, so its start is as quick in a batch of any size.
MEMBERS_PER_WRAPPER = 100
STAGING_FIELDS = ("stage_in", "stage_out", "cleanup")

#: Bash owns these names, so the wrapper could not pass their values on unchanged.
SHELL_VARIABLE = re.compile(
    r"_|_psij_.*|BASH(|OPTS|PID|_(?!ENV$).*)|SHELLOPTS|E?UID|PPID|GROUPS|S?RANDOM|SECONDS|LINENO|EPOCH"
    r"(SECONDS|REALTIME)|FUNCNAME|FUNCNEST|HISTCMD|DIRSTACK|PIPESTATUS|OPTIND|IFS|SHLVL|(OLD)?PWD|EXECIGNORE"
).fullmatch
VARIABLE_NAME = "[A-Za-z_][A-Za-z0-9_]*"
#: In a value of the environment: `${NAME}`, or `$${NAME}` for that text itself.
REFERENCE = re.compile(rf"\$(\$?)\{{({VARIABLE_NAME})\}}")
_IS_DEVICE = re.compile("/dev/(?!shm/)").match


def literal(value: str) -> str:
    """An environment value in which no `${NAME}` is expanded."""
    return REFERENCE.sub(r"$\g<0>", value)


def _arguments(value: object, field: str) -> tuple[str, ...]:
    if not isinstance(value, (list, tuple)):
        raise values.wrong(field, "a list", value)
    return tuple([values.word(item, field) for item in value])


def environment(value: object, field: str) -> dict[str, str]:
    variables = {}
    for name, item in values.mapping(value, field).items():
        if not re.fullmatch(VARIABLE_NAME, name):
            raise BadInput(f"{field}: {excerpt(name)} is not a valid variable name")
        if SHELL_VARIABLE(name):
            raise BadInput(f"{field}: {name} belongs to the shell that starts the job, and cannot be set")
        where = f"{field}[{name}]"
        variables[name] = values.string(values.word(item, where), where, values.MAX_WORD_BYTES - len(name) - 1)
    return variables


def _files(value: object, field: str) -> object:
    from psij_ext.inputs.specs.job_files import inline_files

    return inline_files(value, field)


def _identifier(value: object, field: str) -> str | None:
    return values.word(value, field) or None


_Readers = Mapping[str, Callable[[object, str], object]]
_SPEC: _Readers = {
    **dict.fromkeys(("executable", "shell", "directory", "launcher"), values.short),
    **dict.fromkeys(("stdin_path", "stdout_path", "stderr_path", "pre_launch", "post_launch"), values.short),
    "name": lambda value, field: values.string(value, field, 4095),
    "script": lambda value, field: values.string(value, field, MAX_SCRIPT_BYTES),
    "arguments": _arguments,
    "files": _files,
    "environment": environment,
    "inherit_environment": values.boolean,
    "resources": values.mapping,
    "attributes": values.mapping,
}
_RESOURCES: _Readers = {
    **dict.fromkeys(("node_count", "process_count", "processes_per_node"), values.integer),
    "cpu_cores_per_process": values.integer,
    "gpu_cores_per_process": lambda value, field: values.integer(value, field, 0),
    "exclusive_node_use": values.boolean,
    "memory": values.size_in_bytes,
}
_ATTRIBUTES: _Readers = {
    **dict.fromkeys(("queue_name", "account", "project_name", "reservation_id"), _identifier),
    "duration": values.duration,
    "custom_attributes": values.mapping,
}


def _read(given: Mapping[str, object], readers: _Readers, where: str) -> dict[str, Any]:
    fields = {}
    for key, value in given.items():
        name = key if key in readers else key.strip().lower()
        try:
            if name in STAGING_FIELDS:
                if value:
                    raise Unsupported(
                        f"{name}: PSI/J's file staging is not supported: use the attribute send, and fetch"
                    )
            elif name in readers:
                if name in fields:
                    raise BadInput(f"{where}{name} is given twice")
                if value is not None:
                    fields[name] = readers[name](value, where + name)
            elif name not in ("__version", "cleanup_flags"):
                raise _misplaced(name, where) or unknown(f"key in {where.rstrip('.') or 'the spec'}", key, readers)
        except Error as error:
            error.field = where + key
            raise
    return fields


def _misplaced(name: str, where: str) -> BadInput | None:
    for home, readers in (("", _SPEC), ("resources.", _RESOURCES), ("attributes.", _ATTRIBUTES)):
        if name in readers:
            return BadInput(f"unknown key {where + name!r}: did you mean {home + name!r}?")
    return None


def _resources(given: Mapping[str, object]) -> dict[str, Any]:
    fields = _read(given, _RESOURCES, "resources.")
    total = fields.pop("process_count", None)
    if total is not None:
        nodes = fields.setdefault("node_count", max(1, total // fields.get("processes_per_node", total)))
        if nodes * fields.setdefault("processes_per_node", total // nodes) != total:
            raise BadInput(
                "resources.process_count must be node_count times processes_per_node", field="resources.process_count"
            )
    return fields


def _with_header(fields: dict[str, Any], usual: dict[str, Any], header: Header, settings: Settings) -> dict[str, Any]:
    """The header wins over the site's usual attributes, and loses to the spec's own fields."""
    asked = dict(header.fields)
    for key in asked.keys() & output_paths.FIELDS:
        asked[key] = output_paths.of_header(asked[key], fields.get("name") or asked.get("name"))
    return overlay(overlay(usual, asked, settings), fields, settings)


def read_spec(
    given: object,
    settings: Settings,
    *,
    native_needs_prefix: bool = False,
    header: Header | None = None,
    settled: Collection[str] = (),
) -> Request:
    """PSI/J's rule is that a scheduler's own attributes have its name as a prefix.

    `header` is that of the spec's script or program, if the caller has read it already. `settled` names what flags
    will set.
    """
    fields = _read(values.mapping(given, "a job spec"), _SPEC, "")
    fields.update(_resources(fields.pop("resources", {})))
    fields.update(_read(fields.pop("attributes", {}), _ATTRIBUTES, "attributes."))
    if "project_name" in fields:
        fields.setdefault("account", fields.pop("project_name"))
    if ("executable" in fields) == ("script" in fields):
        raise BadInput("a job spec needs either executable or script, and not both", field="executable")
    if "shell" in fields and "script" not in fields:
        raise BadInput("shell only goes with script", field="shell")

    usual, warnings = attributes.for_scheduler(settings.additional_attributes, settings.scheduler)
    custom = fields.pop("custom_attributes", {})
    own, own_warnings = attributes.for_scheduler(custom, settings.scheduler, native_needs_prefix=native_needs_prefix)
    if "script" in fields:
        fields["script"] = with_unix_lines(fields["script"])
    if "script" in fields and not header:
        from psij_ext.inputs.headers.header import header_of

        header = header_of(fields["script"], settings)
    if header and header.unmet:
        header.require_settled({*settled, *asked_for({**fields, **attributes.request_fields(own)}, settings)})
    if header and header.fields:
        usual_fields = attributes.request_fields({key: value for key, value in usual.items() if key not in own})
        fields = _with_header({**fields, **attributes.request_fields(own)}, usual_fields, header, settings)
    else:
        fields.update(attributes.request_fields({**usual, **own}))
    if (memory := fields.get("memory")) and memory < 2**20:
        warnings.append(f"resources.memory is in bytes, so {memory} asks for 1 MiB; {memory} MiB is {memory << 20}")
    fields["warnings"] = (*warnings, *own_warnings, *fields.get("warnings", ()))
    fields.setdefault("duration", settings.default_duration)
    return Request(**fields)


def parse_json(text: str) -> object:
    def refuse_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(result := dict(pairs)) < len(pairs):
            raise BadInput(f"the spec gives {excerpt(Counter(k for k, _ in pairs).most_common(1)[0][0])} twice")
        return result

    if not text.strip():
        raise BadInput("no job spec on standard input")
    check_json_size(text, "the spec")
    too_deep = BadInput(f"the spec is nested deeper than the limit of {MAX_NESTING} levels", code=Code.OVER_LIMIT)
    try:
        document = json.loads(text, object_pairs_hook=refuse_repeats)
    except RecursionError:
        raise too_deep from None
    except BadInput:
        raise
    except ValueError as error:
        raise BadInput(f"the spec is not valid JSON: {error}") from None
    check_job_count(len(document) if isinstance(document, list) else 1)  # before they are looked into
    level = [document]
    for _ in range(MAX_NESTING):
        containers = [item for item in level if isinstance(item, (dict, list))]
        level = [inner for item in containers for inner in (item.values() if isinstance(item, dict) else item)]
    if level:
        raise too_deep
    return document


def read_specs(document: object, settings: Settings, **options: Any) -> list[Request]:
    """One spec, or a list of them. The options are those of `read_spec`."""
    specs = document if isinstance(document, list) else [document]
    check_job_count(len(specs))
    scripts = {text for given in specs if isinstance(given, dict) and isinstance(text := given.get("script"), str)}
    lines = sum(text.count(prefix) for text in scripts for prefix in ("#OAR", "#SBATCH", "#PBS", "#BSUB", "#$"))
    check_count(lines, "header lines", "this call", _MOST_HEADER_LINES)
    requests = []
    for position, given in enumerate(specs):
        try:
            requests.append(read_spec(given, settings, **options))
        except (BadInput, Unsupported) as error:
            error.index, error.args = position, (f"spec {position}: {error}" if specs is document else str(error),)
            raise
    return requests


def check_job_count(count: int) -> None:
    check_count(count, "jobs", "this call", MAX_JOBS)


def check_array_size(requests: list[Request], count: int, *, own_arguments: bool = False) -> None:
    """Names and paths are stored for each member, and what they share once in each wrapper."""
    size = 0
    for request in requests:
        paths = (request.directory, request.stdin_path, request.stdout_path, request.stderr_path)
        names = (request.name, request.executable, request.comment, request.pre_launch, request.post_launch)
        native = (text for key, items in request.native.items() for text in (key, *items))
        own = _stored_size([*paths, *names, *native]) + 16 * len(request.dependencies)
        own += _stored_size([*request.arguments]) if own_arguments else 0
        shared = _stored_size([request.script, *request.arguments, *request.environment, *request.environment.values()])
        size += own * count + shared * -(-count // MEMBERS_PER_WRAPPER)
    if count > 1 and size > MAX_ARRAY_BYTES:
        raise BadInput(
            f"this array would store {size >> 20} MiB, more than the limit of {MAX_ARRAY_BYTES >> 20} MiB: "
            "put long text in a file that the jobs read, or submit fewer at a time",
            code=Code.OVER_LIMIT,
        )


def _stored_size(texts: list[str | None]) -> int:
    return sum(len(quote(text)) + 1 for text in texts if text is not None)


def _output_files(request: Request) -> dict[str, str]:
    """By its one spelling, each that another job could have too."""
    paths = (path for path in (request.stdout_path, request.stderr_path) if path and JOB_ID_IN_PATH not in path)
    return {os.path.normpath(path): path for path in paths if path.startswith("/") and not _IS_DEVICE(path)}


def with_shared_outputs(requests: Sequence[Request]) -> list[Request]:
    """Marks the absolute output paths that several of these jobs have. One that was marked before stays so."""
    files = list(map(_output_files, requests))
    counts = Counter(file for own in files for file in own)
    marked = []
    for request, own in zip(requests, files):
        shared = tuple(path for file, path in own.items() if counts[file] > 1 or path in request.shared_outputs)
        marked.append(request if shared == request.shared_outputs else request._replace(shared_outputs=shared))
    return marked


def parents_of(requests: Iterable[Request]) -> set[str]:
    """A long list of dependencies that many requests share is read once."""
    lists = {id(request.dependencies): request.dependencies for request in requests}
    return {parent for conditions in lists.values() for _, parent in conditions}


def position_in(parent: str) -> int | None:
    """Of a parent that is written `#POSITION`, as it is a job of the same list."""
    return int(parent[1:]) if parent[0] == "#" and re.fullmatch("#[0-9]{1,9}", parent) else None


def throttled(requests: list[Request], max_running: object) -> list[Request]:
    if max_running is None:
        return requests
    limit = values.integer(max_running, "max_running")
    if requests and requests[0].max_running not in (None, limit):
        raise BadInput(f"max_running is given twice, as {requests[0].max_running} and as {limit}")
    return [request._replace(max_running=limit) for request in requests]


def _within_array(request: Request, offset: int, count: int) -> tuple[tuple[str, str], ...]:
    """A parent in the list becomes its copy with the same index."""
    return tuple(
        (kind, parent if (position := position_in(parent)) is None else f"#{position * count + offset}")
        for kind, parent in request.dependencies
    )


def expand_array(requests: list[Request], array: str) -> list[Request]:
    """A copy of each request for each index of `1-9:2,20`. After that, `%3` is their max_running."""
    listed, has_limit, limit = array.partition("%")
    requests = throttled(requests, limit if has_limit else None)
    if not (ranges := values.ranges(listed)):
        raise values.wrong("array", "rising ranges or numbers, such as 1-10, 1-9:2,20 or 1-200%5", array)
    count = sum(map(len, ranges))
    check_job_count(count * len(requests))
    check_array_size(requests, count)
    indices = [index for span in ranges for index in span]
    if len(set(indices)) < len(indices):
        raise BadInput(f"array {excerpt(array)} names an index twice")
    names_positions = any(parent[0] == "#" for request in requests for _, parent in request.dependencies)
    return [
        request._replace(
            array_index=index,
            dependencies=_within_array(request, offset, count) if names_positions else request.dependencies,
            stdout_path=request.stdout_path and output_paths.with_index(request.stdout_path, index),
            stderr_path=request.stderr_path and output_paths.with_index(request.stderr_path, index),
        )
        for request in requests
        for offset, index in enumerate(indices)
    ]
