"""Remembers the values that a run had under sensitive names, to find them again where they have none.

They stay in this process's memory and are never written anywhere. All its redactors share them, because the
agent's thread and the writer each see only part of a run.

Whole words count, so `Li` goes and `li_wei_3` stays. What was stored before is not rewritten, and a run that
resumes in another process starts afresh. A process keeps at most 10,000 spellings for a run and 100,000 in
all, and drops the oldest first.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator

from cachetools import LRUCache

from otel_trajectory.host.process import on_fork
from otel_trajectory.redaction import dates
from otel_trajectory.redaction.rules.base import SensitiveValue, text_before
from otel_trajectory.redaction.rules.looks import is_like_a_password

MAX_SPELLINGS_IN_A_RUN = 10_000
MAX_SPELLINGS = 100_000
_MAX_LENGTH = 100
_FEW_WORDS = 50

_UNSPACED = "\u3040-\ud7af"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|[{_UNSPACED}]")
_ASCII_NON_WORD = "".join(sign if _WORD.match(sign) else " " for sign in map(chr, range(128)))
_LINE_BREAK = re.compile(r"\\[nrt]")
_JOINED = re.compile(rf"[^\W_{_UNSPACED}]{{2}}|\d[.,/-]\d")
_ESCAPE = re.compile(r"\\u[\da-fA-F]{4}|%[\dA-F]{2}|\x1b")
_NOT_A_NAME = re.compile(
    r"(?i:d[aeiou]s?|del|der|van|von|la|le|al|el|bin|mrs?|ms|dr|jr|sr|the|and|test|user)"
)
# Names that are words too, where they are used as those words.
_AS_A_WORD = re.compile(
    r"(?:April|May|June|August) \d|(?:Will|May|Do|Can) (?:I|you|we|it|be|the|that|this|not)\b"
)
_BEFORE_A_MONTH = re.compile(r"(?:\d(?:st|nd|rd|th)?|\bin|\bof) (?:April|May|June|August)\Z")


class _Spellings:
    """The kind of each spelling, and for each first word the lengths of the spellings that open with it.

    `rare_words` has one word of each, without which a text need not be searched.
    """

    def __init__(self) -> None:
        self.kinds: dict[str, str] = {}
        self.lengths: dict[str, tuple[int, ...]] = {}
        self.rare_words: set[str] = set()

    def add(self, spelling: str, kind: str) -> None:
        if len(self.kinds) >= MAX_SPELLINGS_IN_A_RUN:  # the older half goes, so that this is rare
            kept = list(self.kinds.items())[MAX_SPELLINGS_IN_A_RUN // 2 :]
            self.kinds, self.lengths, self.rare_words = {}, {}, set()
            for each in kept:
                self.add(*each)
        if first := _WORD.match(spelling):
            self.kinds[spelling] = kind
            self.rare_words.add(max(_words(spelling), key=_rarity))
            self.lengths[first[0]] = tuple(
                sorted({len(spelling), *self.lengths.get(first[0], ())}, reverse=True)
            )

    def has_word_in(self, text: str) -> bool:
        # Looking for a few words is far quicker than splitting the text. Other threads may add to them.
        if len(self.rare_words) <= _FEW_WORDS and not any(map(text.__contains__, tuple(self.rare_words))):
            return False
        return not self.rare_words.isdisjoint(_words(text))


_tables: LRUCache[tuple[str, str], _Spellings] = LRUCache(MAX_SPELLINGS, lambda table: len(table.kinds) + 4)
_lock = threading.Lock()
_changes = 0


def changes() -> int:
    """A count that grows whenever any run comes to know more."""
    return _changes


class KnownValues:
    """The values of the run with these ids: its own, and that of a trace which is part of it."""

    def __init__(self, key_id: str, *ids: str | None) -> None:
        self._keys = [(key_id, each) for each in ids if each]
        self._cached: tuple[int, _Spellings | None] = (-1, None)

    def __bool__(self) -> bool:
        return self._table() is not None

    def add(self, kind: str, value: str) -> None:
        """Remember the value, unless it is so short or so ordinary that other text would be taken for it."""
        table = self._table() or _Spellings()
        if value in table.kinds or not (new := _spellings_of(kind, value) - table.kinds.keys()):
            return
        with _lock:
            table = next((_tables[key] for key in self._keys if key in _tables), table)
            for spelling in new:
                table.add(spelling, kind)
            self._share(table)

    def may_be_in(self, text: str) -> bool:
        """Whether a text, which may be encoded as JSON, is worth searching."""
        if (table := self._table()) is None:
            return False
        if ("\\u" in text or "%" in text or "\x1b" in text) and _ESCAPE.search(text):
            return True
        return table.has_word_in(_LINE_BREAK.sub(" ", text) if "\\" in text else text)

    def find(self, text: str) -> Iterator[SensitiveValue]:
        """Each known value that stands as whole words in the text, in character offsets."""
        if (table := self._table()) is None or not table.has_word_in(text):
            return
        for word in _WORD.finditer(text):
            for length in table.lengths.get(word[0], ()):
                start, end = word.start(), word.start() + length
                if (kind := table.kinds.get(text[start:end])) and _stands_alone(text, start, end):
                    yield SensitiveValue(start, min(end, len(text)), kind)
                    break

    def _table(self) -> _Spellings | None:
        """The run's table. Two ids that are seen together share one from then on."""
        if self._cached[0] != _changes:
            with _lock:
                tables = [_tables.get(key) for key in self._keys]
                table = next(filter(None, tables), None)
                if table and any(other is not table for other in tables):
                    for other in filter(None, tables):
                        for spelling in other.kinds.keys() - table.kinds.keys():
                            table.add(spelling, other.kinds[spelling])
                    self._share(table)
                self._cached = _changes, table
        return self._cached[1]

    def _share(self, table: _Spellings) -> None:
        global _changes
        _tables.update(dict.fromkeys(self._keys, table))
        _changes += 1


def _words(text: str) -> list[str]:
    return text.translate(_ASCII_NON_WORD).split() if text.isascii() else _WORD.findall(text)


def _rarity(word: str) -> tuple[bool, int]:
    """A year or a house number says more than `May` or `Street`, and any word more than `4`."""
    return len(word) > 2 and not word.isalpha(), len(word)


def _spellings_of(kind: str, value: str) -> set[str]:
    if not 2 <= len(value) <= _MAX_LENGTH:
        return set()
    match kind:
        case "birth_date":
            return dates.spellings(value)
        case "person_name":
            return (
                set()
                if _NOT_A_NAME.fullmatch(value)
                else {value, value.title(), value.upper() if value[3:] else value}
            )
        case "street_address":  # a line without a number is a town or a country, which many share
            is_street = re.search(r"\d", value) and re.search(r"[^\W\d]", value) and len(value) >= 6
            return {value, value.title(), value.upper(), value.lower()} if is_street else set()
        case "secret":
            return {value.lstrip("!#$%&*+-@^_~")} if len(value) >= 8 and is_like_a_password(value) else set()
    return {value.lstrip("+("), "".join(filter(str.isalnum, value))} if len(value) >= 5 else set()


def _stands_alone(text: str, start: int, end: int) -> bool:
    is_joined = _JOINED.match(text, end - 1) or re.fullmatch(
        r"\d[.,/-]\d", text[max(0, start - 2) : start + 1]
    )
    return not (
        is_joined or _AS_A_WORD.match(text, start) or _BEFORE_A_MONTH.search(text_before(text, end, 12))
    )


def _reset_after_fork() -> None:
    """A thread that did not survive the fork may have held the lock."""
    global _lock
    _lock = threading.Lock()


on_fork(after_in_child=_reset_after_fork)
