"""Finds the forms that an owner's name takes in a path."""

from __future__ import annotations

import re
from functools import lru_cache

#: A shorter form counts only as a word of its own: `li` is not in `/usr/lib`, but `alice` is in `alicework`.
_LONG_FORM = 5
_LETTER = r"[^\W\d_]"


def _bounded(pattern: str, form: str) -> str:
    if len(form) >= _LONG_FORM:
        return pattern
    before, after = (r"\d" if edge.isdecimal() else _LETTER for edge in (form[0], form[-1]))
    return f"(?<!{before}){pattern}(?!{after})"


@lru_cache(4096)
def forms_of(owner: str) -> re.Pattern[str]:
    """For `jane.doe@uni.example`: that, `jane.doe`, `Jane Doe`, `jane_doe`, `janedoe`, `jdoe`, `jane` and `doe`."""
    login = owner.rpartition("\\")[2].partition("@")[0] or owner
    forms = [(re.escape(name), name) for name in (owner, login)]
    if len(words := re.findall(r"[^._-]+", login)) > 1:
        forms.append(("[._ -]?".join(map(re.escape, words)), "".join(words)))
    if len(parts := re.findall(r"[^.]+", login)) > 1:
        short_forms = [parts[0][0] + parts[-1], *sorted(parts, key=len, reverse=True)]
        forms += [(re.escape(name), name) for name in short_forms if len(name) > 1]
    return re.compile("|".join(dict.fromkeys(_bounded(*form) for form in forms)), re.IGNORECASE)
