"""Reads an INI file of settings, in which people indent lines by accident."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from psij_ext.about import scheduler_names
from psij_ext.core.errors import BadInput
from psij_ext.core.text import excerpt, unknown
from psij_ext.inputs.files import read_text

_HEADER = re.compile(r"\[([\w ]+)\]").match
_ASSIGNMENT = re.compile(r"([+\w.-]+)\s*([=:])\s*(.*)").match
_EVERY_SECTION = "default"


class Syntax(NamedTuple):
    """What the reader must know of one section's settings, to tell a stray indent from a continued value."""

    #: None if only the titles of the sections are wanted.
    section: str | None
    names: Collection[str]
    #: Settings that may go on over lines of the form `name = value`: maps and command lines.
    with_assignments: Collection[str] = ()
    #: The maps in which an entry could have a setting's name.
    open_maps: Collection[str] = ()


class _Line(NamedTuple):
    number: int
    indent: int
    text: str
    #: The parts of `name = value` or `name: value`. They are empty in any other line.
    name: str
    separator: str
    value: str


class _Setting:
    """The setting that an indented line would continue."""

    def __init__(self, line: _Line, syntax: Syntax, *, inside_map: bool) -> None:
        self.name = line.name.lower()
        self.indent = line.indent
        #: It stands where an entry of the map above it would.
        self.inside_map = inside_map
        self.is_json = line.value.startswith("{")
        #: A line that is indented further continues it. The indent of a setting that is spelt exactly is a slip.
        self.margin = 0 if _is_exact(line, syntax) else line.indent
        #: A line that is indented this far stands like an entry. One space after a whole value is a slip.
        self.entry_indent = line.indent + (2 if line.value else 1)
        self._is_continued = False

    def continue_with(self, line: _Line) -> None:
        if not self._is_continued:
            self._is_continued = True
            self.is_json = self.is_json or line.text.startswith("{")
            self.entry_indent = max(line.indent, self.indent + 1)


def unquoted(text: str) -> str:
    """INI has no quoting, but people write it."""
    return text[1:-1] if re.fullmatch("\"[^\"]*\"|'[^']*'", text) else text


def _split(number: int, raw: str) -> _Line:
    text = re.sub(r"(^|\s)[#;].*", "", raw).strip()
    indent = len(raw[: raw.index(text)].expandtabs())
    found = _ASSIGNMENT(text)
    name, separator, value = found.groups() if found else ("", "", "")
    return _Line(number, indent, text, name, separator, value)


def _without_stray_indents(content: str, syntax: Syntax) -> Iterator[str]:
    """The lines, with settings and titles moved to the margin: configparser would add them to the value above."""
    titles = (_EVERY_SECTION, *scheduler_names())
    is_wanted = False
    above: _Setting | None = None
    for number, raw in enumerate(content.split("\n"), 1):
        line = _split(number, raw)
        header = _HEADER(line.text)
        title = header[1].strip().lower() if header else None
        if not line.text:
            yield raw
        elif title and (title in titles or not (above and above.is_json)):
            is_wanted = syntax.section is not None and title in (syntax.section, _EVERY_SECTION)
            above = None
            yield line.text
        elif above and _continues(line, above, syntax):
            if is_wanted:
                _check_continuation(line, above, syntax)
            above.continue_with(line)
            yield raw
        else:
            inside_map = above is not None and _is_inside_map(line, above, syntax)
            if above and inside_map and is_wanted:
                _check_name_inside_map(line, above)
            above = _Setting(line, syntax, inside_map=inside_map)
            yield line.text


def _is_exact(line: _Line, syntax: Syntax) -> bool:
    return line.name in syntax.names and line.separator == "="


def _continues(line: _Line, above: _Setting, syntax: Syntax) -> bool:
    if line.indent <= above.margin:
        return False
    if above.name in syntax.with_assignments and not above.is_json:
        return not _is_exact(line, syntax)  # BIN is a good name for a variable
    return line.name.lower() not in syntax.names


def _check_continuation(line: _Line, above: _Setting, syntax: Syntax) -> None:
    if above.inside_map and line.indent <= above.indent:
        raise BadInput(
            f"line {line.number} goes on with a map after the setting {above.name}: move that setting out of the map"
        )
    if line.separator == "=" and above.name in syntax.names and above.name not in syntax.with_assignments:
        problem = unknown("setting", line.name, syntax.names)
        raise BadInput(f"line {line.number} is indented, but cannot be part of {above.name}; {problem}")


def _is_inside_map(line: _Line, above: _Setting, syntax: Syntax) -> bool:
    return above.name in syntax.open_maps and not above.is_json and line.indent >= above.entry_indent


def _check_name_inside_map(line: _Line, above: _Setting) -> None:
    """A name such as `keep_days` can only mean the setting, but `cluster` or `bin` could be an entry."""
    if "_" not in line.name:
        raise BadInput(
            f"line {line.number}, {excerpt(line.text)}, could be a setting or an entry of {above.name}: "
            f"for a setting, remove its indent; for an entry, write {above.name} as a JSON object"
        )


def read_sections(path: str, syntax: Syntax) -> dict[str, dict[str, str]]:
    """The settings of each scheduler that the file speaks of."""
    import configparser

    content = read_text(path, f"the settings file {path}", limit=2**20)
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_file(_without_stray_indents(content, syntax), path)
    except configparser.Error as error:
        raise BadInput(f"cannot read the settings file: {error}") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    known = scheduler_names()
    defaults = {key: unquoted(value) for key, value in parser.defaults().items()}
    sections = {name: dict(defaults) for name in known if defaults}
    for title in parser.sections():
        name = title.strip().lower()
        if name not in known:
            raise BadInput(f"{path}: {unknown('section', title, known)}")
        sections.setdefault(name, {}).update((key, unquoted(value)) for key, value in parser[title].items())
    return sections
