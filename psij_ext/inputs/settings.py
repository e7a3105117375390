"""Settings: their names and defaults, and which files they come from."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any, Callable, ClassVar, TypeVar

from psij_ext.core.errors import BadInput
from psij_ext.core.text import unknown
from psij_ext.inputs import ini, values

Reader = Callable[[Any, str], object]
S = TypeVar("S", bound="Settings")


def _pairs(value: object, field: str) -> dict[str, object]:
    """From a file: a JSON object, or `name = value` lines, where a repeated name makes a list."""
    if not isinstance(value, str):
        return dict(values.mapping(value, field))
    if value.lstrip().startswith("{"):
        try:
            return values.mapping(json.loads(value), field)
        except (json.JSONDecodeError, RecursionError) as error:
            raise BadInput(f"{field} is not valid JSON: {error}") from None
    found: dict[str, list[str]] = {}
    for line in filter(str.strip, value.split("\n")):
        name, equals, item = line.partition("=")
        if not equals:
            raise values.wrong(field, "`name = value` lines or a JSON object", line)
        found.setdefault(name.strip(), []).append(item.strip())
    return {name: items if len(items) > 1 else items[0] for name, items in found.items()}


def _text_pairs(value: object, field: str) -> dict[str, str]:
    pairs = _pairs(value, field)
    for name in pairs:
        values.matching(name, f"a name in {field}", "[A-Za-z_][A-Za-z0-9_]*", "letters, digits and _")
    texts = {name: values.word(item, f"{field}[{name}]") for name, item in pairs.items()}
    return {name: ini.unquoted(text) for name, text in texts.items()} if isinstance(value, str) else texts


def command_line(value: object, field: str) -> tuple[str, ...]:
    import shlex

    try:
        words = value if isinstance(value, (list, tuple)) else shlex.split(values.short(value, field))
    except ValueError as error:
        raise BadInput(f"{field}: {error}") from None
    if not words:
        raise BadInput(f"{field} must not be empty")
    return tuple(values.string(word, field) for word in words)


class Settings:
    """What all schedulers share; each adds its own in a subclass. docs/sites.md explains them."""

    scheduler: ClassVar[str]
    #: A command whose presence shows that this scheduler is installed.
    submit_tool: ClassVar[str]
    #: What starts the scheduler's own lines in a job script.
    header_prefix: ClassVar[str | None] = None
    #: By field of a request: the native attributes that it replaces, in lower case and with letters only.
    #: The first of them can also replace the field.
    native_twins: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    work_directory: str = "~/.psij/work"
    bin: str | None = None
    bin_overrides: Mapping[str, str] = {}
    environment: Mapping[str, str] = {}
    submit_host: str | None = None
    strict_host_checking: bool | None = None
    login_shell: bool = True
    ssh_command: tuple[str, ...] = ("ssh",)
    command_timeout: float = 60
    poll_interval: float = 30
    default_duration: int | None = None
    additional_attributes: Mapping[str, object] = {}
    cluster: str | None = None
    keep_days: float = 30
    keep_results_days: float | None = None
    portal_listing: str = "all"

    readers: ClassVar[dict[str, Reader]] = {
        "work_directory": values.short,
        "bin": values.short,
        "bin_overrides": _text_pairs,
        "environment": _text_pairs,
        "submit_host": values.short,
        "strict_host_checking": values.boolean,
        "login_shell": values.boolean,
        "ssh_command": command_line,
        "command_timeout": values.seconds,
        "poll_interval": values.seconds,
        "default_duration": values.duration,
        "additional_attributes": _pairs,
        "cluster": values.short,
        "keep_days": values.number,
        "keep_results_days": values.number,
        "portal_listing": lambda value, field: values.matching(str(value).lower(), field, "all|own", "all or own"),
    }

    def update(self, given: Mapping[str, object]) -> None:
        for name, value in given.items():
            if name not in self.readers:
                raise unknown(f"{self.scheduler} setting", name, self.readers)
            if value == "":
                vars(self).pop(name, None)
            elif value is not None:
                setattr(self, name, self.readers[name](value, name))

    @classmethod
    def load(cls: type[S], arguments: Mapping[str, object], config_file: str | None = None) -> S:
        settings = cls()
        maps = [name for name, read in cls.readers.items() if read in (_pairs, _text_pairs, command_line)]
        for path in _files(config_file):
            sections = ini.read_sections(path, cls.scheduler, cls.readers, maps)
            try:
                settings.update(sections.get(cls.scheduler, {}))
            except BadInput as error:
                raise BadInput(f"{path}: {error}") from None
        settings.update(arguments)
        return settings


def config_folder() -> str:
    return os.path.expanduser("~/.config/psij-ext")


def _files(config_file: str | None) -> list[str]:
    """The weakest first."""
    paths = [path for path in ("/etc/psij-ext.ini", config_folder() + "/config.ini") if os.path.exists(path)]
    if named := config_file or os.environ.get("PSIJ_EXT_CONFIG"):
        paths.append(named)
    return paths


def configured_schedulers(config_file: str | None) -> set[str]:
    """Those that have a section in some settings file."""
    return {name for path in _files(config_file) for name in ini.read_sections(path)}
