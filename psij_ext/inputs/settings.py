"""Settings: their names and defaults, and the INI files that they come from."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, Callable, ClassVar, TypeVar

from psij_ext.about import scheduler_names
from psij_ext.errors import BadInput
from psij_ext.inputs import values
from psij_ext.text import read_text, unknown

Reader = Callable[[Any, str], object]
S = TypeVar("S", bound="Settings")


def _unquoted(text: str) -> str:
    """INI has no quoting, but people write it."""
    return text[1:-1] if re.fullmatch("\"[^\"]*\"|'[^']*'", text) else text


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
    return {name: _unquoted(text) for name, text in texts.items()} if isinstance(value, str) else texts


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
    """What all schedulers share; each adds its own in a subclass. docs/settings.md explains them."""

    scheduler: ClassVar[str]
    #: A command whose presence shows that this scheduler is installed.
    submit_tool: ClassVar[str]

    work_directory: str = "~/.psij/work"
    bin: str | None = None
    bin_overrides: Mapping[str, str] = {}
    environment: Mapping[str, str] = {}
    submit_host: str | None = None
    strict_host_checking: bool = True
    ssh_command: tuple[str, ...] = ("ssh",)
    command_timeout: float = 60
    poll_interval: float = 30
    default_duration: int | None = None
    additional_attributes: Mapping[str, object] = {}
    cluster: str | None = None
    keep_days: float = 30
    portal_listing: str = "all"

    readers: ClassVar[dict[str, Reader]] = {
        "work_directory": values.short,
        "bin": values.short,
        "bin_overrides": _text_pairs,
        "environment": _text_pairs,
        "submit_host": values.short,
        "strict_host_checking": values.boolean,
        "ssh_command": command_line,
        "command_timeout": values.seconds,
        "poll_interval": values.seconds,
        "default_duration": values.duration,
        "additional_attributes": _pairs,
        "cluster": values.short,
        "keep_days": values.number,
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
        for path, sections in read_files(config_file, cls.readers).items():
            try:
                settings.update(sections.get(cls.scheduler, {}))
            except BadInput as error:
                raise BadInput(f"{path}: {error}") from None
        settings.update(arguments)
        return settings


def config_folder() -> str:
    return os.path.expanduser("~/.config/psij-ext")


def read_files(
    config_file: str | None, names: Iterable[str] = tuple(Settings.readers)
) -> dict[str, dict[str, dict[str, str]]]:
    """The sections of each settings file, weakest file first."""
    paths = [path for path in ("/etc/psij-ext.ini", config_folder() + "/config.ini") if os.path.exists(path)]
    if named := config_file or os.environ.get("PSIJ_EXT_CONFIG"):
        paths.append(named)
    return {path: _parse_ini(read_text(path, f"the settings file {path}"), path, names) for path in paths}


def _parse_ini(text: str, path: str, names: Iterable[str]) -> dict[str, dict[str, str]]:
    import configparser

    # A stray space would make a setting part of the value above it.
    text = re.sub(rf"(?m)^[ \t]+(?=\[[\w ]+\]|({'|'.join(names)})\s*=)", "", text)
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(text, path)
    except configparser.Error as error:
        raise BadInput(f"cannot read the settings file: {error}") from None
    known = scheduler_names()
    sections = {name: dict(parser.defaults()) for name in known if parser.defaults()}
    for title in parser.sections():
        name = title.strip().lower()
        if name not in known:
            raise BadInput(f"{path}: {unknown('section', title, known)}")
        sections.setdefault(name, {}).update((key, _unquoted(value)) for key, value in parser[title].items())
    return sections
