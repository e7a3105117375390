"""Reads an INI file of settings."""

from __future__ import annotations

import re
from collections.abc import Collection

from psij_ext.about import scheduler_names
from psij_ext.core.errors import BadInput
from psij_ext.core.text import excerpt, unknown
from psij_ext.inputs.files import read_text

_TITLE = re.compile(r"\[ *([A-Za-z][\w ]*)\]").match
_NAME_AND_SIGN = re.compile(r"([+\w.-]+)\s*(=|:(?!//)|)").match


def unquoted(text: str) -> str:
    """INI has no quoting, but people write it."""
    return text[1:-1] if re.fullmatch("\"[^\"]*\"|'[^']*'", text) else text


def _stray_indent(lines: list[str], section: str | None, names: Collection[str], maps: Collection[str]) -> int | None:
    """The index of the first line that configparser would misread: a setting as part of a value, or the reverse."""
    is_wanted, above, margin = False, "", 0
    for index, line in enumerate(lines):
        text, indent = line.strip(), len(line) - len(line.lstrip())
        if not text or text[0] in "#;":
            continue
        title, start = _TITLE(text), _NAME_AND_SIGN(text)
        name, sign = start.groups() if start else ("", "")
        # Under a map only the exact spelling is a setting's, as BIN is a good name for a variable.
        is_setting = (sign and name in names) if above in maps else (sign or name.lower() in names)
        if above and indent > margin:
            if title or (is_wanted and is_setting):
                return index
        elif title:
            is_wanted, above = section is not None and title[1].strip().lower() in (section, "default"), ""
        elif is_wanted and indent and above in maps and not is_setting:
            return index
        else:
            above, margin = name.lower(), indent
    return None


def read_sections(
    path: str, section: str | None = None, names: Collection[str] = (), maps: Collection[str] = ()
) -> dict[str, dict[str, str]]:
    """The settings of each scheduler that the file speaks of.

    `names` are the settings of the section that is to be used. Of these, `maps` may go on over `name = value` lines.
    """
    import configparser

    content = read_text(path, f"the settings file {path}", limit=2**20)
    # configparser counts a tab as one column.
    lines = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(), content).split("\n")
    if (index := _stray_indent(lines, section, names, maps)) is not None:
        raise BadInput(
            f"{path}: line {index + 1}, {excerpt(lines[index].strip())}, has an unclear indent: start each title and "
            "setting at the margin, and indent only a map's entries. If an entry has a setting's name, use JSON"
        )
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_file(lines, path)
    except configparser.Error as error:
        raise BadInput(f"cannot read the settings file: {error}") from None
    known = scheduler_names()
    defaults = {key: unquoted(value) for key, value in parser.defaults().items()}
    sections = {name: dict(defaults) for name in known if defaults}
    for title in parser.sections():
        name = title.strip().lower()
        if name not in known:
            raise BadInput(f"{path}: {unknown('section', title, known)}")
        sections.setdefault(name, {}).update((key, unquoted(value)) for key, value in parser[title].items())
    return sections
