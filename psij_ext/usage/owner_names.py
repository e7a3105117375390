"""Finds the forms that an owner's name takes in a path."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

#: A shorter form counts only as a word of its own: `li` is not in `/usr/lib`, but `alice` is in `alicework`.
_LONG_FORM = 5
_LETTER = r"[^\W\d_]"
_BEFORE_A_CAPITALISED_WORD = "(?-i:(?<=[a-z])(?=[A-Z][a-z]{2}))"


def _bounded(pattern: str, form: str) -> str:
    if len(form) >= _LONG_FORM:
        return pattern
    before, after = (r"\d" if edge.isdecimal() else _LETTER for edge in (form[0], form[-1]))
    return f"(?<!{before}){pattern}(?:(?!{after})|{_BEFORE_A_CAPITALISED_WORD})"


def _joined(words: Sequence[str]) -> tuple[str, str]:
    return "[._ -]?".join(map(re.escape, words)), "".join(words)


@lru_cache(4096)
def forms_of(owner: str) -> re.Pattern[str]:
    """For `jane.doe@uni.example`: that, `Jane Doe`, `jane_doe`, `doejane`, `jdoe`, `jane`, `doe` and the like."""
    login = owner.rpartition("\\")[2].partition("@")[0] or owner
    forms = [(re.escape(name), name) for name in (owner, login)]
    if len(words := re.findall(r"[^._-]+", login)) > 1:
        forms += [_joined(words), _joined([words[-1], *words[:-1]])]
        forms += [_joined(re.findall(r"[^_-]+", part)) for part in login.split(".") if re.search(r"\w[_-]\w", part)]
        short_forms = [words[0][0] + words[-1], *sorted(words, key=len, reverse=True)]
        forms += [(re.escape(name), name) for name in short_forms if len(name) > 1 and not name.isdecimal()]
    return re.compile("|".join(dict.fromkeys(_bounded(*form) for form in forms)), re.IGNORECASE)
