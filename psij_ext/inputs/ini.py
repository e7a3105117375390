"""Reads an INI file of settings, in which people indent lines by accident."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from psij_ext.about import scheduler_names
from psij_ext.errors import BadInput
from psij_ext.inputs.files import read_text
from psij_ext.text import excerpt, unknown

_HEADER = re.compile(r"\[([\w ]+)\]").match
_ASSIGNMENT = re.compile(r"([+\w.-]+)\s*=\s*(.*)").match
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


class _Setting:
    """The setting that an indented line would continue."""

    def __init__(self, name: str, value: str, indent: int) -> None:
        self.name = name.lower()
        self.is_json = value.startswith("{")
        self._indent = indent
        self._has_entries_below = False
        #: A line that is indented this far could be part of the value. One space after a whole value is a slip.
        self.entry_indent = indent + (2 if value else 1)

    def continue_with(self, text: str, indent: int) -> None:
        if not self._has_entries_below:
            self._has_entries_below = True
            self.is_json = self.is_json or text.startswith("{")
            self.entry_indent = max(indent, self._indent + 1)


def unquoted(text: str) -> str:
    """INI has no quoting, but people write it."""
    return text[1:-1] if re.fullmatch("\"[^\"]*\"|'[^']*'", text) else text


def _without_stray_indents(content: str, syntax: Syntax) -> Iterator[str]:
    """The lines, with settings and titles moved to the margin: configparser would add them to the value above."""
    titles = (_EVERY_SECTION, *scheduler_names())
    checked = False
    above: _Setting | None = None
    for number, line in enumerate(content.split("\n"), 1):
        text = line.strip()
        if not text or text.startswith(("#", ";")):
            yield line
            continue
        indent = len(line[: line.index(text)].expandtabs())
        header, assignment = _HEADER(text), _ASSIGNMENT(text)
        title = header[1].strip().lower() if header else None
        if title and (title in titles or not (above and above.is_json)):
            checked = syntax.section is not None and title in (syntax.section, _EVERY_SECTION)
            above = None
            yield text
        elif assignment and (above is None or not indent or _is_setting(assignment[1], above, syntax)):
            if checked and above and above.name in syntax.open_maps:
                _check_outside_map(number, text, indent, above)
            above = _Setting(assignment[1], re.sub(r"(^|\s)[#;].*", "", assignment[2]), indent)
            yield text
        elif above and indent:
            if checked and assignment and above.name in syntax.names and above.name not in syntax.with_assignments:
                problem = unknown("setting", assignment[1], syntax.names)
                raise BadInput(f"line {number} is indented, but cannot be part of {above.name}; {problem}")
            above.continue_with(text, indent)
            yield line
        else:
            above = _Setting(text.partition(":")[0].strip(), text.partition(":")[2].strip(), indent)
            yield line


def _is_setting(name: str, above: _Setting, syntax: Syntax) -> bool:
    """In a map, only the exact spelling counts: BIN is a good name for a variable."""
    if above.name in syntax.with_assignments and not above.is_json:
        return name in syntax.names
    return name.lower() in syntax.names


def _check_outside_map(number: int, text: str, indent: int, above: _Setting) -> None:
    if indent >= above.entry_indent and not above.is_json:
        raise BadInput(
            f"line {number}, {excerpt(text)}, could be a setting or an entry of {above.name}: "
            f"for a setting, remove its indent; for an entry, write {above.name} as a JSON object"
        )


def read_sections(path: str, syntax: Syntax) -> dict[str, dict[str, str]]:
    """The settings of each scheduler that the file speaks of."""
    import configparser

    content = read_text(path, f"the settings file {path}")
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_file(_without_stray_indents(content, syntax), path)
    except configparser.Error as error:
        raise BadInput(f"cannot read the settings file: {error}") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    known = scheduler_names()
    sections = {name: dict(parser.defaults()) for name in known if parser.defaults()}
    for title in parser.sections():
        name = title.strip().lower()
        if name not in known:
            raise BadInput(f"{path}: {unknown('section', title, known)}")
        sections.setdefault(name, {}).update((key, unquoted(value)) for key, value in parser[title].items())
    return sections
