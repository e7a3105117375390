"""Gets values from the text of history records, and has HTCondor evaluate only what needs it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress, count, filterfalse, repeat
from operator import is_
from typing import Any, Callable, NamedTuple

from psij_ext.core.errors import INCOMPLETE, Refused
from psij_ext.schedulers.htcondor.usage.printout import Printout, Values
from psij_ext.schedulers.htcondor.usage.record_block import Column, RecordBlock

_INTEGER = "-?(?:0|[1-9][0-9]{0,17})"
#: With more digits, HTCondor would print another number than it read.
_REAL = r"(?=.{,16}$)-?(?:0|[1-9][0-9]*)\.[0-9]+"
_ARE_INTEGERS, _ARE_REALS = (re.compile(f"(?m)(?:{pattern}\n)+").fullmatch for pattern in (_INTEGER, _REAL))
_PLAIN_TEXT = re.compile(r'"[^"\\\0]*"').fullmatch
#: Stands for any value that only HTCondor may interpret, such as a string with a backslash.
_EXPRESSION = object()
_UNPARSABLE = object()
_WORDS = {"undefined": None, "true": True, "false": False}
_KEYWORDS = frozenset((*_WORDS, "error", "is", "isnt", "my", "target"))
#: An expression with one of these can reach an attribute that it does not name.
_INDIRECT = re.compile(r"(?i)\beval|[\[']|\b(self|root|toplevel|parent)\b").search
#: What HTCondor's own expressions refer to.
_OFTEN_REFERRED_TO = ("residentsetsize", "imagesize", "diskusage")
_MOST_NAMES = 200
_ORDINAL = "PsijOrdinal"
#: condor_history passes over a record whose last line has only the stars.
_BANNER = '*** Offset = 0 ClusterId = 1 ProcId = 0 Owner = "none" CompletionDate = 1'
_RECORDS_PER_CALL = 7000
_REMEMBERED_ANSWERS = 30_000

#: An attribute's place among the values, the names that it depends on, and their texts. With no names, a whole record.
Question = tuple[int, tuple[str, ...], tuple[str, ...]]


class _Expressions(NamedTuple):
    """Those of one attribute in one block."""

    place: int
    rows: list[int]
    #: What they depend on. With no names, a case is a whole record.
    names: tuple[str, ...]
    #: For each row, the texts of those attributes.
    cases: list[tuple[str, ...]]
    #: Each distinct case, with a row that has it.
    examples: dict[tuple[str, ...], int]


class _Draft(NamedTuple):
    """A block's values, but for those that wait for HTCondor's answer."""

    path: str
    columns: list[list[Any]]
    damaged: set[int]
    expressions: list[_Expressions]


def _plain_number(text: str) -> Any:
    if _ARE_INTEGERS(f"{text}\n"):
        return int(text)
    return float(text) if _ARE_REALS(f"{text}\n") else _WORDS.get(text, _EXPRESSION)


def _plain_values(column: Column, *, is_text: bool) -> dict[str, Any]:
    """For each text in the column."""
    texts = [*set(column) - {""}]
    values: Iterable[Any]
    if is_text:
        values = [text[1:-1] if _PLAIN_TEXT(text) else _EXPRESSION for text in texts]
    else:
        joined = "\n".join([*texts, ""])
        values = map(int if _ARE_INTEGERS(joined) else float if _ARE_REALS(joined) else _plain_number, texts)
    return {"": None, **dict(zip(texts, values))}


@lru_cache(1024)
def _references(expression: str) -> frozenset[str] | None:
    """All the words in it that could name an attribute. None if it could need any."""
    code = expression if "\\" in expression else re.sub(r'"[^"]*"', "", expression)
    if _INDIRECT(code):
        return None
    return frozenset(re.findall(r"(?a)\b[a-z_]\w*\b(?! *\()", code.lower())) - _KEYWORDS


def _lines_of(question: Question) -> str:
    _, names, texts = question
    if not names:
        return f"{texts[0]}\n"
    return "".join([f"{name} = {text}\n" for name, text in zip(names, texts) if text])


class Evaluator:
    """Reads numbers and simple strings itself, and leaves all else to HTCondor.

    For each expression, HTCondor gets a question: only the lines that it depends on. Most questions come many times,
    and are asked once. `ask` has condor_history print a history file's text with these formats.
    """

    def __init__(
        self, texts: Sequence[str], numbers: Sequence[str], ask: Callable[[str, dict[str, str]], bytes]
    ) -> None:
        self._printout = Printout(texts, (*numbers, _ORDINAL))
        self._ask = ask
        self._names = [name.lower() for name in (*texts, *numbers)]
        #: The attributes that are worth reading. It grows as expressions are met that refer to others.
        self.needed = {*self._names, *_OFTEN_REFERRED_TO}
        self._answers: dict[Question, Any] = {}

    def evaluate(self, blocks: Iterable[tuple[str, RecordBlock]]) -> Iterator[tuple[str, Values, bool]]:
        """Each block comes with its file's path, which is passed on. The flag says that a record is damaged."""
        drafts, records = [], 0
        for path, block in blocks:
            drafts.append(self._draft(path, block))
            records += max(len(block), 10)  # a small block takes memory too
            if records >= _RECORDS_PER_CALL:
                yield from self._finished(drafts)
                drafts, records = [], 0
        yield from self._finished(drafts)

    def _draft(self, path: str, block: RecordBlock) -> _Draft:
        columns, expressions = [], []
        for place, name in enumerate(self._names):
            column = block.column(name)
            values = _plain_values(column, is_text=place < len(self._printout.texts))
            columns.append([*map(values.__getitem__, column)] if len(values) > 1 else [None] * len(column))
            if _EXPRESSION in values.values():
                rows = [*compress(count(), map(is_, columns[-1], repeat(_EXPRESSION)))]
                names, cases = self._cases(block, name, rows)
                expressions.append(_Expressions(place, rows, names, cases, dict(zip(cases, rows))))
        return _Draft(path, columns, block.damaged(), expressions)

    def _cases(self, block: RecordBlock, name: str, rows: list[int]) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
        texts_of: dict[str, Column] = {}
        unread = {name}
        while unread:
            column = block.column(name := unread.pop())
            texts_of[name] = column if len(rows) == len(column) else [column[row] for row in rows]
            for text in filterfalse(str.isdecimal, set(texts_of[name])):
                references = _references(text)
                if references is None or len(texts_of) > _MOST_NAMES:
                    return (), [(block.records[row],) for row in rows]
                unread.update(references.difference(texts_of))
        if len(self.needed) < _MOST_NAMES:
            self.needed.update(texts_of)
        names = tuple(sorted(texts_of))
        return names, [*zip(*map(texts_of.__getitem__, names))]

    def _finished(self, drafts: list[_Draft]) -> Iterator[tuple[str, Values, bool]]:
        self._learn(drafts)
        for path, columns, damaged, expressions in drafts:
            for place, rows, names, cases, examples in expressions:
                answers = {case: self._answers.get((place, names, case), _UNPARSABLE) for case in examples}
                column = columns[place]
                for row, answer in zip(rows, map(answers.__getitem__, cases)):
                    if answer is _UNPARSABLE:
                        damaged.add(row)
                    column[row] = None if answer is _UNPARSABLE else answer
            yield from zip(repeat(path), zip(*columns), map(damaged.__contains__, count()))
        has_whole_records = any(not some.names for draft in drafts for some in draft.expressions)
        if has_whole_records or len(self._answers) > _REMEMBERED_ANSWERS:
            self._answers.clear()

    def _learn(self, drafts: list[_Draft]) -> None:
        """One ad has all the new questions of a record."""
        ads: dict[tuple[int, int], list[Question]] = {}
        new: set[Question] = set()
        for number, draft in enumerate(drafts):
            for place, _, names, _, examples in draft.expressions:
                for case, row in examples.items():
                    if (question := (place, names, case)) not in self._answers and question not in new:
                        new.add(question)
                        ads.setdefault((number, row), []).append(question)
        self._ask_about([*ads.values()])
        # HTCondor skips an ad that it cannot parse, with its good questions too, which other records may share.
        self._ask_about([[question] for question in new if question not in self._answers])

    def _ask_about(self, ads: list[list[Question]]) -> None:
        if not ads:
            return
        ads = [[], *ads]  # it is printed last, and shows that the answer is whole
        texts = ["".join(dict.fromkeys(map(_lines_of, ad))) for ad in ads]
        history = "".join(f"{text}{_ORDINAL} = {ordinal}\n{_BANNER}\n" for ordinal, text in enumerate(texts))
        ordinal = None
        for *values, ordinal in self._printout.parse([self._ask(history, self._printout.formats())]):
            self._answers.update((question, values[question[0]]) for question in ads[ordinal])
        if ordinal != 0:
            raise Refused(f"{INCOMPLETE}condor_history did not evaluate all the records' expressions")
